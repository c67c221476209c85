"""Rewrites the loops of elementwise maps on the host, so that they vectorise and use threads only if they are large.

This applies to the maps of `libnodes.elementwise` in any program, and to DaCe's own maps under `jit`.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import Any

import dace
from dace.sdfg.scope import is_in_scope

from ...build.settings import is_generating
from ...planning.extents import is_fixed
from ...sdfg import cpp
from ...sdfg.elementwise import FUNCTION_COST, INDEX_PREFIX, LEAST_PARALLEL_WORK, mark_in, mark_of, tasklets_of
from ...sdfg.site import outermost_loop
from .. import hooks

_PRAGMA = "#pragma omp parallel for"
_INDEPENDENT = "LIBNODES_INDEPENDENT\n"  # scalar_operations.h defines it.
_BLOCK = 64  # Threads divide a loop at multiples of this many elements.
_TYPE = "<type>"  # A placeholder for the type of a map's parameter.
_DYNAMIC_SCHEDULES = (dace.OMPScheduleType.Dynamic, dace.OMPScheduleType.Guided)
_SHARED_STORAGE = (dace.StorageType.Default, dace.StorageType.CPU_Heap, dace.StorageType.Register)
# Inside a loop that also calls a library with its own thread pool, a map needs this much work to run in parallel.
# OpenMP's idle threads spin for milliseconds afterwards, on the cores which that pool needs.
_LEAST_WORK_BESIDE_A_POOL = 1 << 23


class _HeaderRewriter:
    """A code stream that rewrites the headers of a map's loops, and drops OpenMP's pragma."""

    def __init__(self, stream: Any, count: int, rewrite: Callable[[int, str], str]) -> None:
        self.stream, self.count, self.rewrite, self.seen = stream, count, rewrite, 0

    def write(self, text: str, *args: Any, **kwargs: Any) -> None:
        if text.startswith("for (") and self.seen < self.count:
            text, self.seen = self.rewrite(self.seen, text), self.seen + 1
        self.stream.write("" if text.startswith(_PRAGMA) else text, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def is_shared_by_us(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> bool:
    """Whether a parallel map becomes a closure for `for_ranges` in threads.h, instead of an OpenMP loop."""
    loops, edges = entry.map, (*state.out_edges(entry), *state.in_edges(state.exit_node(entry)))
    arrays = (state.sdfg.arrays[edge.data.data] for edge in edges if not edge.data.is_empty())
    return (
        loops.schedule is dace.ScheduleType.CPU_Multicore
        and bool(_tasklets(state, entry))
        and not loops.omp_num_threads
        and loops.instrument is dace.InstrumentationType.No_Instrumentation
        and all(is_fixed(step) and step > 0 for _, _, step in loops.range)
        and all(isinstance(x, dace.data.Array | dace.data.Scalar) and x.storage in _SHARED_STORAGE for x in arrays)
        and not is_in_scope(state.sdfg, state, entry, [dace.ScheduleType.CPU_Persistent])
    )


def _tasklets(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> list[dace.nodes.Tasklet]:
    """The tasklets of a map that we rewrite, or an empty list for a map that stays as DaCe writes it."""
    loops = entry.map
    is_taken = loops.params[0].startswith(INDEX_PREFIX) or is_generating()
    return tasklets_of(state, entry) if is_taken and not loops.range.free_symbols & set(loops.params) else []


@hooks.hook("map entry")
def _begin(generate: Callable[..., Any], target: Any, *args: Any) -> Any:
    """Let DaCe open the map's loops, but replace their headers by ours."""
    *arguments, stream = args
    _, region, _, state_id, entry, _ = arguments
    state, loops = region.state(state_id), entry.map
    is_shared = is_shared_by_us(state, entry)
    if not is_shared and not (loops.schedule is dace.ScheduleType.Sequential and _tasklets(state, entry)):
        return generate(target, *args)
    mark, rank = mark_in(state, entry) if loops.params[0].startswith(INDEX_PREFIX) else None, len(loops.params)
    independent = _INDEPENDENT if mark and mark.is_independent else ""
    heads = _parallel_headers(state, entry, _captures(target, state, entry), independent) if is_shared else []

    def rewrite(axis: int, head: str) -> str:
        if axis < len(heads):
            return heads[axis].replace(_TYPE, head.removeprefix("for (").partition(f" {loops.params[axis]} =")[0])
        return independent + head if axis == rank - 1 else head

    generate(target, *arguments, rewritten := _HeaderRewriter(stream, rank, rewrite))
    if rewritten.seen != rank:
        raise hooks.unexpected("a map's loops")
    return None


@hooks.hook("map exit")
def _end(generate: Callable[..., None], target: Any, *args: Any) -> None:
    """Close the call of `for_ranges`. DaCe closes the loops, and its brace for their scope closes the closure."""
    generate(target, *args)
    _, region, _, state_id, exit_, _, stream = args
    state = region.state(state_id)
    if is_shared_by_us(state, state.entry_node(exit_)):
        stream.write("); }")


def _parallel_headers(state: dace.SDFGState, entry: dace.nodes.MapEntry, captures: str, independent: str) -> list[str]:
    """The code that replaces the headers of the loops that the threads share. Each item opens one scope.

    The shared loops become one flat range, which `for_ranges` divides. Of three or more loops all but the innermost are
    shared, since the outermost extent may be less than the number of cores.
    """
    loops, sizes = entry.map, [f"std::max<int64_t>(0, {cpp.index(size)})" for size in entry.map.range.size()]
    work = _LEAST_WORK_BESIDE_A_POOL if _alternates_with_a_pool(state) else LEAST_PARALLEL_WORK
    least, points = max(2, work // sum(map(_cost, _tasklets(state, entry)))), cpp.index(math.prod(loops.range.size()))
    is_large = f"{points} >= {least} || libnodes::host::suits_the_team({points})"
    chunk = max(1, loops.omp_chunk_size) if loops.omp_schedule in _DYNAMIC_SCHEDULES else 0
    shared = loops.collapse if loops.collapse > 1 else max(1, len(sizes) - 1)

    def opening(count: str) -> str:
        closure = f"[{captures}](int64_t __ln_first, int64_t __ln_last) mutable"
        return f"libnodes::host::for_ranges({count}, {is_large}, {chunk}, {closure} {{\n"

    def index(axis: int, position: str) -> str:
        first, _, step = loops.range[axis]
        return f"{cpp.index(first)} + {position} * {step}"

    if shared == 1:
        # Neighbouring threads should not write one cache line.
        block = _BLOCK if independent and len(sizes) == 1 and not chunk else 1
        name, end = loops.params[0], f"std::min<int64_t>({sizes[0]}, __ln_last * {block})"
        ends = f"{name} = {index(0, f'__ln_first * {block}')}, __ln_end = {index(0, end)}"
        head = f"for ({_TYPE} {ends}; {name} < __ln_end; {name} += {loops.range[0][2]}) {{\n"
        return [opening(f"({sizes[0]} + {block - 1}) / {block}") + independent * (len(sizes) == 1) + head]
    # The indices advance like an odometer, so no iteration has to divide.
    starts, advance = [], "++__ln_k0"
    for axis in range(shared):
        position = " / ".join(["__ln_first", *sizes[axis + 1 : shared]])
        starts.append(f"__ln_k{axis} = {position}{f' % {sizes[axis]}' * (axis > 0)}")
        advance = f"(++__ln_k{axis} < {sizes[axis]} ? 0 : (__ln_k{axis} = 0, {advance}))" if axis else advance
    head = f"for (int64_t {', '.join(starts)}; __ln_first < __ln_last; ++__ln_first, (void){advance}) "
    values = [f"{{ {_TYPE} {loops.params[axis]} = {index(axis, f'__ln_k{axis}')};\n" for axis in range(shared)]
    return [opening(" * ".join(sizes[:shared])) + head + values[0], *values[1:]]


def _captures(target: Any, state: dace.SDFGState, entry: dace.nodes.MapEntry) -> str:
    """The closure's captures: by value, so that they can stay in registers, except for containers on the stack."""
    edges = (*state.out_edges(entry), *state.in_edges(state.exit_node(entry)))
    found, sdfg = {"=": None}, state.sdfg
    for edge in (edge for edge in edges if not edge.data.is_empty() and edge.data.data not in sdfg.constants):
        data = sdfg.arrays[edge.data.data]
        is_on_the_stack = isinstance(data, dace.data.Array) and data.storage is dace.StorageType.Register
        if is_on_the_stack or (edge.src is not entry and data.total_size == 1):
            name = target.ptr(edge.data.data, data, sdfg)
            if name.isidentifier():  # Any other name is a field of the program's state.
                found[f"&{name}"] = None
    return ", ".join(found)


def _alternates_with_a_pool(state: dace.SDFGState) -> bool:
    """Whether a loop around the state calls a library that has threads of its own."""
    outermost = outermost_loop(state)
    nodes = outermost.all_nodes_recursive() if outermost is not None else ()
    names = {name for node, _ in nodes for name in getattr(node, "environments", ())}
    return any(getattr(dace.library.get_environment(name), "has_own_threads", False) for name in names)


def _cost(tasklet: dace.nodes.Tasklet) -> int:
    """A rough cost of one run of a tasklet, in units of a tasklet with only plain arithmetic."""
    if mark := mark_of(tasklet):
        return mark.cost
    parts = [part for statement in tasklet.code.code for part in ast.walk(statement)]
    calls = [ast.unparse(part.func).rpartition(".")[2] for part in parts if isinstance(part, ast.Call)]
    functions = [name for name in calls if name not in (*dace.dtypes.TYPECLASS_STRINGS, "min", "max", "abs")]
    return 1 + FUNCTION_COST * (len(functions) + sum(isinstance(part, ast.Div | ast.Pow) for part in parts))
