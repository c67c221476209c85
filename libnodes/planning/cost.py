"""Estimates the times of steps, just well enough to choose between copying an operand and looping over it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .dtypes import HALVES, accumulator
from .extents import Condition, all_of, any_of, at_least, estimate, is_fixed
from .steps import Contract, DenseBatch, Gemm

#: An eager call on the host compares plans only if it has this many flops, since that may take a millisecond.
WORTH_COMPARING = 1 << 32

_CACHE_LINE, _SECTOR = 64, 32
_LEAST_TILE, _FEW_TILES = 1 << 10, 1 << 18  # The outputs needed to fill one block, and a whole GPU.
_LONG_SUM, _FEW_OUTPUTS = 1024, 1 << 15


@dataclass(frozen=True)
class MatrixUnits:
    """The cost model of the GPU kernel that runs large contractions of any strides on the matrix units."""

    flop_rate: float  # Per second. float32 is multiplied as float64.
    bandwidth: float
    call_time: float
    shortest: int  # The kernel takes no product with a shorter m, n or k.
    least_time: float  # It takes no product that the general kernel finishes in fewer seconds, excluding the launch.

    def may_take(self, step: Contract) -> bool:
        """Whether this kernel may run the step. Its C++ routine makes the final decision at run time."""
        dtype = step.inputs[0].dtype
        has_one_type = step.inputs[1].dtype == dtype and step.dtype == accumulator(dtype)
        if isinstance(step, DenseBatch) or not has_one_type or step.dtype.kind not in "fc":
            return False
        if any(is_fixed(side) and estimate(side) < self.shortest for side in step.sides):
            return False
        if not _has_fixed_sizes(step):
            return True
        bandwidth, flop_rate = (0.7e12, 6e12) if dtype in HALVES else (3e12, 16e12)
        return sum(_sizes(step)) * dtype.itemsize / bandwidth + _flops(step) / flop_rate >= self.least_time

    def seconds(self, step: Contract, gemm: Gemm) -> float:
        """The kernel's time, or infinity if these rates do not apply or the library's GEMM is known to be as quick.

        The library is as quick for half types, and for a GEMM that needs no copy, unless that is a memory-bound batch.
        """
        dtype, (m, n, _) = step.inputs[0].dtype, map(estimate, step.sides)
        if dtype in HALVES or not self.may_take(step) or m * n < _LEAST_TILE or not _has_contiguous_runs(step):
            return math.inf
        arithmetic, memory = _flops(step) / self.flop_rate, sum(_sizes(step)) * dtype.itemsize / self.bandwidth
        is_slow_batch = (gemm.loops or gemm.sums) and arithmetic < memory and _has_fixed_sizes(step)
        if not (_needs_copies(step, gemm) or is_slow_batch):
            return math.inf
        calls = 1 + (step.output.dtype != dtype or _sizes(step)[0] < _FEW_TILES)  # A second kernel adds up parts.
        return calls * self.call_time + max(arithmetic, memory) + min(arithmetic, memory) / 2


@dataclass(frozen=True)
class GeneralKernel:
    """The cost model of the GPU kernel for any strides, which needs no copies but is slower than a GEMM."""

    flop_rates: Mapping[int, float]
    bandwidth: float
    call_time: float
    converting: float  # How much more slowly it moves an operand that has another type than the arithmetic.
    cached: int  # An intermediate of up to this many bytes is still in the cache when the kernel reads it.
    longest: int  # With symbolic sizes it takes the products that have a side no longer than this.
    matrix_units: MatrixUnits | None = None

    def beats(self, step: Contract, gemm: Gemm, seconds: float, given: Collection[str]) -> bool:
        """Whether the kernel is quicker than a GEMM that takes `seconds` with its copies.

        `given` names the contraction's own tensors. Any other tensor is an intermediate.
        """
        if self.matrix_units and self.matrix_units.seconds(step, gemm) < seconds:
            return True
        if _has_fixed_sizes(step):
            outputs, terms = (math.prod(loop.extent for loop in nest) for nest in (step.loops, step.sums))
            # The kernel splits a long sum among blocks, and needs a second launch to add up the parts.
            is_split = terms > _LONG_SUM and outputs < _FEW_OUTPUTS and not gemm.loops and not _is_dots(gemm)
            return self.seconds(step, given) + is_split * self.call_time < seconds
        return isinstance(step, DenseBatch) or self.leaves_to_gemm(step, gemm) is False

    def leaves_to_gemm(self, step: Contract, gemm: Gemm) -> Condition:
        """The condition on symbolic sizes under which the library's GEMM should run the step.

        A library is good at a single matrix of any shape but 1 x 1, and at a batch whose sides are all long. For half
        types one long side is enough.
        """
        is_one_matrix = not (gemm.loops or gemm.sums) and all(x in step.inputs for x in gemm.inputs)
        if is_one_matrix and (gemm.m, gemm.n) != (1, 1):
            return True
        are_long = [at_least(side, self.longest + 1) for side in step.sides]
        return all_of(are_long) if all(x.dtype.itemsize > 2 for x in step.inputs) else any_of(are_long)

    def seconds(self, step: Contract, given: Collection[str]) -> float:
        moved = 0.0
        for place, (tensor, size) in enumerate(zip((step.output, *step.inputs), _sizes(step))):
            is_cached = place > 0 and tensor.name not in given and size * step.dtype.itemsize <= self.cached
            slowness = 1 if tensor.dtype == step.dtype and not tensor.conjugate else self.converting
            moved += 0 if is_cached else size * step.dtype.itemsize * slowness
        arithmetic = _flops(step) / self.flop_rates[step.dtype.itemsize // (1 + (step.dtype.kind == "c"))]
        combine = max if isinstance(step, DenseBatch) else sum  # The batch kernel computes while it loads.
        return self.call_time + combine((arithmetic, moved / self.bandwidth))


def flops_of_a_product(dtype: np.dtype) -> int:
    """The flops of one multiplication and the addition that follows it."""
    return 8 if dtype.kind == "c" else 2


def _has_fixed_sizes(step: Contract) -> bool:
    return all(is_fixed(loop.extent) for loop in (*step.loops, *step.sums))


def _flops(step: Contract) -> int:
    products = math.prod(max(1, estimate(loop.extent)) for loop in (*step.loops, *step.sums))
    return flops_of_a_product(step.dtype) * products


def _sizes(step: Contract) -> list[int]:
    """The number of elements in the output and in each input."""
    loops = (*step.loops, *step.sums)
    return [math.prod(max(1, estimate(x.extent)) for x in loops if x.strides[place] != 0) for place in range(3)]


def _needs_copies(step: Contract, gemm: Gemm) -> bool:
    return {x.name for x in (gemm.output, *gemm.inputs)} != {x.name for x in (step.output, *step.inputs)}


def _has_contiguous_runs(step: Contract) -> bool:
    """Whether each tensor has a dense axis that fills a sector. A batch axis does not count, since no tile spans it."""
    axes = [loop for loop in (*step.loops, *step.sums) if 0 in loop.strides]
    return all(
        any(loop.strides[place] == 1 and estimate(loop.extent) * tensor.dtype.itemsize >= _SECTOR for loop in axes)
        for place, tensor in enumerate((step.output, *step.inputs))
    )


def _is_dots(gemm: Gemm) -> bool:
    """Whether a GEMM is a set of dot products with contiguous rows, each of which one block can add up."""
    return (gemm.n == 1 and (gemm.m == 1 or gemm.a.op != "N")) or (gemm.m == 1 and gemm.b.op == "N")


@dataclass(frozen=True)
class Machine:
    """The cost model of a device and its GEMM. Only the ratios between these figures matter."""

    flop_rates: Mapping[int, float]  # Per second, by the bytes in a real number.
    bandwidth: float  # Bytes per second that a GEMM reads and writes.
    copy_bandwidth: float  # Bytes per second that a permute into fresh memory reads and writes.
    call_time: float  # Seconds that any GEMM call takes.
    copy_time: float  # Seconds that any permute takes.
    tile: int  # Rows and columns that a GEMM computes at a time.
    tiles_at_once: int = 0  # Nonzero on a device that runs a strided batch in one call.
    tile_time: float = 0  # Seconds that any tile takes on such a device.
    dot_time: float = 0  # The extra seconds that a GEMM with a single result takes on such a device.
    contracts: bool = False  # Whether the engine has a kernel for any strides and types, and so needs no GEMM.
    least_gemm: int | None = None  # A library's GEMM that needs no copy beats that kernel if m, n and k reach this.
    rows_for_each_byte: int | None = None  # This times the item size may lower that limit; see `least_sides`.
    rival: GeneralKernel | None = None  # A kernel that competes with the library for each pair.
    compiles_shapes: bool = True  # Whether a batch of small matrices may get a kernel for its shape.

    def least_sides(self, gemm: Gemm) -> tuple[int, int, int]:
        """The least m, n and k at which the library's GEMM beats the kernel for any strides.

        The limit for m is higher if b is not transposed, since the kernel then reads that large operand without packing
        it.
        """
        assert self.least_gemm
        short = min(self.least_gemm, (self.rows_for_each_byte or self.least_gemm) * gemm.output.dtype.itemsize)
        return self.least_gemm if gemm.b.op == "N" else short, short, self.least_gemm

    def copy_seconds(self, size: int) -> float:
        return self.copy_time + 2 * size / self.copy_bandwidth

    def gemm_seconds(self, gemm: Gemm) -> float:
        """The time of all calls of a GEMM step: their overhead, their arithmetic on whole tiles, and their traffic."""
        m, n, k = (max(1, estimate(extent)) for extent in (gemm.m, gemm.n, gemm.k))
        itemsize = gemm.output.dtype.itemsize
        is_complex = gemm.output.dtype.kind == "c"
        count = math.prod(max(1, estimate(loop.extent)) for loop in gemm.loops + gemm.sums)
        batch, strides = 1, [1, 1, 1]
        if self.tiles_at_once and gemm.loops and min(map(estimate, gemm.loops[-1].strides)) >= 0:
            batch, strides = max(1, estimate(gemm.loops[-1].extent)), list(map(estimate, gemm.loops[-1].strides))

        def traffic(rows: int, columns: int, leading: int, stride: int) -> float:
            run = rows * columns if leading == rows else rows  # Short runs waste the rest of a cache line.
            line = min(_CACHE_LINE, leading * itemsize) if columns > 1 else _CACHE_LINE
            is_reread = stride != 0 or min(m, n) == 1  # A batch of GEMMs finds a shared operand in the cache.
            return rows * columns * itemsize * max(1, line / (run * itemsize)) * (batch if is_reread else 1)

        moved = traffic(m, n, estimate(gemm.ldc), 1) * (2 if gemm.sums or not self.tiles_at_once else 1)
        for matrix, shape, stride in ((gemm.a, (m, k), strides[1]), (gemm.b, (k, n), strides[2])):
            rows, columns = shape if matrix.op == "N" else shape[::-1]
            moved += traffic(rows, columns, estimate(matrix.leading), stride)

        tiles = batch * math.ceil(m / self.tile) * math.ceil(n / self.tile)
        padded = tiles * self.tile ** (2 if min(m, n) > 1 else 1)
        arithmetic = flops_of_a_product(gemm.output.dtype) * padded * k / self.flop_rates[itemsize // (1 + is_complex)]
        memory = moved / self.bandwidth
        if not self.tiles_at_once:
            return count * (self.call_time + arithmetic + memory)
        overhead = (
            self.call_time * (1.25 if batch > 1 else 1) + tiles * self.tile_time + (batch * m * n == 1) * self.dot_time
        )
        if batch == 1:  # The library splits a long sum to fill the device, but not in a batch.
            tiles *= math.ceil(k / 256)
        idle = max(1, self.tiles_at_once / tiles)
        return count / batch * (overhead + max(arithmetic * idle, memory) + min(arithmetic, memory) / 2)


CPU = Machine(
    flop_rates={4: 160e9, 8: 80e9}, bandwidth=30e9, copy_bandwidth=12e9, call_time=0.1e-6, copy_time=2e-6, tile=4
)
NATIVE = replace(CPU, contracts=True)
GPU = Machine(
    flop_rates={2: 650e12, 4: 50e12, 8: 55e12},
    bandwidth=2.7e12,
    copy_bandwidth=2.3e12,
    call_time=4e-6,
    copy_time=4e-6,
    tile=32,
    tiles_at_once=528,
    tile_time=1.5e-9,
    dot_time=25e-6,
)
GPU_KERNELS = replace(GPU, contracts=True)
_GENERAL_KERNEL = GeneralKernel(
    {4: 21e12, 8: 19e12}, bandwidth=2.4e12, call_time=3e-6, converting=2, cached=32 << 20, longest=16
)
GPU_WITH_KERNELS = replace(GPU, rival=_GENERAL_KERNEL)
MATRIX_UNITS = MatrixUnits(flop_rate=41e12, bandwidth=2.9e12, call_time=4e-6, shortest=6, least_time=4e-6)
GPU_WITH_MATRIX_UNITS = replace(GPU, rival=replace(_GENERAL_KERNEL, matrix_units=MATRIX_UNITS))
