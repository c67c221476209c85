"""Corrects and speeds up the copies in a graph that DaCe has moved to the GPU."""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any

import dace
from dace.sdfg.state import ConditionalBlock
from dace.sdfg.utils import get_view_edge

from ..nodes.arrangement import Arrangement
from ..nodes.einsum import Copy
from ..nodes.reduce import Reduce
from ..planning.dtypes import ALL_TYPES
from ..planning.extents import Extent, dense_strides, same
from ..sdfg.operand import GPU_STORAGE, canonical


def plan_strided_copies(sdfg: dace.SDFG) -> None:
    """Turn strided or converting copies on the GPU into nodes.

    DaCe would copy row by row, and would not convert types.
    """
    for state in sdfg.states():
        for edge in [edge for edge in state.edges() if _is_copy_within_gpu(state, edge)]:
            _plan(state, edge)


def narrow_copies_out(sdfg: dace.SDFG) -> None:
    """Download only the element that a condition reads.

    DaCe copies the whole array to the host, in a state of its own.
    """
    for state in sdfg.states():
        onward = state.parent_graph.out_edges(state)
        if not state.label.rstrip("_0123456789").endswith("_icopyout") or len(onward) != 1:
            continue
        (transition,) = onward
        reads = transition.data.get_read_memlets(sdfg.arrays)
        if not reads and not transition.data.assignments and isinstance(transition.dst, ConditionalBlock):
            reads = transition.dst.get_meta_read_memlets()
        for edge in state.edges():
            first, *others = [read.subset for read in reads if read.data == edge.dst.data] or [None]
            is_known = first and not first.free_symbols & {*sdfg.arrays, *transition.data.assignments}
            if is_known and first.num_elements() == 1 and all(other == first for other in others):
                edge.data = dace.Memlet(data=edge.src.data, subset=first, other_subset=copy.deepcopy(first))


def keep_counts_on_host(sdfg: dace.SDFG) -> None:
    """Keep a count that only the host reads, such as a selection's length, in the host's memory."""
    accesses = defaultdict(list)
    for state in sdfg.states():
        for node in state.data_nodes():
            accesses[node.data].append((state, node))
    for name, found in accesses.items():
        is_own = isinstance(scalar := sdfg.arrays[name], dace.data.Scalar) and scalar.transient
        if is_own and scalar.storage in GPU_STORAGE and all(_passes_count_to_host(*access) for access in found):
            scalar.storage = dace.StorageType.CPU_Heap


def _passes_count_to_host(state: dace.SDFGState, node: dace.nodes.AccessNode) -> bool:
    writers, readers = state.predecessors(node), state.successors(node)
    return (
        state.entry_node(node) is None
        and all(isinstance(x, Reduce) and x.reducer == "count_nonzero" for x in writers)
        and all(isinstance(x, dace.nodes.AccessNode) and x.desc(state.sdfg).storage not in GPU_STORAGE for x in readers)
    )


def _is_copy_within_gpu(state: dace.SDFGState, edge: Any) -> bool:
    ends = edge.src, edge.dst
    if not all(isinstance(node, dace.nodes.AccessNode) for node in ends) or edge.data.is_empty() or edge.data.wcr:
        return False
    for node in ends:
        array = node.desc(state.sdfg)
        if array.storage not in GPU_STORAGE or array.dtype.as_numpy_dtype() not in ALL_TYPES:
            return False
        if isinstance(array, dace.data.View) and get_view_edge(state, node) is edge:
            return False
    return edge.dst_conn is None and state.entry_node(edge.src) is None


def _plan(state: dace.SDFGState, edge: Any) -> None:
    """Replace an edge by a Copy node, unless it reshapes or is a plain `memcpy`."""
    sdfg, subsets = state.sdfg, (edge.data.get_src_subset(edge, state), edge.data.get_dst_subset(edge, state))
    read, written = (
        dace.Memlet(data=node.data, subset=subset or dace.subsets.Range.from_array(node.desc(sdfg)))
        for node, subset in zip((edge.src, edge.dst), subsets)
    )
    (shape, from_strides), (other, to_strides) = _axes(sdfg, read), _axes(sdfg, written)
    if len(shape) != len(other) or not all(map(same, shape, other)):
        return
    is_dense = all(map(same, from_strides + to_strides, dense_strides(shape) * 2))
    if is_dense and edge.src.desc(sdfg).dtype == edge.dst.desc(sdfg).dtype:
        return
    node = Copy()
    node.arrangements = dict.fromkeys(("_a", "_c"), Arrangement.plain(tuple(shape)))
    node.implementation = "auto"  # The user's default applies only to the user's own products.
    state.remove_edge(edge)
    state.add_edge(edge.src, None, node, "_a", read)
    state.add_edge(node, "_c", edge.dst, None, written)


def _axes(sdfg: dace.SDFG, memlet: dace.Memlet) -> tuple[list[Extent], list[Extent]]:
    """The extents other than 1, and their strides."""
    axes = zip(memlet.subset.size(), memlet.subset.strides(), sdfg.arrays[memlet.data].strides)
    kept = [(canonical(extent, sdfg), canonical(step * stride, sdfg)) for extent, step, stride in axes if extent != 1]
    return [extent for extent, _ in kept], [stride for _, stride in kept]
