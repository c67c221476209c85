"""Which buffers of a program for a GPU lie in its memory."""

from __future__ import annotations

from ...ir.memory import Buffer
from ...ir.operations import Compute, Loop, Program, Routine, Subgraph, reads, walk, writes


class OnDevice:
    """Every array does. A variable does if a kernel computes it, so that the host need not wait for its value."""

    def __init__(self, program: Program) -> None:
        operations = list(walk(program.body))
        on_host = {*program.arguments, *program.results}
        on_host.update(x.output.buffer for x in operations if isinstance(x, Routine))  # Counts, which become sizes.
        on_host.update(buffer for x in operations if isinstance(x, Subgraph) for buffer in x.buffers.values())
        kernels = [x for x in operations if isinstance(x, Loop) and x.is_parallel]
        self._variables = {view.buffer for kernel in kernels for x in walk(kernel.body) for view in writes(x)}
        pending = [x for x in operations if isinstance(x, Compute) and x.target.buffer not in on_host]
        while moved := [x for x in pending if x.target.buffer not in self and any(y.buffer in self for y in reads(x))]:
            self._variables.update(x.target.buffer for x in moved)

    def __contains__(self, buffer: object) -> bool:
        return isinstance(buffer, Buffer) and (buffer.kind != "variable" or buffer in self._variables)
