"""Lets a result take the memory of a temporary that is consumed element by element, as NumPy does."""

from __future__ import annotations

from typing import Any

import dace
import networkx
from dace.sdfg.utils import dfs_topological_sort

from ..sdfg.elementwise import tasklets_of
from ..sdfg.temporaries import is_single_use
from ..nodes.product import Product


def reuse_temporaries(sdfg: dace.SDFG) -> None:
    """Whatever wrote the temporary writes the result's array instead. Fresh pages cost more than the arithmetic."""
    for state in sdfg.states():
        for result in reversed(list(dfs_topological_sort(state))):
            if isinstance(result, dace.nodes.AccessNode) and _is_fresh(state, result):
                consumed = (node for node in _consumed(state, *state.in_edges(result)) if _fits(state, node, result))
                if temporary := next(consumed, None):
                    _rename(state, temporary, result.data)


def _is_fresh(state: dace.SDFGState, node: dace.nodes.AccessNode) -> bool:
    """Whether it is written whole, and its old value is of no use."""
    array, edges = node.desc(state.sdfg), state.in_edges(node)
    if type(array) is not dace.data.Array or not (array.transient or node.data.startswith("__return")):
        return False
    if len(edges) != 1 or edges[0].data.wcr or edges[0].data.dynamic or state.entry_node(node):
        return False
    others = {other for other in state.data_nodes() if other.data == node.data and other is not node}
    is_whole = edges[0].data.subset == dace.subsets.Range.from_array(array)
    return is_whole and others <= networkx.descendants(state.nx, node)


def _consumed(state: dace.SDFGState, written: Any) -> list[Any]:
    """The inputs of which each element is read only for the same element of the result."""
    if isinstance(written.src, Product):
        addends = state.in_edges_by_connector(written.src, "_cin")
        return [edge.src for edge in addends if edge.data.subset == written.data.subset]
    if not isinstance(written.src, dace.nodes.MapExit) or state.out_degree(written.src) != 1:
        return []
    entry = state.entry_node(written.src)
    (store, *more), found = state.in_edges(written.src), []
    is_once = written.data.subset.num_elements() == entry.map.range.num_elements()
    for edge in state.in_edges(entry) if tasklets_of(state, entry) and is_once and not more else ():
        loads = [load for load in state.out_edges(entry) if load.data.data == edge.data.data]
        if all(load.data.subset == store.data.subset and load.data.subset.num_elements() == 1 for load in loads):
            found.append(edge.src)
    return found


def _fits(state: dace.SDFGState, temporary: Any, result: dace.nodes.AccessNode) -> bool:
    if not isinstance(temporary, dace.nodes.AccessNode) or not is_single_use(state, temporary):
        return False
    own, other = temporary.desc(state.sdfg), result.desc(state.sdfg)
    return all(getattr(own, x) == getattr(other, x) for x in ("dtype", "shape", "strides", "storage", "offset"))


def _rename(state: dace.SDFGState, temporary: dace.nodes.AccessNode, name: str) -> None:
    old = temporary.data
    for holder in (temporary, *(edge.data for edge in state.edges())):
        if holder.data == old:
            holder.data = name
    state.sdfg.remove_data(old, validate=False)
