"""The ways to make a distributed matrix. All ranks of the grid call each together."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .agreement import together
from .grid import Grid, checked_rank, communicator
from .matrix import Matrix

Block = int | Sequence[int]

_BLOCK = 128
_STRIP = 2**17  # The most elements to make or read at once, so that temporaries stay small beside the matrix.


def zeros(grid: Grid, shape: Sequence[int], dtype: Any = np.float64, *, block: Block = _BLOCK) -> Matrix:
    """A distributed matrix of zeros. All ranks of the grid call this together.

    Args:
        grid: The ranks that hold the matrix.
        shape: The two extents of the whole matrix.
        dtype: float32, float64, complex64 or complex128.
        block: The side of a block, or its rows and columns.
    """
    with together(communicator(grid), "zeros") as facts:
        matrix = facts["result"] = Matrix(grid, shape, dtype, block)
    return matrix._numbered()


def from_function(
    grid: Grid,
    function: Callable[[np.ndarray, np.ndarray], Any],
    shape: Sequence[int],
    dtype: Any = np.float64,
    *,
    block: Block = _BLOCK,
) -> Matrix:
    """A distributed matrix whose elements a function computes. All ranks of the grid call this together.

    Args:
        grid: The ranks that hold the matrix.
        function: Takes a column of row indices and a row of column indices, and returns those elements. Ranks call it
            different numbers of times, so it must not communicate.
        shape: The two extents of the whole matrix.
        dtype: float32, float64, complex64 or complex128.
        block: The side of a block, or its rows and columns.
    """
    with together(communicator(grid), "from_function") as facts:
        matrix = facts["result"] = Matrix(grid, shape, dtype, block)
        if not callable(function):
            raise TypeError(f"expected a function of the indices, not {type(function).__name__}")
        (rows, columns), local = matrix.indices, matrix.local
        for strip in _strips(len(columns), len(rows)):
            np.copyto(local[:, strip], function(rows[:, None].copy(), columns[None, strip].copy()))
    return matrix._numbered()


def from_npy(grid: Grid, path: str | os.PathLike[str], dtype: Any = None, *, block: Block = _BLOCK) -> Matrix:
    """A distributed matrix from a .npy file. All ranks call this together, and each reads only its own blocks.

    Args:
        grid: The ranks that hold the matrix.
        path: A file that every rank can read.
        dtype: The element type, by default the file's.
        block: The side of a block, or its rows and columns.
    """
    with together(communicator(grid), "from_npy") as facts:
        stored = _mapped(path)
        matrix = facts["result"] = Matrix(grid, stored.shape, stored.dtype if dtype is None else dtype, block)
        order = "C" if stored.flags.c_contiguous else "F"
        in_file_order = matrix if order == "C" else matrix.T
        (lines, within), local = in_file_order.indices, in_file_order.local
        for strip in _strips(len(lines), in_file_order.shape[1] if len(within) else 0):
            # Map the file anew for each strip, since the pages that a mapping has touched count as this rank's memory.
            mapped = np.memmap(path, stored.dtype, "r", stored.offset, in_file_order.shape)
            np.copyto(local[strip], mapped[np.ix_(lines[strip], within)])
    return matrix._numbered()


def scatter(grid: Grid, array: Any, dtype: Any = None, *, root: int = 0, block: Block = _BLOCK) -> Matrix:
    """A distributed matrix from an array on one rank. All ranks of the grid call this together.

    Args:
        grid: The ranks that hold the matrix.
        array: The whole matrix on `root`. The other ranks' argument is not read.
        dtype: The element type, by default the array's.
        root: The rank that has the array.
        block: The side of a block, or its rows and columns.
    """
    comm, form, sent = communicator(grid), None, None
    with together(comm, "scatter") as facts:
        root = facts["root"] = checked_rank(grid, root)
        if grid.rank == root:
            array = np.asarray(array)
            if array.ndim != 2:
                raise ValueError(f"the root must scatter an array with two axes, not one of shape {array.shape}")
            form = array.shape, array.dtype.str
    shape, given = comm.bcast(form, root)
    with together(comm, "scatter") as facts:
        matrix = facts["result"] = Matrix(grid, shape, given if dtype is None else dtype, block)
        received = np.empty(matrix.local.shape, matrix.dtype)
        if grid.rank == root:
            places, counts = matrix._places()
            sent = np.concatenate([array[place].ravel() for place in places], dtype=matrix.dtype), counts
    comm.Scatterv(sent, received, root)
    matrix.local[...] = received
    return matrix._numbered()


def _mapped(path: str | os.PathLike[str]) -> np.memmap:
    try:
        stored: np.memmap = np.lib.format.open_memmap(os.fspath(path), mode="r")
    except ValueError as error:
        raise ValueError(f"{path} cannot be mapped as a .npy file: {error}") from None
    return stored


def _strips(lines: int, length: int) -> Iterator[slice]:
    """Slices of `lines` rows or columns of this length, each of about `_STRIP` elements."""
    if length:
        step = max(1, _STRIP // length)
        yield from (slice(start, start + step) for start in range(0, lines, step))
