"""Scalings and additions around a product, as its alpha and beta."""

from __future__ import annotations

import dace
import numpy as np
import sympy

from ...sdfg.site import Site
from ...sdfg.temporaries import is_single_use
from ...nodes.arrangement import Arrangement
from ...nodes.product import BIAS, BLAS, Product
from ...planning.contraction import Coefficient
from ...planning.dtypes import BLAS_TYPES
from .linear import LinearMap, Term
from .link import Edit, Fold, Link

_MOST_SCALING = 1024  # Of a factor. A stronger one may be there to keep the sum from overflowing.


class FoldCoefficients(Fold):
    """`C[:] = 2 * (A @ B) - C / 3` and `(0.5 * A) @ B` each become one product."""

    @staticmethod
    def edit(link: Link) -> Edit | None:
        writer, reader = link.written.src, link.read.dst
        for node, border, fold in ((writer, reader, _after), (reader, writer, _before)):
            is_candidate = isinstance(node, Product) and node.library is BLAS
            if is_candidate and (linear := LinearMap.at(link.state, border)) and (site := link.site(node, Product)):
                dtype = linear.output.operand.dtype
                if dtype in BLAS_TYPES and site.problem.contraction.dtype == dtype:
                    return fold(link, site, linear)
        return None


def _after(link: Link, site: Site, linear: LinearMap) -> Edit | None:
    node, state, output = site.node, link.state, linear.output
    own, *added = sorted(linear.inputs, key=lambda term: term.outer is not link.read)
    (written,) = site.outputs.values()
    if node.has_folds:
        return None
    if own.order != output.order or len(added) > (node.beta == 0) or (node.beta != 0 and _adds_in_place(site)):
        return None
    if added and not (_is_addend(added[0], output, site) and not _feeds_only_maps(state, output, added[0])):
        return None
    alpha, beta = own.coefficient * node.alpha, added[0].coefficient if added else own.coefficient * node.beta
    if not _is_ordinary(alpha, output) or not (_is_ordinary(beta, output) or (not added and node.beta == 0)):
        return None
    if not link.may_delay(site.inputs.values(), output.operand):
        return None

    def edit() -> None:
        shape = site.problem.contraction.output.shape
        node.arrangements = {written.connector: Arrangement.plain(shape), **node.arrangements}
        state.remove_nodes_from(linear.nodes)
        link.remove()
        state.add_edge(node, written.connector, output.outer.dst, output.outer.dst_conn, output.memlet)
        for term in added:
            for edge in [edge for edge in state.in_edges(node) if edge.dst_conn not in node.factors(site)]:
                state.remove_memlet_path(edge)
            node.add_in_connector("_cin", force=True)
            state.add_edge(term.outer.src, term.outer.src_conn, node, "_cin", term.memlet)
        node.alpha, node.beta = alpha, beta
        node.folded = [*node.folded, "an addition, into beta" if added else "a scaling of the result, into alpha"]

    return edit


def _before(link: Link, site: Site, linear: LinearMap) -> Edit | None:
    node, state, (term, *others) = site.node, link.state, linear.inputs
    connector, (written,) = link.read.dst_conn, site.outputs.values()
    name = "alpha" if connector in node.factors(site) else "beta"
    is_conjugated = connector in node.arrangements and node.arrangements[connector].conjugate
    if connector == BIAS:
        return None
    if others or term.memlet.subset.size() != link.read.data.subset.size() or term.order != linear.output.order:
        return None
    value = getattr(node, name) * term.coefficient
    if not 1 / _MOST_SCALING <= abs(term.coefficient) <= _MOST_SCALING:
        return None
    if not _is_ordinary(value, term) or (is_conjugated and complex(term.coefficient).imag):
        return None
    is_in_place = name == "beta" and (term.memlet.data, term.memlet.subset) == (written.data, written.edge.data.subset)
    if not link.may_delay([term.operand], None if is_in_place else written):
        return None

    def edit() -> None:
        state.remove_nodes_from(linear.nodes)
        link.remove()
        state.add_edge(term.outer.src, term.outer.src_conn, node, connector, term.memlet)
        setattr(node, name, value)
        node.folded = [*node.folded, f"a scaling of {connector}, into {name}"]

    return edit


def _adds_in_place(site: Site) -> bool:
    return site.problem.contraction.addend is None


def _is_addend(term: Term, output: Term, site: Site) -> bool:
    """Whether the node would broadcast it as the map does, and could read it while it writes."""
    (connector,) = site.outputs
    if term.operand.may_share_array(output.operand) and term.memlet != output.memlet:
        return False
    if term.axes == output.axes:
        return True
    is_plain = connector not in site.node.arrangements or site.node.arrangements[connector].is_plain
    if not is_plain or not len(term.axes) <= len(output.axes) == len(site.problem.contraction.output.shape):
        return False
    return all(own in (None, other) for own, other in zip(term.axes[::-1], output.axes[::-1]))


def _feeds_only_maps(state: dace.SDFGState, output: Term, addend: Term) -> bool:
    """Then the addition is better fused with those: as beta it would first have to be copied into the result."""
    readers = state.successors(output.outer.dst)
    is_in_place = addend.axes == output.axes and is_single_use(state, addend.outer.src)  # See reuse.py.
    is_temporary = output.operand.descriptor.transient and addend.memlet != output.memlet and not is_in_place
    return is_temporary and bool(readers) and all(isinstance(reader, dace.nodes.MapEntry) for reader in readers)


def _is_ordinary(coefficient: Coefficient, term: Term) -> bool:
    """Zero would hide a NaN, and the type must hold the number."""
    if isinstance(coefficient, sympy.Expr) and not coefficient.is_number:
        return True
    limits = np.finfo(term.operand.dtype)
    return float(limits.tiny) <= abs(complex(coefficient)) <= float(limits.max)
