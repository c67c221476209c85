"""The nodes of `fft` as maps: copy to complex128, transform each line of each axis in one tasklet, and copy back."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping

import dace
import numpy as np
import sympy
from dace.symbolic import int_floor, symstr

from libnodes.extend import Place, Site, Work, cpp
from libnodes.extend.extents import Extent, dense_strides, is_fixed
from libnodes.extend.graphs import convert
from libnodes.extend.problems import Transform

from ..shared.fourier import described
from .maps import Indices, Maps

_WIDE = np.dtype(np.complex128)

# If the length __n is not a power of 2, Bluestein's algorithm turns the transform into a convolution of length __m,
# which is one. The table __t holds the roots of unity of __m at offset 0, the spectrum of the convolution's kernel at
# offset __m, and the chirp at offset 2 * __m.
_LENGTHS = """
__n = dace.int64({length})
__m = dace.int64(1)
while __m < (__n if __n & (__n - 1) == 0 else 2 * __n - 1):
    __m = 2 * __m
__j = dace.int64(0)
__k = dace.int64(0)
__half = dace.int64(0)
__z = dace.complex128(0.0, 0.0)
"""
_RADIX_2 = """
__k = 0
__j = 1
while __j < __m:
    __half = __m >> 1
    while __k & __half:
        __k = __k ^ __half
        __half = __half >> 1
    __k = __k ^ __half
    if __j < __k:
        __z = {at}__j]
        {at}__j] = {at}__k]
        {at}__k] = __z
    __j = __j + 1
__half = 1
while __half < __m:
    __j = 0
    while __j < __m:
        __k = __j & (__half - 1)
        __z = {at}__j + __half]
        if __k > 0:
            __z = __z * __t[__k * ((__m >> 1) // __half)]
        {at}__j + __half] = {at}__j] - __z
        {at}__j] = {at}__j] + __z
        __j = __j + 1 if __k + 1 < __half else __j + 1 + __half
    __half = 2 * __half
"""
_TABLE = """
while 2 * __j < __m:
    __angle = {pi} * dace.float64(2 * __j) / dace.float64(__m)
    __t[__j] = dace.complex128(0.0 if 4 * __j == __m else math.cos(__angle), math.sin(__angle))
    __j = __j + 1
if __m != __n:
    __j = 0
    while __j < __m:
        __t[__m + __j] = dace.complex128(0.0, 0.0)
        __j = __j + 1
    __j = 0
    while __j < __n:
        __turn = {pi} * dace.float64(__k if __k < __n else __k - 2 * __n) / dace.float64(__n)
        __t[2 * __m + __j] = dace.complex128(math.cos(__turn), math.sin(__turn))
        __t[__m + __j] = dace.complex128(math.cos(__turn), -math.sin(__turn))
        __t[__m + ((__m - __j) & (__m - 1))] = __t[__m + __j]
        __k = (__k + 2 * __j + 1) % (2 * __n)
        __j = __j + 1
{transform}
"""
# The convolution needs an inverse transform. A second forward transform gives the same result in reverse order.
_LINE = """
while __j < __m:
    __z = dace.complex128(0.0, 0.0)
    if __j < __n:
        __z = __x[__j] if __m == __n else __x[__j] * __t[2 * __m + __j]
    __w[__j] = __z
    __j = __j + 1
__round = 0
while __round < (1 if __m == __n else 2):
    __j = 0
    while __round == 1 and __j < __m:
        __w[__j] = __w[__j] * __t[__m + __j] / dace.float64(__m)
        __j = __j + 1
{transform}
    __round = __round + 1
__j = 0
while __m != __n and __j < __n:
    __w[__j] = __w[(__m - __j) & (__m - 1)] * __t[2 * __m + __j]
    __j = __j + 1
"""


class PureTransform(Maps):
    def __init__(self, site: Site) -> None:
        self.transform: Transform = site.problem.traversal
        super().__init__(site, dict(self.transform.extents))
        self.labels, self.real_axis = "".join(self.extents), self.transform.inner[-1]
        self.axes = [label for label in self.transform.inner if self.extents[label] != 1]

    def work(self) -> Work:
        transform = self.transform
        steps = "copy to complex128", f"{described(transform)}, by a map over the lines of each axis", "copy the result"
        sizes = [math.prod(self._shape(label).values()) for label in ("", *self.axes)]
        return Work(steps, sum(sizes) * _WIDE.itemsize)

    def build(self) -> None:
        if 0 in self.extents.values():
            self.site.replace_by_tasklet("")
            return
        array = self._copy_in()
        for label in self.axes:
            array = self._along(label, array)
        self.remove_node(self._copy_out(array))

    def _shape(self, padded: str) -> dict[str, Extent]:
        """Return the shape, slowest axis first, with the axis `padded` long enough for a convolution.

        That axis varies fastest on the host and slowest on a GPU.
        """
        shape = {label: extent for label, extent in self.extents.items() if label != padded}
        own = {padded: _padded(self.extents[padded])} if padded else {}
        return {**own, **shape} if self.site.place is Place.GPU else {**shape, **own}

    def _scratch(self, shape: Mapping[str, Extent]) -> dace.nodes.AccessNode:
        """Add a temporary array. Its axes are in the order of the labels, and `shape` gives their order in memory."""
        size, strides = math.prod(shape.values()), dict(zip(shape, dense_strides(list(shape.values()))))
        labels, storage = sorted(shape, key=self.labels.find), self.scratch_storage(size)
        name, _ = self.site.sdfg.add_transient(
            *("__ln_spectra", [shape[label] for label in labels], cpp.typeclass(_WIDE), storage),
            strides=[strides[label] for label in labels],
            total_size=size,
            find_new_name=True,
        )
        return self.state.add_access(name)

    def _part(self, array: dace.nodes.AccessNode, at: Indices) -> dace.Memlet:
        """Return a memlet that takes the given indices, and the whole of every other axis."""
        extents = zip(self.labels, array.desc(self.site.sdfg).shape)
        ranges = [(at[label], at[label], 1) if label in at else (0, extent - 1, 1) for label, extent in extents]
        return dace.Memlet(data=array.data, subset=dace.subsets.Range(ranges))

    def _copy_in(self) -> dace.nodes.AccessNode:
        """Copy the source to complex128.

        `irfft` is the real part of the transform of a half spectrum whose inner elements are doubled.
        """
        arranged, array = self.site.problem.operands["_a"], self._scratch(self._shape(""))
        entry, exit_, at = self.outer_map("copy_in", self.labels, "")
        read, code = dict(at), f"__y = {convert('__x', arranged.operand.dtype, _WIDE)}"
        if self.transform.kind == "irfft":
            k, n = at[self.real_axis], self.extents[self.real_axis]
            read[self.real_axis] = sympy.Min(k, arranged.shape[self.labels.index(self.real_axis)] - 1)
            twice, n = f"2 * dace.int64({symstr(k)})", f"dace.int64({symstr(cpp.printable(n))})"
            edge = "__z" if len(self.transform.inner) > 1 else "dace.complex128(__z.real(), 0.0)"
            inner = f"__z + __z if {twice} < {n} else dace.complex128(0.0, 0.0)"
            code = f"{code.replace('__y', '__z')}\n__y = {edge} if {twice} == 0 or {twice} == {n} else ({inner})"
        copy, source = self.tasklet("copy_in", code), arranged.operand.edge
        self.read([source.src, entry, copy], "__x", arranged.element([read[x] for x in self.labels]), source.src_conn)
        self.write([copy, exit_, array], "__y", self._part(array, at))
        return array

    def _along(self, label: str, source: dace.nodes.AccessNode) -> dace.nodes.AccessNode:
        """Add a map that fills the table, and one that transforms each line along `label`. Return the result."""
        length = self.extents[label]
        lengths = _LENGTHS.format(length=symstr(cpp.printable(length)))
        table, result = self._scratch({label: 2 * _padded(length) + length}), self._scratch(self._shape(label))
        whole = dace.Memlet.from_array(table.data, table.desc(self.site.sdfg))
        pi = math.pi if self.transform.is_inverse else -math.pi
        entry, exit_, _ = self.outer_map("table", "", "")
        fill = self.tasklet("table", lengths + _TABLE.format(pi=pi, transform=_radix_2("__t[__m + ")))
        self.state.add_nedge(source, entry, dace.Memlet())  # This keeps the table inside any map around the node.
        self.state.add_nedge(entry, fill, dace.Memlet())
        self.write([fill, exit_, table], "__t", whole)

        entry, exit_, at = self.outer_map("each", self.labels.replace(label, ""), label)
        line = self.tasklet("transform", lengths + _LINE.format(transform=_radix_2("__w[")))
        self.read([source, entry, line], "__x", self._part(source, at))
        self.read([table, entry, line], "__t", dace.Memlet.from_memlet(whole))
        self.write([line, exit_, result], "__w", self._part(result, at))
        return result

    def _copy_out(self, array: dace.nodes.AccessNode) -> dace.nodes.MapExit:
        transform, arranged = self.transform, self.site.problem.operands["_c"]
        if transform.kind == "rfft":
            n = self.extents[self.real_axis]
            self.extents = {**self.extents, self.real_axis: (n // 2 if is_fixed(n) else int_floor(n, 2)) + 1}
        entry, exit_, at = self.outer_map("copy_out", self.labels, "")
        value, dtype = ("__x.real()", np.dtype(np.float64)) if transform.kind == "irfft" else ("__x", _WIDE)
        if transform.power:
            points = " * ".join(f"dace.float64({symstr(cpp.printable(n))})" for n in transform.lengths)
            value = f"({value} / {'math.sqrt' * (transform.power != 1)}({points}))"
        copy = self.tasklet("copy_out", f"__y = {convert(value, dtype, transform.output.dtype)}")
        edge = arranged.operand.edge
        self.read([array, entry, copy], "__x", self._part(array, at))
        self.write([copy, exit_, edge.dst], "__y", arranged.element([at[x] for x in self.labels]), edge.dst_conn)
        return exit_


def _padded(length: Extent) -> Extent:
    """Return an upper bound on the convolution's length `__m` for a transform of this length."""
    if not is_fixed(length):
        return 4 * length + 2
    return length if length & (length - 1) == 0 else 1 << (2 * length - 2).bit_length()


def _radix_2(at: str) -> str:
    """Return indented code that transforms the `__m` elements `{at}index]` in place."""
    return textwrap.indent(_RADIX_2.format(at=at), "    ")
