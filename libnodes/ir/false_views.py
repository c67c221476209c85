"""A false view is a copy that stands in for what, at some sizes, would be a view in NumPy.

For example, whether a reshape needs a copy can depend on symbolic extents. Always copying is simpler, and is right
unless one of the two arrays is written while the other is still in use. This module finds where that may happen.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from .memory import Buffer
from .operations import Allocate, Line, Locate, Loop, Operation, Point, reads, walk, writes

#: A temporary, or None for all the arguments, since those may overlap.
_Memory = Buffer | None


@dataclass(frozen=True)
class FalseView:
    copy: Buffer
    original: Buffer
    is_writable: bool  # Whether the original is writable. If not, NumPy raises at a write to its view.
    filled: Operation  # The last of the operations that make the copy.
    line: Line


def noticeable(body: Sequence[Operation], views: Sequence[FalseView], results: Collection[Buffer]) -> list[FalseView]:
    """The false views whose copy or original may be written while the program or its caller still uses the other."""
    if not views:
        return []
    uses = _Uses(body, views, results)
    return [view for view in uses.views if uses.can_tell(view)]


class _Uses:
    """Where each memory is written, and how long it is live. A position numbers an operation in program order."""

    def __init__(self, body: Sequence[Operation], views: Sequence[FalseView], results: Collection[Buffer]) -> None:
        operations = list(walk(body))
        self._positions = {operation: position for position, operation in enumerate(operations)}
        self._loops = [(i, i + sum(1 for _ in walk(x.body))) for i, x in enumerate(operations) if isinstance(x, Loop)]
        self.views = [view for view in views if view.filled in self._positions]  # The others were made by trial passes.
        self._targets: dict[Buffer, set[Buffer]] = defaultdict(set)
        for point in (x for x in operations if isinstance(x, Point)):
            self._targets[point.reference].add(point.view.buffer)
        self._pointed = {buffer for targets in self._targets.values() for buffer in targets}
        self._allocations = {x.buffer: i for i, x in enumerate(operations) if isinstance(x, Allocate)}
        self._writes: dict[_Memory, list[int]] = defaultdict(list)
        self._last: dict[_Memory, float] = {}
        filled = {view.copy: self._positions[view.filled] for view in self.views}
        for position, operation in enumerate(operations):
            written = [view.buffer for view in writes(operation) if position > filled.get(view.buffer, -1)]
            for memory in self._memories(written):
                self._writes[memory].append(position)
            for memory in self._memories([*written, *(view.buffer for view in reads(operation))]):
                self._last[memory] = max(self._last.get(memory, -1), self._end_of_use(memory, position))
        located = (x.view.buffer for x in operations if isinstance(x, Locate))
        self._last |= dict.fromkeys({None, *self._memories([*results, *located])}, math.inf)

    def _memories(self, buffers: Iterable[Buffer]) -> set[_Memory]:
        """The memories behind the buffers, with each reference replaced by all that it may point at."""
        found = list(buffers)
        for buffer in found:
            found += self._targets.get(buffer, set()).difference(found)
        return {None if buffer.kind == "argument" else buffer for buffer in found if buffer.kind != "reference"}

    def _end_of_use(self, memory: _Memory, position: int) -> int:
        """The position until which a use at `position` keeps the memory live.

        The next iteration of a loop uses the memory again, unless it is allocated anew and no reference keeps it.
        """
        made = -1 if memory is None or memory in self._pointed else self._allocations.get(memory, -1)
        return max((end + 1 for start, end in self._loops if made < start < position <= end), default=position)

    def _side(self, buffer: Buffer, without: FalseView) -> set[_Memory]:
        """The memories that NumPy may share with the buffer, by way of the other false views."""
        side = self._memories([buffer])
        pairs = [self._memories([view.copy, view.original]) for view in self.views if view is not without]
        while joined := [pair for pair in pairs if pair & side and not pair <= side]:
            side = side.union(*joined)
        return side

    def can_tell(self, view: FalseView) -> bool:
        """Whether the copy or the original may be written, after the copy is made, while the other is live."""
        sides = self._side(view.copy, view), self._side(view.original, view)
        ends = [max(self._last.get(memory, -1) for memory in side) for side in sides]
        if min(ends) == math.inf:
            return True
        start = self._positions[view.filled]
        if sides[0] & self._pointed:  # The copy may last into the next iteration.
            start = min((first for first, end in self._loops if first < start <= end), default=start)
        limits = ends[1] if view.is_writable else math.inf, ends[0]
        return any(start < at < limit for side, limit in zip(sides, limits) for x in side for at in self._writes[x])
