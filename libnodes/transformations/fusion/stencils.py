"""Recomputes a cheap formula for each slice that is read of its result, so that the result is never stored.

For example, `t = x * x; y = t[1:] - t[:-1]` becomes `y = x[1:] * x[1:] - x[:-1] * x[:-1]`.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import dace
from dace.sdfg.graph import MultiConnectorEdge

from ...ir.formulas import Formula, Leaf, Load, Position, integer, same_type
from ...nodes.arrangement import Arranged
from ...nodes.elementwise import Elementwise
from ...nodes.formula_property import rewritten
from ...planning.extents import Extent, estimate, is_fixed
from ...sdfg.elementwise import cost_of
from ...sdfg.operand import Operand
from ..assignments import Assignment, end_of, load_key
from ..axis_maps import AxisOrigin, along, remapped, remapped_position
from ..dataflow import Flow

# Storing a vector and loading it again takes about as long as this many operations and loads from the cache.
_WORTH_OF_A_PASS = 48
# A smaller result stays in the host's cache, so storing it is cheap. On a GPU it still costs a launch.
_LEAST_BYTES = 1 << 20
_MOST_INPUTS, _MOST_COST = 40, 200


def fuse_stencils(sdfg: dace.SDFG) -> int:
    """Fuse the stencils of a graph, and return how many nodes that saves."""
    count = 0
    for flow in Flow.all_of(sdfg):
        for node in flow.in_order():
            while (
                isinstance(node, Elementwise) and (reader := flow.assignment(node)) and (found := _fused(flow, reader))
            ):
                writer, merged = found
                old, node = node, merged.add_node(flow.state)
                flow.remove([old, writer])
                flow.forget_order()
                count += 1
    return count


def _fused(flow: Flow, reader: Assignment) -> tuple[Elementwise, Assignment] | None:
    """A node that writes an input of the reader and is worth inlining, and the merged assignment."""
    state = flow.state
    for array in dict.fromkeys(map(end_of, reader.loads.values())):
        is_only_reader = {*state.successors(array)} == {reader.nodes[0]}
        if not (is_only_reader and flow.is_link(array) and flow.uses.is_local(array.data)):
            continue
        (node,) = state.predecessors(array)
        if not isinstance(node, Elementwise) or not (writer := flow.assignment(node)) or writer.on_gpu != reader.on_gpu:
            continue
        is_safe = writer.is_checked and reader.is_checked and node.implementation == reader.nodes[0].implementation
        if is_safe and flow.may_delay((load.operand for load in writer.loads.values()), array):
            merged = _inlined(writer, reader, array)
            if merged and _pays(writer, reader, merged) and not merged.overwrites_a_load:
                return node, merged
    return None


def _pays(writer: Assignment, reader: Assignment, merged: Assignment) -> bool:
    """Whether recomputing the writer's formula costs no more than computing and storing it once."""

    def cost(assignment: Assignment) -> int:
        return cost_of(assignment.formula) + len(assignment.loads)

    written, read = (max(1, estimate(math.prod(x.shape))) for x in (writer, reader))
    is_large = writer.on_gpu or written * writer.formula.dtype.itemsize >= _LEAST_BYTES
    saved = written * (cost(writer) + _WORTH_OF_A_PASS * is_large)
    is_short = len(merged.loads) <= _MOST_INPUTS and cost(merged) <= _MOST_COST
    return is_short and read * (cost(merged) - cost(reader)) <= saved


def _inlined(writer: Assignment, reader: Assignment, array: Any) -> Assignment | None:
    loads: dict[Hashable, Arranged] = {}
    formulas: dict[Any, Formula] = {}
    for source, load in reader.loads.items():
        if end_of(load) is not array:
            loads[key := load_key(load)] = load
            formulas[source] = Load(key, load.operand.dtype)
        elif formula := _as_read(writer, load, loads):
            formulas[source] = formula
        else:
            return None
    formula = rewritten(reader.formula, lambda leaf: formulas[leaf.source] if isinstance(leaf, Load) else leaf)
    return replace(reader, formula=formula, loads=loads)


def _as_read(writer: Assignment, load: Arranged, loads: dict[Hashable, Arranged]) -> Formula | None:
    """The writer's formula for the slice that a load reads of its result. The new loads are added to `loads`."""
    store, part = writer.store, load.operand
    whole = store.operand
    is_whole = whole.edge.data.subset == dace.subsets.Range.from_array(whole.descriptor)
    has_windows = any(x.window for x in (store, load, *writer.loads.values()))
    if has_windows or not is_whole or store.arrangement.flipped or not all(is_fixed(x) and x > 0 for x in part.steps):
        return None
    ranges = [(0, 1, 1) if x is None else (part.starts[x], part.shape[x], part.steps[x]) for x in store.axes]
    stored = zip(load.axes, load.arrangement.axes)
    axis_map = tuple(
        None
        if axis is None or part.shape[axis] == 1
        else AxisOrigin(store.axes.index(axis), own in load.arrangement.flipped)
        for axis, own in stored
    )

    def leaf(old: Leaf) -> Formula:
        if isinstance(old, Position):
            start, _, step = ranges[old.axis]
            position = remapped_position(old, axis_map, tuple(count for _, count, _ in ranges))
            return same_type("add", integer(start), same_type("multiply", integer(step), position))
        if not isinstance(old, Load):
            return old
        new = remapped(_narrowed(writer.loads[old.source], ranges), axis_map)
        loads[key := load_key(new)] = new
        return Load(key, old.dtype)

    return rewritten(writer.formula, leaf)


def _narrowed(load: Arranged, ranges: Sequence[tuple[Extent, Extent, int]]) -> Arranged:
    """Slice a load by a start, count and step for each axis that it does not broadcast.

    The edge of the new operand is not in the graph.
    """
    operand, edge = load.operand, load.operand.edge
    bounds = list(edge.data.subset.ranges)
    origins: list[AxisOrigin | None] = []
    for axis, own, extent, (start, count, step) in zip(load.axes, load.arrangement.axes, load.shape, ranges):
        is_flipped = own in load.arrangement.flipped
        if axis is not None and extent != 1:
            start = extent - 1 - start - (count - 1) * step if is_flipped else start
            first, step = operand.starts[axis] + start * operand.steps[axis], step * operand.steps[axis]
            bounds[axis] = first, first + (count - 1) * step, step
        origins.append(None if axis is None or 1 in (extent, count) else AxisOrigin(axis, is_flipped))
    memlet = copy.deepcopy(edge.data)
    memlet.subset = dace.subsets.Range(bounds)
    memlet.volume = memlet.subset.num_elements()
    narrow = Operand(
        operand.state, MultiConnectorEdge(edge.src, edge.src_conn, edge.dst, edge.dst_conn, memlet, 0), False
    )
    return Arranged(narrow, along(origins, narrow.shape))
