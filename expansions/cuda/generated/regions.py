"""Converts each kind of node to a FusedRegion, with its reductions in the form that generated kernels support."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from libnodes.elementwise import Gather, Scatter
from libnodes.extend import Site
from libnodes.extend.dtypes import accumulator
from libnodes.extend.extents import Extent, is_fixed
from libnodes.extend.formulas import (
    Apply,
    Constant,
    Formula,
    Load,
    Position,
    Stage,
    atomic_addend,
    cast,
    integer,
    rewritten,
    same_type,
)
from libnodes.extend.problems import PointwiseProblem
from libnodes.fusion import Fused

from ...shared.regions import FusedRegion, RegionTensor

_DOUBLE = np.dtype(np.float64)


@dataclass(frozen=True, eq=False)
class Scattering(Stage):
    """A stage that writes or adds its formula to the output element that its indices select.

    The formula loads the element's old value under the stage's own name.
    """

    is_atomic: bool = False

    @property
    def reads(self) -> list[str]:
        return [name for name in super().reads if name != self.name]


def region_of(site: Site) -> FusedRegion:
    if isinstance(site.node, Fused):
        region = FusedRegion.of(site.problem)
        region.stages = [new for stage in region.stages for new in _with_plain_reducer(stage, region)]
        return region
    if isinstance(site.node, Scatter):
        return _of_scatter(site.problem, site.node.combine is not None)
    return (_of_gather if isinstance(site.node, Gather) else _of_formula)(site.problem)


def _of_formula(problem: PointwiseProblem) -> FusedRegion:
    inputs = {name: RegionTensor.of(operand, len(problem.shape)) for name, operand in problem.operands.items()}
    outputs, axes = {"_c": inputs.pop("_c")}, _wide_axes(problem)
    formula = rewritten(problem.formula, lambda x: integer(0) if isinstance(x, Position) and x.axis not in axes else x)
    return FusedRegion(problem.shape, [Stage("_c", formula, axes)], inputs, outputs)


def _of_gather(problem: PointwiseProblem) -> FusedRegion:
    tensors, indices = _with_indices(problem, "_a")
    entries = Stage("entries", Load("_a", tensors["_a"].dtype), _wide_axes(problem), indices=indices)
    result = Stage("_c", rewritten(problem.formula, lambda _: Load(entries.name, entries.dtype)), entries.axes)
    outputs = {"_c": tensors.pop("_c")}
    return FusedRegion(problem.shape, [entries, result], tensors, outputs)


def _of_scatter(problem: PointwiseProblem, combines: bool) -> FusedRegion:
    tensors, indices = _with_indices(problem, "_c")
    addend, outputs = atomic_addend(problem.formula), {"_c": tensors.pop("_c")}
    stage = Scattering("_c", addend or problem.formula, _wide_axes(problem), indices=indices, is_atomic=bool(addend))
    entries = [axis for axis in stage.axes if axis not in outputs["_c"].strides]
    return FusedRegion(problem.shape, [stage], tensors, outputs, entries if combines and not addend else ())


def _with_indices(problem: PointwiseProblem, indexed: str) -> tuple[dict[str, RegionTensor], tuple[Load, ...]]:
    """Return a gather's or scatter's tensors and index loads. The index arrays span the leading axes of the points."""
    tensors = {
        name: RegionTensor.of(
            x, len(x.shape if name in problem.indices else problem.shape), len(problem.indices) * (name == indexed)
        )
        for name, x in problem.operands.items()
    }
    return tensors, tuple(Load(name, tensors[name].dtype) for name in problem.indices)


def _wide_axes(problem: PointwiseProblem) -> tuple[int, ...]:
    return tuple(axis for axis, extent in enumerate(problem.shape) if extent != 1)


def _with_plain_reducer(stage: Stage, region: FusedRegion) -> Iterator[Stage]:
    """Cast a reduction's terms to its accumulator type, and split a mean into a sum and a quotient."""
    if not stage.reducer or stage.finds_position:
        yield stage
        return
    wide = accumulator(stage.dtype)
    stage = replace(stage, formula=cast(stage.formula, wide), result=stage.dtype)
    if stage.reducer != "mean":
        yield stage
        return
    yield (total := replace(stage, name=f"sum of {stage.name}", reducer="sum", result=wide))
    mean = _divided(Load(total.name, wide), math.prod(region.extents[axis] for axis in stage.reduced))
    yield Stage(stage.name, cast(mean, stage.dtype), stage.axes)


def _divided(total: Formula, count: Extent) -> Formula:
    """Return the quotient of a mean. NumPy divides in float64, but for a count below 2**24 float32 rounds the same."""
    if total.dtype.kind == "c":
        real = np.zeros((), total.dtype).real.dtype
        parts = (cast(_divided(Apply(part, (total,), real), count), real) for part in ("real", "imag"))
        return Apply("complex", tuple(parts), total.dtype)
    if total.dtype == np.float32 and is_fixed(count) and count < 2**24:
        return same_type("divide", total, Constant.of(int(count), total.dtype))
    return same_type("divide", cast(total, _DOUBLE), cast(integer(count), _DOUBLE))
