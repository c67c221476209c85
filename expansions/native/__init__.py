"""`native`: our own kernels for the CPU, with SIMD and OpenMP. They need no library."""

from __future__ import annotations

from libnodes import blas, primitives
from libnodes.extend import register

from .products import NativeProduct
from .traversals import NativeTraversal

register(primitives, NativeTraversal(), primitives.Scan, primitives.Reduce, primitives.Select)
register(primitives, NativeProduct(), primitives.Permute)
register(blas, NativeProduct())
