"""Keeps DaCe from joining two states so that a write could overtake an earlier read, as in a swap of two elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import dace
import networkx

from ...registry.library import is_active
from .. import hooks


@hooks.hook("state fusion", when=is_active)
def _only_in_order(can_fuse: Callable[..., bool], fusion: Any, *args: Any, **kwargs: Any) -> bool:
    """Refuse a fusion after which a write could run before an earlier read.

    DaCe requires only some path from the array that is read to its next writer, not a path from each reader.
    """
    return can_fuse(fusion, *args, **kwargs) and not _may_overtake(fusion.first_state, fusion.second_state)


def _may_overtake(first: dace.SDFGState, second: dace.SDFGState) -> bool:
    """Whether the second state writes something that a node of the first reads, without depending on that node."""
    writes = [edge for node in second.data_nodes() for edge in second.in_edges(node) if _moves_data(edge)]
    if not writes:
        return False
    accesses: dict[str, list[dace.nodes.AccessNode]] = {}
    for node in first.data_nodes():
        accesses.setdefault(node.data, []).append(node)
    for write in writes:
        reads = (edge for node in accesses.get(write.dst.data, ()) for edge in first.out_edges(node))
        clashing = [read for read in reads if _moves_data(read) and _may_intersect(read, first, write, second)]
        if readers := {reader for read in clashing for reader in _readers(first, read)}:
            needed = (
                node.data for node in _with_ancestors(second, write.src) if isinstance(node, dace.nodes.AccessNode)
            )
            if readers.difference(
                *(_with_ancestors(first, node) for name in needed for node in accesses.get(name, ()))
            ):
                return True
    return False


def _moves_data(edge: Any) -> bool:
    return not edge.data.is_empty()


def _may_intersect(read: Any, first: dace.SDFGState, write: Any, second: dace.SDFGState) -> bool:
    parts = read.data.get_src_subset(read, first), write.data.get_dst_subset(write, second)
    return (
        not all(isinstance(part, dace.subsets.Range) for part in parts) or dace.subsets.intersects(*parts) is not False
    )


def _readers(state: dace.SDFGState, edge: Any) -> Iterator[dace.nodes.Node]:
    """The nodes that read through an edge. A view reads nothing itself, so its own readers count."""
    if edge.dst_conn == "views":
        for onward in state.out_edges(edge.dst):
            yield from _readers(state, onward)
    elif edge.src_conn != "views":
        yield edge.dst


def _with_ancestors(state: dace.SDFGState, node: dace.nodes.Node) -> set[dace.nodes.Node]:
    return {node, *networkx.ancestors(state.nx, node)}
