"""`native`: our own kernels for the CPU, with SIMD and OpenMP. They need no library."""

from __future__ import annotations

from libnodes import primitives
from libnodes.extend import register

from .traversals import NativePermute, NativeTraversal

register(primitives, NativeTraversal(), primitives.Scan, primitives.Reduce, primitives.Select)
register(primitives, NativePermute(), primitives.Permute)
