"""Matrices that are spread over the ranks of an MPI program, and their products. See docs/distributed.md.

MPI is loaded when the first Grid is made.
"""

from ..sdfg.distribution import descriptor
from .creation import from_function, from_npy, scatter, zeros
from .grid import Grid
from .matrix import Matrix, gemm
from .program import Program

__all__ = ["Grid", "Matrix", "Program", "descriptor", "from_function", "from_npy", "gemm", "scatter", "zeros"]
