"""Products and diagonals of a compressed sparse matrix, which is given by its three arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.memory import View
from ..planning.dtypes import accumulator
from ..planning.extents import Extent
from ..planning.sparse import INDEX_TYPES, Format, result_type
from .broadcasting import stored
from .conversion import as_array, matched
from .numbers import extent_of
from .values import Array, known


@dataclass(frozen=True, eq=False)
class CompressedMatrix:
    format: Format
    data: Array
    indices: Array
    indptr: Array
    rows: Extent
    columns: Extent

    @property
    def lines(self) -> Extent:
        return self.rows if self.format == "csr" else self.columns

    @property
    def transposed(self) -> CompressedMatrix:
        other: Format = "csc" if self.format == "csr" else "csr"
        return CompressedMatrix(other, self.data, self.indices, self.indptr, self.columns, self.rows)


def require_fit(matrix: CompressedMatrix) -> None:
    """Check the shapes of the matrix's arrays. Their contents are not read."""
    if any(array.ndim != 1 for array in (matrix.data, matrix.indices, matrix.indptr)):
        raise ValueError("data, indices and indptr of a sparse matrix must have one axis")
    matched(matrix.indices, matrix.data.shape, "the sparse matrix's `indices`")
    matched(matrix.indptr, (matrix.lines + 1,), "the sparse matrix's `indptr`")


def _operands(builder: Builder, matrix: CompressedMatrix) -> dict[str, View]:
    require_fit(matrix)
    pattern = {"_indices": matrix.indices, "_indptr": matrix.indptr}
    is_narrow = all(np.can_cast(array.dtype, INDEX_TYPES[0]) for array in pattern.values())
    arrays = {name: as_array(builder, array, INDEX_TYPES[not is_narrow]) for name, array in pattern.items()}
    data = as_array(builder, matrix.data, accumulator(matrix.data.dtype))
    return {name: stored(array) for name, array in {"_data": data, **arrays}.items()}


def product(builder: Builder, matrix: CompressedMatrix, given: Any) -> Array:
    """`matrix @ given`"""
    dense = as_array(builder, given)
    if dense.ndim not in (1, 2):
        raise ValueError(f"a sparse matrix multiplies a vector or a matrix, but the operand has {dense.ndim} axes")
    sizes = matrix.columns, dense.shape[0]
    builder.check(builder.equal(*sizes), ValueError, "matmul: dimension mismatch between {} and {}", *sizes)
    operands = _operands(builder, matrix)
    operands["_b"] = stored(as_array(builder, dense, accumulator(dense.dtype)))
    result = builder.temporary((matrix.rows, *dense.shape[1:]), result_type([matrix.data.dtype, dense.dtype]))
    builder.routine("SparseMatMul", "sparse_matmul", operands, result, may_raise=True, format=matrix.format)
    return Array(builder, result)


def reflected_product(builder: Builder, given: Any, matrix: CompressedMatrix) -> Array:
    """`given @ matrix`. As in SciPy, the result is the transpose of a row-major array."""
    result = product(builder, matrix.transposed, _transposed(as_array(builder, given)))
    return _transposed(result)


def _transposed(array: Array) -> Array:
    return array.through(array.view.transposed(range(array.ndim)[::-1]))


def diagonal(builder: Builder, matrix: CompressedMatrix, k: Any = 0) -> Array:
    facts, offset = builder.facts, int(known(extent_of(builder, k), "the number of a sparse matrix's diagonal"))
    length = facts.larger(facts.smaller(matrix.rows + min(offset, 0), matrix.columns - max(offset, 0)), 0)
    extent = builder.variable(formulas.integer(matrix.columns if matrix.format == "csr" else matrix.rows))
    operands = {**_operands(builder, matrix), "_extent": extent.source}
    result = builder.temporary((length,), operands["_data"].dtype)
    builder.routine("SparseDiagonal", "diagonal", operands, result, may_raise=True, format=matrix.format, k=offset)
    return Array(builder, result)
