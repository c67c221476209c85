"""Arrays that only carry a result from one place to the next."""

from __future__ import annotations

import dace

from .site import maps_in_state
from .whole import read_by_control_flow


def is_private(state: dace.SDFGState, node: dace.nodes.AccessNode) -> bool:
    """Whether it is a temporary outside any map, that is written whole by one edge and named nowhere else."""
    sdfg, array = state.sdfg, node.desc(state.sdfg)
    if type(array) not in (dace.data.Array, dace.data.Scalar) or not array.transient or any(maps_in_state(state, node)):
        return False
    edges = [*state.in_edges(node), *state.out_edges(node)]
    if state.in_degree(node) != 1 or any(edge.data.is_empty() or edge.data.wcr or edge.data.dynamic for edge in edges):
        return False
    if not _is_whole(edges[0].data.get_dst_subset(edges[0], state), array):
        return False
    is_named_again = any(other is not node and other.data == node.data for other in sdfg.data_nodes())
    return not is_named_again and node.data not in read_by_control_flow(sdfg)


def is_single_use(state: dace.SDFGState, node: dace.nodes.AccessNode) -> bool:
    """Whether it is a private array that is read whole by one edge."""
    array, edges = node.desc(state.sdfg), state.out_edges(node)
    if type(array) is not dace.data.Array or len(edges) != 1 or not is_private(state, node):
        return False
    return _is_whole(edges[0].data.get_src_subset(edges[0], state), array)


def _is_whole(subset: dace.subsets.Subset | None, array: dace.data.Data) -> bool:
    return subset is None or bool(subset == dace.subsets.Range.from_array(array))
