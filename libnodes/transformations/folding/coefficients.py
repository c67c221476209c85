"""Folds the scalings and additions around a product into its alpha and beta."""

from __future__ import annotations

import math

from ...nodes.arrangement import Arranged
from ...nodes.product import BIAS, BLAS, Product
from ...planning.dtypes import BLAS_TYPES
from ...planning.extents import estimate
from ...sdfg.site import Site
from ..assignments import Assignment, end_of
from ..axis_maps import remapped, with_rank
from ..dataflow import Flow
from .chain import as_rescaled_chain, can_check_range
from .inputs import bypassing_load, replace_input
from .link import Edit, Fold, Link, absorb, with_constants
from .outputs import Redirection, axis_map_to_result, can_add, result_of, set_addend
from .ranges import is_moderate, is_ordinary
from .sums import Sum, as_sum

# A scaled factor must be this many times larger than the result. Otherwise the range check of the result costs as much
# as the scaling that it saves.
_LEAST_SHRINKAGE = 4


class FoldCoefficients(Fold):
    """`C[:] = 2 * (A @ B) - C / 3` and `(0.5 * A) @ v` each become one product."""

    @staticmethod
    def edit(link: Link) -> Edit | None:
        writer, reader = link.written.src, link.read.dst
        for node, other, fold in ((writer, reader, _after), (reader, writer, _before)):
            found = with_constants(link.flow, other) if isinstance(node, Product) and node.library is BLAS else None
            terms = as_sum(found.formula) if found and found.formula.dtype in BLAS_TYPES else None
            site = link.site(node, Product) if terms else None
            is_fit = found and site and site.problem.contraction.dtype == found.formula.dtype
            if found and terms and site and is_fit and (edit := fold(link, site, found, terms)):
                return edit
        return None


def feeds_only_formulas(flow: Flow, reader: Assignment) -> bool:
    """Whether only formulas read an assignment's result. Fusion can then merge it into them, at no extra pass."""
    result = end_of(reader.store)
    readers = flow.state.successors(result)
    are_formulas = (not isinstance(node, Product) and flow.assignment(node) for node in readers)
    return bool(readers) and all(are_formulas) and flow.is_link(result)


def _after(link: Link, site: Site, reader: Assignment, terms: Sum) -> Edit | None:
    """The edit that folds a scaling of the product's result, and at most one addition to it, or None."""
    flow, node, dtype = link.flow, site.node, reader.formula.dtype
    own = reader.loads_from(link.array)
    added = [source for source in terms if source not in own]
    most_added = 1 if node.beta == 0 else 0  # A product has only one addend.
    if node.has_folds or len(own) != 1 or len(added) > most_added:
        return None
    scale = terms[next(iter(own))]
    alpha, beta = scale * node.alpha, terms[added[0]] if added else scale * node.beta
    if not is_moderate(alpha, dtype) or (node.beta != 0 and abs(scale) > 1):
        return None
    if (added or node.beta != 0) and not is_ordinary(beta, dtype):
        return None
    redirection = Redirection.of(flow, site, reader, axis_map_to_result(result_of(site), reader))
    if not redirection:
        return None
    addends = [remapped(reader.loads[source], redirection.axis_map) for source in added]
    if any(not can_add(x, redirection.output) or _is_better_fused(flow, reader, x) for x in addends):
        return None

    def edit() -> None:
        redirection.apply(flow)
        for addend in addends:
            set_addend(flow, site, addend)
        node.alpha, node.beta = alpha, beta
        text = "an addition, into beta" if added else "a scaling of the result, into alpha"
        absorb(flow, node, [reader], text)

    return edit


def _before(link: Link, site: Site, writer: Assignment, terms: Sum) -> Edit | None:
    """The edit that folds a scaling of one of the product's inputs, or None."""
    connector = link.read.dst_conn
    if connector == BIAS or not (connector in site.node.factors(site) or site.node.beta != 0):
        return None
    if not (operand := bypassing_load(link, site, writer)):
        return None
    (scale,) = terms.values()
    scale = scale.conjugate() if operand.is_conjugated else scale
    return (_of_factor if connector in site.node.factors(site) else _of_addend)(link, site, writer, operand, scale)


def _of_factor(link: Link, site: Site, writer: Assignment, factor: Arranged, scale: complex) -> Edit | None:
    """The edit that moves the scaling of a factor into alpha, or None.

    The unscaled factor may make the sum overflow or underflow, so the result then needs a range check.
    """
    output, alpha = result_of(site), site.node.alpha * scale
    if not is_moderate(alpha, factor.operand.dtype) or not link.may_delay([factor.operand], output.operand):
        return None
    is_smaller = _LEAST_SHRINKAGE * estimate(math.prod(output.shape)) <= estimate(math.prod(factor.shape))
    if abs(scale) != 1 and not (is_smaller and can_check_range(site)):
        return None

    def edit() -> None:
        node = site.node
        replace_input(link, factor)
        node.alpha = alpha
        absorb(link.flow, node, [writer], f"a scaling of {link.read.dst_conn}, into alpha")
        if abs(scale) != 1:
            as_rescaled_chain(link.flow, Site(node, site.state))

    return edit


def _of_addend(link: Link, site: Site, writer: Assignment, addend: Arranged, scale: complex) -> Edit | None:
    output, beta = result_of(site), site.node.beta * scale
    if not is_ordinary(beta, addend.operand.dtype) or not can_add(with_rank(addend, len(output.shape)), output):
        return None
    if not link.may_delay([addend.operand], None):
        return None

    def edit() -> None:
        set_addend(link.flow, site, addend)
        site.node.beta = beta
        absorb(link.flow, site.node, [writer], f"a scaling of {link.read.dst_conn}, into beta")

    return edit


def _is_better_fused(flow: Flow, reader: Assignment, addend: Arranged) -> bool:
    """Whether an addition is cheaper fused with the formulas after it than folded into beta.

    With beta the addend must first be copied into the result, unless it is there already or reuse.py can put it there.
    """
    array = end_of(addend)
    is_consumed = flow.uses.is_private(array.data) and flow.state.out_degree(array) == 1
    is_reusable = addend.operand.shape == reader.store.operand.shape and is_consumed
    needs_copy = not (is_reusable or addend.operand.is_same_memory(reader.store.operand))
    return needs_copy and feeds_only_formulas(flow, reader)
