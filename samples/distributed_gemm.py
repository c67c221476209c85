"""A product of two matrices that no rank holds whole. Run it with `mpiexec -n 2 python distributed_gemm.py`."""

import sys

import numpy as np

from libnodes import MissingLibraryError, distributed

M, K, N = 1000, 700, 900


def left(i, j):
    return np.sin(i + 2 * j)


def right(i, j):
    return np.cos(3 * i - j) + (i == j)


def main():
    try:
        grid = distributed.Grid()
    except MissingLibraryError as error:
        print(error, file=sys.stderr)
        sys.exit(3)
    a = distributed.from_function(grid, left, (M, K))
    b = distributed.from_function(grid, right, (K, N))
    c = a @ b

    # Each rank works out its own part of the result with NumPy.
    (rows, columns), inner = c.indices, np.arange(K)
    expected = left(*np.ix_(rows, inner)) @ right(*np.ix_(inner, columns))
    error = max(grid.comm.allgather(np.nan_to_num(abs(c.local - expected), nan=np.inf).max(initial=0)))
    if error > 1e-9:
        sys.exit(f"the result differs from NumPy's by {error}")
    if grid.rank == 0:
        print(f"{a.shape} @ {b.shape} on a grid of {grid.shape}: equal to NumPy, within {error:.1e}")
        print(f"rank 0 holds {c.local.shape} of the result")


if __name__ == "__main__":
    main()
