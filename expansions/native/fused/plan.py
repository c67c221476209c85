"""Plans a fused loop nest: where its values are kept, how wide its tiles are, and which loops run in parallel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from libnodes.extend.dtypes import accumulator
from libnodes.extend.extents import Extent, estimate, is_fixed
from libnodes.extend.formulas import LEAST_PARALLEL_WORK, LEAST_POINTS_IN_A_TEAM

from .nests import AxisLoop, Item, Path, nest_of, walk
from .statements import Statement, StatementRegion

_CACHE_BYTES = 24 << 10  # The budget for the values of one tile, so that they stay in the L1 cache.
_NARROWEST, _WIDEST = 64, 512
# Tiles are narrower if each lane keeps this many bytes, or they would overflow the L2 cache.
_LONG_ROW, _NARROWEST_FOR_LONG_ROWS = 16 << 10, 16
# Tiles that stream through rows are wider, so that the prefetcher has time to follow each row.
_NARROWEST_STREAM, _WIDEST_STREAM = 256, 1024
_ENOUGH_TASKS, _PLENTY_OF_TASKS = 16, 256
_MOST_PLAIN_TERMS = 32  # A longer sum is made in blocks, so that it is as accurate as NumPy's pairwise one.


@dataclass(frozen=True, eq=False)
class LocalBuffer:
    """Storage that lives for one iteration of the last loop of `home`, with an element for each point of `axes`.

    If `tiles` is set, the buffer has a further axis for the lanes of that loop's tile.
    """

    home: Path
    axes: tuple[int, ...]
    tiles: AxisLoop | None
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class Accumulation:
    """How a reduction accumulates.

    `along` folds each tile of `terms` into the totals. `plain` and `blocks` accumulate each term in its own lane, and
    `blocks` adds the lanes to the totals every few iterations of the loop `flushed`.
    """

    strategy: Literal["plain", "blocks", "along"]
    totals: LocalBuffer
    terms: LocalBuffer | None = None
    flushed: AxisLoop | None = None


class NestPlan:
    def __init__(self, region: StatementRegion, widening: float) -> None:
        self.region, self.body, self._widening = region, nest_of(region), widening
        self.paths = dict(walk(self.body))
        self.values: dict[str, LocalBuffer] = {}
        self.reductions: dict[str, Accumulation] = {}
        for statement, path in self.paths.items():
            stage, users = statement.stage, [self.paths[x] for x in self.paths if statement in x.needs]
            if statement.kind == "accumulate":
                self.reductions[stage.name] = self._reduction(statement, _common([path, *users]))
                continue
            if statement.kind == "scan":
                home = path[: [loop.axis for loop in path].index(stage.scanned[0])]
                others = [axis for axis in stage.axes if axis not in stage.scanned]
                carry = self._buffer(others, home, path, accumulator(stage.dtype))
                self.reductions[stage.name] = Accumulation("plain", carry)
            if users:
                self.values[stage.name] = self._buffer(stage.axes, _common([path, *users]), path, stage.dtype)
        self.packed: dict[tuple[AxisLoop, str], LocalBuffer] = {}
        for path in self.paths.values():
            for position, loop in enumerate(path):
                for name, tensor in loop.packed.items():
                    self.packed[loop, name] = self._buffer([*tensor.strides], path[: position + 1], (), tensor.dtype)
        loops = {loop: None for path in self.paths.values() for loop in path}
        self.widths = {loop: self._width(loop) for loop in loops if loop.kind == "tiles"}
        #: Maps the outermost loop of each parallel region to the collapsed loops that the threads split.
        self.parallel: dict[AxisLoop, list[AxisLoop]] = {}
        self._share(self.body, ())

    @property
    def buffers(self) -> list[LocalBuffer]:
        of_reductions = (x for found in self.reductions.values() for x in (found.totals, found.terms) if x)
        return [*self.values.values(), *of_reductions, *self.packed.values()]

    def size(self, buffer: LocalBuffer) -> Extent:
        lanes = self.widths[buffer.tiles] if buffer.tiles else 1
        return math.prod(self.region.extents[axis] for axis in buffer.axes) * lanes

    @property
    def scratch_bytes(self) -> Extent:
        """The size of one thread's buffers."""
        return sum(self.size(x) * x.dtype.itemsize for x in self.buffers if not is_in_lanes(x.home))

    def trips(self, loop: AxisLoop) -> int:
        """Estimate the number of a loop's iterations."""
        return -(-self.region.size([loop.axis]) // self.widths.get(loop, 1))

    def work(self, loop: AxisLoop, path: Path) -> Extent:
        """Count the operations of the whole loop, within one iteration of the loops around it."""
        extents = {**self.region.extents, **{x.axis: self.widths.get(x, 1) for x in path}}
        return sum((x.cost + 1) * math.prod(extents[axis] for axis in x.axes) for x, _ in walk([loop]))

    def points(self, loop: AxisLoop, path: Path) -> Extent:
        """Return the size by which a running team of threads decides whether to split a loop.

        It is 0 for inner loops, since only an outermost loop splits the arrays as maps do.
        """
        sizes = (math.prod(self.region.extents[axis] for axis in x.axes) for x, _ in walk([loop]))
        return 0 if path else max(sizes, key=estimate)

    def described(self, body: Sequence[Item] | None = None, depth: int = 0) -> Iterator[str]:
        """Describe the loop nest for `explain`."""
        shared = {loop for loops in self.parallel.values() for loop in loops}
        for item in self.body if body is None else body:
            if isinstance(item, Statement):
                yield f"{'. ' * depth}{item.kind} {item.stage.name}"
                continue
            how = {"plain": "", "unrolled": ", unrolled", "tiles": f", in tiles of {self.widths.get(item)}"}
            points = f"{self.region.extents[item.axis]} points{how.get(item.kind)}"
            notes = ", on threads" * (item in shared) + f", packing {', '.join(item.packed)}" * bool(item.packed)
            yield f"{'. ' * depth}for {points if item.kind in how else 'the lanes of a tile'}{notes}"
            yield from self.described(item.body, depth + 1)

    def _buffer(self, axes: Sequence[int], home: Path, writer: Path, dtype: np.dtype) -> LocalBuffer:
        """Make a buffer. The axis along which `writer` stores vectors comes last."""
        tiles = None if is_in_lanes(home) else next((loop for loop in home if loop.kind == "tiles"), None)
        vectors = [loop.axis for loop in writer if loop.kind == "tiles"]
        left = sorted({*axes} - {loop.axis for loop in home}, key=lambda axis: (axis in vectors, axis))
        return LocalBuffer(home, tuple(left), tiles, dtype)

    def _reduction(self, statement: Statement, home: Path) -> Accumulation:
        stage, path = statement.stage, self.paths[statement]
        dtype = accumulator(stage.formula.dtype if stage.finds_position else stage.dtype)
        totals = self._buffer(stage.axes, home, path, dtype)
        lanes = next((i for i, loop in enumerate(path) if loop.kind == "lanes"), len(path))
        if path[lanes:] and path[lanes].axis in stage.reduced:
            terms = self._buffer([loop.axis for loop in path[lanes + 1 :]], path[:lanes], path, dtype)
            return Accumulation("along", totals, terms)
        count = math.prod(self.region.extents[axis] for axis in stage.reduced)
        is_exact = stage.reducer not in ("sum", "mean") or dtype.kind in "biu"
        if is_exact or (is_fixed(count) and count <= _MOST_PLAIN_TERMS):
            return Accumulation("plain", totals)
        return Accumulation("blocks", totals, flushed=next(x for x in path[lanes - 1 :: -1] if x.axis in stage.reduced))

    def _width(self, tiles: AxisLoop) -> int:
        """Choose the points in a tile, so that its buffers fit in the L1 cache and enough tiles remain for threads."""
        region, extent = self.region, self.region.size([tiles.axis])
        each_lane = sum(region.size(x.axes) * x.dtype.itemsize for x in self.buffers if x.tiles is tiles)
        repeated = [(x, {y.axis for y in path if y.kind == "plain"}) for x, path in walk(tiles.body)]
        is_streamed = any(
            name not in tiles.packed and tensor.strides.get(tiles.axis) == 1 and inner & {*tensor.strides}
            for statement, inner in repeated
            for name, tensor in region.tensors_of(statement).items()
        )
        least, most = (_NARROWEST_STREAM, _WIDEST_STREAM) if is_streamed else (_NARROWEST, _WIDEST)
        if not is_streamed and any(inner for _, inner in repeated):
            most = min(most, extent // (2 * _ENOUGH_TASKS))
        if not is_streamed and each_lane >= _LONG_ROW:
            least = _NARROWEST_FOR_LONG_ROWS
        width = max(least, 1 << max(0, min(most, _CACHE_BYTES // max(1, each_lane)).bit_length() - 1))
        width = int(width * self._widening)
        return min(width, extent) if is_fixed(region.extents[tiles.axis]) else width

    def _share(self, body: Sequence[Item], path: Path) -> None:
        """Choose the outermost loops with enough iterations to run in parallel.

        If such a loop runs along a reduced axis, each thread has its own totals.
        """
        for loop in body:
            if not isinstance(loop, AxisLoop) or loop.kind not in ("plain", "tiles"):
                continue
            work, points = self.work(loop, path), self.points(loop, path)
            if is_fixed(work) and work < LEAST_PARALLEL_WORK and is_fixed(points) and points < LEAST_POINTS_IN_A_TEAM:
                continue
            if is_scanned(loop):
                self._share(loop.body, (*path, loop))
                continue
            loops = [loop]
            while math.prod(map(self.trips, loops)) < _PLENTY_OF_TASKS and (inner := self._only_loop_in(loops)):
                loops.append(inner)
            inside = [x for x in loops[-1].body if isinstance(x, AxisLoop) and x.kind in ("plain", "tiles")]
            rest = max((estimate(self.work(x, (*path, *loops))) for x in inside), default=0)
            if math.prod(map(self.trips, loops)) < _ENOUGH_TASKS and rest >= 4 * LEAST_PARALLEL_WORK:
                self._share(inside, (*path, *loops))
            else:
                self.parallel[loop] = loops

    def _only_loop_in(self, loops: Sequence[AxisLoop]) -> AxisLoop | None:
        """Return the loop that is the whole body of the last of `loops`, if it can be collapsed with them."""
        inner, *others = loops[-1].body
        is_home = any(buffer.home[-1:] == (loops[-1],) for buffer in self.buffers)
        if others or is_home or not isinstance(inner, AxisLoop) or inner.kind not in ("plain", "tiles"):
            return None
        if is_scanned(inner):
            return None
        is_reduced = any(inner.axis in statement.reduced for statement, _ in walk([inner]))
        return None if is_reduced and math.prod(map(self.trips, loops)) >= _ENOUGH_TASKS else inner


def is_scanned(loop: AxisLoop) -> bool:
    return any(loop.axis in statement.stage.scanned for statement, _ in walk([loop]))


def is_in_lanes(path: Path) -> bool:
    return any(loop.kind == "lanes" for loop in path)


def _common(paths: Sequence[Path]) -> Path:
    """Return the loops that enclose all of the paths."""
    return tuple(loops[0] for loops in zip(*paths) if all(loop is loops[0] for loop in loops))
