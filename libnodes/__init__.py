"""Library nodes for DaCe that give NumPy's answer on every backend."""

from . import blas, frontend  # noqa: F401 (frontend installs hooks)
from .errors import FallbackError, FallbackWarning, MissingLibraryError
from .registry.library import available, change_default
from .reports.environments import used_environments
from .reports.explain import explain
from .runtime.jit import jit
from .transformations.lift import lift

__all__ = [
    "FallbackError",
    "FallbackWarning",
    "MissingLibraryError",
    "available",
    "blas",
    "change_default",
    "explain",
    "jit",
    "lift",
    "used_environments",
]
