"""Recognises the contractions that are batches of small matrices of fixed shape, which get a kernel for that shape."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from .dtypes import BLAS_TYPES
from .extents import at_least, estimate, is_fixed
from .steps import Contract, DenseBatch, Loop, Small

_LARGEST = 32  # The longest side of a small matrix.
_LARGEST_SHARED = 8  # The longest side of a matrix that the whole batch shares. A larger one is worth packing.
# The most bytes in the inputs of one product on a GPU, whose shared memory holds at least four products.
_MOST_BYTES = 8 << 10
_FEWEST = 4096  # The smallest batch that is worth a kernel of its own on a GPU.
_ABSENT = Loop(1, (0, 0, 0))


def as_small(step: Contract) -> Small | None:
    """The step as a batch of small matrices for the host, or None if it is not one."""
    if not _is_plain(step):
        return None
    sides = (step, _swapped(step))
    # SIMD vectors run along a row of the result. Copying b into that form pays only if several rows use the copy.
    found = [x for x in (_along(side, vectors) for vectors in (True, False) for side in sides) if x]
    return next((x for x in found if x.m.extent > 1 or x.n.strides[2] in (0, 1) or _shares_b(x)), None)


def as_dense_batch(step: Contract) -> DenseBatch | None:
    """The step as a large batch of small, consecutive matrices for a GPU, or None if it is not one."""
    if not (_is_plain(step) and step.loops) or at_least(step.loops[0].extent, _FEWEST) is False:
        return None
    return _dense(step) or _dense(_swapped(step))


def _dense(step: Contract) -> DenseBatch | None:
    (batch, *sides), (k,) = step.loops, step.sums
    n = sides.pop() if sides and sides[-1].strides[1] == 0 else _ABSENT
    m = sides.pop() if sides and sides[-1].strides[2] == 0 else _ABSENT
    if sides or not all(is_fixed(x) for loop in (m, n, k) for x in (loop.extent, *loop.strides)):
        return None
    for tensor, loops in enumerate(((n, m), (m, k), (k, n))):
        size = 1
        for loop in sorted(loops, key=lambda loop: loop.strides[tensor] * (tensor > 0)):
            if loop.extent > 1 and loop.strides[tensor] != size:
                return None
            size *= loop.extent
        if batch.strides[tensor] not in (0, size):
            return None
    is_small = k.extent <= _LARGEST and k.extent * (m.extent + n.extent) * step.dtype.itemsize <= _MOST_BYTES
    return DenseBatch(**vars(step), nest=(batch, m, n)) if is_small and min(m.extent, n.extent) <= _LARGEST else None


def _is_plain(step: Contract) -> bool:
    needs_no_conversion = all(t.dtype == step.dtype and not t.conjugate for t in (step.output, *step.inputs))
    return step.dtype in BLAS_TYPES and needs_no_conversion and len(step.sums) == 1


def _along(step: Contract, has_vectors: bool) -> Small | None:
    """Split a step's loops into m, n and a batch. With `has_vectors`, n is the last loop; without, its extent is 1."""
    (k,), n = step.sums, step.loops[-1] if has_vectors and step.loops else _ABSENT
    if has_vectors and (n.strides[0] != 1 or n.strides[1] != 0):
        return None
    rest = list(step.loops[:-1] if has_vectors else step.loops)
    m = next((loop for loop in reversed(rest) if loop.strides[2] == 0 and _is_small(loop)), _ABSENT)
    batch = tuple(loop for loop in rest if loop is not m)
    if not (_is_small(n) and _is_small(k)):
        return None
    # Each matrix must hold its tensor's fastest axis, or cache lines are wasted.
    if any(0 < _least(batch, tensor) < _least((m, n, k), tensor) for tensor in range(3)):
        return None
    sizes = [math.prod(estimate(x.extent) for x in step.loops if x.strides[other] == 0) for other in (1, 2)]
    if any(0 in loop.strides for loop in batch) and max(k.extent, min(sizes)) > _LARGEST_SHARED:
        return None
    return Small(**vars(step), m=m, n=n, batch=batch)


def _least(loops: Iterable[Loop], tensor: int) -> int:
    """The smallest nonzero stride that a tensor has in these loops, or 0 if it has none."""
    return min((abs(estimate(loop.strides[tensor])) for loop in loops if loop.strides[tensor] != 0), default=0)


def _is_small(loop: Loop) -> bool:
    return all(map(is_fixed, (loop.extent, *loop.strides))) and loop.extent <= _LARGEST


def _shares_b(step: Small) -> bool:
    return bool(step.batch) and step.batch[-1].strides[2] == 0


def _swapped(step: Contract) -> Contract:
    """The same contraction with its two inputs exchanged."""

    def swapped(loops: Iterable[Loop]) -> tuple[Loop, ...]:
        return tuple(Loop(loop.extent, (loop.strides[0], *loop.strides[:0:-1])) for loop in loops)

    return replace(step, inputs=step.inputs[::-1], loops=swapped(step.loops), sums=swapped(step.sums))
