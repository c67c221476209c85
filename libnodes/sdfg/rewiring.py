"""Edits the graph around a node, so that no expansion has to deal with overlap, conflict resolution or transfers."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import dace
import networkx
from dace import StorageType as Storage
from dace.sdfg.utils import get_view_edge

from ..planning.extents import Extent, dense_strides, same
from ..planning.windows import Window
from . import cpp
from .flat_views import flattened, window_of
from .folded_work import MapCode
from .operand import Operand
from .site import Place, Site, maps_in_state


def read_output_too(site: Site, output: Operand, connector: str) -> None:
    """Add an input edge from the output's array, for a node that accumulates into it. DaCe drops unread data."""
    state = site.state
    later = networkx.descendants(state.nx, site.node)
    edge, reader = output.edge, site.node
    while True:
        written = state.memlet_path(edge)[-1].dst
        is_view = isinstance(written.desc(site.sdfg), dace.data.View)
        earlier = [n for n in state.data_nodes() if n.data == written.data and n not in later and not is_view]
        last = [n for n in earlier if not any(networkx.has_path(state.nx, n, m) for m in earlier if m is not n)]
        read = last[0] if last else state.add_read(written.data)
        entries = [state.entry_node(e.dst) for e in state.memlet_path(edge)[:-1]]
        memlet = dace.Memlet(data=edge.data.data, subset=copy.deepcopy(edge.data.subset))
        reader.add_in_connector(connector, force=True)
        state.add_memlet_path(read, *reversed(entries), reader, dst_conn=connector, memlet=memlet)
        if not is_view:
            return
        edge, reader, connector = get_view_edge(state, written), read, "views"


def disconnect(site: Site, operand: Operand) -> None:
    """Remove an input, and the access nodes that only it used."""
    state = site.state
    entry = state.entry_node(site.node)
    state.remove_memlet_path(operand.edge)
    for view in operand.views:
        if view in state.nodes() and state.out_degree(view) == 0:
            state.remove_memlet_path(get_view_edge(state, view))
    if entry is not None and state.in_degree(site.node) == 0:
        state.add_nedge(entry, site.node, dace.Memlet())


def isolate_conflict_resolution(site: Site) -> None:
    """Let the node write plain memory; a map then applies the memlet's conflict resolution."""
    for operand in site.outputs.values():
        if operand.edge.data.wcr is not None:
            _interpose(site, operand, _storage_beside(site, operand), by_map=True)


def read_from_a_copy(site: Site, operand: Operand) -> None:
    """Make the node read a dense copy of an input."""
    _interpose(site, operand, _storage_beside(site, operand), by_map=True)


def pass_through(site: Site, operand: Operand, code: MapCode) -> None:
    """Put a map that runs `code` between the node and an operand. The map takes over the node's input `code.other`."""
    state, edge, storage = site.state, operand.edge, _storage_beside(site, operand)
    if code.other and code.other.connector in site.node.windows:
        code = replace(code, other=_interpose(site, code.other, _storage_beside(site, code.other), by_map=True))
    is_viewed = bool(code.other and code.other.views)
    is_array = isinstance(edge.dst, dace.nodes.AccessNode) and edge.dst.data == operand.data and not operand.views
    if is_array:  # The map then updates the output in place.
        schedule, written = _copy_schedule(site, storage), state.add_access(operand.data)
        state.remove_edge(edge)
        state.add_edge(site.node, edge.src_conn, written, None, edge.data)
        _copy_by_map(site, operand, operand, (written, None, edge.dst, edge.dst_conn), schedule, code)
    else:
        _interpose(site, operand, storage, by_map=True, code=code)
    if other := code.other:
        state.remove_edge(other.edge)
        site.node.remove_in_connector(other.connector)
        if operand.is_output and isinstance(other.edge.src, dace.nodes.AccessNode) and not is_viewed:
            # Read `other` before the node runs, since it may be a copy of data that the node overwrites.
            state.add_nedge(other.edge.src, site.node, dace.Memlet())


def _storage_beside(site: Site, operand: Operand) -> Storage:
    """The storage for a temporary copy of an operand."""
    if not operand.on_gpu:
        return Storage.Default
    return Storage.Register if site.place is Place.KERNEL else Storage.GPU_Global


def stage_on_gpu(site: Site, operands: Iterable[Operand]) -> None:
    """Copy the operands that are on the host to the GPU before the node, and its outputs back after it."""
    old_output = None
    for operand in operands:
        if operand.on_gpu:
            # Inside a host map DaCe would put these views in registers, and then give the node no stream.
            for view in operand.views:
                view.desc(site.sdfg).storage = Storage.GPU_Global
            continue
        dense = dense_strides(operand.shape)
        is_dense = all(e == 1 or same(a, b) for e, a, b in zip(operand.shape, operand.strides, dense))
        if operand.views or not is_dense or window_of(site, operand):
            operand = _interpose(site, operand, Storage.CPU_Heap, by_map=True)  # DaCe transfers only simple layouts.
        is_updated = operand.is_output and site.node.writes_part_of_output
        staged = _interpose(site, operand, Storage.GPU_Global, by_map=False, into=old_output if is_updated else None)
        old_output = staged.data if operand.connector == "_cin" else old_output


def _interpose(
    site: Site,
    operand: Operand,
    storage: Storage,
    by_map: bool,
    code: MapCode | None = None,
    into: str | None = None,
) -> Operand:
    """Put a dense copy between the node and an operand or its window, and return the copy as the new operand."""
    if window := window_of(site, operand):
        operand = flattened(site, operand, window)
        site.node.forget_window(operand.connector)
    state, edge = site.state, operand.edge
    dtype = cpp.typeclass(code.dtype) if code else operand.descriptor.dtype
    shape = (window.shape or (1,)) if window else operand.shape
    name = into or site.sdfg.add_transient("__ln_staged", shape, dtype, storage, find_new_name=True)[0]
    staged = state.add_access(name)
    whole = site.sdfg.make_array_memlet(name)
    # This must come first, because the scopes are unknown while the edge is removed.
    schedule = _copy_schedule(site, storage)
    if window and edge.data.wcr and not window.is_dense:
        # DaCe cannot tell that two points of the window may be one element.
        schedule = dace.ScheduleType.Sequential if schedule is dace.ScheduleType.Default else schedule
    state.remove_edge(edge)
    if operand.is_output:
        near = state.add_edge(site.node, edge.src_conn, staged, None, whole)
        ends: Any = (staged, None, edge.dst, edge.dst_conn)
    else:
        near = state.add_edge(staged, None, site.node, edge.dst_conn, whole)
        ends = (edge.src, edge.src_conn, staged, None)
    copied = Operand(state, near, operand.is_output)
    if by_map:
        source, target = (copied, operand) if operand.is_output else (operand, copied)
        _copy_by_map(site, source, target, ends, schedule, code, (operand, window) if window else None)
    else:
        memlet = dace.Memlet(data=operand.data, subset=edge.data.subset, other_subset=copy.deepcopy(whole.subset))
        state.add_edge(*ends, memlet)
    return copied


def _copy_schedule(site: Site, storage: Storage) -> dace.ScheduleType:
    if site.place is not Place.KERNEL and storage is Storage.GPU_Global:
        return dace.ScheduleType.GPU_Device
    is_nested = site.place is Place.KERNEL or any(maps_in_state(site.state, site.node))
    return dace.ScheduleType.Sequential if is_nested else dace.ScheduleType.Default


def _copy_by_map(
    site: Site,
    source: Operand,
    target: Operand,
    ends: Any,
    schedule: dace.ScheduleType,
    code: MapCode | None,
    windowed: tuple[Operand, Window] | None = None,
) -> None:
    """Add a map that copies `source` to `target`, through `code` if that is given.

    `ends` holds the node and the connector before the map, and then those after it. `windowed` says which of the two
    operands is addressed through a window.
    """

    def element(operand: Operand, at: Sequence[Extent]) -> dace.Memlet:
        return operand.element([windowed[1].address(at)] if windowed and operand is windowed[0] else at)

    state, shape = site.state, (target if windowed and source is windowed[0] else source).shape
    ranges = {dace.symbol(f"__ln_i{axis}"): (0, extent - 1, 1) for axis, extent in enumerate(shape)}
    entry, exit_ = state.add_map("copy", {str(i): dace.subsets.Range([r]) for i, r in ranges.items()}, schedule)
    tasklet = state.add_tasklet("copy", {"__from"}, {"__to"}, code.code if code else "__to = __from")
    written = element(target, list(ranges))
    written.wcr = target.edge.data.wcr
    read = element(source, list(ranges))
    # DaCe can find the scopes inside a map only while the path is connected, so temporary edges hold it together.
    temporary = [state.add_nedge(a, b, dace.Memlet()) for a, b in ((tasklet, exit_), (exit_, ends[2]))]
    state.add_memlet_path(ends[0], entry, tasklet, src_conn=ends[1], dst_conn="__from", memlet=read)
    if code and (other := code.other):
        tasklet.add_in_connector("__other")
        memlet = code.element(other, list(ranges))
        state.add_memlet_path(
            other.edge.src, entry, tasklet, src_conn=other.edge.src_conn, dst_conn="__other", memlet=memlet
        )
    state.add_memlet_path(tasklet, exit_, ends[2], src_conn="__to", dst_conn=ends[3], memlet=written)
    for edge in temporary:
        state.remove_edge(edge)
