"""Library nodes for DaCe that give NumPy's answer on every backend."""

import functools
import importlib
import sys
from typing import TYPE_CHECKING, Any

from . import attention, blas, compat, elementwise, fft, fusion, linalg, primitives, sparse  # noqa: F401 (for hooks)
from .errors import FallbackError, FallbackWarning, MissingLibraryError, RebuildWarning
from .interpreter.callbacks import callback
from .registry.library import available, change_default
from .reports.environments import used_environments
from .reports.explain import explain
from .reports.tune import tune
from .runtime.jit import jit
from .transformations.lift import lift
from .transformations.loops import transform_loops

if TYPE_CHECKING:
    from .eager import einsum, matmul, tensordot, transpose

__all__ = [
    "FallbackError",
    "FallbackWarning",
    "MissingLibraryError",
    "RebuildWarning",
    "attention",
    "available",
    "blas",
    "callback",
    "change_default",
    "einsum",
    "elementwise",
    "explain",
    "fft",
    "fusion",
    "jit",
    "lift",
    "linalg",
    "matmul",
    "primitives",
    "sparse",
    "tensordot",
    "transform_loops",
    "transpose",
    "tune",
    "used_environments",
]


def __getattr__(name: str) -> Any:
    """Import the larger subpackages and the eager functions when they are first used."""
    if name in ("bench", "distributed", "extend", "folding", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    if name in ("einsum", "matmul", "tensordot", "transpose"):
        return globals().setdefault(name, getattr(importlib.import_module(f"{__name__}.eager"), name))
    if name in ("abs", "log10", "max", "reshape", "stack", "sum") and (autoray := sys.modules.get("autoray")):
        # cotengra asks its backend for these functions too. autoray finds them in the library of the arrays.
        return functools.partial(autoray.do, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
