"""Moves reductions, with the formulas that feed them, into an earlier state, so that they can be fused there."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from typing import Any

import dace
import networkx
from dace.sdfg.nodes import AccessNode, Tasklet

from ...nodes.elementwise import Elementwise
from ...nodes.node import Node
from ...nodes.reduce import Reduce
from ...sdfg.operand import MEMORY
from ..assignments import replaceable_site, whole_of
from ..dataflow import Flow
from .counts import edges_before, symbols_of


def hoist(flow: Flow, reductions: Sequence[Reduce], target: dace.SDFGState) -> bool:
    """Move reductions into `target`, and return whether that was possible.

    The target must come before their state, with no branch or loop in between.
    """
    state = flow.state
    if any(node not in state.nx for node in reductions):
        return False
    results = [array for node in reductions for array in state.successors(node)]
    moved = {*results}.union(*(networkx.ancestors(state.nx, array) for array in results))
    nodes = [node for node in state.nodes() if node in moved]
    arrays, code = ([x for x in nodes if isinstance(x, AccessNode) == wanted] for wanted in (True, False))
    edges = []
    for edge in edges_before(state):
        edges.append(edge)
        if edge.src is target:
            break
    if not all(_is_movable(flow, node) for node in code) or not _may_pass(state, nodes, edges):
        return False
    written = [array for array in arrays if state.in_degree(array)]
    if not all(_may_be_written_early(flow, array, moved) for array in written):
        return False
    earlier = Flow(target, flow.uses)
    read = {array: _last_writers(earlier, array, state) for array in arrays if array not in written}
    if any(found is None or len(found) > 1 for found in read.values()):
        return False

    for array in written:
        # The array gets a new name, since the allocation that was planned for the old one would come too late.
        if not _is_one_number(array.desc(state.sdfg)):
            name = state.sdfg.add_datadesc("__ir_early", copy.deepcopy(array.desc(state.sdfg)), find_new_name=True)
            flow.rename(array, name)
    places = {array: _place(earlier, array.data, read.get(array)) for array in arrays}
    for edge in (edge for node in code for edge in state.all_edges(node)):
        ends = places.get(edge.src, edge.src), edge.src_conn, places.get(edge.dst, edge.dst), edge.dst_conn
        target.add_edge(*ends, copy.deepcopy(edge.data))
    flow.remove(code)
    return True


def _is_movable(flow: Flow, node: Any) -> bool:
    site = replaceable_site(flow.state, node) if isinstance(node, Elementwise | Reduce) else None
    return bool(site and node.is_checked and not any(operand.views for operand in site.operands))


def _may_pass(state: dace.SDFGState, nodes: Sequence[Any], edges: Sequence[Any]) -> bool:
    """Whether the nodes may move back past the states along `edges`.

    They may pass a check only if it tests just the symbols that are assigned on the way. Any other check may protect
    one of their reads.
    """
    sdfg, passed = state.sdfg, [edge.src for edge in edges[:-1]]
    assigned = {name for edge in edges for name in edge.data.assignments}
    arrays = [node for node in nodes if isinstance(node, AccessNode)]
    used = {str(symbol) for array in arrays for symbol in array.desc(sdfg).free_symbols}
    for node in (node for node in nodes if node not in arrays):
        used.update(node.free_symbols, *(edge.data.free_symbols for edge in state.all_edges(node)))
    written = {array.data for array in arrays if state.in_degree(array)}
    if used & assigned or any(written & edge.data.free_symbols for edge in edges):
        return False

    def is_harmless(node: Any, own: dace.SDFGState) -> bool:
        if isinstance(node, AccessNode):
            return not own.in_degree(node) or not any(_may_share(own, node, x) for x in arrays)
        is_about_counts = isinstance(node, Tasklet) and not own.degree(node) and set() < symbols_of(node) <= assigned
        return is_about_counts or isinstance(node, Node)

    return all(is_harmless(node, own) for own in passed for node in own.nodes())


def _may_be_written_early(flow: Flow, array: AccessNode, moved: Collection[Any]) -> bool:
    """Whether nothing can see the array's old value. A large array that other work still reads stays near that work."""
    descriptor = array.desc(flow.state.sdfg)
    if not _is_one_number(descriptor):
        return flow.uses.is_private(array.data) and all(x in moved for x in flow.state.successors(array))
    others = ((node, own) for node, own in flow.uses.accesses[array.data].items() if node is not array)
    is_own = descriptor.transient or array.data.startswith("__return")
    is_plain = type(descriptor) in (dace.data.Array, dace.data.Scalar) and MEMORY not in descriptor.location
    later = _states_after(flow.state)
    return is_own and is_plain and all(own in later for _, own in others)


def _last_writers(earlier: Flow, array: AccessNode, state: dace.SDFGState) -> list[AccessNode] | None:
    """The last access nodes that write an array in the earlier state, or None if its value there is not certain."""
    target, sdfg = earlier.state, state.sdfg
    writes = [x for x in target.data_nodes() if target.in_degree(x) and _may_share(target, x, array)]
    if any(x.data != array.data for x in writes):
        return None
    later = {state, *_states_after(state)}
    accesses = earlier.uses.accesses[array.data].items()
    if array.desc(sdfg).transient and not any(own.in_degree(x) and own not in later for x, own in accesses):
        return None  # The array may not have been allocated yet.
    order = earlier.order
    return [x for x in writes if order.after[x] & order.writes[x.data] == order.bit[x]]


def _place(earlier: Flow, name: str, writers: Sequence[AccessNode] | None) -> AccessNode:
    """The access node that has the array's value at the end of the state."""
    found = writers or [node for node in earlier.state.data_nodes() if node.data == name]
    return found[0] if found else earlier.uses.add(earlier.state, name)


def _states_after(state: dace.SDFGState) -> set[dace.SDFGState]:
    """The states that follow a state in its region, including those nested in the blocks that follow it."""
    graph = state.parent_graph.nx
    blocks = networkx.descendants(graph, state) - networkx.ancestors(graph, state)
    return {x for block in blocks for x in ([block] if isinstance(block, dace.SDFGState) else _states_in(block))}


def _states_in(block: Any) -> list[dace.SDFGState]:
    return list(block.all_states()) if hasattr(block, "all_states") else []


def _may_share(state: dace.SDFGState, first: AccessNode, second: AccessNode) -> bool:
    has_view = any(isinstance(x.desc(state.sdfg), dace.data.View) for x in (first, second))
    return has_view or whole_of(state, first).may_share_array(whole_of(state, second))


def _is_one_number(array: dace.data.Data) -> bool:
    return all(extent == 1 for extent in array.shape)
