"""Prints the formulas of a FusedSelect as C++ for one point, given by its flat index. All devices share it."""

from __future__ import annotations

import math
from collections.abc import Callable

from libnodes.extend import Site
from libnodes.extend.extents import Extent, dense_strides
from libnodes.extend.formulas import INDEX, Leaf, Load, Position, Stage, printing

from .regions import FusedRegion, RegionTensor

POINT = "__ln_point"

_Text = Callable[[Extent], str]


class SelectedPoints:
    """The points of a FusedSelect. Contiguous axes are merged, so that dense operands need no index division."""

    def __init__(self, site: Site) -> None:
        shape = site.problem.shape
        axes = tuple(axis for axis, extent in enumerate(shape) if extent != 1)
        stages = [Stage("item", site.problem.formula, axes), Stage("condition", site.node.condition(site), axes)]
        flat = RegionTensor("", INDEX, {axis: dense_strides(shape)[axis] for axis in axes})
        inputs = {name: RegionTensor.of(arranged, len(shape)) for name, arranged in site.problem.inputs.items()}
        self._region = FusedRegion(shape, stages, inputs, {stage.name: flat for stage in stages})
        self.item, self.condition = self._region.stages

    def statements(
        self, stage: Stage, integer: _Text, divisor: _Text, element: Callable[[RegionTensor, str], str]
    ) -> tuple[list[str], str]:
        """Return statements, and an expression for the stage's value at POINT.

        `element(tensor, offset)` prints a load at an offset from the tensor's first element.
        """
        extents, indices = self._region.extents, {}
        for place, axis in enumerate(stage.axes):
            faster = math.prod(extents[other] for other in stage.axes[place + 1 :])
            index = f"{POINT} / {divisor(faster or 1)}" if faster != 1 else POINT
            indices[axis] = f"({index} % {divisor(extents[axis] or 1)})" if place else f"({index})"

        def leaf(leaf: Leaf) -> str:
            if isinstance(leaf, Load):
                tensor = self._region.inputs[leaf.source]
                terms = (f"{indices[axis]} * {integer(stride)}" for axis, stride in tensor.strides.items())
                return element(tensor, " + ".join(terms) or "0")
            return indices.get(leaf.axis, "0") if isinstance(leaf, Position) else integer(leaf.value)

        return printing.statements(stage.formula, leaf)
