"""The block-cyclic layout: which elements of a matrix a rank holds, and the record that describes them to C++."""

from __future__ import annotations

import copy
import ctypes
from typing import Any, Self

import numpy as np

from ..build.cache import digest
from ..sdfg.distribution import element_type
from .grid import Grid, integer_pair

#: Generated code calls this with its intent before it communicates. It returns whether all ranks agree to go on.
Consent = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)

_MOST = 2**31 - 1  # ScaLAPACK counts in 32 bits.


class _Record(ctypes.Structure):
    """The mirror of libnodes::pblas::Matrix in C++."""

    _fields_ = [
        ("mark", ctypes.c_char * 8),
        ("library", ctypes.c_void_p),
        ("consent", Consent),
        ("data", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("serial", ctypes.c_int64),
        ("is_transposed", ctypes.c_int),
        ("descriptor", ctypes.c_int * 9),
    ]


class Blocks:
    """One rank's part of a block-cyclic matrix. Making one involves no other rank."""

    def __init__(self, grid: Grid, shape: Any, dtype: Any, block: Any) -> None:
        self._grid, self._shape = grid, integer_pair("shape", shape, 0)
        self._block = integer_pair("block", block if np.iterable(block) else (block, block), 1)
        self._is_transposed = False
        self._serial = -1  # The matrix's number, which is the same on all ranks once they have agreed on the matrix.
        if max(self._shape) > _MOST:
            raise OverflowError(f"the shape {self._shape} exceeds ScaLAPACK's 32-bit integers")
        rows, columns = map(_count, self._shape, self._block, grid.position, grid.shape)
        if rows * columns > _MOST:
            raise OverflowError(f"{rows} x {columns} elements on one rank exceed ScaLAPACK's 32-bit integers")
        self._stored = np.zeros((rows, columns), element_type(dtype), order="F")

    @property
    def grid(self) -> Grid:
        return self._grid

    @property
    def shape(self) -> tuple[int, int]:
        return self._oriented(self._shape)

    @property
    def block(self) -> tuple[int, int]:
        return self._oriented(self._block)

    @property
    def dtype(self) -> np.dtype:
        return self._stored.dtype

    @property
    def local(self) -> np.ndarray:
        """This rank's elements, to read or write: `whole[np.ix_(*indices)]`."""
        return self._stored.T if self._is_transposed else self._stored.view()

    @property
    def indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns of the whole matrix that this rank holds."""
        return self._indices_of(self.grid.rank)

    @property
    def T(self) -> Self:
        """The transpose, as a view. No element moves."""
        view = copy.copy(self)
        view._is_transposed = not self._is_transposed
        return view

    def copy(self) -> Self:
        """A copy, which a rank makes without communication."""
        return self.astype(self.dtype)

    def astype(self, dtype: Any) -> Self:
        """A copy with another element type."""
        return self._holding(self._stored.astype(element_type(dtype), order="F"), "copy")

    def conj(self) -> Self:
        """The complex conjugate, as a copy."""
        return self._holding(np.conjugate(self._stored, order="F"), "conj")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, block={self.block}, grid={self.grid})"

    def _numbered(self) -> Self:
        """Number a new matrix. All ranks call this, so they can later tell whether they mean the same matrix."""
        self._serial = next(self.grid._serials)
        return self

    def _holding(self, stored: np.ndarray, operation: str) -> Self:
        """A matrix like this one, with `stored` as its local elements.

        A rank may make it without the others, so its number is a digest of this matrix's number and the operation.
        """
        other = copy.copy(self)
        other._stored, other._serial = stored, int(digest(self._serial, operation, stored.dtype.str), 16) >> 33
        return other

    def _oriented(self, pair: Any) -> Any:
        return pair[::-1] if self._is_transposed else pair

    def _indices_of(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        position = divmod(rank, self.grid.shape[1])
        return self._oriented(tuple(map(_indices, self._shape, self._block, position, self.grid.shape)))

    def _argument(self, consent: Any) -> np.ndarray:
        """The argument for a compiled program.

        To `jit` it is an array of the whole matrix's shape. Its strides are 0, and its memory holds a `_Record`.
        """
        grid, stored = self.grid, self._stored
        block = map(_clipped, self._block, self._shape)
        descriptor = (1, grid._context.value, *self._shape, *block, 0, 0, max(1, len(stored)))
        where = stored.ctypes.data, stored.size
        record = _Record(
            b"libnodes", grid._library._handle, consent, *where, self._serial, self._is_transposed, descriptor
        )
        return np.ndarray(self.shape, self.dtype, memoryview(record).cast("B"), strides=(0, 0))


def _clipped(block: int, extent: int) -> int:
    """Clip a block size to the extent. The layout stays the same, and PBLAS sizes its buffers by the block."""
    return max(1, min(block, extent))


def _count(extent: int, block: int, position: int, ranks: int) -> int:
    """How many indices along one axis belong to the rank at `position`, as ScaLAPACK's NUMROC gives it."""
    rounds, rest = divmod(extent, block * ranks)
    return rounds * block + min(block, max(0, rest - position * block))


def _indices(extent: int, block: int, position: int, ranks: int) -> np.ndarray:
    """The indices along one axis that belong to the rank at `position`."""
    block = _clipped(block, extent)
    rounds, within = np.divmod(np.arange(_count(extent, block, position, ranks)), block)
    return (rounds * ranks + position) * block + within
