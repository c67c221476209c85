"""The scheduler, which decides how each loop runs and records the reason."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...planning.extents import is_fixed, symbols_in
from .. import formulas
from ..aliases import Aliases
from ..formulas import TRUE, Integer
from ..integers import Smaller, expanded
from ..operations import (
    Block,
    Branch,
    Define,
    IrProgram,
    Line,
    Loop,
    Operation,
    regions,
    walk,
    writes,
)
from ..passes import prepared
from . import gains, kernels
from .contents import Midpoints, guessed_trips, has_checks, inside, statements_run, trips, uses, work_of
from .dependences import obstacle
from .faults import in_chunks, with_later_checks
from .guards import without_checks
from .hoisting import hoisted
from .surroundings import Surroundings
from .vectorising import over_first_axis, vectorised

_LEAST_SHARED_WORK = 1 << 15  # With fewer scalar operations, waking the threads costs more than it saves.
_LEAST_GUESSED_WORK = 1 << 11  # The same limit for symbolic sizes, which are tested again at run time.
_LEAST_VECTOR = 8  # The C++ compiler unrolls a loop of fewer iterations.
# An operation of _THREADED_POINTS uses the threads itself, unless its loop has _MANY_ITERATIONS to share among them.
_THREADED_POINTS, _MANY_ITERATIONS = 1 << 17, 32
_CHUNKS, _GPU_CHUNKS = 256, 1 << 17  # The most chunks into which a parallel loop with checks is cut.
_GPU_ITERATIONS, _GPU_ROWS = 64, 4096  # This many independent iterations or rows are worth a kernel.
# The most points of an operation that one GPU thread runs: in general, and in a `dace.map`.
_MOST_SERIAL, _MOST_IN_A_THREAD = 16, 1 << 14
_LEAST_LAUNCHES = 256  # Fewer launches take too little time to be worth building a kernel.


@dataclass(frozen=True)
class Verdict:
    """How the loop on a line runs, and the reason if it stays sequential."""

    line: Line
    runs: str
    reason: str = ""


@dataclass(frozen=True)
class _Place:
    """The loops around an operation, from the outermost, and the midpoints of their variables."""

    loops: tuple[Loop, ...]
    midpoints: Midpoints

    def inside(self, loop: Loop) -> _Place:
        return _Place((*self.loops, loop), inside(loop, self.midpoints))


_Visit = Callable[[Block, Loop, _Place], list[Operation]]


def scheduled(
    program: IrProgram, aliases: Aliases, on_gpu: bool, may_rewrite: bool = True
) -> tuple[IrProgram, list[Verdict]]:
    """Schedule the loops of a prepared program.

    Afterwards each parallel loop is proved independent and holds no Check. On a GPU it is a kernel.

    Parallel loops are only nested perfectly. A sequential kernel is a parallel loop of one iteration or one block.
    Without `may_rewrite`, every routine stays a node as it was written, and only a `dace.map` may be parallel.
    """
    unrolled = {line: Verdict(line, f"unrolled {count} times", why) for line, (count, why) in program.unrolled.items()}
    if not any(isinstance(x, Loop) for x in walk(program.body)):
        return program, [x for _, x in sorted(unrolled.items())]
    scheduler, body = _Scheduler(Surroundings(program, aliases), on_gpu, may_rewrite), program.body
    for visit in (scheduler.guard, scheduler.vectorise, scheduler.place) if may_rewrite else (scheduler.place,):
        body = _for_each_loop(body, _Place((), {}), visit)
    verdicts = scheduler.verdicts | unrolled
    return prepared(replace(program, body=body)), [x for _, x in sorted(verdicts.items()) if x.line.file]


def _for_each_loop(body: Sequence[Operation], place: _Place, visit: _Visit) -> list[Operation]:
    """Replace each outermost loop with the result of `visit`."""
    result: list[Operation] = []
    for operation in body:
        match operation:
            case Block([Loop() as loop]):
                result += visit(operation, loop, place)
            case _:
                for region in regions(operation):
                    region[:] = _for_each_loop(region, place, visit)
                result.append(operation)
    return result


class _Scheduler:
    """The three passes over a program's loops. Each visits a loop and its block, and returns their replacement."""

    def __init__(self, surroundings: Surroundings, on_gpu: bool, may_rewrite: bool) -> None:
        self.surroundings, self.on_gpu, self.may_rewrite = surroundings, on_gpu, may_rewrite
        self.verdicts: dict[Line, Verdict] = {}
        self._proved: set[Loop] = set()  # The loops that were built from independent loops, and need no proof.

    def _note(self, loop: Loop, runs: str, reason: str = "") -> None:
        """Keep the first verdict for a line. Of two versions of a loop, that is the one without checks."""
        self.verdicts.setdefault(loop.line, Verdict(loop.line, runs, reason))

    def _obstacle(self, loop: Loop, place: _Place) -> str | None:
        """The reason why the loop must stay sequential, or None. Unlike `obstacle`, it considers the checks too."""
        if loop in self._proved:
            return None
        if not (self.may_rewrite or loop.is_parallel):
            return "its nodes stay as they are, since an implementation was named or a script has the graph"
        if (found := obstacle(loop, place.loops, self.surroundings)) or loop.is_parallel or not has_checks(loop.body):
            return found
        local = self.surroundings.local_to(loop.body)
        written = (view.buffer for x in walk(loop.body) for view in writes(x))
        if seen := next((x for x in written if x.kind != "temporary" and x not in local), None):
            name = "an argument" if seen.name.startswith("__") else seen.name
            return f"if one of its checks fails, only the iterations before may have written {name}"
        return None

    def _is_worth_threads(self, block: Block, loop: Loop, place: _Place) -> bool:
        """Whether the loop has enough work to share. The limit is lower if its bounds are only estimates."""
        work = work_of([block], place.midpoints)
        loops = [x for x in walk([block]) if isinstance(x, Loop)]
        sizes = {symbol for x in loops for end in (x.start, x.stop) for symbol in symbols_in(end)}
        if sizes <= {*place.midpoints, *(x.variable for x in loops)}:
            return work >= _LEAST_SHARED_WORK
        return not place.loops or work >= _LEAST_GUESSED_WORK

    # The first pass adds versions of loops without checks.

    def guard(self, block: Block, loop: Loop, place: _Place) -> list[Operation]:
        """If only its checks keep a loop sequential, add a version without them for when they would all pass."""
        is_wanted = not loop.is_parallel and loop.variable is not None and has_checks(loop.body)
        if is_wanted and work_of([block], place.midpoints) >= _LEAST_GUESSED_WORK:
            found = without_checks(loop, place.loops, self.surroundings)
            if found and not obstacle(found[1], place.loops, self.surroundings):
                quick: list[Operation] = [Block([found[1]])]
                return self.surroundings.exchange(
                    [block], quick if found[0] == TRUE else [Branch(found[0], quick, [block])]
                )
        loop.body[:] = _for_each_loop(loop.body, place.inside(loop), self.guard)
        return [block]

    # The second pass turns loops into array operations.

    def vectorise(self, block: Block, loop: Loop, place: _Place) -> list[Operation]:
        if loop.is_parallel and not self._obstacle(loop, place):
            return [block]
        loop.body[:] = _for_each_loop(loop.body, place.inside(loop), self.vectorise)
        if loop.variable is None or loop.is_parallel or has_checks(loop.body) or not kernels.has_arrays(loop.body):
            return [block]
        if is_fixed(count := trips(loop)) and count < (2 if self.on_gpu else _LEAST_VECTOR):
            return [block]
        is_faster = gains.gains_by_vectors(loop, place.midpoints, self.surroundings, self.on_gpu)
        if not is_faster or self._obstacle(loop, place):
            return [block]
        if (body := vectorised(loop, self.surroundings)) is None or not gains.fits_in_memory(body):
            return [block]
        self._note(loop, "as one more axis of its operations")
        return self.surroundings.exchange([block], self.surroundings.if_it_runs(loop, place.loops, body))

    # The third pass assigns the remaining loops to threads and kernels.

    def place(self, block: Block, loop: Loop, place: _Place) -> list[Operation]:
        """Run the loop in the first way that applies: in parallel, in strips, as one kernel, or in order."""
        reason = self._obstacle(loop, place)
        if not reason and (found := (self._on_the_gpu if self.on_gpu else self._on_threads)(block, loop, place)):
            return found
        reason = reason or ("its operations are better run one by one" if self.on_gpu else "sharing it would not pay")
        block.body[:] = [loop := replace(loop, is_parallel=False)]
        if self.may_rewrite and (found := self._in_strips(block, loop, place, reason)):
            return found
        if self.on_gpu and (found := self._in_one_kernel(block, loop, place, reason)):
            return found
        self._note(loop, "in order", reason)
        return self._in_order(block, loop, place)

    def _in_order(self, block: Block, loop: Loop, place: _Place) -> list[Operation]:
        loop.body[:] = _for_each_loop(loop.body, place.inside(loop), self.place)
        return hoisted(block, loop, place.loops, self.surroundings) if self.may_rewrite else [block]

    def _on_threads(self, block: Block, loop: Loop, place: _Place) -> list[Operation] | None:
        if not loop.is_parallel:
            count, points = trips(loop), kernels.largest_operation([block], place.midpoints)
            is_few = points >= _THREADED_POINTS and not (is_fixed(count) and count >= _MANY_ITERATIONS)
            if is_few or (is_fixed(count) and count < 2) or not self._is_worth_threads(block, loop, place):
                return None
        return self._shared(block, loop, place, "on threads")

    def _on_the_gpu(self, block: Block, loop: Loop, place: _Place) -> list[Operation] | None:
        """A kernel for a loop of independent iterations, or None if its operations are better launched singly."""
        is_long = guessed_trips(loop, place.midpoints) >= _GPU_ITERATIONS
        is_wanted = loop.is_parallel or (is_long and kernels.has_arrays(loop.body))

        def fits(most: int) -> bool:
            return kernels.fits_a_thread(loop.body, most, place.inside(loop).midpoints, self.surroundings)

        if is_wanted and fits(4 * _MOST_SERIAL):
            return self._shared(block, loop, place, "as a GPU kernel, with a thread for each iteration")
        if is_wanted and is_long and self.may_rewrite:
            found = self._rewritten(block, lambda: kernels.as_blocks(block, loop, place.midpoints, self.surroundings))
            if found:
                self._note_all(loop, "as a GPU kernel, with a block of threads for each iteration")
                return found
        if loop.is_parallel and is_long and fits(_MOST_IN_A_THREAD):
            return self._shared(block, loop, place, "as a GPU kernel, with a thread for each iteration")
        return None

    def _shared(self, block: Block, loop: Loop, place: _Place, runs: str) -> list[Operation]:
        """Make the loop parallel. A `dace.map` runs all its iterations; other loops stop at the first failure."""
        self._note(loop, runs)
        if loop.is_parallel or not has_checks(loop.body):
            block.body[:] = [loop := replace(loop, is_parallel=True)]
            innermost, place = self._innermost(loop, place, runs)
            innermost.body[:] = _for_each_loop(innermost.body, place, self._within_a_thread)
            return (
                self._rewritten(block, lambda: with_later_checks(innermost, [block], self.surroundings, self.on_gpu))
                or []
            )
        loop.body[:] = _for_each_loop(loop.body, place.inside(loop), self._within_a_thread)

        def chunked() -> list[Operation]:
            chunks = in_chunks(block, loop, _GPU_CHUNKS if self.on_gpu else _CHUNKS, self.surroundings)
            return with_later_checks(chunks, [chunks], self.surroundings, self.on_gpu, chunks.variable, chunks.stop)

        return self._rewritten(block, chunked) or []

    def _rewritten(self, block: Block, rewrite: Callable[[], list[Operation] | None]) -> list[Operation] | None:
        """Apply a step that changes a block in place. The block's old uses must be counted before it does."""
        before = uses([block])
        return (found := rewrite()) and self.surroundings.exchange(before, found)

    def _within_a_thread(self, block: Block, loop: Loop, place: _Place) -> list[Operation]:
        self._note(loop, "in order", "a loop around it is parallel")
        block.body[:] = [loop := replace(loop, is_parallel=False)]
        loop.body[:] = _for_each_loop(loop.body, place.inside(loop), self._within_a_thread)
        return [block] if self.on_gpu or not self.may_rewrite else hoisted(block, loop, place.loops, self.surroundings)

    def _note_all(self, loop: Loop, runs: str, reason: str = "") -> None:
        self._note(loop, runs, reason)
        for inner in (x for x in walk(loop.body) if isinstance(x, Loop)):
            self._note(inner, "in order", "a loop around it is one kernel")

    def _innermost(self, loop: Loop, place: _Place, runs: str) -> tuple[Loop, _Place]:
        """The innermost of the nested loops that form one rectangle of independent iterations, and the place in it."""
        variables = set()
        while True:
            variables.add(loop.variable)
            place = place.inside(loop)
            if self.on_gpu:
                self._move_guard_inside(loop, place)
            match loop.body:
                case [Block([Loop() as inner]) as block] if inner.is_parallel or not has_checks(inner.body):
                    if variables & (symbols_in(inner.start) | symbols_in(inner.stop)) or self._obstacle(inner, place):
                        return loop, place
                    block.body[:] = [loop := replace(inner, is_parallel=True)]
                    self._note(loop, runs)
                case _:
                    return loop, place

    def _move_guard_inside(self, loop: Loop, place: _Place) -> None:
        """Move a choice between two versions of an inner loop into that loop, so that both loops get GPU threads."""
        match loop.body:
            case [Branch(test, [Block([Loop() as first]) as block], [Block([Loop() as second])])] if second.is_parallel:
                is_alike = (first.start, first.stop, first.step) == (second.start, second.stop, second.step)
                if is_alike and not (
                    formulas.sources(test) or self._obstacle(first, place) or self._obstacle(second, place)
                ):
                    same = Define(second.variable, Integer(first.variable))
                    first.body[:] = [Branch(test, list(first.body), [same, *second.body])]
                    loop.body[:] = [block]
                    self._proved.add(first)

    def _in_strips(self, block: Block, loop: Loop, place: _Place, reason: str) -> list[Operation] | None:
        """If a sequential loop's rows are independent, run the whole loop on each strip of rows, in parallel."""
        is_long = guessed_trips(loop, place.midpoints) >= _LEAST_VECTOR
        if (
            not is_long
            or work_of([block], place.midpoints) < _LEAST_SHARED_WORK
            or not (rows := self._rows_of([block], place))
        ):
            return None
        if self.on_gpu:
            if kernels.largest_operation([block], place.midpoints) < _GPU_ROWS:
                return None
            strips, inner, around = rows, rows, place.inside(rows)
            while further := self._rows_of(inner.body, around):
                inner.body[:] = [Block([further])]
                inner, around = further, around.inside(further)
            if not kernels.fits_a_thread(inner.body, _MOST_SERIAL, around.midpoints, self.surroundings):
                return None
        else:
            height = gains.strip_height(rows, place.midpoints, self.surroundings)
            if guessed_trips(rows, place.midpoints) <= height:
                return None
            top = self.surroundings.symbol("strip", 0)
            strips, end = Loop(top, 0, rows.stop, height, is_parallel=True), expanded(top + height)
            is_even = is_fixed(rows.stop) and rows.stop % height == 0
            strip = replace(rows, start=top, stop=end if is_even else Smaller(end, rows.stop))
            if (body := vectorised(strip, self.surroundings)) is None:
                return None
            strips.body.extend(body)
        runs = (
            "in order, for each element on its own thread" if self.on_gpu else "in order, for strips of rows on threads"
        )
        for inner in (x for x in walk([block]) if isinstance(x, Loop)):
            self._note(inner, runs, reason if inner is loop else "a loop around it keeps its order")
        return self.surroundings.exchange([block], [strips])

    def _rows_of(self, body: Sequence[Operation], place: _Place) -> Loop | None:
        """The body as a parallel loop over the first axis of its arrays, or None if the rows depend on each other."""
        rows = over_first_axis(body, self.surroundings)
        return None if not rows or obstacle(rows, place.loops, self.surroundings) else replace(rows, is_parallel=True)

    def _in_one_kernel(self, block: Block, loop: Loop, place: _Place, reason: str) -> list[Operation] | None:
        """A kernel of one thread or one block for a whole sequential loop, or None if that does not pay."""
        if not kernels.has_arrays(loop.body) or self._has_work_for_many(loop.body, place.inside(loop)):
            return None
        if kernels.fits_a_thread([block], _MOST_SERIAL, place.midpoints, self.surroundings):
            self._note_all(loop, "in order, on one thread of the GPU", reason)
            loop.body[:] = _for_each_loop(loop.body, place.inside(loop), self._within_a_thread)
            return self._rewritten(block, lambda: kernels.as_one_thread(block, self.surroundings))
        if not self.may_rewrite or statements_run([block], place.midpoints) < _LEAST_LAUNCHES:
            return None
        if (found := kernels.as_one_block(block, place.midpoints, self.surroundings)) is None:
            return None
        self._note_all(loop, "in order, in one block of the GPU's threads", reason)
        suits, kernel = found
        if suits == TRUE:
            return self.surroundings.exchange([block], kernel)
        otherwise = self._in_order(block, loop, place)
        return self.surroundings.exchange(otherwise, [Branch(suits, kernel, otherwise)])

    def _has_work_for_many(self, body: Sequence[Operation], place: _Place) -> bool:
        """Whether some loop in the body deserves a parallel kernel of its own."""
        for operation in body:
            if isinstance(operation, Loop):
                is_long = self.may_rewrite and guessed_trips(operation, place.midpoints) >= _GPU_ITERATIONS
                if operation.is_parallel or (is_long and not self._obstacle(operation, place)):
                    return True
            around = place.inside(operation) if isinstance(operation, Loop) else place
            if any(self._has_work_for_many(region, around) for region in regions(operation)):
                return True
        return False
