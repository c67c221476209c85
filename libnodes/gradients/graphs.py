"""Traces a node's gradient rule into a graph of library nodes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import dace
import sympy

from ..ir.builder import Builder
from ..ir.integers import LARGEST_EXTENT, LEAST, MOST
from ..ir.memory import Buffer
from ..ir.operations import IrProgram, reads, walk
from ..ir.passes import prepared
from ..nodes.arrangement import Arranged, Arrangement
from ..nodes.node import nodes_of
from ..planning.contraction import Shape
from ..planning.extents import Extent, is_fixed
from ..registry.library import AUTO
from ..sdfg.site import Place, Site
from ..spellings.broadcasting import copy_into
from ..spellings.conversion import as_array
from ..spellings.namespace import Namespace
from ..spellings.values import Array
from ..transformations.from_ir import lower
from .table import rule_for


class Tracer(Namespace):
    """The `xp` of a gradient rule. It gives the graph a symbol for each symbolic size or integer of the node."""

    def __init__(self) -> None:
        super().__init__(Builder())
        self.symbols: dict[Extent, sympy.Symbol] = {}

    def integer(self, value: Extent, low: int = LEAST, high: int = MOST) -> Extent:
        if is_fixed(value):
            return int(value)
        if value not in self.symbols:
            self.symbols[value] = self.builder.facts.declare(self.builder.name("given"), low, high, is_given=True)
        return self.symbols[value]

    def argument(self, arranged: Arranged) -> Array:
        shape = [self.integer(extent, 0, LARGEST_EXTENT) for extent in arranged.shape]
        return Array(self.builder, self.builder.buffer("argument", arranged.operand.dtype, shape).whole)


@dataclass(frozen=True)
class Backward:
    """A backward graph on dense arrays. The dicts map the forward node's connectors to the names of its arrays."""

    sdfg: dace.SDFG
    symbols: dict[str, Extent]
    inputs: dict[str, str]  # Only the inputs whose values the graph needs.
    given: dict[str, str]  # The gradients of the outputs.
    required: dict[str, str]  # The gradients of the inputs.


def operands_of(site: Site) -> tuple[dict[str, Arranged], dict[str, Arranged]]:
    """The inputs and the outputs, as the node sees them."""
    own = {(x.operand.connector, x.operand.is_output): x for x in getattr(site.problem, "operands", {}).values()}
    inputs, outputs = (
        {name: own.get((name, x.is_output)) or Arranged(x, Arrangement.plain(x.shape)) for name, x in side.items()}
        for side in (site.inputs, site.outputs)
    )
    return inputs, outputs


def backward_of(site: Site, given: Collection[str], required: Collection[str]) -> Backward:
    """Build the graph that computes the `required` inputs' gradients from those of the `given` outputs.

    If that is not possible, raise NotImplementedError with the reason.
    """
    if (rule := rule_for(site.node)) is None:
        raise NotImplementedError("it has no gradient rule")
    if site.place is not Place.HOST:
        raise NotImplementedError("it is on a GPU; add the backward pass before the GPU transformations")
    if any(operand.dtype.kind == "c" for operand in site.operands):
        raise NotImplementedError("it works on complex numbers")
    xp, (inputs, outputs) = Tracer(), operands_of(site)
    values = {name: xp.argument(x) for name, x in inputs.items()}
    gradients = {name: xp.argument(x) for name, x in outputs.items() if name in given}
    zeros = {name: xp.zeros_like(xp.argument(x)) for name, x in outputs.items() if name not in given}
    results = {name: xp.argument(inputs[name]) for name in required}
    found = rule(xp, site, values, gradients | zeros)
    for name, result in results.items():
        copy_into(result, _summed_to(xp, as_array(xp.builder, found.get(name, 0.0)), result.shape))

    body = prepared(IrProgram(xp.builder.place.body, [], [], [])).body
    used = {view.buffer for operation in walk(body) for view in reads(operation)}
    values = {name: array for name, array in values.items() if array.view.buffer in used}
    sides: list[dict[str, Buffer]] = [
        {k: x.view.buffer for k, x in side.items()} for side in (values, gradients, results)
    ]
    arguments = [buffer for side in sides for buffer in side.values()]
    if xp.builder.constants:
        raise NotImplementedError("its gradient rule uses a constant array")
    program = IrProgram(body, arguments, list(xp.symbols.values()), [], xp.builder.facts.ranges)
    lowered = lower(program, "backward", (), names={})
    _inherit_choice(lowered.sdfg, site.node)
    symbols = {lowered.names[symbol]: value for value, symbol in xp.symbols.items()}
    return Backward(lowered.sdfg, symbols, *({k: lowered.names[x] for k, x in side.items()} for side in sides))


def _summed_to(xp: Any, gradient: Array, shape: Shape) -> Array:
    """Sum a gradient over the axes along which the input was broadcast."""
    padded = (*[1] * gradient.ndim, *shape)[len(shape) :]
    axes = tuple(axis for axis, (own, wanted) in enumerate(zip(gradient.shape, padded)) if own != 1 and wanted == 1)
    total = as_array(xp.builder, xp.sum(gradient, axes, keepdims=True)) if axes else gradient
    return total.through(total.view.with_rank(min(total.ndim, len(shape))))


def _inherit_choice(sdfg: dace.SDFG, forward: Any) -> None:
    """Make the backward nodes of the same library use the implementation that was chosen for the forward node."""
    for node, _ in nodes_of(sdfg):
        node.debuginfo = forward.debuginfo
        if node.library is forward.library:
            offered = {name.lower() for name in (AUTO, *node.library.expansions(type(node)))}
            if str(forward.implementation).lower() in offered:
                node.implementation = forward.implementation
            if str(forward.made_under).lower() in offered:
                node.made_under, node.made_strictly = forward.made_under, forward.made_strictly
