"""Arrays that only carry a result from one place to the next."""

from __future__ import annotations

import dace


def is_single_use(state: dace.SDFGState, node: dace.nodes.AccessNode) -> bool:
    """Whether it is a temporary array outside any map, that is written whole by one edge and read whole by one."""
    sdfg, edges = state.sdfg, [*state.in_edges(node), *state.out_edges(node)]
    array = node.desc(sdfg)
    if type(array) is not dace.data.Array or not array.transient or state.entry_node(node) is not None:
        return False
    if state.in_degree(node) != 1 or len(edges) != 2:
        return False
    if any(edge.data.is_empty() or edge.data.wcr or edge.data.dynamic for edge in edges):
        return False
    subsets = edges[0].data.get_dst_subset(edges[0], state), edges[1].data.get_src_subset(edges[1], state)
    if any(subset is not None and subset != dace.subsets.Range.from_array(array) for subset in subsets):
        return False
    is_named_again = any(other is not node and other.data == node.data for other in sdfg.data_nodes())
    return not is_named_again and not is_in_control_flow(sdfg, node.data)


def is_in_control_flow(sdfg: dace.SDFG, name: str) -> bool:
    """Whether a condition or an assignment between states reads an array."""
    return any(name in edge.data.free_symbols for edge in sdfg.all_interstate_edges()) or any(
        read.data == name for region in sdfg.all_control_flow_regions() for read in region.get_meta_read_memlets()
    )
