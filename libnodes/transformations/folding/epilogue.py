"""Folds a bias and an activation after a product into the product's epilogue."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from dace.sdfg.nodes import AccessNode

from ...ir.formulas import Formula, Load
from ...nodes.arrangement import Arranged
from ...nodes.formula_property import rewritten
from ...nodes.product import BIAS, BLAS, Product
from ...planning.dtypes import BLAS_TYPES, REAL_FLOATS
from ...sdfg.site import Site
from ..assignments import Assignment, connect, end_of, load_key, replaceable_site
from ..axis_maps import AxisMap, AxisOrigin, remapped, wide_axes
from ..dataflow import Flow
from .coefficients import feeds_only_formulas
from .layers import PRODUCT, VECTOR, Layer, as_layer
from .link import Edit, Fold, absorb, with_constants
from .outputs import Redirection, axis_map_to_result, result_of
from .ranges import is_moderate

_MOST_STEPS = 13


class FoldEpilogue(Fold):
    """`np.maximum(x @ W + b, 0)` becomes one product with a bias and ReLU, and likewise for GELU."""

    @classmethod
    def edit_at(cls, flow: Flow, temporary: AccessNode) -> Edit | None:
        match flow.state.predecessors(temporary):
            case [Product(activation=None) as node] if node.library is BLAS and flow.is_link(temporary):
                is_candidate = all(map(flow.assignment, flow.state.successors(temporary)))
            case _:
                return None
        if not is_candidate or not (site := replaceable_site(flow.state, node)):
            return None
        c = site.problem.contraction
        if len(c.inputs) < 2 or c.dtype not in REAL_FLOATS or c.dtype != c.output.dtype:
            return None
        edits = [_edit(flow, site, tail, layer) for tail in _tails(flow, site) if (layer := as_layer(tail.formula))]
        return next(filter(None, reversed(edits)), None)


@dataclass(frozen=True)
class _Tail:
    """Elementwise work that turns a product's result, and at most one vector, into one array."""

    steps: tuple[Assignment, ...]  # The last step writes that array.
    axis_map: AxisMap  # Maps the last step's axes to the product's.
    formula: Formula
    vector: Arranged | None  # It is arranged along the product's axes.


@dataclass
class _Known:
    """The arrays so far that are computed from the product's result, with their formulas, along the product's axes."""

    arrays: dict[AccessNode, tuple[Arranged, Formula]]
    steps: list[Assignment] = field(default_factory=list)
    vector: Arranged | None = None

    def take(self, flow: Flow, step: Assignment) -> _Tail | None:
        """Add a step, and return the tail that ends with it.

        Returns None unless the step reads the known arrays element for element, and beside them at most the one vector.
        """
        axis_maps = {
            axis_map_to_result(arranged, step) for array, (arranged, _) in self.arrays.items() if step.loads_from(array)
        }
        if len(axis_maps) != 1 or (axis_map := axis_maps.pop()) is None:
            return None
        others = [remapped(load, axis_map) for load in step.loads.values() if end_of(load) not in self.arrays]
        others += filter(None, [self.vector])
        if len({load_key(load) for load in others}) > 1 or any(self._is_pending(flow, load) for load in others):
            return None
        values = {
            source: self.arrays[end_of(load)][1] if end_of(load) in self.arrays else Load(VECTOR, load.operand.dtype)
            for source, load in step.loads.items()
        }
        formula = rewritten(step.formula, lambda leaf: values[leaf.source] if isinstance(leaf, Load) else leaf)
        self.arrays[end_of(step.store)] = remapped(step.store, axis_map), formula
        self.vector = next(iter(others), None)
        self.steps.append(step)
        return _Tail(tuple(self.steps), axis_map, formula, self.vector)

    def readers(self, flow: Flow) -> list[object]:
        """The nodes that read a known array and have not been taken as steps."""
        taken = {node for step in self.steps for node in step.nodes}
        return [node for array in self.arrays for node in flow.state.successors(array) if node not in taken]

    def _is_pending(self, flow: Flow, load: Arranged) -> bool:
        """Whether a load cannot be the bias, because it is not a vector or itself depends on the product."""
        result = next(iter(self.arrays))
        return len(wide_axes(load.shape)) != 1 or bool(flow.order.after[result] & flow.order.bit.get(end_of(load), 0))


def _tails(flow: Flow, site: Site) -> Iterator[_Tail]:
    """The tails of a product, shortest first. No other node reads the intermediate arrays of a tail."""
    result = result_of(site)
    known = _Known({end_of(result): (result, Load(PRODUCT, result.operand.dtype))})
    while len(known.steps) < _MOST_STEPS and all(map(flow.is_link, known.arrays)):
        steps = filter(None, (with_constants(flow, node) for node in known.readers(flow)))
        tail = next(filter(None, (known.take(flow, step) for step in steps)), None)
        if tail is None:
            return
        *inner, _ = known.arrays
        taken = {node for step in tail.steps for node in step.nodes}
        if all(flow.state.out_degree(array) and taken.issuperset(flow.state.successors(array)) for array in inner):
            yield tail


def _edit(flow: Flow, site: Site, tail: _Tail, layer: Layer) -> Edit | None:
    node, last, bias = site.node, tail.steps[-1], tail.vector
    alpha, dtype = node.alpha * layer.scale, tail.formula.dtype
    if layer.scale != 1 and not (dtype in BLAS_TYPES and is_moderate(alpha, dtype) and node.beta == 0):
        return None
    if node.has_folds and (bias or layer.scale != 1):
        return None
    # Without an activation, a whole vector is better added as beta, and a sum that feeds formulas is fused with them.
    if not layer.activation and (len(wide_axes(last.shape)) == 1 or feeds_only_formulas(flow, last)):
        return None
    redirection = Redirection.of(flow, site, last, tail.axis_map)
    if not redirection or (bias and not _is_bias(flow, bias, redirection.output, tail)):
        return None

    def edit() -> None:
        redirection.apply(flow)
        if bias:
            (node.bias_axis,) = wide_axes(bias.shape)
            connect(node, BIAS, remapped(bias, (AxisOrigin(node.bias_axis),)))
        node.alpha, node.activation = alpha, layer.activation
        texts = ["a scaling of the result, into alpha"] * (layer.scale != 1) + ["a bias"] * layer.has_bias
        absorb(flow, node, tail.steps, *texts, *[f"the activation {layer.activation}"] * bool(layer.activation))

    return edit


def _is_bias(flow: Flow, bias: Arranged, output: Arranged, tail: _Tail) -> bool:
    """Whether the product can take a vector as its bias. It reads that forwards, on the output's device."""
    operand = bias.operand
    if bias.window or bias.arrangement.flipped or output.arrangement.flipped or operand.may_share_array(output.operand):
        return False
    is_ready = flow.may_delay([operand], end_of(tail.steps[-1].store))
    return is_ready and operand.on_gpu == output.operand.on_gpu
