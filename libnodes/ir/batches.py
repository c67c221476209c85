"""Groups straight-line operations into batches. Within a batch, only the flow of data orders the operations.

Fusion works within a batch, so an operation whose result is not needed yet is held back, to stay with its reader.
Formulas that write disjoint parts of a buffer need no order. A later reader of that buffer goes into a later batch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from ..planning.extents import Extent, is_fixed
from .aliases import Aliases
from .formulas import applies
from .integers import expanded
from .memory import Buffer, View
from .operations import Allocate, Compute, Routine, may_raise, reads, writes

Batched = Allocate | Compute | Routine

_MOST_PARTS = 32  # A batch compares at most this many writes of one buffer with each other.


@dataclass(eq=False)
class _Entry:
    work: Batched
    inputs: set[Buffer]
    outputs: set[Buffer]
    may_raise: bool
    bit: int = 0  # The bit that stands for this entry in a set of entries.
    ancestors: int = 0  # The bits of the entries from which data flows to this one.

    @property
    def is_visible(self) -> bool:
        """Whether a caller who catches an exception can tell that this operation has run."""
        return self.may_raise or any(buffer.kind in ("argument", "reference") for buffer in self.outputs)

    @property
    def is_product(self) -> bool:
        return isinstance(self.work, Routine) and self.work.node in ("MatMul", "Einsum") and len(self.work.inputs) > 1


class Batcher:
    """Collects operations, and calls `emit` with each complete batch."""

    def __init__(self, aliases: Aliases, emit: Callable[[list[Batched]], None]) -> None:
        self._partners, self._emit = aliases.partners, emit
        self._start([])

    def add(self, work: Batched) -> None:
        outputs = {work.buffer} if isinstance(work, Allocate) else {view.buffer for view in writes(work)}
        entry = _Entry(work, {view.buffer for view in reads(work)}, outputs, may_raise(work))
        if unordered := self._unordered(entry):
            self._release(unordered, self._ancestors(entry))
        self._append(entry)

    def finish(self, wanted: Callable[[Batched], bool] = lambda work: True) -> None:
        """Emit the wanted work, and all that must precede it."""
        self._release([entry for entry in self._entries if wanted(entry.work)])

    def finish_writing(self, buffers: Collection[Buffer], and_visible: bool) -> None:
        """Emit the writers of buffers that are about to be read outside a batch.

        A check passes `and_visible`, because it must follow every operation whose effects the caller can see.
        """
        found = [x for buffer in buffers for alias in (buffer, *self._partners[buffer]) for x in self._writers[alias]]
        self._release([*found, *self._visible] if and_visible else found)

    def _start(self, entries: Iterable[_Entry]) -> None:
        self._entries: list[_Entry] = []
        self._visible: list[_Entry] = []
        self._readers: dict[Buffer, list[_Entry]] = defaultdict(list)
        self._writers: dict[Buffer, list[_Entry]] = defaultdict(list)
        for entry in entries:
            self._append(entry)

    def _append(self, entry: _Entry) -> None:
        entry.bit, entry.ancestors = 1 << len(self._entries), self._ancestors(entry)
        self._entries.append(entry)
        if entry.is_visible:
            self._visible.append(entry)
        for buffer in () if isinstance(entry.work, Allocate) else entry.outputs:
            self._writers[buffer].append(entry)
        for buffer in entry.inputs:
            self._readers[buffer].append(entry)

    def _ancestors(self, entry: _Entry) -> int:
        found = 0
        for buffer in entry.inputs:
            for writer in self._writers[buffer][-1:]:
                found |= writer.bit | writer.ancestors
        return found

    def _unordered(self, entry: _Entry) -> list[_Entry]:
        """The entries that must precede this one, although no flow of data orders them."""
        if isinstance(entry.work, Allocate):
            return []
        earlier = [x for buffer in entry.outputs for x in (*self._readers[buffer], *self._overwritten(entry, buffer))]
        if entry.is_visible:
            earlier += [other for other in self._visible if other.may_raise or entry.may_raise]
        ancestors = self._ancestors(entry)
        found = [other for other in earlier if not other.bit & ancestors]
        for buffer in entry.inputs:
            # A reader is connected only to the last writer. All writers are released together, so that they can fuse.
            if any(not writer.bit & ancestors for writer in self._writers[buffer]):
                found += self._writers[buffer]
        # DaCe's passes identify memory by its container's name, so two aliases never share a batch.
        for alias in (x for buffer in entry.outputs for x in self._partners[buffer]):
            found += [*self._readers[alias], *self._writers[alias]]
        return found + [x for buffer in entry.inputs for alias in self._partners[buffer] for x in self._writers[alias]]

    def _overwritten(self, entry: _Entry, buffer: Buffer) -> list[_Entry]:
        """The earlier writers of a buffer that the entry writes, or none if it is disjoint from all of them."""
        writers = self._writers[buffer]
        is_clear = len(writers) < _MOST_PARTS and all(_write_apart(x.work, entry.work) for x in writers)
        return [] if is_clear else writers

    def _release(self, wanted: Collection[_Entry], awaited: int = 0) -> None:
        """Emit the wanted entries as one batch, together with the visible entries and all that must precede them.

        `awaited` has the bits of the entries whose reader comes next. Those are held back for it if possible.
        """
        if not wanted:
            return
        chosen = self._with_predecessors({*wanted, *self._visible})
        if rest := {entry for entry in self._ends_of_attention(chosen) if not entry.bit & awaited} - chosen:
            chosen = self._with_predecessors(chosen | rest)
        self._emit([entry.work for entry in self._entries if entry in chosen])
        self._start([entry for entry in self._entries if entry not in chosen])

    def _with_predecessors(self, wanted: set[_Entry]) -> set[_Entry]:
        chosen, read, written = set(wanted), set[Buffer](), set[Buffer]()
        for entry in reversed(self._entries):
            if entry in chosen or entry.outputs & read or (entry.outputs | entry.inputs) & written:
                chosen.add(entry)
                read |= entry.inputs
                written |= entry.outputs
        return chosen

    def _ends_of_attention(self, chosen: set[_Entry]) -> Iterator[_Entry]:
        """The entries that complete an attention whose first product is among the chosen.

        For `exp(q @ k.T) @ v / total`, they are the second product and the division. Attention is folded only within a
        batch, so a later write to `k` must not end the batch after the first product.
        """
        scores, weights, results = set[Buffer](), set[Buffer](), set[Buffer]()
        for entry in self._entries:
            if entry.inputs & weights and (entry.is_product or entry.inputs & results):
                results |= entry.outputs
                yield entry
            elif entry.is_product:
                scores |= entry.outputs if entry in chosen else set()
            elif entry.inputs & weights:
                weights |= entry.outputs
            elif entry.inputs & scores:
                has_exp = isinstance(entry.work, Compute) and applies(entry.work.formula, "exp")
                (weights if has_exp else scores).update(entry.outputs)


def _write_apart(first: Batched, second: Batched) -> bool:
    """Whether two formulas provably write no element of their buffer in common."""
    if not (isinstance(first, Compute) and isinstance(second, Compute)):
        return False
    for (low, high, step), (other_low, other_high, other_step) in zip(_ranges(first.target), _ranges(second.target)):
        if any(is_fixed(gap) and gap > 0 for gap in map(expanded, (other_low - high, low - other_high))):
            return True
        if step == other_step and is_fixed(shift := expanded(other_low - low)) and shift % step:
            return True
    return False


def _ranges(view: View) -> list[tuple[Extent, Extent, int]]:
    """The least index, the greatest index and the step along each axis of the buffer.

    The list is empty if a memlet cannot describe the view.
    """
    if view.walks is None:
        return []
    ranges = [(start, start, 1) for start in view.corner]
    for extent, walk in zip(view.shape, view.walks):
        if extent == 1:
            continue
        if walk is None or not is_fixed(walk[1]) or not (abs(walk[1]) == 1 or is_fixed(extent)):
            return []
        axis, step = walk[0], int(walk[1])
        first, last = view.corner[axis], view.corner[axis] + (extent - 1) * step
        ranges[axis] = (first, last, step) if step > 0 else (last, first, -step)
    return ranges
