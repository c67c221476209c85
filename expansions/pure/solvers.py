"""The nodes of `linalg` as maps: copy the matrices, factorise each in one tasklet, check, and copy the results."""

from __future__ import annotations

from typing import Any

import dace
import sympy
from dace.symbolic import symstr

from libnodes.extend import Site, Systems, Work, cpp
from libnodes.extend.extents import Extent, dense_strides, same
from libnodes.extend.graphs import convert, disconnect

from ..shared.solving import raising, scratch_bytes
from .batches import PerMatrix
from .maps import Indices

# The algorithms are those of native/solvers/factorise.h. __w holds the matrix and the right-hand sides in column-major
# order, and then one column for partial sums. A `range` in a tasklet has 32 bits and must not end before it starts, so
# only loops within one column use it.
_LU = """
__sums = __n * (__n + __m)
__j = dace.int64(0)
while __j < __n + __m:
    for __i in range(__n):
        __w[__sums + __i] = 0.0
    for __k in range(__n):
        __x = __w[__k + __j * __n] - __w[__sums + __k]
        __w[__k + __j * __n] = __x
        if __k < __j:
            for __i in range(__k + 1, __n):
                __w[__sums + __i] = __w[__sums + __i] + __w[__i + __k * __n] * __x
    if __j < __n:
        __row = dace.int64(__j)
        __largest = 0.0
        for __i in range(__j, __n):
            __x = __w[__i + __j * __n]
            __size = {magnitude}
            if __i == __j or __size > __largest:
                __row = __i
                __largest = __size
        if __largest == 0.0:
            __failed = 1
        __at = dace.int64(0)
        while __at < __sums:
            __x = __w[__at + __row]
            __w[__at + __row] = __w[__at + __j]
            __w[__at + __j] = __x
            __at = __at + __n
        __scale = 1e30 if __largest < 1e-300 else 1.0
        for __i in range(__j + 1, __n):
            __w[__i + __j * __n] = __w[__i + __j * __n] * __scale / (__w[__j + __j * __n] * __scale)
    else:
        for __back in range(__n):
            __k = __n - 1 - __back
            __x = __w[__k + __j * __n] / __w[__k + __k * __n]
            __w[__k + __j * __n] = __x
            for __i in range(__k):
                __w[__i + __j * __n] = __w[__i + __j * __n] - __w[__i + __k * __n] * __x
    __j = __j + 1
"""
_CHOLESKY = """
for __j in range(__n):
    for __k in range(__j):
        __w[__k + __j * __n] = 0.0
        __x = __w[__j + __k * __n]
        for __i in range(__j, __n):
            __w[__i + __j * __n] = __w[__i + __j * __n] - __w[__i + __k * __n] * {conjugate}
    __x = __w[__j + __j * __n]
    if {real} <= 0.0:
        __failed = 1
    __root = math.sqrt({real})
    for __i in range(__j + 1, __n):
        __w[__i + __j * __n] = __w[__i + __j * __n] / __root
    __w[__j + __j * __n] = __root
"""
_FILL = """
__filled = dace.int64(0)
while __filled < __n * (__n + __m):
    __w[__filled] = __a[__filled] if __filled < __n * __n else {side}
    __filled = __filled + 1
"""


class PureSolver(PerMatrix):
    def __init__(self, site: Site) -> None:
        self.systems: Systems = site.problem.traversal
        self.row, self.column = self.systems.inner
        extents = {**self.systems.extents, "#": self.systems.order}  # "#" is a column of the matrix.
        super().__init__(site, extents, self.systems.count, self.systems.dtype)

    def work(self) -> Work:
        systems = self.systems
        step = f"map over {systems.count} of {systems.method} of order {systems.order}"
        return Work(("copy the operands", step, "copy the result"), 2 * systems.count * scratch_bytes(systems))

    def build(self) -> None:
        site, systems = self.site, self.systems
        if 0 in (systems.count, systems.order):
            site.replace_by_tasklet("")
            return
        is_empty = self.extents[self.column] == 0
        is_transposed = list(self.extents).index(self.row) > list(self.extents).index(self.column)
        inputs = {"__a": self._copy_in("_a", "#", is_transposed)}
        if systems.sides and not is_empty:
            inputs["__b"] = self._copy_in("_b", self.column, False)
        work, failed = self._factorise(inputs)
        last = self.check(failed, raising(site), systems.failure)
        if is_empty:
            disconnect(site, site.inputs["_b"])
            self.state.remove_memlet_path(site.outputs["_c"].edge)
            if scope := self.state.entry_node(site.node):
                for end in (work, last):
                    self.state.add_nedge(end, self.state.exit_node(scope), dace.Memlet())
        else:
            last = self._copy_out(work, last)
        self.remove_node(last)

    def _of_matrix(self, scratch: dace.nodes.AccessNode, at: Indices, index: Extent | None = None) -> dace.Memlet:
        outer = self.systems.outer
        matrix = sum(at[x] * stride for x, stride in zip(outer, dense_strides([self.extents[x] for x in outer])))
        return self.of_matrix(scratch, matrix, index)

    def _copy_in(self, connector: str, column: str, is_transposed: bool) -> dace.nodes.AccessNode:
        arranged, order = self.site.problem.operands[connector], self.systems.order
        entry, exit_, at = self.outer_map("copy_in", self.systems.outer + self.row + column, "")
        core = (self.row + column)[:: -1 if is_transposed else 1][: len(arranged.shape)]
        names = (self.systems.outer + core)[-len(arranged.shape) :]
        indices = [
            at[x] if x in core or same(extent, self.extents[x]) else _broadcast(at[x], extent)
            for x, extent in zip(names, arranged.shape)
        ]
        edge, scratch = arranged.operand.edge, self.scratch(order * self.extents[column])
        copy = self.tasklet("copy_in", f"__y = {convert('__x', arranged.operand.dtype, self.systems.dtype)}")
        self.read([edge.src, entry, copy], "__x", arranged.element(indices), edge.src_conn)
        self.write([copy, exit_, scratch], "__y", self._of_matrix(scratch, at, at[self.row] + at[column] * order))
        return scratch

    def _factorise(self, inputs: dict[str, dace.nodes.AccessNode]) -> tuple[Any, Any]:
        systems, state = self.systems, self.state
        cleared, failed = self.flag(inputs["__a"])
        work = self.scratch(systems.order * (systems.order + systems.columns + 1))
        entry, exit_, at = self.outer_map("each", systems.outer, self.row + "##")
        tasklet = self.tasklet("factorise", _code(systems, "__b" in inputs))
        state.add_nedge(cleared, entry, dace.Memlet())
        for connector, scratch in inputs.items():
            self.read([scratch, entry, tasklet], connector, self._of_matrix(scratch, at))
        self.write([tasklet, exit_, work], "__w", self._of_matrix(work, at))
        self.write([tasklet, exit_, failed], "__failed", dace.Memlet(f"{failed.data}[0]", dynamic=True))
        return work, failed

    def _copy_out(self, work: dace.nodes.AccessNode, check: dace.nodes.Tasklet) -> dace.nodes.MapExit:
        systems, arranged = self.systems, self.site.problem.operands["_c"]
        entry, exit_, at = self.outer_map("copy_out", "".join(systems.extents), "")
        self.state.add_nedge(check, entry, dace.Memlet())
        copy = self.tasklet("copy_out", f"__y = {convert('__x', systems.dtype, systems.output.dtype)}")
        column = at[self.column] + (systems.order if systems.method == "LU" else 0)
        self.read([work, entry, copy], "__x", self._of_matrix(work, at, at[self.row] + column * systems.order))
        edge, element = arranged.operand.edge, arranged.element([at[x] for x in systems.extents])
        self.write([copy, exit_, edge.dst], "__y", element, edge.dst_conn)
        return exit_


def _broadcast(index: Extent, extent: Extent) -> Extent:
    return 0 if extent == 1 else sympy.Min(index, extent - 1)


def _code(systems: Systems, has_sides: bool) -> str:
    is_complex = systems.dtype.kind == "c"
    parts = ["__x.real()", "__x.imag()"] if is_complex else ["__x"]
    identity = f"dace.{systems.dtype}(1.0 if (__filled - __n * __n) % (__n + 1) == 0 else 0.0)"
    steps = (_FILL + (_LU if systems.method == "LU" else _CHOLESKY)).format(
        side="__b[__filled - __n * __n]" if has_sides else identity,
        real=parts[0],
        conjugate="dace.complex128(__x.real(), -__x.imag())" if is_complex else "__x",
        magnitude=" + ".join(f"(-{part} if {part} < 0.0 else {part})" for part in parts),
    )
    order, columns = (symstr(cpp.printable(extent)) for extent in (systems.order, systems.columns))
    return f"__n = dace.int64({order})\n__m = dace.int64({columns}){steps}"
