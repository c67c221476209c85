"""The gradients of products and permutes, which are products again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..nodes.product import BIAS, Product
from ..planning.activations import GELU_CUBIC, GELU_SCALE
from ..planning.contraction import Tensor
from ..planning.extents import symbols_in
from ..sdfg.site import Site
from ..spellings.conversion import as_array
from ..spellings.values import Array
from .table import Arrays, differentiates

_Labelled = tuple[Array, str]


@differentiates(Product)
def _product(xp: Any, site: Site, inputs: Arrays, gradients: Arrays) -> Arrays:
    """Each factor's gradient is the product of the output's gradient and the other factors."""
    node, contraction, operands = site.node, site.problem.contraction, site.problem.operands
    if symbols_in(node.alpha) or symbols_in(node.beta):
        raise NotImplementedError("its alpha or beta is symbolic")
    alpha, beta, (gradient,) = float(node.alpha), float(node.beta), gradients.values()
    connectors = [operands[tensor.name].operand.connector for tensor in contraction.inputs]
    factors = [_spanned(inputs[name], tensor) for name, tensor in zip(connectors, contraction.inputs)]
    addend, output = next(iter(inputs.keys() - {*connectors, BIAS}), None), contraction.output
    others = [axis for axis in range(gradient.ndim) if axis != node.bias_axis]
    if node.activation:
        before = alpha * _einsum(xp, factors, output.labels)
        before = before + beta * inputs[addend] if addend else before
        before = before + xp.expand_dims(inputs[BIAS], tuple(others)) if BIAS in inputs else before
        gradient = as_array(xp.builder, gradient * _slope(xp, node.activation, before))
    found = {addend: beta * gradient} if addend else {}
    if BIAS in inputs:
        found[BIAS] = xp.sum(gradient, tuple(others))
    for position, (name, tensor) in enumerate(zip(connectors, contraction.inputs)):
        rest = [_spanned(gradient, output), *factors[:position], *factors[position + 1 :]]
        labels = "".join(dict.fromkeys(factors[position][1]))
        part = _einsum(xp, rest, labels)
        found[name] = _placed(xp, part if alpha == 1 else alpha * part, labels, inputs[name], tensor)
    return found


def _spanned(array: Array, tensor: Tensor) -> _Labelled:
    """The array and its labels, without the axes of extent 1, along which it may broadcast."""
    wide = [axis for axis, extent in enumerate(array.shape) if extent != 1]
    return array.through(array.view.transposed(wide)), "".join(tensor.labels[axis] for axis in wide)


def _einsum(xp: Any, factors: Sequence[_Labelled], labels: str) -> Array:
    """An einsum whose result has the extent 1 along any label that no factor has."""
    terms = [term for _, term in factors]
    kept = "".join(label for label in labels if label in "".join(terms))
    result = as_array(xp.builder, xp.einsum(f"{','.join(terms)}->{kept}", *(array for array, _ in factors)))
    return result.through(result.view.transposed([kept.index(x) if x in kept else None for x in labels]))


def _placed(xp: Any, part: Any, labels: str, factor: Array, tensor: Tensor) -> Any:
    """Give a gradient the axes of its factor. A factor with a repeated label has a gradient only on that diagonal."""
    part = as_array(xp.builder, part)
    own = [label if extent != 1 else None for label, extent in zip(tensor.labels, factor.shape)]
    is_first = [label is not None and label not in own[:axis] for axis, label in enumerate(own)]
    spread = part.through(part.view.transposed([labels.index(x) if x and y else None for x, y in zip(own, is_first)]))
    for axis, label in enumerate(own):
        if label is not None and not is_first[axis]:
            places = [_positions(xp, factor, each) for each in (own.index(label), axis)]
            spread = xp.where(places[0] == places[1], spread, 0)
    return spread


def _positions(xp: Any, array: Array, axis: int) -> Any:
    return xp.expand_dims(xp.arange(xp.shape(array)[axis]), tuple(x for x in range(array.ndim) if x != axis))


def _slope(xp: Any, activation: str, x: Any) -> Any:
    """The derivative of an activation, which is ReLU or the tanh form of GELU."""
    if activation == "relu":
        return xp.heaviside(x, 0.5)  # As for `maximum`, a tie shares the gradient.
    inner = xp.tanh(GELU_SCALE * (x + GELU_CUBIC * x * x * x))
    return 0.5 * (1 + inner + x * (1 - inner * inner) * GELU_SCALE * (1 + 3 * GELU_CUBIC * x * x))
