"""The library of linear systems and of decompositions of dense matrices."""

from typing import TYPE_CHECKING, Any

from .nodes.decompositions import Det, Eigh, Lu, Qr, Svd
from .nodes.solvers import LINALG as _LINALG
from .nodes.solvers import Cholesky, Inv, Solve
from .nodes.substitutions import LuSolve, TriangularSolve

__all__ = ["Cholesky", "Det", "Eigh", "Inv", "Lu", "LuSolve", "Qr", "Solve", "Svd", "TriangularSolve"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_LINALG.publish(__name__)
