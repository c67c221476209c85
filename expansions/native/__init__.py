"""`native`: our own kernels for the CPU, with SIMD and OpenMP. They need no library."""

from __future__ import annotations

from libnodes import attention as attention_library
from libnodes import blas, fft, fusion, linalg, primitives, sparse
from libnodes.extend import register
from libnodes.extend.problems import Decomposer, Solver

from .attention import NativeAttention
from .fourier import NativeTransform
from .fused import NativeFused
from .products import NativeProduct
from .solvers import NativeDecomposer, NativeSolver
from .sparse_matrices import NativeSparse
from .traversals import NativeFusedSelect, NativeTraversal
from .traversals.counting import NativeHistogram, NativeRanking

register(attention_library, NativeAttention())
register(blas, NativeProduct())
register(fft, NativeTransform())
register(fusion, NativeFused(), fusion.Fused)
register(fusion, NativeFusedSelect(), fusion.FusedSelect)
register(linalg, NativeSolver(), Solver)
register(linalg, NativeDecomposer(), Decomposer)
register(primitives, NativeTraversal(), primitives.Scan, primitives.Reduce, primitives.Select, primitives.Sort)
register(primitives, NativeProduct(), primitives.Permute)
register(primitives, NativeHistogram(), primitives.Histogram)
register(primitives, NativeRanking(), primitives.Partition, primitives.OrderStatistics)
register(sparse, NativeSparse())
