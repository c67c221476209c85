"""Detects the graphs for which DaCe's backward pass would silently give wrong gradients."""

from __future__ import annotations

from collections.abc import Iterator

import dace
from dace.sdfg.state import ConditionalBlock, LoopRegion
from dace.sdfg.utils import get_last_view_node

from ..nodes.node import Node
from ..sdfg.site import outermost_loop


def obstacles(sdfg: dace.SDFG) -> Iterator[str]:
    """A message for each problem, which says what to write instead."""
    accesses = [(node, state) for state in sdfg.states() for node in state.data_nodes()]
    if any(isinstance(node.desc(sdfg), dace.data.Reference) for node, _ in accesses):
        yield "a name refers to different arrays, or an array changes its size; write `u[:] = ...` for `u = ...`"
    writers = [(node, state) for node, state in accesses if _is_written(node, state)]
    for view, state in writers:
        owner = get_last_view_node(state, view) if isinstance(view.desc(sdfg), dace.data.View) else None
        if owner and (outermost_loop(state) or any(node.data == owner.data for node, _ in writers)):
            yield f"{owner.data} is overwritten through a view, such as a reshape; write to a slice of it"
    for loop in (region for region in sdfg.all_control_flow_regions() if isinstance(region, LoopRegion)):
        yield from _in_a_loop(loop)


def _is_written(node: dace.nodes.AccessNode, state: dace.SDFGState) -> bool:
    """Whether an edge writes the node. The edges that bind a view to its array do not count."""
    return any(not x.data.is_empty() and "views" not in (x.src_conn, x.dst_conn) for x in state.in_edges(node))


def _in_a_loop(loop: LoopRegion) -> Iterator[str]:
    """The obstacles in a loop. DaCe saves each iteration's arrays for the way back, but no symbols or conditions."""
    regions, states = list(loop.all_control_flow_regions()), list(loop.states())
    edges = [edge.data for region in regions for edge in region.edges()]
    assigned = {name for edge in edges for name in edge.assignments}
    changed = assigned | {node.data for state in states for node in state.data_nodes() if state.in_degree(node)}
    tests = [edge.condition for edge in edges]
    tests += [test for region in regions if isinstance(region, ConditionalBlock) for test, _ in region.branches if test]
    if any(changed & test.get_free_symbols() for test in tests):
        yield f"a branch in the loop {loop.label} depends on a value that the loop computes; use `np.where`"
    for state in states:
        for node in (node for node in state.nodes() if isinstance(node, Node)):
            if assigned & node.free_symbols.union(*(edge.data.free_symbols for edge in state.all_edges(node))):
                yield (
                    f"{node.name} depends on an integer or a type that changes in the loop {loop.label}; index "
                    "with its variable, and start a carried number as `np.float64(0)`, not as `0.0`"
                )
