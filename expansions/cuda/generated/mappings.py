"""Maps a task onto a block's threads: which dimensions they span, and how many points each keeps in registers."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from libnodes.extend.extents import estimate, is_fixed
from libnodes.extend.formulas import cost_of

from ...shared.regions import RegionTensor
from .tasks import Dimension, KernelTask, fastest_axis

WARP = 32
#: The threads that keep a large GPU busy. It is a constant, so that sums are the same on every GPU.
ENOUGH_THREADS = 1 << 17
_BLOCK, _LARGEST_BLOCK, _SMALLEST_BLOCK = 256, 1024, 64
_WIDEST_ACCESS, _SECTOR, _LINE = 16, 32, 128  # In bytes.
_BYTES_IN_FLIGHT = 64  # For each thread. With fewer, memory bandwidth goes unused.
_FEW_WORDS, _MOST_WORDS = 16, 32  # Limits on the words of a row that a thread keeps in registers.
_TINY, _SHORT = 4, 16  # One thread covers a whole extent up to _TINY, or up to _SHORT in a kernel that reuses operands.
_MOST_REGISTERS = 64  # The points that a thread holds of one value.
_UNROLLED_WORK, _MOST_UNROLLED_WORK = 512, 1024  # Limits on unrolled operations, which cost compile time.
_LEAST_REUSE = 8
_RECTANGLES = ((8, 4), (4, 4), (4, 2), (2, 2), (2, 1))
_MOST_LOADS = 16  # Runs that a thread has in flight.
_CACHED_POINTS = 1 << 22


class ThreadMapping:
    """The thread mapping of one kernel.

    It classifies the task as a product that reuses operands, a transposition, a stencil or a streaming kernel, and sets
    each dimension's threads and registers by the rules for that kind.

    `bounds` has upper bounds on the points along some sets of axes. `unrolling` scales the work of one thread.
    """

    def __init__(self, task: KernelTask, bounds: Mapping[frozenset[int], int], unrolling: float) -> None:
        self.task, self._bounds, self._unrolling = task, bounds, unrolling
        tensors, stages = task.tensors, task.stages.values()
        accesses = {name: task.accesses(name) for name in tensors}
        largest = max(accesses.values(), default=1)
        self._large = {name: x for name, x in tensors.items() if 4 * accesses[name] > largest}
        self._itemsize = max((x.dtype.itemsize for x in self._large.values()), default=4)
        self._cost = max(1, sum(cost_of(stage.formula) + bool(stage.reducer) for stage in stages))
        self._order = self._axes_from_the_fastest(accesses)
        self._placed: list[Dimension] = []
        self._block = _BLOCK

        has_reuse = max(task.size(stage.looped) for stage in stages) >= _LEAST_REUSE * largest
        pair = self._reused_axes() if has_reuse and any(stage.reducer for stage in stages) else ()
        crossing, shifted = self._crossing_axes(), self._shifted_axes()
        #: The fastest dimension in memory comes first.
        self.dimensions = self._grouped(pair or crossing or shifted)
        self.reuses_operands = bool(pair)
        if pair:
            self._for_reuse(*map(self.dimension_of, pair))
        elif crossing:
            self._for_transposition(*map(self.dimension_of, crossing))
        elif shifted:
            self._for_stencil([self.dimension_of(axis) for axis in shifted])
        elif self.dimensions:
            self._for_streaming()
        for dimension in self.dimensions:
            if dimension.role == "loop" and dimension.most is not None and dimension.most <= dimension.tile:
                dimension.role = "held"
        self.threads = max([_SMALLEST_BLOCK, *(x.stride * x.threads for x in self.dimensions)])

    def dimension_of(self, axis: int) -> Dimension:
        return next(dimension for dimension in self.dimensions if axis in dimension.axes)

    def along(self, axes: Iterable[int]) -> list[Dimension]:
        found = set(axes)
        return [dimension for dimension in self.dimensions if dimension.is_in(found)]

    def with_role(self, *roles: str) -> list[Dimension]:
        return [dimension for dimension in self.dimensions if dimension.role in roles]

    def vector_dimension(self, tensor: RegionTensor) -> Dimension | None:
        """Return the dimension along which the tensor allows vector accesses, if its address is aligned at run time."""
        wide = (x for x in self.dimensions if x.width > 1 and self._divides(x.width, x))
        return next((x for x in wide if _is_aligned(tensor, x.axes[-1], x.width)), None)

    def is_read_again(self, dimension: Dimension) -> bool:
        """Whether a stage passes over the dimension after a reduction along it has finished, as in a softmax."""
        return any(dimension.is_in(x.looped) and self.task.awaits(x, dimension) for x in self.task.stages.values())

    # Dimensions.

    def _axes_from_the_fastest(self, accesses: Mapping[str, int]) -> list[int]:
        """Order the axes by the bytes that move along each, counting stores twice, and then by stride."""
        task, traffic = self.task, collections.Counter[int | None]()
        for name, tensor in self._large.items():
            traffic[fastest_axis(tensor)] += accesses[name] * tensor.dtype.itemsize * (1 + (name in task.stores))

        def key(axis: int) -> tuple[float, ...]:
            if task.axes[axis].is_in_order:
                return 1, math.inf, -axis
            having = [name for name, tensor in task.tensors.items() if tensor.strides.get(axis, 0) != 0]
            largest = max(having, key=lambda name: (accesses[name], name in task.stores), default=None)
            return -traffic[axis], abs(estimate(task.tensors[largest].strides[axis])) if largest else math.inf, -axis

        return sorted({axis for stage in task.stages.values() for axis in stage.looped}, key=key)

    def _grouped(self, apart: Sequence[int]) -> list[Dimension]:
        """Group the axes that every stage treats alike into dimensions. Each axis in `apart` stays on its own."""
        task, groups = self.task, collections.defaultdict[object, list[int]](list)
        for axis in self._order:
            roles = tuple(axis in axes for x in task.stages.values() for axes in (x.axes, x.reduced, x.scanned))
            groups[axis if axis in apart else (roles, task.axes[axis].is_in_order)].insert(0, axis)
        carried = {axis for stage in task.stages.values() for axis in (*stage.reduced, *stage.scanned)}
        dimensions = []
        for axes in groups.values():
            extent = math.prod(task.axes[axis].extent for axis in axes)
            most = int(extent) if is_fixed(extent) else self._bounds.get(frozenset(axes))
            is_free = all(axes[0] in x.looped for x in task.unique_stages) and axes[0] not in carried
            is_free = is_free and not task.axes[axes[0]].is_in_order
            dimensions.append(Dimension(tuple(axes), extent, task.size(axes), most, "grid" if is_free else "loop"))
        return dimensions

    def _reused_axes(self) -> tuple[int, ...]:
        """Find two axes that each have an operand which the other lacks, as in a matrix product.

        The lanes of a warp go along the first axis.
        """
        task = self.task
        spans = [{axis for axis, stride in x.strides.items() if stride != 0} for x in task.loads.values()]
        reduced = {axis for stage in task.stages.values() for axis in stage.reduced}
        written = {fastest_axis(x) for name, x in task.stores.items() if name in self._large}
        long = [axis for axis in self._order if task.axes[axis].size >= _LEAST_REUSE]
        pairs = [
            pair
            for pair in itertools.permutations(long, 2)
            if all(any(a in span and b not in span for span in spans) for a, b in (pair, pair[::-1]))
            and any({*pair} <= stage.looped for stage in task.stages.values())
        ]

        def key(pair: tuple[int, ...]) -> tuple[int, ...]:
            first = task.axes[pair[0]].size
            return task.size(pair), first >= WARP, pair[0] not in reduced, pair[0] in written, first

        return max(pairs, key=key, default=())

    def _crossing_axes(self) -> tuple[int, ...]:
        """Find a transposition: two large tensors with different fastest axes, each of which has both axes."""
        long = {
            name: x
            for name, x in self._large.items()
            if (axis := fastest_axis(x)) is not None and self.task.axes[axis].size >= 8
        }
        for first, second in itertools.permutations(long.values(), 2):
            pair = self._order[0], fastest_axis(second)
            is_shared = all(x.strides.get(axis, 0) != 0 for x in (first, second) for axis in pair if axis is not None)
            if pair[0] == fastest_axis(first) != pair[1] and pair[1] is not None and is_shared:
                return pair[0], pair[1]
        return ()

    def _shifted_axes(self) -> tuple[int, ...]:
        """Return the fastest axes of a stencil, whose threads should be close together along several axes."""
        slices = collections.Counter(x.array for name, x in self._large.items() if name in self.task.loads)
        is_stencil = max(slices.values(), default=0) >= 3 and not any(x.reducer for x in self.task.stages.values())
        is_wide = len(self._order) > 1 and self.task.axes[self._order[0]].size >= WARP
        return tuple(self._order[:3]) if is_stencil and is_wide else ()

    # Kinds of kernel.

    def _for_streaming(self) -> None:
        """Map a kernel that reads each element about once, and so is bound by memory bandwidth."""
        lead, *others = self.dimensions
        lead.width = self._widest(lead, self._large.values())
        depth = self._depth(lead.width)
        inner = [x for x in others if x.role == "loop"]
        long = [x for x in inner if not _is_at_most(x, _TINY)]
        if lead.role == "loop":
            for dimension in (lead, *long):
                if not any(self._are_together(dimension, x) for x in self._placed):
                    self._along_rows(dimension, depth)
        elif not (long and self.is_read_again(long[0]) and self._holds_columns(lead, long[0])):
            self._along_columns(lead, long)
        self._spread_the_rest(depth, in_memory_order=lead.threads * lead.width * self._itemsize < _LINE)

    def _along_rows(self, row: Dimension, depth: int) -> None:
        """Map a loop along rows. A row that is read again gets enough threads to stay in registers, if it can."""
        row.width = self._widest(row, self._large.values())
        runs, words = -(-row.size // row.width), row.width * max(1, self._itemsize // 4)
        threads = min(_BLOCK, max(_power_of_two(-(-runs // depth)), _SECTOR // (row.width * self._itemsize)))
        steps, is_read_again = depth, self.is_read_again(row)
        if is_read_again and row.most is not None:
            for most, block in ((_FEW_WORDS, _LARGEST_BLOCK // 2), (_MOST_WORDS, _LARGEST_BLOCK)):
                while -(-runs // threads) * words > most * self._unrolling and threads < block:
                    threads *= 2
            needed = -(-runs // threads)
            if needed * words <= _MOST_WORDS and needed * row.width * self._cost <= 2 * _MOST_UNROLLED_WORK:
                steps = needed
        # With fewer rows in progress, more of each stays cached.
        elif is_read_again and runs >= _LARGEST_BLOCK * depth:
            threads, steps = _LARGEST_BLOCK, 2 * depth
        if is_read_again or runs <= 2 * _LARGEST_BLOCK * depth:  # The blocks will not share a row.
            while self._free_points() * threads < ENOUGH_THREADS // 2 and threads < _LARGEST_BLOCK:
                threads *= 2
        self._block = max(self._block, threads)
        self._spread(row, threads, steps)

    def _along_columns(self, lead: Dimension, columns: Sequence[Dimension]) -> None:
        """Map a reduction down columns. If the columns are few, narrow blocks leave more threads for each."""
        if not columns or self._free_points() >= 2 * ENOUGH_THREADS * lead.width:
            self._spread(lead, _BLOCK, 1)
        elif self._free_points() * columns[0].size > _CACHED_POINTS:
            self._spread(lead, WARP, 1)
        else:
            self._spread(lead, max(1, 2 * _SECTOR // (lead.width * self._itemsize)), 1)

    def _holds_columns(self, lead: Dimension, column: Dimension) -> bool:
        """Try to map a block so that it keeps a few whole columns in registers, and return whether that worked."""
        words, run = lead.width * max(1, self._itemsize // 4), lead.width * self._itemsize
        steps = min(_MOST_WORDS // words, 2 * _MOST_UNROLLED_WORK // (lead.width * self._cost))
        if column.most is None or not steps:
            return False
        needed = _power_of_two(-(-column.most // steps))
        for block, least in ((_BLOCK, _LINE), (2 * _BLOCK, _LINE), (_LARGEST_BLOCK, _LINE // 2)):
            if (lanes := block // needed) and lanes >= min(least // run, _power_of_two(-(-lead.size // lead.width))):
                self._block = block
                self._spread(lead, lanes, 1)
                self._spread(column, needed, steps)
                return True
        return False

    def _for_transposition(self, lead: Dimension, crossing: Dimension) -> None:
        """Map a transposition. A thread takes a small square, and a warp accesses whole sectors along both axes."""
        for dimension in (lead, crossing):
            dimension.width = min(4, self._widest(dimension, self._large.values()))
        self._spread(lead, 8, 4 // lead.width)
        self._spread(crossing, _BLOCK, max(1, 2 // crossing.width))
        self._spread_the_rest(1)

    def _for_stencil(self, dimensions: Sequence[Dimension]) -> None:
        """Map a stencil. A thread takes a few consecutive rows, since they share their loads."""
        lead, rows, *planes = dimensions
        counts = [n for n in (4, 3, 5, 2) if n * self._cost <= _MOST_UNROLLED_WORK * self._unrolling and n <= rows.size]
        rows.width = next((n for n in counts if self._divides(n, rows)), next(iter(counts), 1))
        self._spread(lead, WARP if planes else 2 * WARP, 1)
        self._spread(rows, 2 if planes else _BLOCK, 1)
        self._spread_the_rest(1)

    def _for_reuse(self, first: Dimension, second: Dimension) -> None:
        """Map a product-like kernel. A thread computes a rectangle, and so uses each loaded element several times."""
        task, held, is_streamed = self.task, 1, False
        tensors, words = task.tensors.values(), max(1, self._itemsize // 4)
        inner = [x for x in self.dimensions if x.role == "loop" and x not in (first, second)]
        for dimension in inner:
            if dimension.most is not None and held * dimension.most <= _SHORT:
                dimension.width, held = self._widest(dimension, tensors), held * max(1, dimension.most)
                self._spread(dimension, 1, _SHORT)
            elif not is_streamed:
                dimension.width, is_streamed = self._widest(dimension, tensors), True
        work = words * sum(
            (cost_of(x.formula) + 1) * math.prod(y.registers for y in inner if y.is_in(x.looped))
            for x in task.stages.values()
        )
        points = math.prod(x.size for x in self.dimensions if x not in inner)
        most = min(16 if is_streamed or second.role == "grid" else 8, _MOST_UNROLLED_WORK // work) * self._unrolling
        most = min(most, max(4, 2 * points // ENOUGH_THREADS))
        shapes = (x for x in _RECTANGLES if math.prod(x) <= most and x[0] * held * words <= _MOST_REGISTERS)
        for dimension, count in zip((first, second), next(shapes, (1, 1))):
            dimension.width = min(count, self._widest(dimension, tensors))
            dimension.steps = count // dimension.width
        self._block = _BLOCK // 2
        sharing = self._block
        if second.role == "loop" and not is_streamed:  # Each thread along `second` loads the operand of `first` again.
            has_plenty = self._free_points() >= 2 * ENOUGH_THREADS
            sharing = 1 if has_plenty else min(4, _power_of_two(second.size // 256))
        self._spread(first, 8 if is_streamed else max(WARP, self._block // sharing), first.steps)
        self._spread(second, self._block, second.steps)
        self._spread_the_rest(1)

    # Threads and registers.

    def _spread(self, dimension: Dimension, threads: int, steps: int) -> None:
        """Give a dimension at most this many threads and steps.

        Dimensions that never occur in the same stage use the same threads.
        """
        dimension.stride = max(
            (x.stride * x.threads for x in self._placed if self._are_together(dimension, x)), default=1
        )
        runs = -(-dimension.size // dimension.width)
        room = min(self._block, self._most_threads(dimension)) // dimension.stride
        dimension.threads = max(1, min(threads, _power_of_two(-(-runs // dimension.steps)), room))
        dimension.steps = max(1, min(steps, -(-runs // dimension.threads)))
        self._placed.append(dimension)

    def _most_threads(self, dimension: Dimension) -> int:
        """Return the limit on a dimension's threads. A scan stays within a warp, and ordered work within one thread."""
        scans = [stage for stage in self.task.stages.values() if dimension.is_in(stage.scanned)]
        is_product = any(x.reducer == "prod" and x.dtype.kind not in "biu" for x in scans)
        return 1 if is_product or self.task.axes[dimension.axes[0]].is_in_order else WARP if scans else _LARGEST_BLOCK

    def _spread_the_rest(self, depth: int, in_memory_order: bool = False) -> None:
        """Map the remaining dimensions. `depth` is the number of runs that a thread should have in flight."""
        rest = [x for x in self.dimensions if x not in self._placed]
        busy = self._free_points() * math.prod(x.threads if x.role == "loop" else 1 / x.width for x in self._placed)
        if not in_memory_order:  # Threads that share a reduction must synchronise at its end.
            rest.sort(key=lambda x: (x.role == "grid") != (busy >= 2 * ENOUGH_THREADS))
        for dimension in rest:
            registers = math.prod(x.registers for x in self._placed if self._are_together(dimension, x))
            is_tiny = dimension.role == "loop" and _is_at_most(dimension, min(_TINY, _MOST_REGISTERS // registers))
            is_tiny = is_tiny and registers * dimension.size * self._cost <= 2 * _MOST_UNROLLED_WORK
            self._spread(dimension, *((1, _TINY) if is_tiny else (self._block, 1)))
        loops = [x for x in self.with_role("loop") if x.tiles > 1]
        grid = [x for x in self.with_role("grid") if x.tiles > 1]
        for dimension in [x for x in loops if x in rest] if loops else grid[:1]:
            spare = depth // math.prod(x.steps for x in self.dimensions if self._are_together(dimension, x))
            enough = dimension.tiles if loops else int(busy // (2 * ENOUGH_THREADS))
            dimension.steps *= max(1, min(spare, enough, dimension.tiles))

    def _depth(self, width: int) -> int:
        """Return how many runs of this width a thread should have in flight, as a power of two."""
        read = sum(x.dtype.itemsize for name, x in self._large.items() if name in self.task.loads) or self._itemsize
        loads = _MOST_LOADS // max(2, len(self.task.loads))
        most = min(loads, _BYTES_IN_FLIGHT // (width * read), _UNROLLED_WORK // (width * self._cost)) * self._unrolling
        return _power_of_two(int(most) + 1) // 2 or 1

    def _widest(self, dimension: Dimension, tensors: Iterable[RegionTensor]) -> int:
        """Return the widest vector access that suits all the tensors that are contiguous along the dimension."""
        axis = dimension.axes[-1]
        dense = [tensor for tensor in tensors if tensor.strides.get(axis) == 1]
        if not dense or any(x.indexed for x in self.task.stores.values()):  # A scatter writes single elements.
            return 1
        widths = (n for n in (8, 4, 2) if n * max(x.dtype.itemsize for x in dense) <= _WIDEST_ACCESS)
        fit = (n for n in widths if self._divides(n, dimension) and n * self._cost <= _MOST_UNROLLED_WORK)
        return next((n for n in fit if all(_is_aligned(tensor, axis, n) for tensor in dense)), 1)

    def _divides(self, width: int, dimension: Dimension) -> bool:
        """Whether `width` may divide the dimension's fastest axis. A symbolic extent is tested at launch."""
        extent = self.task.axes[dimension.axes[-1]].extent
        return not is_fixed(extent) or extent % width == 0

    def _are_together(self, first: Dimension, second: Dimension) -> bool:
        """Whether any stage loops over both dimensions."""
        return any(first.is_in(stage.looped) and second.is_in(stage.looped) for stage in self.task.stages.values())

    def _free_points(self) -> int:
        """Return the number of points along the dimensions that are spread over the grid."""
        return math.prod(dimension.size for dimension in self.with_role("grid"))


def _is_aligned(tensor: RegionTensor, axis: int, width: int) -> bool:
    """Whether all of the tensor's vectors along an axis may be aligned, given that its array is."""
    others = [*(stride for x, stride in tensor.strides.items() if x != axis), *(stride for _, stride in tensor.indexed)]
    fits = width * tensor.dtype.itemsize <= _WIDEST_ACCESS and width & (width - 1) == 0
    return (
        fits
        and tensor.strides.get(axis) == 1
        and all(not is_fixed(x) or x % width == 0 for x in (tensor.start, *others))
    )


def _is_at_most(dimension: Dimension, most: int) -> bool:
    return dimension.most is not None and dimension.most <= most


def _power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()
