"""Alias analysis: finds the buffers of a program that may share memory, by following where its references point."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence

from .memory import Buffer
from .operations import Allocate, Block, Branch, Exit, IrProgram, Loop, Operation, Point, reads, writes

#: The pairs of buffers that may share memory at one point in the program. Each pair is stored in both orders.
_Pairs = frozenset[tuple[Buffer, Buffer]]


class Aliases:
    """The result of the analysis. `overlapping` lists the arguments that may share memory with each other.

    It tracks pairs of buffers, not the targets of each reference, so `u, v = v, u` keeps the two apart.
    """

    def __init__(self, program: IrProgram, overlapping: Collection[Buffer] = ()) -> None:
        #: The arguments that may be written, also through a reference.
        self.written: set[Buffer] = set()
        #: The temporaries that may be allocated again while a reference still points at them.
        self.outlived: set[Buffer] = set()
        #: For each buffer, the references that ever point directly at it.
        self._pointers: dict[Buffer, dict[Buffer, None]] = defaultdict(dict)
        self._used: set[tuple[Buffer, Buffer]] = set()  # The first was used while the second may have been an alias.
        self._arrivals: dict[Loop | Block, _Pairs] = {}  # The pairs at a loop's head, or at the exits of a block.
        self._run(program.body, frozenset(itertools.permutations(overlapping, 2)))
        #: For each buffer, the others that are used while they may be the same memory.
        self.partners: dict[Buffer, set[Buffer]] = defaultdict(set)
        for first, second in self._used:
            if (second, first) in self._used:
                self.partners[first].add(second)

    def references_to(self, buffer: Buffer) -> list[Buffer]:
        """The references that may ever point into the buffer, directly or through another reference."""
        found = list(self._pointers.get(buffer, ()))
        for reference in found:
            found += [other for other in self._pointers.get(reference, ()) if other not in found]
        return found

    def _run(self, body: Sequence[Operation], pairs: _Pairs | None) -> _Pairs | None:
        """The pairs that hold after the body. None stands for unreachable code."""
        for operation in body:
            if pairs is not None:
                self._note_uses(operation, pairs)
                pairs = self._after(operation, pairs)
        return pairs

    def _note_uses(self, operation: Operation, pairs: _Pairs) -> None:
        written = {view.buffer for view in writes(operation)}
        if pairs:
            used = written | {view.buffer for view in reads(operation)}
            self._used.update(pair for pair in pairs if pair[0] in used)
            written |= {other for buffer, other in pairs if buffer in written and buffer.kind == "reference"}
        self.written.update(buffer for buffer in written if buffer.kind == "argument")

    def _after(self, operation: Operation, pairs: _Pairs) -> _Pairs | None:
        """The pairs that hold after one operation. A loop is repeated until its pairs stop growing."""
        match operation:
            case Allocate(buffer):
                if (rest := _without(pairs, buffer)) != pairs:
                    self.outlived.add(buffer)
                return rest
            case Point(reference, view) if view.buffer is not reference:
                self._pointers[view.buffer][reference] = None
                others = {view.buffer, *(other for buffer, other in pairs if buffer is view.buffer)} - {reference}
                return _without(pairs, reference).union(*({(reference, x), (x, reference)} for x in others))
            case Branch(_, then, otherwise):
                return _either(self._run(then, pairs), self._run(otherwise, pairs))
            case Loop():
                head = pairs | self._arrivals.get(operation, pairs)
                while not (end := self._run(operation.body, head) or head) <= head:
                    head |= end
                self._arrivals[operation] = head
                return None if operation.variable is None else head
            case Block(body):
                return _either(self._run(body, pairs), self._arrivals.pop(operation, None))
            case Exit(block):
                self._arrivals[block] = pairs | self._arrivals.get(block, pairs)
                return None
        return pairs


def _without(pairs: _Pairs, buffer: Buffer) -> _Pairs:
    return frozenset(pair for pair in pairs if buffer not in pair)


def _either(first: _Pairs | None, second: _Pairs | None) -> _Pairs | None:
    return second if first is None else first if second is None else first | second
