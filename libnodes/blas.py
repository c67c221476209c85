"""Products of matrices and tensors. Constructors and connectors are those of `dace.libraries.blas`."""

from typing import TYPE_CHECKING, Any

from .nodes.einsum import Einsum
from .nodes.matmul import BatchedMatMul, Gemm, MatMul
from .nodes.product import BLAS as _BLAS

__all__ = ["BatchedMatMul", "Einsum", "Gemm", "MatMul"]

if TYPE_CHECKING:
    default_implementation: str | None
    environments: Any

_BLAS.publish(__name__)
