"""A KernelTask is what one kernel computes, and its Dimensions are what its threads can share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from libnodes.extend.extents import Extent, estimate
from libnodes.extend.formulas import Stage

from ...shared.regions import RegionTensor


@dataclass(frozen=True)
class PlannedAxis:
    """An axis of a region, with the size that a plan assumes for it."""

    extent: Extent
    size: int  # The estimate of the extent to plan for.
    is_in_order: bool = False


@dataclass(eq=False)
class Dimension:
    """Axes that every stage treats alike, flattened into one, slowest first.

    A block holds one tile of the dimension. Each of `threads` threads, whose indices are `stride` apart, keeps `steps`
    runs of `width` adjacent points in registers. The role says who covers the tiles: with `grid`, each goes to its own
    block; with `loop`, a block loops over all; with `split`, over some; and with `held`, there is only one.
    """

    axes: tuple[int, ...]
    extent: Extent
    size: int
    most: int | None  # An upper bound on the extent, if one is known.
    role: Literal["grid", "loop", "split", "held"]
    threads: int = 1
    stride: int = 1
    width: int = 1
    steps: int = 1

    @property
    def registers(self) -> int:
        return self.width * self.steps

    @property
    def tile(self) -> int:
        return self.threads * self.registers

    @property
    def tiles(self) -> int:
        """The estimated number of tiles."""
        return -(-self.size // self.tile)

    @property
    def bits(self) -> int:
        """The mask of the bits in a thread's index that give its position along this dimension."""
        return (self.threads - 1) * self.stride

    def is_in(self, axes: Iterable[int]) -> bool:
        return not {*self.axes}.isdisjoint(axes)


class KernelTask:
    """The work of one kernel: the `targets`, and all stages between them and the tensors in memory."""

    def __init__(
        self,
        targets: Sequence[str],
        stages: Mapping[str, Stage],
        in_memory: Mapping[str, RegionTensor],
        outputs: Mapping[str, RegionTensor],
        axes: Mapping[int, PlannedAxis],
    ) -> None:
        needed = set(targets)
        for stage in reversed([*stages.values()]):
            needed.update(stage.reads if stage.name in needed and stage.name not in in_memory else ())
        self.axes = axes
        self.stages = {name: stage for name, stage in stages.items() if name in needed and name not in in_memory}
        self.targets = [stage for name, stage in self.stages.items() if name in targets]
        self.loads = {x: in_memory[x] for stage in self.stages.values() for x in stage.reads if x in in_memory}
        self.stores = {name: outputs[name] for name in targets if name in outputs}
        #: For each stage, the stages that it depends on, directly or not.
        self.sources: dict[Stage, set[Stage]] = {}
        for stage in self.stages.values():
            read = [self.stages[name] for name in stage.reads if name in self.stages]
            self.sources[stage] = set(read).union(*(self.sources[x] for x in read))

    @property
    def tensors(self) -> dict[str, RegionTensor]:
        return {**self.loads, **self.stores}

    @property
    def unique_stages(self) -> list[Stage]:
        """The stages that no two blocks should both compute."""
        return [stage for stage in self.stages.values() if stage.reducer or stage in self.targets]

    def size(self, axes: Iterable[int]) -> int:
        return math.prod(self.axes[axis].size for axis in axes)

    def accesses(self, name: str) -> int:
        """Estimate how many elements of a tensor are read or written."""
        if not (tensor := self.tensors[name]).indexed:
            return self.size(axis for axis, stride in tensor.strides.items() if stride != 0)
        return max(self.size(x.axes) for x in self.stages.values() if name in (x.name, *x.reads))

    def awaits(self, stage: Stage, dimension: Dimension) -> bool:
        """Whether a stage needs the complete result of a reduction along a dimension."""
        return any(dimension.is_in(source.reduced) for source in self.sources[stage])


def fastest_axis(tensor: RegionTensor) -> int | None:
    moving = (axis for axis, stride in tensor.strides.items() if stride != 0)
    return min(moving, key=lambda axis: abs(estimate(tensor.strides[axis])), default=None)
