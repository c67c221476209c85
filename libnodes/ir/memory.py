"""Buffers, and views of them. A view is only arithmetic on an offset, a shape and strides, which count elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from ..planning.contraction import Shape
from ..planning.extents import Extent, dense_strides, estimate
from .integers import expanded

#: A variable holds one number, and no view of it is ever a user's array. A reference points into other buffers.
BufferKind: TypeAlias = Literal["argument", "temporary", "variable", "reference"]
Walk: TypeAlias = tuple[int, Extent] | None  # The buffer's axis that a view's axis runs along, and the step on it.


@dataclass(frozen=True, eq=False)
class Buffer:
    """The memory of an array or a number. Buffers are compared by identity."""

    name: str
    kind: BufferKind
    dtype: np.dtype
    shape: Shape = ()
    strides: tuple[Extent, ...] = ()
    overlaps_itself: bool = False  # Set for an argument whose elements overlap, which symbolic strides hide.

    @property
    def whole(self) -> View:
        walks = tuple((axis, 1) for axis in range(len(self.shape)))
        return View(self, self.shape, self.strides, 0, (0,) * len(self.shape), walks)


@dataclass(frozen=True)
class View:
    """A strided selection of a buffer's elements.

    Slices and transpositions select a rectangular subset of the buffer. For those, `corner` and `walks` describe the
    same elements as the offset and the strides, in the form that a memlet needs. Otherwise `walks` is None.
    For example, `a[2, 1::3]` has the corner `(2, 1)` and the walks `((1, 3),)`.
    """

    buffer: Buffer
    shape: Shape
    strides: tuple[Extent, ...]
    offset: Extent
    corner: tuple[Extent, ...] = ()  # The indices of the view's first element in the buffer.
    walks: tuple[Walk, ...] | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def extents(self) -> tuple[Extent, ...]:
        """All the integer expressions in the view."""
        return *self.shape, *self.strides, self.offset, *self.corner

    @property
    def is_row_major(self) -> bool:
        """Whether the view is provably contiguous, with the last axis as the fastest."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape))
        return 0 in self.shape or all(n == 1 or expanded(stride - dense) == 0 for n, stride, dense in axes)

    @property
    def is_whole(self) -> bool:
        """Whether the view has each element of its buffer exactly once, with the axes in any order."""
        walked = {walk: n for walk, n in zip(self.walks or (), self.shape) if n != 1}
        wanted = {(axis, 1): n for axis, n in enumerate(self.buffer.shape) if n != 1}
        return self.walks is not None and walked == wanted and self.offset == 0

    def sliced(self, axis: int, start: Extent, count: Extent, step: Extent = 1) -> View:
        """Take `count` elements along an axis. The bounds are neither clipped nor checked."""
        start = 0 if count == 0 else start
        step = 1 if count in (0, 1) else step
        corner, walks = self.corner, self.walks
        if walks and (walk := walks[axis]):
            corner = _with(corner, walk[0], expanded(corner[walk[0]] + start * walk[1]))
            walks = _with(walks, axis, (walk[0], expanded(walk[1] * step)))
        strides = _with(self.strides, axis, expanded(self.strides[axis] * step))
        offset = expanded(self.offset + start * self.strides[axis])
        return View(self.buffer, _with(self.shape, axis, expanded(count)), strides, offset, corner, walks)

    def at(self, axis: int, index: Extent) -> View:
        return self.sliced(axis, index, 1).transposed([other for other in range(self.ndim) if other != axis])

    def flipped(self, axis: int) -> View:
        return self.sliced(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def transposed(self, axes: Sequence[int | None]) -> View:
        """Permute the axes. None adds an axis of extent 1, and an axis of extent 1 may be left out."""

        def picked(parts: Sequence[Extent], new: Extent) -> tuple[Extent, ...]:
            return tuple(new if axis is None else parts[axis] for axis in axes)

        walks = None if self.walks is None else picked(self.walks, None)
        return replace(self, shape=picked(self.shape, 1), strides=picked(self.strides, 0), walks=walks)

    def with_rank(self, rank: int) -> View:
        """Add or remove leading axes of extent 1."""
        return self.transposed([axis if axis >= 0 else None for axis in range(self.ndim - rank, self.ndim)])

    def stretched(self, axis: int, extent: Extent) -> View:
        """Broadcast an axis of extent 1 to the given extent."""
        walks = self.walks and _with(self.walks, axis, None)
        return replace(self, shape=_with(self.shape, axis, extent), strides=_with(self.strides, axis, 0), walks=walks)

    def restrided(self, shape: Sequence[Extent], strides: Sequence[Extent]) -> View:
        """A view with another shape and other strides that starts at the same element."""
        return View(self.buffer, tuple(map(expanded, shape)), tuple(map(expanded, strides)), self.offset)


def memory_order(views: Sequence[View], rank: int) -> list[int]:
    """NumPy's order "K": the axes from the slowest to the fastest where the operands agree, and otherwise row-major."""
    strides = [[abs(estimate(s)) * (n != 1) for n, s in zip(view.shape, view.strides)] for view in views]
    order: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for position, other in enumerate(order):
            if votes := [own[other] > own[axis] for own in strides if own[other] and own[axis]]:
                if not all(votes):
                    break
                place = position + 1
        order.insert(place, axis)
    return order


def _with(parts: tuple[Extent, ...], position: int, part: Extent) -> tuple[Extent, ...]:
    return *parts[:position], part, *parts[position + 1 :]
