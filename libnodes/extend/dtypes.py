"""Sets of element types, and the types in which they accumulate."""

from ..planning.dtypes import ALL_TYPES, BLAS_TYPES, HALVES, accumulator, identity

__all__ = ["ALL_TYPES", "BLAS_TYPES", "HALVES", "accumulator", "identity"]
