"""A Builder for the calls of a program that DaCe is parsing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...ir.builder import Builder, InsertionPoint, as_extent
from ...ir.formulas import FALSE, Apply, Formula, Load
from ...ir.memory import Buffer, BufferKind, View
from ...ir.operations import Line
from ...planning.extents import Extent


class ParserBuilder(Builder):
    """A Builder that sees one call at a time, and so knows nothing of the loops and branches around it."""

    defers_products = True

    def __init__(self, in_map: bool) -> None:
        super().__init__()
        self.in_map, self.on_gpu = in_map, False
        self.on_device: set[Buffer] = set()
        #: Buffers that stand for the complex conjugates of others, and have no memory.
        self.conjugates: dict[Buffer, Buffer] = {}
        self._no_facts = self.facts

    def start(self, line: Line) -> None:
        """Begin the operations of a new call, with nothing assumed."""
        self.place, self.line, self.on_gpu = InsertionPoint([], self._no_facts.copy()), line, False
        self.false_views.clear()

    def trust(self, *naturals: Extent) -> None:
        """Assume, as DaCe does, that these values are not negative, unless they provably are."""
        for value in naturals:
            if not self.facts.proves(-1 - value):
                self.facts.assume(value)

    def buffer(self, kind: BufferKind, dtype: np.dtype, shape: Sequence[Extent] = ()) -> Buffer:
        """A new buffer, which lies on the GPU if an operand of the call does."""
        buffer = super().buffer(kind, dtype, shape)
        if self.on_gpu:
            self.on_device.add(buffer)
        return buffer

    def count(self, mask: View, is_check: bool = False) -> Extent:
        """Count a mask's true elements into a variable on the host, where the count is needed as a size."""
        on_gpu, self.on_gpu = self.on_gpu, False
        count = super().count(mask, is_check)
        self.on_gpu = on_gpu
        return count

    def conjugated(self, view: View) -> View:
        """The complex conjugate of a view, as a view of a buffer without memory. See `conjugates`."""
        if view.buffer in self.conjugates:
            return replace(view, buffer=self.conjugates[view.buffer])
        self.conjugates[conjugate := replace(view.buffer)] = view.buffer
        return replace(view, buffer=conjugate)

    def overlap(self, a: View, b: View) -> Formula:
        """Only views of one container can overlap, since DaCe assumes that different containers do not."""
        return super().overlap(a, b) if a.buffer is b.buffer else FALSE

    def view_or_copy(self, is_view: Formula, view: View, copy: Callable[[], View]) -> View:
        """Always copy, since DaCe's passes would not follow a reference."""
        return copy()

    def check(self, condition: Formula, error: type[Exception], message: str, *values: Extent | Formula) -> None:
        """Add a check, or raise now if it can never hold.

        A map may still become a GPU kernel, which cannot raise. So inside a map only matching shapes are checked. The
        rest is left to the nodes, whose own checks move out of the map.
        """
        if condition == FALSE:
            shown = ("?" if isinstance(x, Load) else getattr(x, "value", x) for x in values)
            raise error(message.format(*shown) if values else message)
        if error is MemoryError or (self.in_map and not _compares_extents(condition)):
            self.assume(condition)
        else:
            super().check(condition, error, message, *values)


def _compares_extents(condition: Formula) -> bool:
    match condition:
        case Apply("logical_and" | "logical_or", parts):
            return any(map(_compares_extents, parts))
        case Apply("equal", parts):
            return all(as_extent(part) is not None for part in parts)
    return False
