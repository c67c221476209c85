"""C++ text for the operands, loops and conditions of a tasklet."""

from ..engines.emitter import guarded, nest, pointer
from ..sdfg.cpp import HEADERS, TASKLET_PREFIX, coefficient, condition, printable, tasklet, typeclass
from ..sdfg.failures import HEADER as FAILURES_HEADER

__all__ = [
    "FAILURES_HEADER",
    "HEADERS",
    "TASKLET_PREFIX",
    "coefficient",
    "condition",
    "guarded",
    "nest",
    "pointer",
    "printable",
    "tasklet",
    "typeclass",
]
