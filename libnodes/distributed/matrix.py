"""The distributed matrix and its collective operations."""

from __future__ import annotations

import functools
import numbers
from typing import Any

import dace
import numpy as np
import sympy

from ..nodes.matmul import Gemm
from ..sdfg.distribution import descriptor
from .agreement import together
from .blocks import Blocks
from .grid import checked_rank
from .program import DistributedGraph, on_grid


class Matrix(Blocks):
    """A block-cyclic matrix. Make one with `zeros`, `from_function`, `from_npy` or `scatter`.

    `a @ b` is `gemm(a, b)`. `local` holds this rank's elements, and `indices` says which rows and columns they are.
    """

    __array_ufunc__ = None  # This makes `array @ matrix` call `__rmatmul__`, which fails on all ranks.

    def __matmul__(self, other: Matrix) -> Matrix:
        return gemm(self, other)

    def __rmatmul__(self, other: Matrix) -> Matrix:
        return gemm(other, self)

    def __imatmul__(self, other: Matrix) -> Matrix:
        return gemm(self, other, out=self)

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("a distributed matrix is not an array; use its gather(), or its local part")

    def gather(self, root: int | None = None) -> np.ndarray | None:
        """The whole matrix as an array. All ranks call this together.

        Args:
            root: The only rank that gets the array, while the others get None. By default every rank gets it.
        """
        comm, whole, received = self.grid.comm, None, None
        with together(comm, "gather") as facts:
            root = None if root is None else checked_rank(self.grid, root)
            facts.update(matrix=f"number {self._serial} {self}", transposed=self._is_transposed, root=root)
            places, counts = self._places()
            own = np.ascontiguousarray(self.local)
            if root in (None, comm.rank):
                whole, received = np.empty(self.shape, self.dtype), np.empty(sum(counts), self.dtype)
        if root is None:
            comm.Allgatherv(own, (received, counts))
        else:
            comm.Gatherv(own, None if received is None else (received, counts), root)
        if whole is not None and received is not None:
            for (rows, columns), part in zip(places, np.split(received, np.cumsum(counts))):
                whole[rows, columns] = part.reshape(rows.size, columns.size)
        return whole

    def _places(self) -> tuple[list[tuple[np.ndarray, ...]], list[int]]:
        """The index of each rank's part in the whole matrix, and each part's size, for a scatter or a gather."""
        if self.shape[0] * self.shape[1] >= 2**31:
            raise OverflowError(f"a matrix of shape {self.shape} is too large for one message of MPI")
        places = [np.ix_(*self._indices_of(rank)) for rank in range(self.grid.size)]
        return places, [rows.size * columns.size for rows, columns in places]


def gemm(a: Matrix, b: Matrix, out: Matrix | None = None, *, alpha: complex = 1, beta: complex = 0) -> Matrix:
    """`out = alpha * (a @ b) + beta * out` with PBLAS. All ranks call this together, and it returns `out`.

    Args:
        a: The left factor.
        b: The right factor, on the same grid.
        out: The result. By default it is new, with the row blocks of `a` and the column blocks of `b`.
        alpha: The number that multiplies the product.
        beta: The number that multiplies the old `out`.
    """
    grid = next((x.grid for x in (a, b, out) if isinstance(x, Matrix)), None)
    if grid is None:
        raise TypeError(f"gemm needs distributed matrices, not {type(a).__name__} and {type(b).__name__}")
    with together(grid.comm, "gemm") as facts:
        a, b = on_grid(grid, "a", a), on_grid(grid, "b", b)
        if a.shape[1] != b.shape[0]:
            raise ValueError(f"shapes {a.shape} and {b.shape} do not fit: {a.shape[1]} is not {b.shape[0]}")
        for name, value in (("alpha", alpha), ("beta", beta)):
            if not isinstance(value, numbers.Complex):
                raise TypeError(f"{name} must be a number, not {type(value).__name__}")
        shape, dtype = (a.shape[0], b.shape[1]), np.result_type(a.dtype, b.dtype)
        if complex(alpha).imag or complex(beta).imag:
            dtype = np.result_type(dtype, np.complex64)
        if out is None and beta != 0:
            raise ValueError("beta multiplies out, which was not given")
        c = Matrix(grid, shape, dtype, (a.block[0], b.block[1])) if out is None else on_grid(grid, "out", out)
        if c.shape != shape:
            raise ValueError(f"out has the shape {c.shape}, but the product has {shape}")
        if not np.can_cast(dtype, c.dtype, "same_kind"):
            raise TypeError(f"a product of {dtype} cannot be written to an out of {c.dtype}")
        dtype = np.result_type(dtype, c.dtype)
        operands = {name: x if x.dtype == dtype else x.astype(dtype) for name, x in zip("ABC", (a, b, c))}
        facts.update(dtype=dtype, out=None if out is None else c.dtype)
        scalars = dict(zip(_SCALARS, (part for x in map(complex, (alpha, beta)) for part in (x.real, x.imag))))
        graph = _gemm_graph(dtype)
    if out is None:
        operands["C"] = c._numbered()
    graph.run(grid, (), {**operands, **scalars})
    if operands["C"] is not c:
        c.local[...] = operands["C"].local
    return c


_SCALARS = ("alpha_real", "alpha_imag", "beta_real", "beta_imag")


@functools.cache
def _gemm_graph(dtype: np.dtype) -> DistributedGraph:
    """The program of one Gemm for a type. Its sizes and coefficients are symbols."""
    sdfg = dace.SDFG(f"distributed_gemm_{dtype}")
    m, n, k = (dace.symbol(name, dace.int64) for name in "MNK")
    for name, shape in zip("ABC", ((m, k), (k, n), (m, n))):
        sdfg.add_datadesc(name, descriptor(shape, dtype))
    parts = [dace.symbol(sdfg.add_symbol(name, dace.float64), dace.float64, real=True) for name in _SCALARS]
    alpha, beta = (real + sympy.I * imag if dtype.kind == "c" else real for real, imag in (parts[:2], parts[2:]))
    node, state = Gemm("gemm", alpha=alpha, beta=beta, cin=False), sdfg.add_state()
    node.debuginfo = None  # Otherwise the first caller's source line would be compiled into the binary.
    state.add_edge(state.add_read("A"), None, node, "_a", sdfg.make_array_memlet("A"))
    state.add_edge(state.add_read("B"), None, node, "_b", sdfg.make_array_memlet("B"))
    state.add_edge(node, "_c", state.add_write("C"), None, sdfg.make_array_memlet("C"))
    return DistributedGraph(sdfg)
