"""Fuses the elementwise work between nodes, with DaCe's own transformation."""

from __future__ import annotations

import dace
import networkx
from dace.transformation.dataflow import MapFusionVertical

from ..sdfg.elementwise import tasklets_of
from ..sdfg.operand import Operand

# The first map is then only delayed, and nothing that it wrote has to be kept.
_OPTIONS = {"require_exclusive_intermediates": True, "require_all_intermediates": True, "strict_dataflow": False}


def fuse_maps(sdfg: dace.SDFG) -> None:
    for state in sdfg.states():
        for array in state.data_nodes():
            if array in state.nodes() and state.in_degree(array) == 1:
                _fuse_at(state, array)


def _fuse_at(state: dace.SDFGState, array: dace.nodes.AccessNode) -> None:
    neighbours = [*state.predecessors(array), *state.successors(array)]
    if [type(node) for node in neighbours] != [dace.nodes.MapExit, dace.nodes.MapEntry] or state.entry_node(array):
        return
    exit_, entry = neighbours
    first, second = (tasklets_of(state, scope) for scope in (state.entry_node(exit_), entry))
    reads = [Operand(state, edge, False) for x in first for edge in state.in_edges(x) if not edge.data.is_empty()]
    writes = [Operand(state, edge, True) for x in second for edge in state.out_edges(x) if not edge.data.is_empty()]
    # DaCe compares the accesses to one name, and so misses those through a view.
    if not (first and second) or any(r.data != w.data and r.may_share_array(w) for r in reads for w in writes):
        return
    # It would also take an array before a write and the same one after it for one.
    between = networkx.ancestors(state.nx, entry) - networkx.ancestors(state.nx, exit_)
    rewritten = {node.data for node in between if isinstance(node, dace.nodes.AccessNode) and state.in_degree(node)}
    if any(name in rewritten for read in reads for _, name in read.owners):
        return
    where = {"first_map_exit": exit_, "array": array, "second_map_entry": entry}
    if MapFusionVertical.can_be_applied_to(state.sdfg, _OPTIONS, **where):
        MapFusionVertical.apply_to(state.sdfg, _OPTIONS, verify=False, annotate=False, save=False, **where)
