"""Indexes the reads and writes of a graph once, so that each query of a pass takes constant time."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import dace
import networkx
from dace.data import Array, Scalar, View
from dace.sdfg.nodes import AccessNode

from ..nodes.elementwise import Elementwise
from ..nodes.fused import Fused
from ..nodes.primitive import Primitive
from ..nodes.product import Product
from ..nodes.select import Select
from ..sdfg.graphs import read_by_control_flow
from ..sdfg.operand import MEMORY, Operand
from .assignments import Assignment, replaceable_site
from .maps import read_map


class Uses:
    """The access nodes of each container of one SDFG."""

    def __init__(self, sdfg: dace.SDFG) -> None:
        self.sdfg = sdfg
        self.accesses: dict[str, dict[AccessNode, dace.SDFGState]] = defaultdict(dict)
        #: The containers that can be reached without an access node of their own name.
        self.exposed = read_by_control_flow(sdfg)
        for state in sdfg.states():
            for node in state.data_nodes():
                self.accesses[node.data][node] = state
                if any(edge.dst_conn == "set" for edge in state.out_edges(node)):
                    self.exposed.add(node.data)
        for name, array in sdfg.arrays.items():
            if MEMORY in array.location:
                self.exposed |= {name, *(token.strip() for token in str(array.location[MEMORY]).split(","))}
        self._local: dict[str, bool] = {}

    def is_temporary(self, name: str) -> bool:
        """Whether a container is a transient array or scalar that is reached only through its own access nodes."""
        array = self.sdfg.arrays[name]
        return type(array) in (Array, Scalar) and array.transient and name not in self.exposed

    def is_private(self, name: str) -> bool:
        """Whether a container is a temporary with only one access node."""
        return len(self.accesses[name]) == 1 and self.is_temporary(name)

    def is_local(self, name: str) -> bool:
        """Whether a container is a temporary whose values travel only along the edges of one state."""
        if not self.is_temporary(name):
            return False
        accesses = self.accesses[name]
        if len(accesses) > 1 and name not in self._local:
            is_in_one_state = len(set(accesses.values())) == 1
            self._local[name] = is_in_one_state and all(is_filled(state, node) for node, state in accesses.items())
        return len(accesses) == 1 or self._local[name]

    def add(self, state: dace.SDFGState, name: str) -> AccessNode:
        node = state.add_access(name)
        self.accesses[name][node] = state
        self._local.pop(name, None)
        return node

    def remove(self, node: AccessNode) -> None:
        """Remove an access node, and its container too if that is a temporary with no other access."""
        self.accesses[node.data].pop(node).remove_node(node)
        if not self.accesses[node.data] and self.sdfg.arrays[node.data].transient:
            is_view = isinstance(self.sdfg.arrays[node.data], View)
            if self.is_temporary(node.data) or (is_view and node.data not in self.exposed):
                self.sdfg.remove_data(node.data, validate=False)


class Flow:
    """The dataflow in the outermost scope of one state.

    Its cached order stays valid while edits only remove nodes or add dependences.
    """

    def __init__(self, state: dace.SDFGState, uses: Uses | None = None) -> None:
        self.state, self.uses = state, uses or Uses(state.sdfg)
        self._inside = {node for node, scope in state.scope_dict().items() if scope is not None}
        self._assignments: dict[Any, Assignment | None] = {}

    @classmethod
    def all_of(cls, sdfg: dace.SDFG) -> Iterator[Flow]:
        """The flow of each state, from the last state to the first.

        In this order, a pass that removes the last read of an array still has the array's writer ahead of it.
        """
        for nested in list(sdfg.all_sdfgs_recursive()):
            uses = Uses(nested)
            yield from (cls(state, uses) for state in list(nested.states())[::-1] if state.number_of_nodes())

    def in_order(self) -> list[Any]:
        return [node for node in networkx.topological_sort(self.state.nx) if node not in self._inside]

    def is_outermost(self, node: Any) -> bool:
        return node not in self._inside

    def assignment(self, node: Any) -> Assignment | None:
        """The assignment that a node computes, if it has one. A map's entry and exit stand for the map."""
        if node not in self._assignments:
            site = replaceable_site(self.state, node)
            found = Assignment.of_node(site) if site else read_map(self.state, node)
            self._assignments.update(dict.fromkeys(found.nodes if found else [node], found))
        return self._assignments[node]

    def is_link(self, array: AccessNode) -> bool:
        """Whether an access node is a *link*: one edge writes it, and only its direct readers ever see that value."""
        state = self.state
        if array in self._inside or state.in_degree(array) != 1 or isinstance(array.desc(state.sdfg), View):
            return False
        (written,) = state.in_edges(array)
        if written.data.dynamic or any(edge.data.is_empty() or edge.data.wcr for edge in state.all_edges(array)):
            return False
        return self.uses.is_local(array.data) or any(self._replaces(x, written) for x in state.successors(array))

    def may_delay(self, reads: Iterable[Operand], link: AccessNode) -> bool:
        """Whether the operands `reads` of the link's writer still hold the same values when the link's readers run."""
        order = self.order
        return not any(order.writes[read.owners[0][1]] & ~(order.before[link] | order.after[link]) for read in reads)

    @functools.cached_property
    def order(self) -> Order:
        return Order(self.state)

    def forget_order(self) -> None:
        """Drop the cached order, after an edit that has added access nodes or moved a read."""
        vars(self).pop("order", None)

    def remove(self, nodes: Iterable[Any]) -> None:
        """Remove code nodes, and then the access nodes that are left unused."""
        state, pending = self.state, list(nodes)
        for node in pending:
            if node not in state.nx:
                continue
            is_access = isinstance(node, AccessNode)
            if is_access and (state.nx.succ[node] or any(edge.dst_conn != "views" for edge in state.in_edges(node))):
                continue
            pending += [x for x in (*state.nx.pred[node], *state.nx.succ[node]) if isinstance(x, AccessNode)]
            (self.uses.remove if is_access else state.remove_node)(node)

    def rename(self, array: AccessNode, name: str) -> None:
        """Move a private temporary into another container of the same layout."""
        state, old = self.state, array.data
        for edge in (part for outer in state.all_edges(array) for part in state.memlet_tree(outer)):
            edge.data.data = name if edge.data.data == old else edge.data.data
        for node in (*state.predecessors(array), *state.successors(array)):
            self._assignments.pop(node, None)
        array.data = name
        self.uses.accesses[name].update(self.uses.accesses.pop(old))
        state.sdfg.remove_data(old, validate=False)

    def _replaces(self, reader: Any, written: Any) -> bool:
        """Whether a reader overwrites exactly the elements that the edge `written` wrote, as `+=` does."""
        found = self.assignment(reader)
        if not found or found.store.arrangement.window or getattr(written.src, "windows", None):
            return False
        memlet = found.store.operand.edge.data
        return bool(memlet.data == written.dst.data == written.data.data and memlet.subset == written.data.subset)


class Order:
    """Which access nodes of a state come before and after each node. Both sets include the node itself.

    A set of access nodes is an integer with one bit for each. `writes` has the set of each container's writes.
    """

    def __init__(self, state: dace.SDFGState) -> None:
        graph = state.nx
        nodes = list(networkx.topological_sort(graph))
        self.bit = {node: 1 << position for position, node in enumerate(state.data_nodes())}
        self.before, self.after = self._closure(nodes, graph.pred), self._closure(nodes[::-1], graph.succ)
        self.writes: dict[str, int] = defaultdict(int)
        for node, bit in self.bit.items():
            if graph.pred[node] and not isinstance(node.desc(state.sdfg), View):
                self.writes[node.data] |= bit

    def _closure(self, nodes: list[Any], neighbours: Any) -> dict[Any, int]:
        found: dict[Any, int] = {}
        for node in nodes:
            found[node] = functools.reduce(int.__or__, map(found.__getitem__, neighbours[node]), self.bit.get(node, 0))
        return found


def is_filled(state: dace.SDFGState, node: AccessNode) -> bool:
    """Whether one edge gives every element of an array a new value that does not depend on the old one."""
    if state.in_degree(node) != 1:
        return False
    (edge,) = state.in_edges(node)
    writer, memlet = edge.src, edge.data
    if memlet.data != node.data or memlet.wcr or memlet.dynamic or edge.src_conn in getattr(writer, "windows", ()):
        return False
    if memlet.subset != dace.subsets.Range.from_array(node.desc(state.sdfg)):
        return False
    if isinstance(writer, Product):
        return writer.beta == 0 or any(x.dst_conn == "_cin" for x in state.in_edges(writer))
    if isinstance(writer, Elementwise | Fused | Primitive):
        return not isinstance(writer, Select)
    found = read_map(state, writer)
    return bool(found and found.store.operand.edge.data.subset == memlet.subset)
