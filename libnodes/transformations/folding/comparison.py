"""Folds a comparison with one number into the selections and counts that read its mask."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any

import dace
from dace.sdfg.nodes import AccessNode

from ...ir.formulas import Apply, Formula, Load, Position, cast, leaves, sources
from ...nodes.arrangement import Arranged, Arrangement
from ...nodes.elementwise import Elementwise
from ...nodes.formula_property import rewritten
from ...nodes.reduce import Reduce
from ...nodes.select import Select
from ...planning.dtypes import accumulator, can_cast
from ...planning.traversal import RELATIONS
from ...sdfg import cpp
from ...sdfg.operand import Operand
from ...sdfg.site import Site
from ..assignments import Assignment, connect, end_of, inherit, whole_of
from ..axis_maps import between, remapped, wide_axes, with_rank
from ..dataflow import Flow
from ..unused import remove_unused
from .link import Edit, Fold, operand_of, with_constants

_SIGNS = {name: sign for sign, name in RELATIONS.items()}
_MIRRORED = str.maketrans("<>", "><")


@dataclass(frozen=True)
class _Test:
    """`compared <relation> bound`, in the type of the bound."""

    writer: Assignment
    compared: Arranged
    relation: str
    bound: Formula


@dataclass(frozen=True)
class _Reading:
    """One use of the mask, with the arrangement in which its node would read the compared array instead."""

    mask: Operand
    arrangement: Arrangement


class FoldComparison(Fold):
    """`x[y > t]` compares as it counts and as it selects, so that no mask is written."""

    @classmethod
    def edit_at(cls, flow: Flow, mask: AccessNode) -> Edit | None:
        test = _test_in(flow, mask)
        readings = test and _readings(flow, mask, test)
        if not test or not readings or not _stays_the_same(flow, test, readings):
            return None

        def edit() -> None:
            arrays = end_of(test.compared), _compute_bound(flow, test)
            for reading in readings:
                state = reading.mask.state
                ends = arrays if state is flow.state else [flow.uses.add(state, array.data) for array in arrays]
                _rewire(reading, test, *ends)
            for node, state in list(flow.uses.accesses[mask.data].items()):
                if not state.degree(node):
                    flow.uses.remove(node)
            read = [array for node in test.writer.nodes for array in flow.state.predecessors(node)]
            flow.remove(test.writer.nodes)
            remove_unused(flow, read)

        return edit


def _test_in(flow: Flow, mask: AccessNode) -> _Test | None:
    """The comparison that fills a temporary mask, element for element."""
    state = flow.state
    if mask.desc(state.sdfg).dtype != dace.bool_ or not flow.uses.is_temporary(mask.data) or state.in_degree(mask) != 1:
        return None
    writer = with_constants(flow, *state.predecessors(mask)) if flow.is_outermost(mask) else None
    if not writer or not isinstance(writer.formula, Apply) or writer.formula.operation not in _SIGNS:
        return None
    relation, (left, right) = _SIGNS[writer.formula.operation], writer.formula.arguments
    for side, bound, sign in ((left, right, relation), (right, left, relation.translate(_MIRRORED))):
        load = side.arguments[0] if isinstance(side, Apply) and side.operation == "cast" else side
        if (
            not isinstance(load, Load)
            or not can_cast(load.dtype, side.dtype)
            or accumulator(side.dtype).kind not in "iuf"
        ):
            continue
        compared = writer.loads[load.source]
        varies = any(isinstance(leaf, Position) for leaf in leaves(bound))
        varies = varies or any(wide_axes(writer.loads[source].shape) for source in sources(bound))
        if not varies and writer.reads_once(compared) and compared.operand.on_gpu == writer.store.operand.on_gpu:
            return _Test(writer, compared, sign, cast(bound, accumulator(side.dtype)))
    return None


def _readings(flow: Flow, mask: AccessNode, test: _Test) -> list[_Reading]:
    """All uses of the mask, or an empty list unless only selections and counts read it."""
    accesses = flow.uses.accesses[mask.data]
    if any(node is not mask and (state is flow.state or state.in_degree(node)) for node, state in accesses.items()):
        return []
    edges = [(state, edge) for node, state in accesses.items() for edge in state.out_edges(node)]
    selections = [edge for _, edge in edges if isinstance(edge.dst, Select) and edge.dst_conn == "_mask"]
    if not selections or any(edge.dst.relation for edge in selections):
        return []
    found = []
    for state, edge in edges:
        if not (edge in selections or _is_count(state, edge.dst)) or edge.dst.tuning:
            return []
        seen = operand_of(Site(edge.dst, state), edge.dst_conn)
        if (axis_map := between(test.writer.store, seen)) is None:
            return []
        found.append(_Reading(seen.operand, remapped(test.compared, axis_map).arrangement))
    return found


def _is_count(state: dace.SDFGState, node: Any) -> bool:
    if not isinstance(node, Reduce) or (node.reducer, node.axes) != ("count_nonzero", None) or state.degree(node) != 2:
        return False
    (written,) = state.out_edges(node)
    return state.sdfg.arrays[written.data.data].dtype == dace.int64 and not written.data.wcr


def _stays_the_same(flow: Flow, test: _Test, readings: list[_Reading]) -> bool:
    """Whether the compared array keeps its value from the comparison until the last use of the mask."""
    state, source, read = flow.state, end_of(test.compared), test.compared.operand
    if read.views:
        return False
    if state.out_degree(source) == 1 and flow.is_link(source) and flow.assignment(*state.predecessors(source)):
        return False  # Fusion avoids storing the compared array, which is larger than the mask.
    window, region = test.compared.window, state.parent_graph
    passed, symbols = [state], {*read.edge.data.free_symbols, *(window.symbols if window else ())}
    while not {reading.mask.state for reading in readings} <= set(passed):
        onward = region.out_edges(passed[-1])
        if len(onward) != 1 or not isinstance(later := onward[0].dst, dace.SDFGState) or later in passed:
            return False
        if region.in_degree(later) != 1 or symbols & set(onward[0].data.assignments):
            return False
        passed.append(later)
    earlier, bits = flow.order.before[source], flow.order.bit
    written = (
        whole_of(later, node)
        for later in passed
        for node in later.data_nodes()
        if later.in_degree(node) and not earlier & bits.get(node, 0)
        if not isinstance(node.desc(state.sdfg), dace.data.View)
    )
    return not any(read.may_share_array(operand) for operand in written)


def _compute_bound(flow: Flow, test: _Test) -> AccessNode:
    """Add a node that computes the bound into a scalar on the mask's device, and return that scalar."""
    state, mask = flow.state, test.writer.store.operand
    storage = dace.StorageType.GPU_Global if mask.on_gpu else dace.StorageType.Default
    dtype = cpp.typeclass(test.bound.dtype)
    name, _ = state.sdfg.add_scalar("__ln_bound", dtype, storage, transient=True, find_new_name=True)
    connectors = {source: f"_x{position}" for position, source in enumerate(sources(test.bound))}
    formula = rewritten(test.bound, lambda x: replace(x, source=connectors[x.source]) if isinstance(x, Load) else x)
    node, bound = Elementwise("bound", formula), flow.uses.add(state, name)
    inherit(node, test.writer.nodes[0])
    node.is_checked = test.writer.is_checked
    state.add_edge(node, "_c", bound, None, dace.Memlet(f"{name}[0]"))
    for source, connector in connectors.items():
        connect(node, connector, with_rank(test.writer.loads[source], 0))
    return bound


def _rewire(reading: _Reading, test: _Test, compared: AccessNode, bound: AccessNode) -> None:
    """Make one use of the mask read the compared array and the bound instead. A count becomes a Select."""
    state, edge = reading.mask.state, reading.mask.edge
    node = edge.dst
    state.remove_edge(edge)
    if isinstance(node, Reduce):
        count, (written,) = Select(node.name, outputs={"_count": None}), state.out_edges(node)
        state.add_edge(count, "_count", written.dst, written.dst_conn, written.data)
        inherit(count, node)
        count.is_checked = node.is_checked
        state.remove_node(node)
        node = count
    node.relation, node.arrangements = test.relation, {**node.arrangements, "_mask": reading.arrangement}
    node.folded = [*node.folded, f"the comparison {test.relation}"]
    node.is_checked = node.is_checked and test.writer.is_checked
    node.add_in_connector("_bound")
    state.add_edge(compared, None, node, "_mask", copy.deepcopy(test.compared.operand.edge.data))
    state.add_edge(bound, None, node, "_bound", dace.Memlet(f"{bound.data}[0]"))
