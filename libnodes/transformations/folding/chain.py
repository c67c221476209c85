"""Folds a product of products into one network, whose order can then be chosen by cost."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from ...nodes.arrangement import Arranged
from ...nodes.einsum import Einsum
from ...nodes.product import BIAS, BLAS, Product
from ...planning.contraction import Contraction, Path, Tensor
from ...planning.dtypes import BLAS_TYPES, HALVES
from ...planning.subscripts import fresh_labels
from ...sdfg.distribution import is_distributed
from ...sdfg.site import Site
from ..assignments import connect, inherit
from ..axis_maps import between
from ..chains.node import Chain
from ..chains.orders import spliced
from ..dataflow import Flow
from .link import Edit, Fold, Link, operand_of
from .outputs import result_of
from .ranges import is_ordinary

_MOST_FACTORS = 10  # Up to this many factors, the search for an order is exact and quick.

_Factor = tuple[str, Arranged]  # A factor's labels, and the operand.


class FoldChain(Fold):
    """`A @ B @ v` becomes one network, whose order is chosen by cost."""

    @staticmethod
    def edit(link: Link) -> Edit | None:
        if not (isinstance(link.written.src, Product) and isinstance(link.read.dst, Product)):
            return None
        first, second = (link.site(node, Product) for node in (link.written.src, link.read.dst))
        if not (first and second and _may_join(link, first, second)):
            return None
        inner, outer = first.problem.contraction, second.problem.contraction
        position = second.node.factors(second).index(link.read.dst_conn)
        axis_map = between(result_of(first), operand_of(second, link.read.dst_conn))
        if axis_map is None or any(origin and origin.is_reversed for origin in axis_map):
            return None
        joint = outer.inputs[position]
        names = {inner.output.labels[origin.axis]: label for origin, label in zip(axis_map, joint.labels) if origin}
        names.update(zip(_unit_labels(inner.output), _unit_labels(joint)))
        unused = fresh_labels("".join(outer.sizes.extents))
        rename = str.maketrans({label: names.get(label) or next(unused) for label in inner.sizes.extents})
        factors = _factors(second, outer.inputs)
        factors[position : position + 1] = [
            (labels.translate(rename), x) for labels, x in _factors(first, inner.inputs)
        ]
        if not set(outer.output.labels) <= {label for labels, _ in factors for label in labels}:
            return None

        def edit() -> None:
            node = _replace(second, factors, Chain if inner.dtype in BLAS_TYPES else Einsum)
            node.alpha, node.is_checked = inner.alpha * outer.alpha, first.node.is_checked and node.is_checked
            node.folded = [*first.node.folded, *node.folded, "a chain of products, into one network"]
            if isinstance(node, Chain):
                counts = len(outer.inputs), len(inner.inputs)
                node.written = spliced(_written(second), position, _written(first), counts)
                was_rescaled = any(getattr(site.node, "is_rescaled", False) for site in (first, second))
                node.is_rescaled = was_rescaled or inner.alpha not in (1, -1)
            link.flow.remove([first.node, second.node])

        return edit


def can_check_range(site: Site) -> bool:
    """Whether a Chain could replace a product, and check its result for overflow and underflow."""
    c = site.problem.contraction
    if not isinstance(site.node, Chain) and (len(c.inputs) > 2 or c.path):
        return False
    if any(is_distributed(operand.descriptor) for operand in site.operands) or c.sizes.requirements or _is_stretched(c):
        return False
    return all(tensor.dtype in BLAS_TYPES for tensor in (*c.inputs, c.output))


def as_rescaled_chain(flow: Flow, site: Site) -> None:
    """Turn a product whose alpha has absorbed the scaling of a factor into a Chain, which checks the result's range."""
    node = site.node
    if not isinstance(node, Chain):
        node = _replace(site, _factors(site, site.problem.contraction.inputs), Chain)
        node.written = _written(site)
        flow.remove([site.node])
    node.is_rescaled = True


def _may_join(link: Link, first: Site, second: Site) -> bool:
    a, b = first.node, second.node
    if not a.library is b.library is BLAS or (a.implementation, a.made_under) != (b.implementation, b.made_under):
        return False
    inner, outer = first.problem.contraction, second.problem.contraction
    if link.read.dst_conn not in b.factors(second) or len(first.inputs) > len(inner.inputs) or inner.beta != 0:
        return False
    if inner.epilogue or a.order() or b.order() or len(inner.inputs) + len(outer.inputs) > _MOST_FACTORS + 1:
        return False
    # The temporary must not round or wrap what passes through it, and each node's checks of shapes must be proved.
    if not inner.dtype == inner.output.dtype == outer.dtype or inner.dtype in HALVES:
        return False
    if inner.sizes.requirements or outer.sizes.requirements or _is_stretched(inner):
        return False
    if inner.dtype in BLAS_TYPES and not (can_check_range(first) and can_check_range(second)):
        return False
    if inner.dtype in BLAS_TYPES and not is_ordinary(inner.alpha * outer.alpha, inner.dtype):
        return False
    if result_of(first).is_conjugated or operand_of(second, link.read.dst_conn).is_conjugated:
        return False
    return link.may_delay(first.inputs.values(), result_of(second).operand)


def _is_stretched(c: Contraction) -> bool:
    """Whether the output has an axis that no factor has, so that the product is broadcast along it."""
    return not set(c.output.spanned) <= {label for tensor in c.inputs for label in tensor.spanned}


def _unit_labels(tensor: Tensor) -> list[str]:
    return [label for label, extent in zip(tensor.labels, tensor.shape) if extent == 1]


def _factors(site: Site, tensors: Sequence[Tensor]) -> list[_Factor]:
    return [(tensor.labels, site.problem.operands[tensor.name]) for tensor in tensors]


def _written(site: Site) -> Path:
    """The order of a product's pairs as the program wrote it."""
    if isinstance(site.node, Chain):
        return tuple(site.node.written)
    return (tuple(range(len(site.problem.contraction.inputs))),)


def _replace(site: Site, factors: Sequence[_Factor], kind: type[Einsum]) -> Einsum:
    """Add a node like the site's, but with these factors. The caller removes the old node."""
    old, state = site.node, site.state
    text = f"{','.join(labels for labels, _ in factors)}->{site.problem.contraction.output.labels}"
    node = kind(old.name, text, alpha=old.alpha, beta=old.beta)
    inherit(node, old)
    for name in ("bias_axis", "activation", "folded", "is_checked"):
        setattr(node, name, copy.copy(getattr(old, name)))
    state.add_node(node)
    for position, (_, factor) in enumerate(factors):
        connect(node, f"_x{position}", factor)
    for name in site.inputs.keys() - set(old.factors(site)):
        if name == BIAS or old.beta != 0:
            connect(node, name if name == BIAS else "_cin", operand_of(site, name))
    connect(node, "_c", result_of(site))
    return node
