"""The meanings of the nodes in `libnodes.sparse`."""

from __future__ import annotations

import numpy as np

from ...planning import sparse
from .table import evaluates


@evaluates("SparseMatMul")
def _product(
    output: np.ndarray,
    data: np.ndarray,
    *others: np.ndarray,
    format: str,
    conjugate: bool = False,
    has_fixed_pattern: bool = False,
) -> np.ndarray:
    return sparse.multiplied(format, len(output), data.conj() if conjugate else data, *others)


@evaluates("SparseDiagonal")
def _diagonal(
    output: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    extent: np.ndarray,
    format: str,
    k: int,
) -> np.ndarray:
    return sparse.diagonal(sparse.shift_of(format, k), len(output), data, indices, indptr, int(extent))
