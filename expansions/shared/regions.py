"""A FusedRegion is a fused node's stages and operands, with axes merged where possible.

The generators of fused kernels start from it on every device.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from libnodes.extend.dtypes import HALVES, accumulator
from libnodes.extend.extents import Extent, estimate, is_fixed, same
from libnodes.extend.formulas import BOOL, Formula, Leaf, Load, Position, Stage, cast, cost_of, leaves, rewritten
from libnodes.extend.problems import Arranged, FusedProblem

_MOST_RECOMPUTED = 4  # A stage of this many operations costs less to recompute than to store and load.


@dataclass(frozen=True)
class RegionTensor:
    """An operand of a region, as a C++ pointer with a stride for each of the region's axes."""

    pointer: str
    dtype: np.dtype
    strides: dict[int, Extent]  # It lacks the axes along which the tensor is broadcast.
    offset: Extent = 0
    indexed: tuple[tuple[Extent, Extent], ...] = ()  # The extent and the stride of each axis that is indexed.
    #: The array that holds the tensor, and the offset of the tensor's first element in it.
    array: str = ""
    start: Extent = 0

    @classmethod
    def of(cls, arranged: Arranged, rank: int, indexed: int = 0) -> RegionTensor:
        """Describe an operand. Its first `indexed` axes are gathered; the rest align with the last of `rank` axes."""
        axes, operand = list(zip(arranged.shape, arranged.layout.strides)), arranged.operand
        numbered = enumerate(axes[indexed:], rank - len(axes) + indexed)
        strides = {axis: stride for axis, (extent, stride) in numbered if extent != 1}
        offset, start = arranged.layout.offset, arranged.layout_in_array.offset
        return cls(operand.pointer, operand.dtype, strides, offset, tuple(axes[:indexed]), operand.data, start)


class FusedRegion:
    """The stages of a node over numbered axes, simplified for code generation.

    Cheap stages are substituted into their readers, unused stages are dropped, and contiguous axes are merged. For
    example, `a + b` on dense arrays of the shape (4, 5) becomes one stage over one axis of extent 20.
    """

    def __init__(
        self,
        shape: Sequence[Extent],
        stages: Sequence[Stage],
        inputs: Mapping[str, RegionTensor],
        outputs: Mapping[str, RegionTensor],
        in_order: Iterable[int] = (),
    ) -> None:
        """The axes in `in_order` must be iterated sequentially, as for a scatter whose indices may repeat."""
        self.extents, self.inputs, self.outputs = dict(enumerate(shape)), dict(inputs), dict(outputs)
        self.stages, self.in_order = [_as_fold(stage) for stage in stages], frozenset(in_order)
        self._recompute_cheap_stages()
        self._merge_axes()

    @classmethod
    def of(cls, problem: FusedProblem) -> Self:
        rank = len(problem.shape)
        inputs, outputs = (
            {name: RegionTensor.of(x, rank, len(x.shape) - rank) for name, x in operands.items()}
            for operands in (problem.inputs, problem.outputs)
        )
        return cls(problem.shape, problem.stages, inputs, outputs)

    def size(self, axes: Iterable[int]) -> int:
        """Estimate the number of points along these axes."""
        return math.prod(max(1, estimate(self.extents[axis])) for axis in axes)

    def is_at_most(self, axis: int, most: int) -> bool:
        return is_fixed(self.extents[axis]) and self.extents[axis] <= most

    def _recompute_cheap_stages(self) -> None:
        """Substitute each cheap stage into the readers that loop over the same axes, then drop the unused stages."""
        cheap: dict[str, Stage] = {}
        for position, stage in enumerate(self.stages):

            def leaf(old: Leaf, reader: Stage = stage) -> Formula:
                found = cheap.get(old.source) if isinstance(old, Load) else None
                return found.formula if found and found.looped == reader.looped else old

            self.stages[position] = stage = replace(stage, formula=rewritten(stage.formula, leaf))
            is_plain = not (stage.reducer or stage.indices or stage.name in self.outputs)
            if is_plain and cost_of(stage.formula) <= _MOST_RECOMPUTED:
                cheap[stage.name] = stage
        needed = set(self.outputs)
        for stage in reversed(self.stages):
            needed.update(stage.reads if stage.name in needed else ())
        self.stages = [stage for stage in self.stages if stage.name in needed]

    def _merge_axes(self) -> None:
        """Merge two axes if every stage treats them alike and they are contiguous in every operand."""
        tensors = [*self.inputs.values(), *self.outputs.values()]
        fixed = {x.axis for stage in self.stages for x in leaves(stage.formula) if isinstance(x, Position)}

        def continues(outer: int, inner: int) -> bool:
            roles = (axes for x in self.stages for axes in (x.axes, x.reduced, x.scanned))
            groups = [*(x.strides for x in tensors), *roles]
            if any((outer in axes) != (inner in axes) for axes in groups):
                return False
            steps = (x.strides for x in tensors if inner in x.strides)
            return all(same(strides[outer], strides[inner] * self.extents[inner]) for strides in steps)

        used = {axis for stage in self.stages for axis in stage.looped} - fixed - self.in_order
        while pair := next((x for x in itertools.permutations(sorted(used), 2) if continues(*x)), None):
            outer, inner = pair
            used.remove(outer)
            self.extents[inner] *= self.extents[outer]
            for tensor in tensors:
                tensor.strides.pop(outer, None)
            self.stages = [
                replace(x, axes=_without(x.axes, outer), reduced=_without(x.reduced, outer)) for x in self.stages
            ]


def _without(axes: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return tuple(other for other in axes if other != axis)


def _as_fold(stage: Stage) -> Stage:
    """Rewrite `count_nonzero` as a sum of booleans, and `any` and `all` as their maximum and minimum.

    Half-precision terms are widened in the formula, whose conversions are vectorised.
    """
    if stage.reducer and (terms := stage.formula.dtype if stage.finds_position else stage.dtype) in HALVES:
        return replace(stage, formula=cast(cast(stage.formula, terms), accumulator(terms)), result=stage.dtype)
    if stage.reducer == "count_nonzero":
        return replace(stage, reducer="sum", formula=cast(stage.formula, BOOL))
    if stage.reducer in ("any", "all"):
        return replace(stage, reducer="max" if stage.reducer == "any" else "min")
    return stage
