"""A window is a view that a memlet cannot describe, such as a reshape, a diagonal or a broadcast."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .extents import Extent, at_least, is_dense, symbols_in


@dataclass(frozen=True)
class Window:
    """A strided view whose offset and strides count elements from the memlet's first. Strides may be 0 or negative."""

    offset: Extent
    shape: tuple[Extent, ...]
    strides: tuple[Extent, ...]

    @property
    def symbols(self) -> set[str]:
        return {symbol.name for extent in (self.offset, *self.shape, *self.strides) for symbol in symbols_in(extent)}

    @property
    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides)

    def mapped(self, change: Callable[[Extent], Extent]) -> Window:
        """A copy with `change` applied to the offset and to each extent and stride."""
        return Window(change(self.offset), tuple(map(change, self.shape)), tuple(map(change, self.strides)))

    def address(self, indices: Sequence[Extent]) -> Extent:
        return self.offset + sum(index * stride for index, stride in zip(indices, self.strides))

    def span(self) -> tuple[Extent, Extent] | None:
        """The lowest and the highest address of a window that is not empty, or None if a stride's sign is unknown."""
        lowest = highest = self.offset
        for extent, stride in zip(self.shape, self.strides):
            if extent == 1 or at_least(stride, 0, self.shape) is True:
                highest += stride * (extent - 1)
            elif at_least(0, stride, self.shape) is True:
                lowest += stride * (extent - 1)
            else:
                return None
        return lowest, highest

    def is_apart_from(self, other: Window) -> bool:
        """Whether one of the two windows ends before the other begins, for all values of the symbols."""
        first, second = self.span(), other.span()
        if first is None or second is None:
            return False
        return any(at_least(a[0], b[1] + 1) is True for a, b in ((first, second), (second, first)))
