"""The nodes of `sparse` as maps. A tasklet walks along whole lines, and tests each offset and index before its use."""

from __future__ import annotations

from typing import Any

import dace
import numpy as np
import sympy

from libnodes.extend import Site, Strided, Work, cpp, cpp_index, cpp_type
from libnodes.extend.extents import Extent, plain
from libnodes.extend.graphs import Operand
from libnodes.extend.problems import COLUMN, MALFORMED, ROW, Diagonal, SparseProduct

from ..shared.compressed import raising
from .failures import Fallible
from .maps import Indices

# The loop over one line. An extra line -1, without entries, checks that indptr[0] is 0 even if there are no lines.
_LINE = """
const int64_t __begin = __line < 0 ? 0 : {begin}, __end = {end};
if (__begin < 0 || __end < __begin || __end > (__line < 0 ? 0 : {entries})) __is_valid = false;
for (int64_t __entry = __begin; __is_valid && __entry < __end; ++__entry) {{
  const int64_t __index = {index};
  if (__index < 0 || __index >= {line_length}) __is_valid = false;
  else if ({condition}) {{ {update} }}
}}
"""
_LINES, _WIDTH, _ENTRIES = "lwe"


class PureSparse(Fallible):
    """Expands a sparse product or diagonal.

    The columns of a CSC matrix add to the same elements, so they run in order, which makes the sums reproducible.
    """

    def __init__(self, site: Site) -> None:
        self.problem: SparseProduct | Diagonal = site.problem.work
        self.matrix, self.dtype = self.problem.matrix, self.problem.output.dtype
        is_product = isinstance(self.problem, SparseProduct)
        self.is_scatter = is_product and self.matrix.format == "csc"
        width = plain(sympy.Max(1, self.problem.width)) if isinstance(self.problem, SparseProduct) else 1
        super().__init__(site, {_LINES: self.matrix.lines + 1, _WIDTH: width, _ENTRIES: self.matrix.entries})

    def work(self) -> Work:
        if self.is_scatter:
            return Work((f"map over {self.extents[_WIDTH]} of a loop over all entries",), 0)
        return Work((f"map over {self.matrix.lines} x {self.extents[_WIDTH]} of a loop over a line",), 0)

    def build(self) -> None:
        site, state = self.site, self.state
        scope = state.entry_node(site.node)
        cleared, failed = self.flag(scope)

        labels = (_WIDTH, _ENTRIES) if self.is_scatter else (_LINES + _WIDTH, "")
        entry, exit_, at = self.outer_map("lines", *labels)
        tasklet = self._tasklet(at)
        state.add_nedge(cleared, entry, dace.Memlet())
        for operand in site.operands:
            if _is_empty(operand):  # DaCe cannot carry an empty memlet through a GPU map.
                ends = (exit_, operand.edge.dst) if operand.is_output else (operand.edge.src, entry)
                state.add_nedge(*ends, dace.Memlet())
                continue
            edge, memlet = operand.edge, dace.Memlet.from_memlet(operand.edge.data)
            memlet.dynamic, kind = operand.is_output, dace.pointer(operand.descriptor.dtype)
            if operand.is_output:
                self.write([tasklet, exit_, edge.dst], operand.pointer, memlet, edge.dst_conn)
                tasklet.out_connectors[operand.pointer] = kind
            else:
                self.read([edge.src, entry, tasklet], operand.pointer, memlet, edge.src_conn)
                tasklet.in_connectors[operand.pointer] = kind
        self.write([tasklet, exit_, failed], "__failed", dace.Memlet(f"{failed.data}[0]", dynamic=True))
        tasklet.out_connectors["__failed"] = dace.pointer(dace.int32)
        check = self.check(failed, raising(site), MALFORMED)
        if scope:
            state.add_nedge(check, state.exit_node(scope), dace.Memlet())
        elif isinstance(written := site.outputs["_c"].edge.dst, dace.nodes.AccessNode) and not site.outputs["_c"].views:
            state.add_nedge(check, written, dace.Memlet())  # Nothing may use the result of a malformed matrix.
        self.remove_node(check)

    def _tasklet(self, at: Indices) -> Any:
        if self.is_scatter and isinstance(self.problem, SparseProduct):
            body = self._scatter(self.problem)
        else:
            body = f"const int64_t __line = {cpp_index(at[_LINES] - 1)};{self._gather()}"
        start = f"const int64_t __column = {cpp_index(at[_WIDTH])};\nbool __is_valid = true;\n"
        start += "".join(f"{cpp_type(x.dtype)}* {x.pointer} = nullptr;\n" for x in self.site.operands if _is_empty(x))
        symbols = {*self.site.node.free_symbols, *(str(x) for index in at.values() for x in index.free_symbols)}
        for operand in self.site.operands:
            symbols |= {str(x) for x in (*operand.descriptor.free_symbols, *operand.edge.data.free_symbols)}
        tasklet = cpp.tasklet("lines", f"{start}{body}\nif (!__is_valid) *__failed = 1;", symbols)
        self.state.add_node(tasklet)
        return tasklet

    def _gather(self) -> str:
        """Return the code that sums one line into one element of the output, for a CSR product or a diagonal."""
        work, kind = self.problem, cpp_type(self.dtype)
        if isinstance(work, SparseProduct):
            is_kept = f"__line >= 0 && __column < {cpp_index(work.width)}"
            walk = self._walk(cpp_index(work.line_length), is_kept, self._update(work, "__sum", "__index"))
            target = _element(work.output, "__line", "__column")
        else:
            is_kept = f"__line >= {work.first} && __line - {work.first} < {cpp_index(work.length)}"
            line_length = _element(work.line_length) if work.line_length else "INT64_MAX"
            update = f"__sum = {_sum('__sum', self._value(), self.dtype)};"
            walk = self._walk(line_length, f"__index == __line + {work.shift}", update)
            target = _element(work.output, f"(__line - {work.first})")
        return f"\n{kind} __sum = {kind}(0);{walk}if ({is_kept}) {target} = __sum;"

    def _scatter(self, work: SparseProduct) -> str:
        """Return the code that clears one column of the output, and adds all entries of a CSC matrix into it."""
        rows, is_kept = cpp_index(work.rows), f"__column < {cpp_index(work.width)}"
        target = _element(work.output, "__index", "__column")
        clear = (
            f"for (int64_t __index = 0; {is_kept} && __index < {rows}; ++__index) {target} = {cpp_type(self.dtype)}(0);"
        )
        walk = self._walk(rows, is_kept, self._update(work, target, "__line"))
        return f"{clear}\nfor (int64_t __line = -1; __line < {cpp_index(self.matrix.lines)}; ++__line) {{{walk}}}"

    def _walk(self, line_length: str, condition: str, update: str) -> str:
        matrix = self.matrix
        return _LINE.format(
            begin=_element(matrix.indptr, "__line"),
            end=_element(matrix.indptr, "(__line + 1)"),
            entries=cpp_index(matrix.entries),
            index=_element(matrix.indices, "__entry"),
            line_length=line_length,
            condition=condition,
            update=update,
        )

    def _value(self) -> str:
        return _widened(_element(self.matrix.data, "__entry"), self.matrix.data.dtype, self.dtype)

    def _update(self, work: SparseProduct, target: str, row: str) -> str:
        """Return the code that adds to `target` the current entry times an element in `row` of the dense operand."""
        dense = _widened(_element(work.dense, row, "__column"), work.dense.dtype, self.dtype)
        kind = cpp_type(self.dtype)
        if self.dtype.kind == "c":  # C++ would turn some NaNs back into infinities; SciPy does not.
            a, b, c, d = "__x.real()", f"({'-' * work.conjugate}__x.imag())", "__y.real()", "__y.imag()"
            term = f"{kind}({a} * {c} - {b} * {d}, {a} * {d} + {b} * {c})"
        else:
            term = "__x * __y" if self.dtype.kind == "f" else "uint64_t(__x) * uint64_t(__y)"
        return f"const {kind} __x = {self._value()}, __y = {dense}; {target} = {_sum(target, term, self.dtype)};"


def _is_empty(operand: Operand) -> bool:
    return 0 in operand.shape


def _element(tensor: Strided, *indices: str) -> str:
    strides: list[Extent] = [tensor.strides.get(label, 0) for label in (ROW, COLUMN)]
    terms = [f"{index} * ({cpp_index(stride)})" for index, stride in zip(indices, strides) if stride != 0]
    return f"{tensor.name}[{' + '.join([cpp_index(tensor.offset), *terms])}]"


def _widened(value: str, source: np.dtype, target: np.dtype) -> str:
    if target.kind == "c" and source.kind != "c":
        value = f"{cpp_type(np.finfo(target).dtype)}({value})"
    return f"static_cast<{cpp_type(target)}>({value})"


def _sum(a: str, b: str, dtype: np.dtype) -> str:
    """Return C++ for `a + b`, in which integers wrap around."""
    return f"{a} + {b}" if dtype.kind in "fc" else f"static_cast<{cpp_type(dtype)}>(uint64_t({a}) + uint64_t({b}))"
