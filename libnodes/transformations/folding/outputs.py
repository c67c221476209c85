"""Lets a node write directly to the output of its result's reader, and gives a product its addend."""

from __future__ import annotations

from dataclasses import dataclass

from ...nodes.arrangement import Arranged
from ...nodes.pointwise import is_same_elements
from ...nodes.product import BIAS, Product
from ...sdfg.site import Site
from ..assignments import Assignment, connect, end_of
from ..axis_maps import AxisMap, between, remapped, with_rank
from ..dataflow import Flow
from .link import may_delay, operand_of


@dataclass(frozen=True)
class Redirection:
    """A planned change of a node's output to the array that the reader of its result writes."""

    site: Site
    axis_map: AxisMap  # Maps the reader's axes to the node's.
    output: Arranged

    @classmethod
    def of(cls, flow: Flow, site: Site, reader: Assignment, axis_map: AxisMap | None) -> Redirection | None:
        """Plan the redirection, or return None if the node cannot write to the reader's output."""
        own, store = result_of(site), reader.store
        if (
            axis_map is None
            or own.window
            or store.window
            or own.is_conjugated
            or own.operand.on_gpu != store.operand.on_gpu
        ):
            return None
        if own.operand.dtype != store.operand.dtype:
            return None
        found, addend = cls(site, axis_map, remapped(store, axis_map)), addend_of(site)
        if isinstance(site.node, Product) and site.node.beta != 0 and not (addend and can_add(addend, found.output)):
            return None
        others = [operand for operand in site.inputs.values() if not addend or operand is not addend.operand]
        is_safe = may_delay(flow, end_of(own), others, store.operand)
        return found if is_safe and flow.may_delay(site.inputs.values(), end_of(own)) else None

    def apply(self, flow: Flow) -> None:
        if addend := addend_of(self.site):  # Without its own arrangement, an addend would follow the new output's.
            set_addend(flow, self.site, addend)
        edge = result_of(self.site).operand.edge
        self.site.state.remove_edge(edge)
        connect(self.site.node, edge.src_conn, self.output)


def result_of(site: Site) -> Arranged:
    """The output as the node sees it."""
    return next(arranged for arranged in site.problem.operands.values() if arranged.operand.is_output)


def axis_map_to_result(result: Arranged, reader: Assignment) -> AxisMap | None:
    """The map from a reader's axes to those of a result, or None unless it reads each element at exactly one point."""
    loads = reader.loads_from(end_of(result)).values()
    axis_maps = {between(load, result) if reader.reads_once(load) else None for load in loads}
    return axis_maps.pop() if len(axis_maps) == 1 else None


def addend_of(site: Site) -> Arranged | None:
    """A product's addend along the result's axes, or None if the node reads no addend through an edge."""
    if not isinstance(site.node, Product) or site.node.beta == 0:
        return None
    found = [operand_of(site, name) for name in site.inputs.keys() - {*site.node.factors(site), BIAS}]
    return with_rank(found[0], len(result_of(site).shape)) if found else None


def can_add(addend: Arranged, output: Arranged) -> bool:
    """Whether a product can read this addend while it writes this output."""
    operand = addend.operand
    if addend.window or operand.on_gpu != output.operand.on_gpu:
        return False
    is_in_place = operand.is_same_memory(output.operand) and is_same_elements(addend, output)
    return is_in_place or not operand.may_share_array(output.operand)


def set_addend(flow: Flow, site: Site, addend: Arranged) -> None:
    node = site.node
    old = [site.inputs[name].edge for name in site.inputs.keys() - {*node.factors(site), BIAS}]
    for edge in old:
        site.state.remove_edge(edge)
        node.remove_in_connector(edge.dst_conn)
    connect(node, "_cin", addend)
    flow.remove([edge.src for edge in old])
