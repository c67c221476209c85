"""The ranks of a communicator, in rows and columns."""

from __future__ import annotations

import ctypes
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from ..errors import MissingLibraryError
from ..nodes.product import BLAS
from .agreement import together


class Grid:
    """The ranks of a communicator, arranged in rows and columns. Rank `r` is at `divmod(r, columns)`.

    All ranks make it together. It is a context manager that calls `close`.

    Args:
        comm: An intracommunicator of mpi4py, by default `COMM_WORLD`.
        shape: The rows and columns, by default as square as the number of ranks allows.
    """

    def __init__(self, comm: Any = None, shape: Sequence[int] | None = None) -> None:
        environment = BLAS.environments.ScaLAPACK
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # mpi4py raises RuntimeError if it finds no MPI library.
            raise MissingLibraryError(environment.missing() or str(error)) from error
        if not MPI.Is_initialized() or MPI.Is_finalized():
            raise RuntimeError("a grid needs MPI to be initialised, and not yet finalised")
        comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
            raise TypeError(f"comm must be an intracommunicator of mpi4py that this rank is in, not {comm!r}")
        with together(comm, "Grid") as facts:
            self.shape = facts["shape"] = _squarest(comm.size) if shape is None else integer_pair("shape", shape, 1)
            if math.prod(self.shape) != comm.size:
                raise ValueError(f"a grid of shape {self.shape} does not fit {comm.size} ranks")
            self._library: ctypes.CDLL = environment.load()
        self.rank: int = comm.rank
        self.size: int = comm.size
        self.position = divmod(self.rank, self.shape[1])
        self._comm: Any = comm.Dup()  # A duplicate keeps our messages apart from the caller's.
        self._serials = itertools.count()
        self._handle = self._library.sys2blacs_handle_(_by_address(self._comm.py2f()))
        self._context = ctypes.c_int(self._handle)
        self._library.blacs_gridinit_(ctypes.byref(self._context), b"R", *map(_by_address, self.shape))

    @property
    def comm(self) -> Any:
        """The grid's own duplicate of the communicator."""
        if self._comm is None:
            raise ValueError("the grid is closed")
        return self._comm

    def close(self) -> None:
        """Free the grid's communicators, of which MPI has a limited number. All ranks must call this."""
        if self._comm is not None:
            self._library.blacs_gridexit_(ctypes.byref(self._context))
            self._library.free_blacs_system_handle_(_by_address(self._handle))
            self._comm.Free()
            self._comm = None

    def __enter__(self) -> Grid:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Grid(shape={self.shape})"

    def __reduce__(self) -> Any:
        raise TypeError("a grid and its matrices cannot be pickled or deep-copied; use a matrix's copy() or gather()")


def communicator(grid: Any) -> Any:
    if not isinstance(grid, Grid):
        raise TypeError(f"expected a Grid, not {type(grid).__name__}")
    return grid.comm


def checked_rank(grid: Grid, root: Any) -> int:
    if not 0 <= (rank := operator.index(root)) < grid.size:
        raise ValueError(f"root must be a rank from 0 to {grid.size - 1}, not {root}")
    return rank


def integer_pair(name: str, value: Any, least: int) -> tuple[int, int]:
    try:
        numbers = tuple(map(operator.index, value))
    except TypeError:
        raise TypeError(f"{name} must be two integers, not {value!r}") from None
    if len(numbers) != 2 or min(numbers) < least:
        raise ValueError(f"{name} must be two integers of at least {least}, not {numbers}")
    return numbers[0], numbers[1]


def _squarest(size: int) -> tuple[int, int]:
    rows = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
    return rows, size // rows


def _by_address(number: int) -> Any:
    return ctypes.byref(ctypes.c_int(number))
