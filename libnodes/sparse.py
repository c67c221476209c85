"""The library of products and diagonals of CSR and CSC matrices."""

from typing import TYPE_CHECKING, Any

from .nodes.sparse import SPARSE as _SPARSE
from .nodes.sparse import SparseDiagonal, SparseMatMul

__all__ = ["SparseDiagonal", "SparseMatMul"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_SPARSE.publish(__name__)
