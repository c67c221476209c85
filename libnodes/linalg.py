"""Linear systems, inverses and Cholesky factors."""

from typing import TYPE_CHECKING, Any

from .nodes.solvers import LINALG as _LINALG
from .nodes.solvers import Cholesky, Inv, Solve

__all__ = ["Cholesky", "Inv", "Solve"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_LINALG.publish(__name__)
