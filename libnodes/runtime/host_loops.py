"""How elementwise maps run on the host: in vectors, and on the thread pool only if they are large.

This holds for the maps of `libnodes.elementwise` in any program, and for DaCe's own under jit.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import Any

import dace

from .. import dace_hooks
from ..sdfg import cpp
from ..sdfg.elementwise import FUNCTION_COST, INDEX_PREFIX, LEAST_PARALLEL_WORK, mark_in, mark_of, tasklets_of

_PRAGMA = "#pragma omp parallel for"
_INDEPENDENT = "LIBNODES_INDEPENDENT\n"  # In scalar_operations.h.

scheduled = dace_hooks.Switch()  # On around the generation of code.


class _Annotated:
    """A stream of code that adds clauses to the pragma of a parallel loop, and a line before the innermost loop."""

    def __init__(self, stream: Any, clauses: str, loops: int, line: str) -> None:
        self.stream, self.clauses, self.loops_left, self.line = stream, clauses, loops, line

    def write(self, text: str, *args: Any, **kwargs: Any) -> None:
        if text.startswith("for (") and self.loops_left:
            self.loops_left -= 1
            text = text if self.loops_left else self.line + text
        self.stream.write(text + self.clauses if text == _PRAGMA else text, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@dace_hooks.hook("map entry")
def _annotate(generate: Callable[..., Any], target: Any, *args: Any) -> Any:
    *arguments, stream = args
    _, region, _, state_id, entry, _ = arguments
    state, loops, schedule = region.state(state_id), entry.map, dace.ScheduleType
    is_ours = loops.params[0].startswith(INDEX_PREFIX)
    tasklets = tasklets_of(state, entry) if is_ours or scheduled.is_on() else []
    is_parallel, is_serial = loops.schedule is schedule.CPU_Multicore, loops.schedule is schedule.Sequential
    if not tasklets or not (is_parallel or is_serial) or loops.range.free_symbols & set(loops.params):
        return generate(target, *args)
    sizes, mark = loops.range.size(), mark_in(state, entry) if is_ours else None
    is_independent = bool(mark and mark.is_independent)
    is_one_loop = is_parallel and len(sizes) == 1  # No other pragma may follow OpenMP's.
    least = max(2, LEAST_PARALLEL_WORK // sum(map(_cost, tasklets)))
    clauses = " simd" * (is_independent and is_one_loop) + f" if(parallel: {cpp.index(math.prod(sizes))} >= {least})"
    if len(sizes) > 2 and loops.collapse <= 1:  # The outermost extent may be less than the number of cores.
        clauses += f" collapse({len(sizes) - 1})"
    line = _INDEPENDENT * (is_independent and not is_one_loop and loops.collapse <= 1)
    annotated = _Annotated(stream, clauses, len(sizes), line)
    generate(target, *arguments, annotated)
    if annotated.loops_left:
        raise RuntimeError("libnodes cannot find a map's loops in DaCe's generated code; it needs dace==2.0.0b2")
    return None


def _cost(tasklet: dace.nodes.Tasklet) -> int:
    if mark := mark_of(tasklet):
        return mark.cost
    parts = [part for statement in tasklet.code.code for part in ast.walk(statement)]
    calls = [ast.unparse(part.func).rpartition(".")[2] for part in parts if isinstance(part, ast.Call)]
    functions = [name for name in calls if name not in (*dace.dtypes.TYPECLASS_STRINGS, "min", "max", "abs")]
    return 1 + FUNCTION_COST * (len(functions) + sum(isinstance(part, ast.Div | ast.Pow) for part in parts))
