"""Describes elementwise work for fusion and folding, in one form whether a node, a map or a tasklet does it."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dace
from dace.sdfg.graph import MultiConnectorEdge

from ..ir.formulas import Apply, Formula, Leaf, Load, sources
from ..nodes.arrangement import Arranged
from ..nodes.elementwise import Elementwise
from ..nodes.formula_property import rewritten
from ..nodes.node import Node
from ..nodes.pointwise import is_same_elements, may_overlap
from ..nodes.product import Product
from ..planning.contraction import Shape
from ..planning.extents import same
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .axis_maps import AxisOrigin, remapped, wide_axes, with_rank

_INHERITED = ("implementation", "made_under", "made_strictly", "debuginfo")


@dataclass(frozen=True, eq=False)
class Assignment:
    """`store = formula(loads)`. Each load has the axes of the store, and no operand is conjugated."""

    nodes: tuple[dace.nodes.Node, ...]  # The graph nodes that do the work. The first gives the assignment its name.
    formula: Formula
    loads: Mapping[Any, Arranged]  # The keys are the sources of the formula's loads.
    store: Arranged
    is_checked: bool = True

    @classmethod
    def of_node(cls, site: Site) -> Assignment | None:
        """The assignment of an Elementwise node or of a product that only copies. None for any other node."""
        if isinstance(site.node, Product):
            return _of_copy(site)
        if not isinstance(site.node, Elementwise) or len(site.problem.operands) != len(site.operands):
            return None
        *loads, store = map(unconjugated, site.problem.operands.values())
        named = {load.operand.connector: with_rank(load, len(store.shape)) for load in loads}
        return cls((site.node,), site.problem.formula, named, store, site.node.is_checked)

    @property
    def shape(self) -> Shape:
        return self.store.shape

    @property
    def on_gpu(self) -> bool:
        return any(x.operand.on_gpu for x in (self.store, *self.loads.values()))

    @property
    def overwrites_a_load(self) -> bool:
        return any(is_overwritten(load, self.store) for load in self.loads.values())

    def loads_from(self, array: dace.nodes.AccessNode) -> dict[Any, Arranged]:
        """The loads that read an access node, by their sources."""
        return {source: load for source, load in self.loads.items() if end_of(load) is array}

    def reads_once(self, load: Arranged) -> bool:
        """Whether each element of a load is read at exactly one point, and its shape needs no run-time check."""
        is_proved = self.is_checked or all(map(same, load.shape, self.shape))
        return is_proved and wide_axes(load.shape) == wide_axes(self.shape)

    def rewritten(self, change: Callable[[Leaf], Formula]) -> Assignment:
        """A copy with changed leaves, and without the loads that the new formula does not use."""
        formula = rewritten(self.formula, change)
        return replace(self, formula=formula, loads={source: self.loads[source] for source in sources(formula)})

    def add_node(self, state: dace.SDFGState) -> Elementwise:
        """Add an Elementwise node that does this assignment. Equal loads share a connector."""
        distinct = {load_key(load): load for load in self.loads.values()}
        connectors = {key: f"_x{position}" for position, key in enumerate(distinct)}
        renamed = {source: connectors[load_key(load)] for source, load in self.loads.items()}
        formula = rewritten(self.formula, lambda x: Load(renamed[x.source], x.dtype) if isinstance(x, Load) else x)
        node = Elementwise(self.nodes[0].label, formula)
        inherit(node, self.nodes[0])
        node.is_checked = self.is_checked
        state.add_node(node)
        for key, load in distinct.items():
            connect(node, connectors[key], load)
        connect(node, "_c", self.store)
        return node


def replaceable_site(state: dace.SDFGState, node: Any) -> Site | None:
    """The site of a node that a transformation may replace, or None.

    The node must be a valid node of libnodes with one output and no tuning. It must be connected directly to access
    nodes, with no ordering edge and no conflict resolution.
    """
    if not isinstance(node, Node) or state.out_degree(node) != 1 or node.tuning:
        return None
    for edge in state.all_edges(node):
        is_direct = isinstance(edge.src if edge.dst is node else edge.dst, dace.nodes.AccessNode)
        if not is_direct or edge.data.is_empty() or edge.data.wcr:
            return None
    site = Site(node, state)
    try:
        site.problem  # noqa: B018 (raises if the operands are unfit)
    except (ValueError, TypeError, IndexError):  # The error is raised when the node is expanded.
        return None
    return site


def end_of(arranged: Arranged) -> Any:
    """The access node that an operand comes from or goes to."""
    operand = arranged.operand
    node = operand.edge.dst if operand.is_output else operand.edge.src
    if isinstance(node, dace.nodes.AccessNode):
        return node
    path = operand.state.memlet_path(operand.edge)
    return path[-1].dst if operand.is_output else path[0].src


def whole_of(state: dace.SDFGState, array: dace.nodes.AccessNode) -> Operand:
    """An operand that reads the whole of an array. Its edge is not in the graph."""
    edge = MultiConnectorEdge(
        array, None, dace.nodes.Tasklet("reader"), "_a", state.sdfg.make_array_memlet(array.data), 0
    )
    return Operand(state, edge, is_output=False)


def load_key(load: Arranged) -> Hashable:
    """A key that is equal for two loads if they read the same values."""
    array, layout = end_of(load), load.layout_in_array
    axes = tuple((axis, layout.shape[axis], layout.strides[axis]) for axis in wide_axes(layout.shape))
    version = array if load.operand.state.in_degree(array) else array.data  # Each write in the state is a new one.
    return version, layout.offset, axes


def is_overwritten(load: Arranged, store: Arranged) -> bool:
    """Whether storing the result of one point may change what is loaded for another point."""
    return bool(wide_axes(store.shape)) and may_overlap(load, store) and not is_same_elements(load, store)


def connect(node: Any, connector: str, arranged: Arranged) -> None:
    """Connect a node to the same data as an operand of another node."""
    operand, memlet = arranged.operand, copy.deepcopy(arranged.operand.edge.data)
    if operand.is_output:
        node.add_out_connector(connector, force=True)
        operand.state.add_edge(node, connector, end_of(arranged), None, memlet)
    else:
        node.add_in_connector(connector, force=True)
        operand.state.add_edge(end_of(arranged), None, node, connector, memlet)
    node.arrangements = {**node.arrangements, connector: arranged.arrangement}


def inherit(node: Node, old: Any) -> None:
    """Give a new node the pin, the default and the source line of the node that it replaces."""
    for name in _INHERITED:
        if hasattr(old, name):
            setattr(node, name, copy.copy(getattr(old, name)))


def unconjugated(arranged: Arranged) -> Arranged:
    if not arranged.arrangement.conjugate:
        return arranged
    return Arranged(arranged.operand, replace(arranged.arrangement, conjugate=False))


def _of_copy(site: Site) -> Assignment | None:
    """A product as an assignment, if it only copies, transposes or conjugates its one input."""
    c = site.problem.contraction
    if len(site.inputs) != 1 or (c.alpha, c.beta) != (1, 0) or c.sizes.requirements or c.epilogue:
        return None
    source, target = c.inputs[0], c.output
    has_same_axes = Counter(zip(source.labels, source.shape)) == Counter(zip(target.labels, target.shape))
    if source.dtype != target.dtype or not has_same_axes:
        return None
    load, store = (unconjugated(site.problem.operands[tensor.name]) for tensor in (source, target))
    load = remapped(load, tuple(AxisOrigin(source.labels.index(label)) for label in target.labels))
    formula: Formula = Load("_a", source.dtype)
    if source.conjugate != target.conjugate:
        formula = Apply("conjugate", (formula,), source.dtype)
    return Assignment((site.node,), formula, {"_a": load}, store, site.node.is_checked)
