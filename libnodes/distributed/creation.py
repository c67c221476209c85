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
_STRIP = 2**17  # Elements that are made or read at once, so that temporaries stay small beside the matrix.


def zeros(grid: Grid, shape: Sequence[int], dtype: Any = np.float64, *, block: Block = _BLOCK) -> Matrix:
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
    """The matrix of `function(i, j)`, which is given a column of row indices and a row of column indices.

    Ranks call it different numbers of times, so it must not communicate.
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
    """The matrix in a .npy file that every rank can read. Each maps it, and copies only its own blocks."""
    with together(communicator(grid), "from_npy") as facts:
        stored = _mapped(path)
        matrix = facts["result"] = Matrix(grid, stored.shape, stored.dtype if dtype is None else dtype, block)
        order = "C" if stored.flags.c_contiguous else "F"
        in_file_order = matrix if order == "C" else matrix.T
        (lines, within), local = in_file_order.indices, in_file_order.local
        for strip in _strips(len(lines), in_file_order.shape[1] if len(within) else 0):
            # A new mapping each time, since the pages that one has touched count as this rank's memory.
            mapped = np.memmap(path, stored.dtype, "r", stored.offset, in_file_order.shape)
            np.copyto(local[strip], mapped[np.ix_(lines[strip], within)])
    return matrix._numbered()


def scatter(grid: Grid, array: Any, dtype: Any = None, *, root: int = 0, block: Block = _BLOCK) -> Matrix:
    """The matrix that the rank `root` has as an array. What the others pass as `array` is not read."""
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
    if length:
        step = max(1, _STRIP // length)
        yield from (slice(start, start + step) for start in range(0, lines, step))
