"""Sort as a map over the lines, each of which a tasklet heap-sorts in the output. So it needs no scratch space."""

from __future__ import annotations

import dace
import numpy as np
from dace.symbolic import symstr

from libnodes.extend import Site, cpp
from libnodes.extend.dtypes import accumulator
from libnodes.extend.extents import estimate
from libnodes.extend.graphs import convert

from .maps import Indices, Maps

# Both phases of the heapsort share one loop, in which __round counts down. The rounds from __n / 2 - 1 to 0 build the
# heap, and each negative round moves the heap's top behind its end. The loops use `while`, since DaCe's `range` has
# only 32 bits.
_HEAPSORT = """
__n = dace.int64({length})
__i = dace.int64(0)
while __i < __n:
    {fill}
    __i = __i + 1
__round = dace.int64(__n >> 1)
while __round > 1 - __n and __n > 1:
    __round = __round - 1
    __root = __round
    __end = dace.int64(__n + __root if __root < 0 else __n)
    __from = dace.int64(__end if __root < 0 else __root)
    __held = {from_}
    if __root < 0:
        __root = 0
        {from_} = {root}
    while 2 * __root + 1 < __end:
        __child = dace.int64(2 * __root + 1)
        __next = dace.int64(__child + 1 if __child + 1 < __end else __child)
        __larger = {child}
        __other = {next}
        if {larger_before_other}:
            __child = __next
            __larger = __other
        if not {held_before_larger}:
            break
        {root} = __larger
        __root = __child
    {root} = __held
"""


class PureSort(Maps):
    def __init__(self, site: Site) -> None:
        self.sorting, self.operands = site.problem.traversal, site.problem.operands
        super().__init__(site, self.sorting.extents)
        self.length = self.extents[self.sorting.inner]

    def build(self) -> None:
        if 0 in self.extents.values():
            self.site.replace_by_tasklet("")
            return
        entry, exit_, at = self.outer_map("each", self.sorting.outer, self.sorting.inner)
        tasklet = self.tasklet("heapsort", self._code())
        read, written = (self.operands[connector].operand.edge for connector in ("_a", "_c"))
        self.read([read.src, entry, tasklet], "__a", self._line("_a", at), read.src_conn)
        self.write([tasklet, exit_, written.dst], "__y", self._line("_c", at), written.dst_conn)
        self.remove_node(exit_)

    def _code(self) -> str:
        if self.length == 1:
            return "__y = 0" if self.sorting.indices else "__y = __a"
        places = {name: self._element("_c", f"__{name.rstrip('_')}") for name in ("from_", "root", "child", "next")}
        return _HEAPSORT.format(
            length=symstr(cpp.printable(self.length)),
            fill=f"{self._element('_c', '__i')} = {'__i' if self.sorting.indices else self._element('_a', '__i')}",
            larger_before_other=self._precedes("__larger", "__other"),
            held_before_larger=self._precedes("__held", "__larger"),
            **places,
        )

    def _precedes(self, first: str, second: str) -> str:
        """Return the condition that one item sorts before another. For argsort, ties go by their indices."""
        stored = self.sorting.source.dtype
        dtype = accumulator(stored)
        a, b = (convert(self._element("_a", x) if self.sorting.indices else x, stored, dtype) for x in (first, second))
        if not self.sorting.indices:
            return _is_less(a, b, dtype)
        return f"({_is_less(a, b, dtype)} or ({first} < {second} and not {_is_less(b, a, dtype)}))"

    def _is_falling(self, connector: str) -> bool:
        tensor = self.sorting.source if connector == "_a" else self.sorting.output
        return estimate(tensor.strides[self.sorting.inner]) < 0

    def _element(self, connector: str, index: str) -> str:
        return f"{'__a' if connector == '_a' else '__y'}[{'__n - 1 - ' * self._is_falling(connector)}{index}]"

    def _line(self, connector: str, at: Indices) -> dace.Memlet:
        return self.line(self.operands[connector], [at.get(x) for x in self.extents], self._is_falling(connector))


def _is_less(a: str, b: str, dtype: np.dtype) -> str:
    """Return `a < b` in NumPy's sort order.

    Complex numbers are ordered by which parts are NaN, then by the real part, then by the imaginary part.
    """
    if dtype.kind != "c":
        return f"({a} < {b} or ({b} != {b} and {a} == {a}))" if dtype.kind == "f" else f"({a} < {b})"
    (p, q), (r, s) = ((f"{x}.real()", f"{x}.imag()") for x in (a, b))
    first, second = (f"(2 * ({x} != {x}) + ({y} != {y}))" for x, y in ((p, q), (r, s)))
    return f"({first} < {second} or ({first} == {second} and ({p} < {r} or (not ({r} < {p}) and {q} < {s}))))"
