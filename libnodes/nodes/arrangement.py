"""How a node sees a memlet: transposed, reversed, conjugated or through a window, without a copy.

DaCe's descriptors cannot hold a negative stride, and its passes take a view with permuted strides for a plain one. So
the node keeps this information itself.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..planning.contraction import Shape, Tensor
from ..planning.extents import Extent, plain, substitute
from ..planning.windows import Window
from ..sdfg.operand import Operand, canonical


@dataclass(frozen=True)
class Arrangement:
    """Axis `i` of the operand is stored axis `axes[i]`. `flipped` and `units` name stored axes."""

    axes: tuple[int, ...]
    flipped: tuple[int, ...] = ()
    conjugate: bool = False
    # The axes of extent 1, so that they can be told from any that a transformation adds later.
    units: tuple[int, ...] = ()
    window: Window | None = None  # A window replaces the memlet's axes, so with one no axis is transposed or flipped.

    @classmethod
    def through(cls, offset: Extent, shape: Sequence[Extent], strides: Sequence[Extent]) -> Arrangement:
        """A window onto the elements at `offset + sum(index * strides)`, counted from the memlet's first element."""
        if len(shape) != len(strides):
            raise ValueError(f"a window of shape {tuple(shape)} cannot have the strides {tuple(strides)}")
        return cls(tuple(range(len(shape))), window=Window(offset, tuple(shape), tuple(strides)).mapped(plain))

    @classmethod
    def plain(cls, shape: Shape) -> Arrangement:
        """The arrangement that takes the axes of this shape as they are."""
        return cls(tuple(range(len(shape))), units=tuple(axis for axis, extent in enumerate(shape) if extent == 1))

    @classmethod
    def readings(cls, operand: Operand, rank: int) -> list[tuple[Arrangement, int]]:
        """The ways to read a memlet as having `rank` axes, by leaving out some axes of extent 1.

        Each comes with a penalty: how many of the omitted axes have extent 1 in the array itself. An index into a
        longer axis is more likely to be meant to vanish.
        """
        units = [axis for axis, extent in enumerate(operand.shape) if extent == 1]
        spare = len(operand.shape) - rank
        if not 0 < spare <= len(units):
            return [(cls(tuple(range(rank))), 0)]
        found: dict[Arrangement, int] = {}
        for dropped in itertools.islice(itertools.combinations(units, spare), 64):
            reading = cls.plain(tuple(extent for axis, extent in enumerate(operand.shape) if axis not in dropped))
            own = sum(operand.descriptor.shape[axis] == 1 for axis in dropped)
            found[reading] = min(own, found.get(reading, own))
        return sorted(found.items(), key=lambda pair: pair[1])

    @property
    def is_plain(self) -> bool:
        return self.axes == tuple(range(len(self.axes))) and not (self.flipped or self.conjugate or self.window)

    def transposed(self, order: Sequence[int]) -> Arrangement:
        if window := self.window:
            shape, strides = (tuple(extents[axis] for axis in order) for extents in (window.shape, window.strides))
            return replace(self, window=Window(window.offset, shape, strides))
        return replace(self, axes=tuple(self.axes[axis] for axis in order))

    def match(self, shape: Shape) -> list[int | None]:
        """For each stored axis, the matching axis of a memlet of this shape, whose axes of extent 1 may differ."""
        rank = len(self.axes)
        if len(shape) == rank:
            return list(range(rank))
        wide = [axis for axis, extent in enumerate(shape) if extent != 1]
        if len(wide) == rank - len(self.units):
            remaining = iter(wide)
            return [None if axis in self.units else next(remaining) for axis in range(rank)]
        if len(wide) > rank:
            raise ValueError(f"an operand of shape {shape} was given where {rank} axes are expected")
        units = [axis for axis in range(len(shape)) if axis not in wide]
        kept = sorted(wide + units[max(0, len(shape) - rank) :])
        return [*[None] * (rank - len(kept)), *kept]


@dataclass(frozen=True)
class Arranged:
    """An operand as its node sees it."""

    operand: Operand
    arrangement: Arrangement

    @functools.cached_property
    def window(self) -> Window | None:
        window = self.arrangement.window
        return window and window.mapped(lambda extent: canonical(extent, self.operand.state.sdfg))

    @property
    def shape(self) -> Shape:
        if self.window:
            return self.window.shape
        return tuple(1 if axis is None else self.operand.shape[axis] for axis, _ in self._axes())

    @property
    def axes(self) -> list[int | None]:
        """For each axis that the node sees, the memlet's axis."""
        return [axis for axis, _ in self._axes()]

    @property
    def is_conjugated(self) -> bool:
        return self.arrangement.conjugate and self.operand.dtype.kind == "c"

    @property
    def layout(self) -> Window:
        """The operand's offset, shape and strides in memory, whether or not it has a window."""
        if self.window:
            return self.window
        strides, offset = [], 0
        for extent, (axis, flipped) in zip(self.shape, self._axes()):
            stride = 0 if axis is None else self.operand.strides[axis]
            offset += stride * (extent - 1) if flipped else 0
            strides.append(-stride if flipped else stride)
        return Window(offset, self.shape, tuple(strides))

    @property
    def layout_in_array(self) -> Window:
        """The layout, counted from the array's first element instead of the memlet's."""
        operand, layout = self.operand, self.layout
        axes = zip(operand.starts, operand.descriptor.strides)
        start = sum(at * canonical(stride, operand.state.sdfg) for at, stride in axes if at != 0)
        return replace(layout, offset=layout.offset + start)

    def tensor(self, labels: str) -> Tensor:
        operand, at = self.operand, self.layout
        return Tensor(operand.pointer, operand.dtype, labels, at.shape, at.strides, at.offset, self.is_conjugated)

    def element(self, indices: Sequence[Extent]) -> Any:
        """The memlet for one element. A window must lie on a flat array, as `flatten_windows` leaves it."""
        if self.window:
            if self.operand.strides != (1,):
                raise ValueError(f"an element of a window onto {self.operand.edge.data} has no memlet")
            return self.operand.element([self.window.address(indices)])
        stored = [0] * len(self.operand.shape)
        for index, extent, (axis, flipped) in zip(indices, self.shape, self._axes()):
            if axis is not None:
                stored[axis] = extent - 1 - index if flipped else index
        return self.operand.element(stored)

    def view(self, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any] | None = None) -> np.ndarray:
        """The operand as a NumPy view, without any conjugation. `arrays` holds the memlets' data by `operand.pointer`.

        For a window the array must have its descriptor's strides, and `symbols` gives the values of the window's
        symbols.
        """
        if self.window:
            window = self.window.mapped(lambda extent: int(substitute(extent, symbols or {})))
            array = arrays[self.operand.pointer]
            steps = [step * array.itemsize for step in (window.offset, *window.strides)]
            bits = array.view(f"V{array.itemsize}")  # `as_strided` does not know bfloat16.
            return np.lib.stride_tricks.as_strided(bits, (2, *window.shape), steps)[1, ...].view(array.dtype)
        array, axes = arrays[self.operand.pointer], self._axes()
        array = np.flip(array, tuple(axis for axis, flipped in axes if flipped and axis is not None))
        used = [axis for axis, _ in axes if axis is not None]
        shape = [1 if axis is None else array.shape[axis] for axis, _ in axes]
        return np.moveaxis(array, used, range(len(used))).reshape(shape)

    def _axes(self) -> list[tuple[int | None, bool]]:
        """For each axis that the node sees: the memlet's axis, and whether it is reversed."""
        if self.window:
            raise ValueError("the axes of a window are not those of its memlet")
        found = self.arrangement.match(self.operand.shape)
        return [(found[axis], axis in self.arrangement.flipped) for axis in self.arrangement.axes]
