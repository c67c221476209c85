"""Splits a region into kernels.

One kernel does all the work, unless that would leave most of the GPU idle or compute a reduction many times.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy
from dace.symbolic import int_ceil, int_floor

from libnodes.extend.extents import Extent, is_fixed
from libnodes.extend.formulas import INDEX, Load, Stage

from ...shared.regions import FusedRegion, RegionTensor
from .mappings import ENOUGH_THREADS, ThreadMapping
from .nests import Item, NoLoopOrderError, TileLoop, nest_of
from .tasks import Dimension, KernelTask, PlannedAxis

_PLENTY_OF_BLOCKS = 2048  # With this many blocks, the last partial wave is short.
_LEAST_TILES, _LEAST_REUSED_TILES = 4, 16  # The fewest tiles for each block that shares a loop.
_LEAST_PARTS = 3  # Fewer parts do not pay for the second kernel that combines them.
_MOST_PARTIAL_RESULTS = 1 << 20


@dataclass(frozen=True)
class PlannedKernel:
    """One kernel of a plan: its thread mapping, its loop nest, and the tensor that each target is stored in."""

    mapping: ThreadMapping
    body: list[Item]
    stores: Mapping[str, RegionTensor]
    #: For each split dimension, the extra axis that numbers its partial results.
    parts: Mapping[Dimension, int]
    partial: frozenset[str]  # The reductions that a later kernel finishes.

    @property
    def grid(self) -> dict[Dimension, Extent]:
        """The number of blocks along each dimension."""
        axes = self.mapping.task.axes
        spread = self.mapping.with_role("grid", "split")
        return {x: axes[self.parts[x]].extent if x in self.parts else tiles_of(x) for x in spread}


class LaunchPlan:
    """The kernels that compute a region, in the order of their launches, and the scratch arrays between them."""

    def __init__(
        self,
        region: FusedRegion,
        axes: Mapping[int, PlannedAxis],
        bounds: Mapping[frozenset[int], int],
        unrolling: float,
    ) -> None:
        self.kernels: list[PlannedKernel] = []
        self.scratch: dict[str, tuple[np.dtype, Extent]] = {}
        #: Symbols whose values the host must find before the first launch.
        self.definitions: dict[sympy.Symbol, Extent] = {}
        self._axes, self._bounds, self._unrolling = dict(axes), bounds, unrolling
        self._stages = {stage.name: stage for stage in region.stages}
        self._in_memory, self._outputs = dict(region.inputs), region.outputs
        while left := [name for name in self._stages if name in self._outputs and name not in self._in_memory]:
            self._add_kernel(left)

    def described(self) -> Iterator[str]:
        """Describe the kernels and their loops for `explain`."""

        def share(x: Dimension) -> str:
            return f"{x.extent} points in tiles of {x.threads} threads x {x.registers}"

        def lines(body: Sequence[Item], depth: int) -> Iterator[str]:
            for item in body:
                if isinstance(item, TileLoop):
                    shared = ", shared among blocks" * (item.dimension.role == "split")
                    yield f"{'. ' * depth}for {share(item.dimension)}{shared}"
                    yield from lines(item.body, depth + 1)
                elif item.kind in ("compute", "accumulate", "finish"):
                    yield f"{'. ' * depth}{item.kind} {item.name}"

        for kernel in self.kernels:
            mapping = kernel.mapping
            over = "".join(f", over {share(x)}" for x in mapping.with_role("grid"))
            yield f"a kernel with blocks of {mapping.threads} threads{over}" + "".join(
                f", holding {share(x)}" for x in mapping.with_role("held")
            )
            yield from lines(kernel.body, 1)

    def _add_kernel(self, targets: Sequence[str]) -> None:
        """Add a kernel for these stages, or else a kernel that must run before theirs."""
        task = KernelTask(targets, self._stages, self._in_memory, self._outputs, self._axes)
        mapping = ThreadMapping(task, self._bounds, self._unrolling)
        try:
            body = nest_of(mapping)
        except NoLoopOrderError as error:
            return self._add_kernel(error.args)
        threads = mapping.threads * math.prod(x.tiles for x in mapping.with_role("grid"))
        parts = self._split(mapping) if threads < ENOUGH_THREADS else {}
        threads *= self._size([*parts.values()])
        if threads < ENOUGH_THREADS // 2 and (first := _first_pass(mapping)) and {*first} != {*targets}:
            return self._add_kernel(first)
        stores, partial = {}, set()
        for stage in task.targets:
            if further := [axis for dimension, axis in parts.items() if dimension.is_in(stage.reduced)]:
                stores[stage.name] = self._leave_unfinished(stage, further, mapping)
                partial.add(stage.name)
            else:
                tensor = self._outputs.get(stage.name) or self._allocated(stage.dtype, stage.axes, (), mapping)
                stores[stage.name] = self._in_memory[stage.name] = tensor
        return self.kernels.append(PlannedKernel(mapping, body, stores, parts, frozenset(partial)))

    def _split(self, mapping: ThreadMapping) -> dict[Dimension, int]:
        """Split loops among several blocks, where nothing in the kernel needs the loop's complete result."""
        task, parts = mapping.task, dict[Dimension, int]()
        blocks: Extent = math.prod(map(tiles_of, mapping.with_role("grid")))
        size = math.prod(x.tiles for x in mapping.with_role("grid"))
        for dimension in sorted(mapping.with_role("loop"), key=lambda x: -x.tiles):
            is_shared = all(dimension.is_in(x.looped) for x in task.unique_stages)
            if not is_shared or _is_sequential(dimension, task) or any(task.awaits(x, dimension) for x in task.sources):
                continue
            results = [(*x.axes, *parts.values()) for x in task.targets if dimension.is_in(x.reduced)]
            least = _least_tiles(dimension, mapping)
            if (estimate := _parts(dimension.tiles, least, size, sum(map(self._size, results)))) < _LEAST_PARTS:
                continue
            count = _parts(tiles_of(dimension), least, blocks, sum(map(self._extent, results)))
            if not is_fixed(count):
                self.definitions[symbol := sympy.Symbol(f"__ln_parts{len(self.definitions)}", integer=True)] = count
                count = symbol
            dimension.role, parts[dimension] = "split", max(self._axes) + 1
            self._axes[parts[dimension]] = PlannedAxis(count, int(estimate))
            blocks, size = blocks * count, size * estimate
        return parts

    def _extent(self, axes: Sequence[int]) -> Extent:
        return math.prod(self._axes[axis].extent for axis in axes)

    def _size(self, axes: Sequence[int]) -> int:
        return math.prod(self._axes[axis].size for axis in axes)

    def _leave_unfinished(self, stage: Stage, parts: Sequence[int], mapping: ThreadMapping) -> RegionTensor:
        """Allocate a reduction's partial results, and rewrite the stage to reduce them in a later kernel."""
        dtype = stage.formula.dtype
        if stage.finds_position and not dtype.names:
            dtype = np.dtype([("value", dtype), ("position", INDEX)], align=True)
        name = f"parts {len(self.scratch)} of {stage.name}"
        self._in_memory[name] = tensor = self._allocated(dtype, stage.axes, parts, mapping)
        self._stages[stage.name] = replace(stage, formula=Load(name, dtype), reduced=tuple(parts), result=stage.dtype)
        return tensor

    def _allocated(
        self, dtype: np.dtype, axes: Sequence[int], slowest: Sequence[int], mapping: ThreadMapping
    ) -> RegionTensor:
        """Add a dense scratch array over `axes`, in the mapping's order, with the axes `slowest` outermost."""
        strides, count = {}, 1
        for axis in (*(axis for x in mapping.along(axes) for axis in reversed(x.axes)), *slowest):
            strides[axis], count = count, count * self._axes[axis].extent
        self.scratch[name := f"__ln_scratch{len(self.scratch)}"] = dtype, count
        return RegionTensor(name, dtype, strides, array=name)


def tiles_of(dimension: Dimension) -> Extent:
    extent, tile = dimension.extent, dimension.tile
    return -(-int(extent) // tile) if is_fixed(extent) else int_ceil(extent, tile)


def _parts(tiles: Extent, least: int, blocks: Extent, results: Extent) -> Extent:
    """Return how many blocks should share a loop, within the limits on tiles, blocks and partial results."""
    limits = (tiles, least), (_PLENTY_OF_BLOCKS, blocks), (_MOST_PARTIAL_RESULTS, results)
    if all(is_fixed(x) for limit in limits for x in limit):
        return max(1, min(int(a) // max(1, int(b)) for a, b in limits))
    quotients = (int_floor(a, sympy.Max(1, b, evaluate=False) if not is_fixed(b) else max(1, b)) for a, b in limits)
    return sympy.Max(1, sympy.Min(*quotients, evaluate=False), evaluate=False)


def _is_sequential(dimension: Dimension, task: KernelTask) -> bool:
    return task.axes[dimension.axes[0]].is_in_order or any(dimension.is_in(x.scanned) for x in task.sources)


def _least_tiles(dimension: Dimension, mapping: ThreadMapping) -> int:
    """Return the fewest tiles for a block that shares a loop. One is enough if there is another long loop."""
    if any(x is not dimension and x.tiles >= _LEAST_REUSED_TILES for x in mapping.with_role("loop")):
        return 1
    return _LEAST_REUSED_TILES if mapping.reuses_operands else _LEAST_TILES


def _first_pass(mapping: ThreadMapping) -> list[str]:
    """Return the stages that an earlier kernel should compute, so that blocks can share the longest loop."""
    task = mapping.task
    loops = [
        x for x in mapping.with_role("loop") if x.tiles >= _LEAST_PARTS * _LEAST_TILES and not _is_sequential(x, task)
    ]
    if (longest := max(loops, key=lambda x: x.tiles, default=None)) is None:
        return []
    early = [stage for stage in task.unique_stages if not task.awaits(stage, longest)]
    if lacking := [stage.name for stage in early if not longest.is_in(stage.looped)]:
        return lacking
    return [stage.name for stage in early if longest.is_in(stage.reduced) or stage in task.targets]
