"""Describes the work on a compressed sparse matrix, with SciPy's rules for it and a reference in NumPy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .dtypes import ALL_TYPES, HALVES, accumulator
from .extents import Extent
from .steps import Strided

Format: TypeAlias = Literal["csr", "csc"]

FORMATS = ("csr", "csc")
INDEX_TYPES = (np.dtype(np.int32), np.dtype(np.int64))
VALUE_TYPES = tuple(dtype for dtype in ALL_TYPES if dtype not in HALVES)
MALFORMED = (
    "the sparse matrix is malformed: indptr must start at 0, never fall and end within data, "
    "and each index must lie within the shape"
)
#: The labels of a Strided's axes. A vector has only the first.
ROW, COLUMN = "ab"


@dataclass(frozen=True)
class Compressed:
    """A CSR or CSC matrix. A line is a row of the former or a column of the latter.

    Line `i` has the entries `indptr[i]:indptr[i + 1]`. They may be in any order, and entries with the same index add
    up. The contents of the arrays have not been validated.
    """

    format: Format
    lines: Extent
    entries: Extent  # The length of `data` and `indices`, of which the end may be unused.
    data: Strided
    indices: Strided
    indptr: Strided


@dataclass(frozen=True)
class SparseProduct:
    """`output = matrix @ dense`, with the shapes (rows, width), (rows, columns) and (columns, width).

    The arithmetic has the output's type. The output does not overlap the inputs.
    """

    matrix: Compressed
    conjugate: bool
    rows: Extent
    columns: Extent
    width: Extent
    dense: Strided
    output: Strided

    @property
    def line_length(self) -> Extent:
        return self.columns if self.matrix.format == "csr" else self.rows


@dataclass(frozen=True)
class Diagonal:
    """`output[i]` is the sum of the entries of line `first + i` whose index is `first + i + shift`."""

    matrix: Compressed
    shift: int
    length: Extent
    output: Strided
    line_length: Strided | None  # One number. Without it, only a negative index counts as out of range.

    @property
    def first(self) -> int:
        return max(0, -self.shift)


def result_type(dtypes: Iterable[np.dtype]) -> np.dtype:
    """The type of a sparse product. SciPy has no half types, and uses the next wider type."""
    return np.result_type(*map(accumulator, dtypes))


def shift_of(format: str, k: int) -> int:
    """For an entry on diagonal `k`, its index minus the number of its line."""
    return k if format == "csr" else -k


def coordinates(indices: np.ndarray, indptr: np.ndarray, line_length: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The line and the index of each entry that is in use."""
    if indptr[0] != 0 or indptr[-1] > len(indices) or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(MALFORMED)
    used = indices[: indptr[-1]].astype(np.int64)
    if (used < 0).any() or (line_length is not None and (used >= line_length).any()):
        raise ValueError(MALFORMED)
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr)), used


def multiplied(
    format: str, rows: int, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, dense: np.ndarray
) -> np.ndarray:
    """The product of a sparse matrix and `dense`, computed with NumPy."""
    lines, used = coordinates(indices, indptr, len(dense) if format == "csr" else rows)
    targets, sources = (lines, used) if format == "csr" else (used, lines)
    result = np.zeros((rows, *dense.shape[1:]), result_type([data.dtype, dense.dtype]))
    np.add.at(result, targets, data[: len(used)].reshape(-1, *[1] * (dense.ndim - 1)) * dense[sources])
    return result


def diagonal(
    shift: int, length: int, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, line_length: int | None
) -> np.ndarray:
    """The first `length` elements of a diagonal of a sparse matrix, computed with NumPy."""
    lines, used = coordinates(indices, indptr, line_length)
    places = np.minimum(lines, used)
    is_on_it = (used - lines == shift) & (places < length)
    result = np.zeros(length, data.dtype)
    np.add.at(result, places[is_on_it], data[: len(used)][is_on_it])
    return result
