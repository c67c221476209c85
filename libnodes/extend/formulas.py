"""The scalar formulas of elementwise and fused nodes, and their C++."""

from ..ir.formulas import (
    BOOL,
    INDEX,
    Apply,
    Constant,
    Formula,
    Leaf,
    Load,
    Position,
    cast,
    integer,
    leaves,
    same_type,
    sources,
)
from ..ir.stages import Stage
from ..nodes.formula_property import rewritten
from ..nodes.indexing import atomic_addend
from ..sdfg import printing
from ..sdfg.elementwise import INDEX_PREFIX, LEAST_PARALLEL_WORK, LEAST_POINTS_IN_A_TEAM, Mark, cost_of

__all__ = [
    "BOOL",
    "INDEX",
    "INDEX_PREFIX",
    "LEAST_PARALLEL_WORK",
    "LEAST_POINTS_IN_A_TEAM",
    "Apply",
    "Constant",
    "Formula",
    "Leaf",
    "Load",
    "Mark",
    "Position",
    "Stage",
    "atomic_addend",
    "cast",
    "cost_of",
    "integer",
    "leaves",
    "printing",
    "rewritten",
    "same_type",
    "sources",
]
