"""Finds and removes the count that gives a selection its length, through a symbol assigned between two states."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dace
import sympy
from dace.sdfg.nodes import AccessNode, Tasklet
from dace.sdfg.state import ConditionalBlock, LoopRegion

from ...nodes.reduce import Reduce
from ...nodes.select import Select
from ...planning.extents import Extent
from ..dataflow import Flow
from ..unused import remove_unused


@dataclass(frozen=True)
class Count:
    """The scalar `array` that a count writes in `state`, and the edge that assigns it to `symbol`."""

    state: dace.SDFGState
    array: AccessNode
    symbol: str
    assignment: dace.InterstateEdge


def edges_before(state: dace.SDFGState) -> Iterator[Any]:
    """The edges that lead to a state, walking backwards for as long as the control flow is a straight line."""
    region, seen = state.parent_graph, {state}
    while region.in_degree(state) == 1:
        (edge,) = region.in_edges(state)
        state = edge.src
        is_straight = region.out_degree(state) == 1 and edge.data.is_unconditional()
        if not is_straight or not isinstance(state, dace.SDFGState) or state in seen:
            return
        seen.add(state)
        yield edge


def count_before(state: dace.SDFGState, length: Extent) -> Count | None:
    """The count that defines the symbol `length` on the straight path to a state, or None if there is none."""
    if not isinstance(length, sympy.Symbol):
        return None
    assignment: Any = None
    for edge in edges_before(state):
        assignment = assignment or (edge.data if length.name in edge.data.assignments else None)
        for array in edge.src.data_nodes() if assignment else ():
            if array.data == assignment.assignments[length.name] and (writers := edge.src.predecessors(array)):
                is_count = len(writers) == 1 and _counts(writers[0])
                return Count(edge.src, array, length.name, assignment) if is_count else None
    return None


def remove_if_unused(count: Count) -> bool:
    """Remove a count whose symbol nothing reads, so that the host need not wait for a GPU. Returns whether it did."""
    if count.symbol in _read_symbols(count.state.sdfg):
        return False
    del count.assignment.assignments[count.symbol]
    return bool(remove_unused(Flow(count.state), [count.array]))


def symbols_of(node: Any) -> set[str]:
    """The symbols that a node uses. DaCe finds none in C++, so there every word counts unless it is ignored."""
    if isinstance(node, Tasklet) and node.language is not dace.Language.Python:
        return set(re.findall(r"[A-Za-z_]\w*", node.code.as_string)) - set(node.ignored_symbols)
    return set(node.free_symbols)


def _counts(node: Any) -> bool:
    if isinstance(node, Reduce):
        return (node.reducer, node.axes) == ("count_nonzero", None)
    return isinstance(node, Select) and {*node.out_connectors} == {"_count"}


def _read_symbols(sdfg: dace.SDFG) -> set[str]:
    found = {str(symbol) for array in sdfg.arrays.values() for symbol in array.free_symbols}
    for edge in sdfg.all_interstate_edges():
        found |= edge.data.read_symbols()
    for block in sdfg.all_control_flow_blocks():
        if isinstance(block, dace.SDFGState):
            found.update(*map(symbols_of, block.nodes()), *(x.data.free_symbols for x in block.edges()))
        elif isinstance(block, LoopRegion | ConditionalBlock):
            found.update(*(code.get_free_symbols() for code in block.get_meta_codeblocks()))
    return found
