"""What one kernel has to compute, and the dimensions along which its threads can share that."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from libnodes.extend.extents import Extent, estimate
from libnodes.extend.formulas import Stage

from ...shared.regions import Tensor


@dataclass(frozen=True)
class Axis:
    extent: Extent
    size: int  # What to plan for.
    is_in_order: bool = False


@dataclass(eq=False)
class Dimension:
    """Axes that every stage treats alike, counted as one from the slowest to the fastest.

    A block holds a tile of it. Each of `threads` threads, whose numbers are `stride` apart, has `steps` runs of `width`
    neighbouring points in its registers. The tiles of a `grid` dimension go to different blocks. A block goes through
    all those of a `loop`, and through some of those of a `split`. One tile covers a dimension that is `held`.
    """

    axes: tuple[int, ...]
    extent: Extent
    size: int
    most: int | None  # What the extent cannot exceed.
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
        """Roughly."""
        return -(-self.size // self.tile)

    @property
    def bits(self) -> int:
        """Those of a thread's number that say where it is along this dimension."""
        return (self.threads - 1) * self.stride

    def is_in(self, axes: Iterable[int]) -> bool:
        return not {*self.axes}.isdisjoint(axes)


class Task:
    """The `targets`, and all the stages between them and what is in memory."""

    def __init__(
        self,
        targets: Sequence[str],
        stages: Mapping[str, Stage],
        in_memory: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        axes: Mapping[int, Axis],
    ) -> None:
        needed = set(targets)
        for stage in reversed([*stages.values()]):
            needed.update(stage.reads if stage.name in needed and stage.name not in in_memory else ())
        self.axes = axes
        self.stages = {name: stage for name, stage in stages.items() if name in needed and name not in in_memory}
        self.targets = [stage for name, stage in self.stages.items() if name in targets]
        self.loads = {x: in_memory[x] for stage in self.stages.values() for x in stage.reads if x in in_memory}
        self.stores = {name: outputs[name] for name in targets if name in outputs}
        #: For each stage, all those that it is computed from.
        self.sources: dict[Stage, set[Stage]] = {}
        for stage in self.stages.values():
            read = [self.stages[name] for name in stage.reads if name in self.stages]
            self.sources[stage] = set(read).union(*(self.sources[x] for x in read))

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {**self.loads, **self.stores}

    @property
    def pivots(self) -> list[Stage]:
        """The stages that no two blocks should both compute."""
        return [stage for stage in self.stages.values() if stage.reducer or stage in self.targets]

    def size(self, axes: Iterable[int]) -> int:
        return math.prod(self.axes[axis].size for axis in axes)

    def accesses(self, name: str) -> int:
        """Roughly how many elements of a tensor are read or written."""
        if not (tensor := self.tensors[name]).indexed:
            return self.size(axis for axis, stride in tensor.strides.items() if stride != 0)
        return max(self.size(x.axes) for x in self.stages.values() if name in (x.name, *x.reads))

    def awaits(self, stage: Stage, dimension: Dimension) -> bool:
        """Whether a stage needs the end of a reduction along a dimension."""
        return any(dimension.is_in(source.reduced) for source in self.sources[stage])


def fastest_axis(tensor: Tensor) -> int | None:
    moving = (axis for axis, stride in tensor.strides.items() if stride != 0)
    return min(moving, key=lambda axis: abs(estimate(tensor.strides[axis])), default=None)
