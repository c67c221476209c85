"""A product of products, as one network."""

from __future__ import annotations

import copy

from ...sdfg.site import Site
from ...nodes.einsum import Einsum
from ...nodes.product import BIAS, BLAS, Product
from ...planning.contraction import Tensor
from ...planning.dtypes import HALVES
from ...planning.subscripts import fresh_labels
from .link import Edit, Fold, Link

_MOST_FACTORS = 10  # The search for an order is exact and quick up to here.


class FoldChain(Fold):
    """`A @ B @ v` becomes one Einsum, whose order is chosen by cost."""

    @staticmethod
    def edit(link: Link) -> Edit | None:
        first, second = (link.site(node, Product) for node in (link.written.src, link.read.dst))
        if not (first and second and _may_join(link, first, second)):
            return None
        inner, outer = first.problem.contraction, second.problem.contraction
        through = second.inputs[link.read.dst_conn].pointer
        joint = next(tensor for tensor in outer.inputs if tensor.name == through)
        names = dict(zip(_stored_labels(first, inner.output), _stored_labels(second, joint)))
        unused = fresh_labels("".join(outer.sizes.extents))
        rename = str.maketrans({label: names.get(label) or next(unused) for label in inner.sizes.extents})
        factors = [(t.labels.translate(rename), first.problem.operands[t.name]) for t in inner.inputs]
        position = outer.inputs.index(joint)
        factors = [(t.labels, second.problem.operands[t.name]) for t in outer.inputs[:position]] + factors
        factors += [(t.labels, second.problem.operands[t.name]) for t in outer.inputs[position + 1 :]]
        if not set(outer.output.labels) <= {label for labels, _ in factors for label in labels}:
            return None

        def edit() -> None:
            state, old = link.state, second.node
            text = f"{','.join(labels for labels, _ in factors)}->{outer.output.labels}"
            node = Einsum(old.name, text, alpha=inner.alpha * outer.alpha, beta=outer.beta)
            for name in ("implementation", "made_under", "made_strictly", "debuginfo", "bias_axis", "activation"):
                setattr(node, name, copy.copy(getattr(old, name)))
            node.folded = [*first.node.folded, *old.folded, "a chain of products, into one network"]
            inputs = {f"_x{position}": arranged for position, (_, arranged) in enumerate(factors)}
            output = second.problem.operands[outer.output.name]
            node.arrangements = {name: x.arrangement for name, x in {**inputs, "_c": output}.items()}
            edges = {name: arranged.operand.edge for name, arranged in inputs.items()}
            others = {name: x.edge for name, x in second.inputs.items() if name not in old.factors(second)}
            edges.update((name if name == BIAS else "_cin", edge) for name, edge in others.items())
            state.add_node(node)
            for name, edge in edges.items():
                node.add_in_connector(name)
                state.add_edge(edge.src, edge.src_conn, node, name, edge.data)
            node.add_out_connector("_c")
            state.add_edge(node, "_c", output.operand.edge.dst, output.operand.edge.dst_conn, output.operand.edge.data)
            state.remove_nodes_from([first.node, old])
            link.remove()

        return edit


def _may_join(link: Link, first: Site, second: Site) -> bool:
    a, b = first.node, second.node
    if not a.library is b.library is BLAS or (a.implementation, a.made_under) != (b.implementation, b.made_under):
        return False
    inner, outer = first.problem.contraction, second.problem.contraction
    if link.read.dst_conn not in b.factors(second) or len(first.inputs) > len(inner.inputs) or inner.beta != 0:
        return False
    if inner.epilogue or inner.path or outer.path or len(inner.inputs) + len(outer.inputs) > _MOST_FACTORS + 1:
        return False
    # The temporary must not round or wrap what passes through it, and each node's checks of shapes must be proved.
    if not inner.dtype == inner.output.dtype == outer.dtype or inner.dtype in HALVES:
        return False
    is_stretched = not set(inner.output.spanned) <= {label for tensor in inner.inputs for label in tensor.spanned}
    if inner.sizes.requirements or outer.sizes.requirements or is_stretched:
        return False
    ends = first.problem.operands[inner.output.name], second.problem.operands[second.inputs[link.read.dst_conn].pointer]
    if any(end.arrangement.flipped or end.arrangement.conjugate for end in ends):
        return False
    (output,) = second.outputs.values()
    return link.may_delay(first.inputs.values(), output)


def _stored_labels(site: Site, tensor: Tensor) -> list[str]:
    """Those of the temporary's axes that are longer than 1, in the order of its memlet."""
    axes = site.problem.operands[tensor.name].arrangement.axes
    return [label for _, label, extent in sorted(zip(axes, tensor.labels, tensor.shape)) if extent != 1]
