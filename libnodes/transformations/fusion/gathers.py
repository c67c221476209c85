"""Moves a gather before the formula that it reads, so that only the few gathered elements are computed."""

from __future__ import annotations

import math
from collections.abc import Hashable

import dace

from ...ir.formulas import Position, leaves
from ...nodes.arrangement import Arranged
from ...nodes.elementwise import Elementwise
from ...nodes.indexing import Gather
from ...planning.extents import estimate
from ...sdfg.site import Place, Site
from ..assignments import Assignment, connect, end_of, inherit, replaceable_site
from ..axis_maps import AxisOrigin, between, remapped
from ..dataflow import Flow
from ..unused import remove_unused
from .temporaries import temporary

_LEAST_SHRINKAGE = 8  # A gather moves only if its result is at least this many times smaller than its source.


def sink_gathers(sdfg: dace.SDFG) -> None:
    """Move each gather that takes few elements. Then `log_softmax(x)[rows, labels]` never stores the whole result."""
    for flow in Flow.all_of(sdfg):
        pending = [node for node in flow.in_order() if isinstance(node, Gather)]
        while pending:
            site = replaceable_site(flow.state, pending.pop())
            if site and site.node.is_checked and site.place is not Place.KERNEL and (writer := _writer(flow, site)):
                pending += _sink(flow, site, writer)
                flow.forget_order()


def _writer(flow: Flow, site: Site) -> Assignment | None:
    """The formula that writes the gather's source, along that source's axes, if the gather may move before it."""
    source, store = site.problem.operands["_a"], site.problem.operands["_c"]
    array = end_of(source)
    if store.window or source.is_conjugated or not (flow.is_link(array) and flow.uses.is_local(array.data)):
        return None
    (node,) = flow.state.predecessors(array)
    if not isinstance(node, Elementwise) or not (writer := flow.assignment(node)) or not writer.is_checked:
        return None
    is_few = _LEAST_SHRINKAGE * estimate(math.prod(store.shape)) <= estimate(math.prod(source.shape))
    if not is_few or node.implementation or any(isinstance(leaf, Position) for leaf in leaves(writer.formula)):
        return None
    operands = [load.operand for load in writer.loads.values()]
    is_written = any(flow.order.writes[x.owners[0][1]] & ~flow.order.before[array] for x in operands)
    if is_written or (axis_map := between(writer.store, source)) is None:
        return None
    loads = {key: remapped(load, axis_map) for key, load in writer.loads.items()}
    # Every index must stay in use, or the dependence on the work that writes it would be lost.
    uses_all = all(any(x.shape[axis] != 1 for x in loads.values()) for axis in range(len(site.problem.indices)))
    return Assignment(writer.nodes, writer.formula, loads, store) if uses_all else None


def _sink(flow: Flow, site: Site, writer: Assignment) -> list[Gather]:
    """Replace a gather by gathers of the writer's operands, followed by its formula. Returns the new gathers."""
    operands, indices, shape = site.problem.operands, site.problem.indices, site.problem.shape
    rest = len(operands["_a"].shape) - len(indices)
    loads: dict[Hashable, Arranged] = {}
    gathers = []
    for key, load in writer.loads.items():
        used = [axis for axis in range(len(indices)) if load.shape[axis] != 1]
        others = [AxisOrigin(axis) for axis in range(len(indices), len(load.shape))]
        if not used:
            loads[key] = remapped(load, (*[None] * (len(shape) - rest), *others))
            continue
        inherit(gather := Gather(site.node.name, len(used)), site.node)
        gather.is_checked = True
        flow.state.add_node(gather)
        connect(gather, "_a", remapped(load, (*map(AxisOrigin, used), *others)))
        for position, axis in enumerate(used):
            connect(gather, f"_i{position}", operands[indices[axis]])
        entries = zip(*(operands[indices[axis]].shape for axis in used))
        own = [next((n for n in extents if n != 1), 1) for extents in entries] + list(load.shape[len(indices) :])
        store, loads[key] = temporary(flow, "gathered", tuple(own), load.operand.dtype, load.operand.on_gpu)
        connect(gather, "_c", store)
        gathers.append(gather)
    source = end_of(operands["_a"])
    Assignment(writer.nodes, writer.formula, loads, writer.store).add_node(flow.state)
    flow.state.remove_node(site.node)
    remove_unused(flow, [source])
    return gathers
