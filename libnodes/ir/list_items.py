"""A list of arrays that grows at run time stores copies, where Python's list holds references.

This module finds the lists for which the program or its caller might notice that.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from .false_views import FalseView
from .memory import Buffer, View
from .operations import Allocate, Callback, Locate, Loop, Operation, Point, walk, writes

#: A temporary, or None for all the arguments, since those may overlap.
_Memory = Buffer | None


@dataclass(frozen=True)
class ItemCopy:
    """An operation that copies an array into a list, an item out of it, or all items for Python."""

    site: Hashable  # It identifies the list.
    kind: Literal["append", "read", "export"]
    operation: Operation
    view: View  # The array that is appended, or the copy that is made.


def noticeable(
    body: Sequence[Operation], copies: Sequence[ItemCopy], false_views: Sequence[FalseView], results: Collection[Buffer]
) -> dict[Hashable, str]:
    """The lists whose copies may behave differently from references, each with the reason."""
    if not copies:
        return {}
    program = _Program(body, false_views, results)
    copies = [copy for copy in copies if copy.operation in program.positions]  # Trial passes made the others.
    appended = Counter(x for copy in copies if copy.kind == "append" for x in program.memories([copy.view.buffer]))
    found: dict[Hashable, str] = {}
    for site in dict.fromkeys(copy.site for copy in copies):
        own = [copy for copy in copies if copy.site == site]
        leaving = [x for x in own if x.kind == "export" or (x.kind == "read" and x.view.buffer in program.leaving)]
        are_private = all(program.is_private(x) and appended[x.view.buffer] == 1 for x in own if x.kind == "append")
        has_gaps = any(x.view.ndim > 1 and not x.view.is_row_major for x in own)
        if any(program.is_written_later(copy) for copy in own if copy.kind != "export"):
            found[site] = "an array may be written while it is in the list"
        elif leaving and (len(leaving) > 1 or program.loops_around(leaving[0].operation) or not are_private):
            found[site] = "its arrays are returned, and may share memory with each other or with other arrays"
        elif has_gaps and any(copy.kind == "read" for copy in own):  # The order "A" would show the difference.
            found[site] = "its arrays are read one by one, and may not be contiguous"
        elif program.is_shown_twice(own):
            found[site] = "a callback gets an array both from the list and by another name"
    return found


class _Program:
    """Where each memory is allocated and written. A position numbers an operation in program order."""

    def __init__(self, body: Sequence[Operation], views: Sequence[FalseView], results: Collection[Buffer]) -> None:
        operations = list(walk(body))
        self.positions = {operation: position for position, operation in enumerate(operations)}
        self._loops = [(i, i + sum(1 for _ in walk(x.body))) for i, x in enumerate(operations) if isinstance(x, Loop)]
        self._callbacks = [x for x in operations if isinstance(x, Callback)]
        self._allocations = {x.buffer: x for x in operations if isinstance(x, Allocate)}
        self._targets: dict[Buffer, set[Buffer]] = defaultdict(set)
        for point in (x for x in operations if isinstance(x, Point)):
            self._targets[point.reference].add(point.view.buffer)
        for view in (view for view in views if view.filled in self.positions):
            self._targets[view.copy].add(view.original)
            self._targets[view.original].add(view.copy)
        #: For each memory, the operations that may write it, and the buffer that each names.
        self._writes: dict[_Memory, list[tuple[Operation, Buffer | None]]] = defaultdict(list)
        for operation in operations:
            for buffer in (view.buffer for view in writes(operation)):
                for memory in self.memories([buffer]):
                    self._writes[memory].append((operation, buffer))
            if isinstance(operation, Callback):  # Python may write a global array.
                self._writes[None].append((operation, None))
        #: The memories that the caller receives, or whose addresses the program looks at.
        self.leaving = self.memories([*results, *(x.view.buffer for x in operations if isinstance(x, Locate))])

    def memories(self, buffers: Iterable[Buffer]) -> set[_Memory]:
        """The memories that NumPy may have behind the buffers, by way of references and false views."""
        found = list(buffers)
        for buffer in found:
            found += self._targets.get(buffer, set()).difference(found)
        return {None if buffer.kind == "argument" else buffer for buffer in found if buffer.kind != "reference"}

    def loops_around(self, operation: Operation) -> set[int]:
        return {start for start, end in self._loops if start < self.positions[operation] <= end}

    def is_written_later(self, copy: ItemCopy) -> bool:
        """Whether the array that is appended or read may be written after that."""
        at, loops = self.positions[copy.operation], self.loops_around(copy.operation)
        for memory in self.memories([copy.view.buffer]):
            for write, buffer in (entry for entry in self._writes[memory] if entry[0] is not copy.operation):
                repeating, follows = loops & self.loops_around(write), at < self.positions[write]
                if memory is not None and buffer is memory:  # A temporary's own name means its newest memory.
                    allocation = self._allocations[memory]
                    repeating -= self.loops_around(allocation)
                    follows = follows and self.positions[allocation] < at
                if repeating or follows:
                    return True
        return False

    def is_shown_twice(self, copies: Sequence[ItemCopy]) -> bool:
        """Whether one callback may get both an array that was appended to a list, and a copy from that list."""
        originals = self.memories(x.view.buffer for x in copies if x.kind == "append")
        taken = self.memories(x.view.buffer for x in copies if x.kind != "append")
        shown = (self.memories(view.buffer for view in callback.inputs) for callback in self._callbacks)
        return any(memories & originals and memories & taken for memories in shown)

    def is_private(self, copy: ItemCopy) -> bool:
        """Whether each run of an append gets a whole new array, which the caller cannot reach in any other way."""
        buffer = copy.view.buffer
        if buffer not in self._allocations or not copy.view.is_whole or buffer in self.leaving:
            return False
        is_new = self.loops_around(self._allocations[buffer]) == self.loops_around(copy.operation)
        return is_new and self.memories([buffer]) == {buffer}
