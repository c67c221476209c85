"""What every fold removes: a temporary array with one writer and one reader."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import dace
import networkx
from dace.data import View
from dace.sdfg.utils import node_path_graph
from dace.transformation import PatternNode, SingleStateTransformation

from ...sdfg.operand import Operand
from ...sdfg.site import Site
from ...sdfg.temporaries import is_single_use
from ...nodes.node import Node

Edit = Callable[[], None]


@dataclass(frozen=True)
class Link:
    state: dace.SDFGState
    array: dace.nodes.AccessNode
    written: Any  # The two edges.
    read: Any

    @classmethod
    def at(cls, state: dace.SDFGState, node: dace.nodes.AccessNode) -> Link | None:
        if not any(isinstance(other, Node) for other in (*state.predecessors(node), *state.successors(node))):
            return None
        return cls(state, node, *state.in_edges(node), *state.out_edges(node)) if is_single_use(state, node) else None

    def site(self, node: Any, kind: Any) -> Site | None:
        """Of the writer or the reader, if it is a sound node of this kind, with one output and nothing to wait for."""
        edges = self.state.all_edges(node)
        if not isinstance(node, kind) or self.state.out_degree(node) != 1 or node.tuning:
            return None
        if any(edge.data.is_empty() or edge.data.wcr for edge in edges):
            return None
        site = Site(node, self.state)
        try:
            node.validate(site.sdfg, self.state)
        except (ValueError, TypeError, IndexError):  # Its expansion will say so.
            return None
        return site

    def may_delay(self, reads: Iterable[Operand], output: Operand | None) -> bool:
        """Whether what the writer reads is still the same when the reader runs, and is not what that writes."""
        graph = self.state.nx
        ordered = networkx.ancestors(graph, self.array) | networkx.descendants(graph, self.array)
        written = {
            node.data
            for node in self.state.data_nodes()
            if node not in ordered and self.state.in_degree(node) and not isinstance(node.desc(self.state.sdfg), View)
        }
        return not any(read.owners[0][1] in written or (output and read.may_share_array(output)) for read in reads)

    def remove(self) -> None:
        self.state.remove_node(self.array)
        self.state.sdfg.remove_data(self.array.data, validate=False)


class Fold(SingleStateTransformation):
    """Matches the temporary between the two parts that it joins."""

    temporary = PatternNode(dace.nodes.AccessNode)

    @classmethod
    def expressions(cls) -> list[Any]:
        return [node_path_graph(cls.temporary)]

    @staticmethod
    def link(state: dace.SDFGState, node: dace.nodes.AccessNode) -> Link | None:
        return Link.at(state, node)

    @staticmethod
    def edit(link: Link) -> Edit | None:
        """What folds it, if it can be folded."""
        raise NotImplementedError

    @classmethod
    def edit_at(cls, state: dace.SDFGState, temporary: dace.nodes.AccessNode) -> Edit | None:
        link = cls.link(state, temporary)
        return cls.edit(link) if link else None

    def can_be_applied(self, graph: dace.SDFGState, expr_index: int, sdfg: dace.SDFG, permissive: bool = False) -> bool:
        return self.edit_at(graph, self.temporary) is not None

    def apply(self, graph: dace.SDFGState, sdfg: dace.SDFG) -> None:
        if edit := self.edit_at(graph, self.temporary):
            edit()
