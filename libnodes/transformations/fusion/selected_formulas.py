"""Fuses selections with the formulas that write their sources, and with the formula that reads their results."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import dace

from ...ir.formulas import Formula, Leaf, Load, Position
from ...nodes.arrangement import Arranged
from ...nodes.elementwise import Elementwise
from ...nodes.formula_property import rewritten
from ...nodes.fused_select import FusedSelect
from ...sdfg.site import Site
from ..assignments import Assignment, connect, end_of, load_key, replaceable_site
from ..axis_maps import AxisOrigin, between, remapped, remapped_position, wide_axes
from ..dataflow import Flow
from .pieces import note_not_fused, obstacle
from .selections import Selected, has_selections, select_obstacle, selects_values, through_selections

_OVERWRITTEN = "an input is overwritten in between"


def fuse_selections(sdfg: dace.SDFG) -> int:
    """Fuse the selections of a graph, and return how many nodes that saves."""
    saved = 0
    for flow in filter(has_selections, Flow.all_of(sdfg)):
        for node in reversed(flow.in_order()):
            if node not in flow.state.nx:
                continue
            if isinstance(node, Elementwise) and (reader := flow.assignment(node)):
                saved += _with_reader(flow, reader)
            elif selects_values(node) and (site := replaceable_site(flow.state, node)):
                saved += _alone(flow, site)
    return saved


def _with_reader(flow: Flow, reader: Assignment) -> int:
    """Fuse a formula with the selections that it reads, and with their writers. Returns the number of nodes saved."""
    if (selected := through_selections(flow, reader)) is None:
        return 0
    (node,), state = reader.nodes, flow.state
    reason = selected if isinstance(selected, str) else _reader_obstacle(flow, reader, selected)
    if reason or isinstance(selected, str):
        earlier = (x for array in state.predecessors(node) for x in state.predecessors(array))
        note_not_fused(node, next(filter(selects_values, earlier)), str(reason))
        return 0
    store = remapped(reader.store, tuple(map(AxisOrigin, wide_axes(reader.shape))))
    selected, writers = _with_writers(flow, selected, store)
    return _replace(flow, selected, store, [*writers, node])


def _reader_obstacle(flow: Flow, reader: Assignment, selected: Selected) -> str | None:
    results = (array for select in selected.selects for array in flow.state.successors(select.node))
    if any(x is not reader.nodes[0] for array in results for x in flow.state.successors(array)):
        return "the selection has another use"
    if reader.store.operand.on_gpu != selected.tested["_mask"].operand.on_gpu:
        return "one node runs on the host, and the other on a GPU"
    if reader.store.window:
        return "the result is a view that is not a slice"
    if not _may_read(flow, selected, reader.store):
        return _OVERWRITTEN
    return obstacle(Site(reader.nodes[0], flow.state))


def _alone(flow: Flow, site: Site) -> int:
    """Fuse a selection with the formula that writes its source. Returns the number of nodes saved."""
    source, store = (site.problem.operands[name] for name in ("_a", "_c"))
    if reason := select_obstacle(site):
        for writer in (x for x in flow.state.predecessors(end_of(source)) if isinstance(x, Elementwise)):
            note_not_fused(site.node, writer, reason)
        return 0
    plain = Selected((site,), Load(load_key(source), source.operand.dtype), {load_key(source): source})
    selected, writers = _with_writers(flow, plain, store)
    return _replace(flow, selected, store, writers) if writers else 0


def _with_writers(flow: Flow, selected: Selected, store: Arranged) -> tuple[Selected, list[Any]]:
    """Inline the formulas whose results only these selections read. Returns the new selection and the inlined nodes."""
    state, selects, writers = flow.state, [select.node for select in selected.selects], []
    for array in dict.fromkeys(end_of(select.problem.operands["_a"]) for select in selected.selects):
        node = next(iter(state.predecessors(array)), None)
        if not isinstance(node, Elementwise) or not (writer := flow.assignment(node)):
            continue
        is_only_use = all(edge.dst in selects and edge.dst_conn == "_a" for edge in state.out_edges(array))
        if not (is_only_use and flow.is_link(array) and flow.uses.is_local(array.data)):
            reason: str | None = "its result has another use"
        elif (merged := _inlined(selected, writer)) is None:
            reason = "its result is read in part or in another shape"
        elif writer.on_gpu != store.operand.on_gpu:
            reason = "one node runs on the host, and the other on a GPU"
        elif not _may_read(flow, merged, store):
            reason = _OVERWRITTEN
        elif (reason := obstacle(Site(node, state))) is None:
            selected = merged
            writers.append(node)
        if reason:
            note_not_fused(selects[0], node, reason)
    return selected, writers


def _may_read(flow: Flow, selected: Selected, store: Arranged) -> bool:
    """Whether the inputs stay intact. An item is not written at its own point, so the result may overlap no input."""
    loads = (*selected.loads.values(), *selected.tested.values())
    is_apart = not any(load.operand.may_overlap(store.operand) for load in loads)
    return is_apart and selected.may_be_read_for(flow, end_of(store))


def _inlined(selected: Selected, writer: Assignment) -> Selected | None:
    loads: dict[Hashable, Arranged] = {}
    formulas: dict[Hashable, Formula] = {}
    for key, load in selected.loads.items():
        if end_of(load) is not end_of(writer.store):
            loads[key] = load
        elif (axis_map := between(writer.store, load)) is None:
            return None
        else:

            def leaf(old: Leaf, axis_map: Any = axis_map) -> Formula:
                if isinstance(old, Load):
                    new = remapped(writer.loads[old.source], axis_map)
                    loads[load_key(new)] = new
                    return Load(load_key(new), old.dtype)
                return remapped_position(old, axis_map, writer.shape) if isinstance(old, Position) else old

            formulas[key] = rewritten(writer.formula, leaf)
    formula = rewritten(selected.formula, lambda x: formulas.get(x.source, x) if isinstance(x, Load) else x)
    return replace(selected, formula=formula, loads=loads)


def _replace(flow: Flow, selected: Selected, store: Arranged, formulas: Sequence[Any]) -> int:
    """Replace the selections and the nodes `formulas` by one FusedSelect. Returns the number of nodes saved."""
    first, selects = selected.selects[0], [select.node for select in selected.selects]
    connectors = {key: f"_x{position}" for position, key in enumerate(selected.loads)}
    formula = rewritten(selected.formula, lambda x: Load(connectors[x.source], x.dtype) if isinstance(x, Load) else x)
    flow.state.add_node(node := FusedSelect(first.node.name, formula))
    node.relation, node.is_counted, node.debuginfo = first.node.relation, first.node.is_counted, first.node.debuginfo
    node.is_checked = all(x.is_checked for x in (*selects, *formulas))
    node.folded, node.not_fused = list(first.node.folded), list(first.node.not_fused)
    tested = {name: first.problem.operands[name] for name in selected.tested}
    for connector, arranged in {**tested, **{connectors[key]: x for key, x in selected.loads.items()}}.items():
        connect(node, connector, arranged)
    connect(node, "_c", store)
    flow.remove([*selects, *formulas])
    flow.forget_order()
    return len(selects) + len(formulas) - 1
