"""A bias and an activation after a product, as its epilogue."""

from __future__ import annotations

from typing import Any

import dace

from ...sdfg.site import Site
from ...sdfg.temporaries import is_private, is_single_use
from ...nodes.arrangement import Arrangement
from ...nodes.product import BIAS, BLAS, Product
from ...planning.dtypes import REAL_FLOATS
from .activations import Activation
from .linear import LinearMap, Term
from .link import Edit, Fold, Link


class FoldEpilogue(Fold):
    """`np.maximum(x @ W + b, 0)` becomes one product, in two steps: the bias, and then ReLU or GELU."""

    @staticmethod
    def link(state: dace.SDFGState, node: dace.nodes.AccessNode) -> Link | None:
        """GELU reads its argument several times."""
        if not (any(isinstance(x, Product) for x in state.predecessors(node)) and state.out_degree(node)):
            return None
        return Link(state, node, state.in_edges(node)[0], state.out_edges(node)[0]) if is_private(state, node) else None

    @staticmethod
    def edit(link: Link) -> Edit | None:
        site = link.site(link.written.src, Product)
        if not site or site.node.library is not BLAS or site.node.activation:
            return None
        c = site.problem.contraction
        if (
            len(c.inputs) < 2
            or c.dtype not in REAL_FLOATS
            or c.dtype != c.output.dtype
            or (c.beta != 0 and not c.addend)
        ):
            return None
        return _activation(link, site) or _bias(link, site)


def _activation(link: Link, site: Site) -> Edit | None:
    found, state = Activation.of(link.state, link.array), link.state
    if not found or not link.may_delay(site.inputs.values(), found.maps[-1].output.operand):
        return None

    def edit() -> None:
        _write_to(link, site, found.maps[-1].output)
        state.remove_nodes_from([node for each in found.maps for node in each.nodes])
        for source in dict.fromkeys(term.outer.src for each in found.maps for term in each.inputs):
            _remove_unused(state, source)
        site.node.activation = found.name
        site.node.folded = [*site.node.folded, f"the activation {found.name}"]

    return edit


def _bias(link: Link, site: Site) -> Edit | None:
    node, state = site.node, link.state
    linear = LinearMap.at(state, link.read.dst) if is_single_use(state, link.array) else None
    if not linear or node.has_folds or [term.coefficient for term in linear.inputs] != [1, 1]:
        return None
    own, bias = sorted(linear.inputs, key=lambda term: term.outer is not link.read)
    output, written = linear.output, site.problem.operands[site.problem.contraction.output.name]
    if own.order != output.order or len(bias.order) != 1 or bias.outer.src is link.array or written.arrangement.flipped:
        return None
    if not link.may_delay(site.inputs.values(), output.operand) or bias.operand.may_share_array(output.operand):
        return None
    # Without an activation, a whole vector is better added as beta, and a sum that feeds maps is fused with them.
    readers = state.successors(output.outer.dst)
    feeds_maps = is_private(state, output.outer.dst) and all(isinstance(x, dace.nodes.MapEntry) for x in readers)
    if (len(output.order) == 1 or feeds_maps) and not Activation.of(state, output.outer.dst):
        return None

    def edit() -> None:
        node.bias_axis = written.axes.index(own.axes.index(bias.order[0]))
        _write_to(link, site, output)
        state.remove_nodes_from(linear.nodes)
        link.remove()
        node.add_in_connector(BIAS)
        state.add_edge(bias.outer.src, bias.outer.src_conn, node, BIAS, bias.memlet)
        node.folded = [*node.folded, "a bias"]

    return edit


def _write_to(link: Link, site: Site, output: Term) -> None:
    node, connector = site.node, link.written.src_conn
    node.arrangements = {connector: Arrangement.plain(site.problem.contraction.output.shape), **node.arrangements}
    link.state.remove_edge(link.written)
    link.state.add_edge(node, connector, output.outer.dst, output.outer.dst_conn, output.memlet)


def _remove_unused(state: dace.SDFGState, node: Any) -> None:
    """A temporary that has lost its readers, and the tasklets that computed it."""
    if node in state.nodes() and state.out_degree(node) == 0:
        sources = state.predecessors(node)
        state.remove_node(node)
        if isinstance(node, dace.nodes.AccessNode):
            state.sdfg.remove_data(node.data, validate=False)
        for source in sources:
            _remove_unused(state, source)
