"""Decides which buffers of a GPU program lie in the GPU's memory."""

from __future__ import annotations

from ...ir.memory import Buffer
from ...ir.operations import Compute, IrProgram, Loop, Routine, Subgraph, reads, walk, writes


class OnDevice:
    """The buffers on the GPU: every array, and each variable that a kernel computes, so the host need not wait."""

    def __init__(self, program: IrProgram) -> None:
        operations = list(walk(program.body))
        work = [x for x in operations if isinstance(x, Compute | Routine)]
        operands = {view.buffer for x in work for view in reads(x)}
        on_host = {*program.arguments, *program.results}
        on_host.update(buffer for x in operations if isinstance(x, Subgraph) for buffer in x.buffers.values())
        # A count can go straight to the host, which needs it for a size or a check.
        on_host.update({x.output.buffer for x in work if isinstance(x, Routine) and _is_a_count(x)} - operands)
        kernels = [x for x in operations if isinstance(x, Loop) and x.is_parallel]
        self._variables = {view.buffer for kernel in kernels for x in walk(kernel.body) for view in writes(x)}
        pending = [(view.buffer, reads(x)) for x in work for view in writes(x) if view.buffer not in on_host]
        while moved := {x for x, views in pending if x not in self and any(view.buffer in self for view in views)}:
            self._variables |= moved

    def __contains__(self, buffer: object) -> bool:
        return isinstance(buffer, Buffer) and (buffer.kind != "variable" or buffer in self._variables)


def _is_a_count(routine: Routine) -> bool:
    return routine.properties.get("reducer") == "count_nonzero"
