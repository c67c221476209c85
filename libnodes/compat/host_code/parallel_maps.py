"""Catches the failure to allocate a temporary inside a parallel map. No exception may leave an OpenMP region."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace
from dace.sdfg.scope import is_in_scope

from ...planning.extents import is_fixed
from .. import hooks
from . import loops  # noqa: F401 (its hook must close a map before ours follows it)

_Schedule = dace.ScheduleType
_OPEN = "if (!libnodes::has_failed(__state)) try {\nlibnodes::Leftovers __ln_leftovers;"
_CLOSE = """} catch (const std::exception&) {
libnodes::fail_with_current_exception(__state, "in a parallel map");
}"""

catching = hooks.Switch()  # It is on while code is generated for a program that includes failures.h.


@hooks.hook("scope allocation", when=catching.is_on)
def _open(allocate: Callable[..., None], frame: Any, sdfg: dace.SDFG, region: Any, scope: Any, *streams: Any) -> None:
    if _may_throw(region, scope):
        streams[1].write(_OPEN)
    allocate(frame, sdfg, region, scope, *streams)


@hooks.hook("scope deallocation", when=catching.is_on)
def _close(free: Callable[..., None], frame: Any, sdfg: dace.SDFG, region: Any, scope: Any, *streams: Any) -> None:
    free(frame, sdfg, region, scope, *streams)
    if _may_throw(region, scope):
        streams[1].write(_CLOSE)


@hooks.hook("map exit", when=catching.is_on)
def _stop_after(generate: Callable[..., None], target: Any, *args: Any) -> None:
    """Stop after a map that has failed, since the code that follows would read missing results."""
    generate(target, *args)
    _, region, _, state_id, exit_, _, stream = args
    if _may_throw(region, region.state(state_id).entry_node(exit_)):
        stream.write("libnodes::stop_if_failed(__state);")


def _may_throw(region: Any, scope: Any) -> bool:
    """Whether a scope is a parallel host map that allocates, and has no barrier that a failed thread would miss."""
    if not isinstance(scope, dace.nodes.MapEntry):
        return False
    if scope.schedule not in (_Schedule.CPU_Multicore, _Schedule.CPU_Persistent):
        return False
    state = next(state for state in region.states() if scope in state.nodes())
    if is_in_scope(state.sdfg, state, scope, [_Schedule.GPU_Device, _Schedule.GPU_Persistent]):
        return False
    inside = list(state.scope_subgraph(scope, False, False).all_nodes_recursive())
    has_barriers = scope.schedule is _Schedule.CPU_Persistent and any(
        isinstance(node, dace.nodes.MapEntry) and node.schedule is _Schedule.CPU_Multicore for node, _ in inside
    )
    arrays = (node.desc(parent.sdfg) for node, parent in inside if isinstance(node, dace.nodes.AccessNode))
    return not has_barriers and any(map(_is_allocated, arrays))


def _is_allocated(array: dace.data.Data) -> bool:
    """Whether an array is on the heap. A loop with only stack arrays gets no `try`, so it can still be vectorised."""
    if not array.transient or not isinstance(array, dace.data.Array):
        return False
    if isinstance(array, dace.data.View | dace.data.Reference):  # A reference may point into a block of blocks.h.
        return isinstance(array, dace.data.Reference)
    most = dace.Config.get("compiler", "max_stack_array_size")
    is_small = is_fixed(array.total_size) and array.total_size * array.dtype.bytes <= most
    return not (is_small and array.storage == dace.StorageType.Register)
