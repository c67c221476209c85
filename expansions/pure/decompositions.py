"""A Decomposition as a map over its batch. The tasklet calls the plain loops of dense/ for one matrix."""

from __future__ import annotations

import copy
from typing import Any

import dace

from libnodes.extend import Place, Site, Work, cpp, cpp_index, needs
from libnodes.extend.building import cache
from libnodes.extend.problems import Decomposition

from ..shared import dense
from .batches import PerMatrix


class PureDecomposition(PerMatrix):
    def __init__(self, site: Site) -> None:
        self.decomposition: Decomposition = site.problem.traversal
        work = self.decomposition
        # "@" runs over the batch. "#" only estimates the work for one matrix.
        super().__init__(site, {"@": work.count, "#": dense.workspace_size(work)}, work.count, work.dtype)

    def work(self) -> Work:
        work = self.decomposition
        return Work((f"map of {dense.step(work)}",), work.count * dense.workspace_size(work) * work.dtype.itemsize)

    def build(self) -> None:
        site, state, work = self.site, self.state, self.decomposition
        if work.count == 0:
            site.replace_by_tasklet("")
            return
        scratch = self.scratch(dense.workspace_size(work))
        entry, exit_, at = self.outer_map("each", "@", "##")
        tasklet = self._tasklet(at["@"], scratch.desc(site.sdfg).strides[1])
        for operand in site.operands:
            edge, name = operand.edge, f"whole{operand.connector}"
            inner, outer = copy.deepcopy(edge.data), copy.deepcopy(edge.data)
            (exit_ if operand.is_output else entry).add_scope_connectors(name)
            if operand.is_output:
                inner.dynamic = True  # Each iteration writes its own part.
                state.add_edge(tasklet, operand.pointer, exit_, f"IN_{name}", inner)
                state.add_edge(exit_, f"OUT_{name}", edge.dst, edge.dst_conn, outer)
            else:
                state.add_edge(edge.src, edge.src_conn, entry, f"IN_{name}", outer)
                state.add_edge(entry, f"OUT_{name}", tasklet, operand.pointer, inner)
        self.write([tasklet, exit_, scratch], "__w", self.of_matrix(scratch, at["@"]))
        if work.failure:
            cleared, failed = self.flag(next(iter(site.inputs.values())).edge.src)
            state.add_nedge(cleared, entry, dace.Memlet())
            self.write([tasklet, exit_, failed], "__failed", dace.Memlet(f"{failed.data}[0]", dynamic=True))
            tasklet.out_connectors["__failed"] = dace.pointer(dace.int32)
            check = self.check(failed, dense.raising(site), work.failure[1])
            for end in dict.fromkeys(operand.edge.dst for operand in site.outputs.values()):
                state.add_nedge(check, end, dace.Memlet())  # Consumers of the results must wait for the check.
        if scope := state.entry_node(site.node):
            state.add_nedge(scratch, state.exit_node(scope), dace.Memlet())
        self.remove_node(exit_)

    def _tasklet(self, position: Any, step: Any) -> dace.nodes.Tasklet:
        """Add the tasklet for the matrix at `position` in the batch. `step` is the stride of its workspace."""
        site, work = self.site, self.decomposition
        axes, element = dense.axes(work), "__ln_Kernel::Element<double>"
        start = f"reinterpret_cast<{element}*>(__w)"
        if site.place is Place.GPU:
            start = f"libnodes::dense::Interleaved<{element}>{{{start}, {cpp_index(step)}}}"
        call = f"__ln_Kernel::run({dense.problem(work)}, &__ln_at, {start})"
        lines = [
            f"using __ln_Kernel = {dense.kernel(work)};",
            f"const libnodes::dense::Axis __ln_axes[] = {{{', '.join(axes)}}};",
            f"const auto __ln_at = libnodes::dense::locate(__ln_axes, {len(axes)}, {cpp_index(position)});",
            f"if (!{call}) *__failed = 1;" if work.failure else f"{call};",
        ]
        symbols = {*site.node.free_symbols, *map(str, position.free_symbols)}
        symbols |= {str(s) for x in site.operands for s in (*x.descriptor.free_symbols, *x.edge.data.free_symbols)}
        inputs, outputs = (
            {x.pointer: dace.pointer(x.descriptor.dtype) for x in operands.values()}
            for operands in (site.inputs, site.outputs)
        )
        # No environment lists these headers. Their digest in the code invalidates the caches when they change.
        digest = cache.digest([cache.file_digest(path) for path in dense.PORTABLE_HEADERS])
        include = f'#include "{dense.PORTABLE_HEADERS[-1]}"  // {digest}\n'
        options = {"inputs": inputs, "outputs": outputs, "code_global": include}
        needed = [(needs.HOST, "workspace")] * (site.place is Place.HOST)
        tasklet = cpp.tasklet(site.node.name, "\n".join(lines), symbols, needed, **options)
        tasklet.instrument = site.node.instrument
        self.state.add_node(tasklet)
        return tasklet
