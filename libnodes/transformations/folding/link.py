"""The base of the folds. Each fold removes a link, which is an array between a node and the work before or after it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import dace
from dace.sdfg.utils import node_path_graph
from dace.transformation import PatternNode, SingleStateTransformation

from ...nodes.arrangement import Arranged
from ...nodes.primitive import Primitive
from ...nodes.product import Product
from ...sdfg.operand import Operand
from ...sdfg.site import Site
from ..assignments import Assignment, replaceable_site
from ..axis_maps import wide_axes
from ..dataflow import Flow
from ..fusion.rematerialisation import with_rematerialised
from ..unused import remove_unused

Edit = Callable[[], None]

_MOST_STEPS_TO_A_CONSTANT = 4


@dataclass(frozen=True)
class Link:
    """An array with one writer and one reader."""

    flow: Flow
    array: dace.nodes.AccessNode
    written: Any  # The edge from the writer.
    read: Any  # The edge to the reader.

    @classmethod
    def at(cls, flow: Flow, array: dace.nodes.AccessNode) -> Link | None:
        state = flow.state
        if state.out_degree(array) != 1 or not flow.is_link(array):
            return None
        return cls(flow, array, *state.in_edges(array), *state.out_edges(array))

    def site(self, node: Any, kind: Any) -> Site | None:
        """The site of the link's writer or reader, if that is a replaceable node of the class `kind`."""
        return replaceable_site(self.flow.state, node) if isinstance(node, kind) else None

    def may_delay(self, reads: Iterable[Operand], output: Operand | None) -> bool:
        return may_delay(self.flow, self.array, reads, output)


class Fold(SingleStateTransformation):
    """The base class of the folds. As a DaCe transformation, a fold matches the temporary that it would remove."""

    temporary = PatternNode(dace.nodes.AccessNode)

    @classmethod
    def expressions(cls) -> list[Any]:
        return [node_path_graph(cls.temporary)]

    @staticmethod
    def edit(link: Link) -> Edit | None:
        """A function that applies the fold at a link, or None if the fold does not apply there."""
        raise NotImplementedError

    @classmethod
    def edit_at(cls, flow: Flow, temporary: dace.nodes.AccessNode) -> Edit | None:
        link = Link.at(flow, temporary) if _is_beside_a_node(flow.state, temporary) else None
        return cls.edit(link) if link else None

    def can_be_applied(self, graph: dace.SDFGState, expr_index: int, sdfg: dace.SDFG, permissive: bool = False) -> bool:
        return _is_beside_a_node(graph, self.temporary) and self.edit_at(Flow(graph), self.temporary) is not None

    def apply(self, graph: dace.SDFGState, sdfg: dace.SDFG) -> None:
        if edit := self.edit_at(Flow(graph), self.temporary):
            edit()


def may_delay(flow: Flow, array: dace.nodes.AccessNode, reads: Iterable[Operand], output: Operand | None) -> bool:
    """Whether the inputs `reads` of an array's writer are unchanged while its reader runs and writes `output`."""
    reads = list(reads)
    return not (output and any(read.may_share_array(output) for read in reads)) and flow.may_delay(reads, array)


def with_constants(flow: Flow, node: Any, depth: int = _MOST_STEPS_TO_A_CONSTANT) -> Assignment | None:
    """The assignment of a node or a map, with the constants that it reads through scalars inlined."""

    def writer_of(array: dace.nodes.AccessNode) -> Assignment | None:
        is_number = flow.state.sdfg.arrays[array.data].total_size == 1 and flow.uses.is_private(array.data)
        if not (depth and is_number and flow.is_link(array)):
            return None
        found = with_constants(flow, flow.state.predecessors(array)[0], depth - 1)
        return found if found and not wide_axes(found.shape) else None

    found = flow.assignment(node)
    return found and with_rematerialised(found, writer_of)


def absorb(flow: Flow, node: Any, assignments: Iterable[Assignment], *texts: str) -> None:
    """Remove the work that a node has taken over, and the constants that only it read."""
    assignments = list(assignments)
    nodes = [part for assignment in assignments for part in assignment.nodes]
    read = [array for part in nodes for array in flow.state.predecessors(part)]
    node.is_checked = node.is_checked and all(assignment.is_checked for assignment in assignments)
    node.folded = [*node.folded, *texts]
    flow.remove(nodes)
    remove_unused(flow, read)


def operand_of(site: Site, connector: str) -> Arranged:
    """An input as the node sees it."""
    return next(x for x in site.problem.operands.values() if x.operand is site.inputs[connector])


def _is_beside_a_node(state: dace.SDFGState, array: dace.nodes.AccessNode) -> bool:
    neighbours = (*state.predecessors(array), *state.successors(array))
    is_mask = array.desc(state.sdfg).dtype == dace.bool_
    return is_mask or any(isinstance(node, Product | Primitive) for node in neighbours)
