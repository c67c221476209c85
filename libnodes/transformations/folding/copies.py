"""A copy of a node's result, as the node's own output."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from ...nodes.primitive import Primitive
from ...nodes.product import Product
from ...nodes.select import Select
from ...planning.contraction import Contraction
from .link import Edit, Fold, Link


class FoldCopy(Fold):
    """`C[:] = (A @ B).T` writes C itself, as does a scan or a reduction whose result is only copied."""

    @staticmethod
    def edit(link: Link) -> Edit | None:
        site = link.site(link.written.src, Product | Primitive)
        copy = link.site(link.read.dst, Product)
        if not site or not copy or isinstance(site.node, Select) or not _only_copies(copy.problem.contraction):
            return None
        node, connector, contraction = site.node, link.written.src_conn, copy.problem.contraction
        source, target = (copy.problem.operands[tensor.name] for tensor in (*contraction.inputs, contraction.output))
        own = next(x for x in site.problem.operands.values() if x.operand.is_output)
        if not own.arrangement.is_plain or source.arrangement.conjugate or target.arrangement.conjugate:
            return None
        if getattr(node, "beta", 0) != 0 or own.shape != source.operand.shape or len(own.shape) != len(source.shape):
            return None
        if not link.may_delay(site.inputs.values(), target.operand):
            return None
        labels = contraction.inputs[0].labels
        seen = [source.arrangement.axes.index(axis) for axis in range(len(labels))]  # For each of the node's axes.
        axes = tuple(target.arrangement.axes[contraction.output.labels.index(labels[axis])] for axis in seen)
        flipped = set(target.arrangement.flipped) ^ {axes[axis] for axis in source.arrangement.flipped}

        def edit() -> None:
            edge = target.operand.edge
            link.state.remove_node(copy.node)
            link.remove()
            link.state.add_edge(node, connector, edge.dst, edge.dst_conn, edge.data)
            arrangement = replace(target.arrangement, axes=axes, flipped=tuple(sorted(flipped)))
            node.arrangements = {**node.arrangements, connector: arrangement}
            node.folded = [*node.folded, "a copy of the result"]

        return edit


def _only_copies(c: Contraction) -> bool:
    if len(c.inputs) != 1 or (c.alpha, c.beta) != (1, 0) or c.sizes.requirements or c.epilogue:
        return False
    source, target = (Counter(zip(tensor.labels, tensor.shape)) for tensor in (*c.inputs, c.output))
    return source == target and c.inputs[0].dtype == c.output.dtype
