"""Loops. A loop stays a loop unless its body needs it unrolled. Trial passes find the loop-carried values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import sympy

from ..ir import formulas
from ..ir.builder import NeedsValue, Unreachable, as_extent
from ..ir.formulas import FALSE, TRUE, Constant, Formula, Integer, integer
from ..ir.integers import MODERATE, coefficient, expanded
from ..ir.operations import Branch, Callback, Line, Loop, Routine, Subgraph, walk, writes
from ..planning.extents import Extent, is_fixed, symbols_in
from ..spellings.values import Array, Scalar, number
from .decisions import BeyondLimit
from .flow import Interpreter, JumpTarget
from .growing import ArrayList
from .joins import Join, PathState
from .splitting import split

MOST_UNROLLED = 1024  # Iterations of one loop.
ENDLESS = 2**48  # The length of an infinite iterator. No run gets this far.
_MOST_UNDECIDED = 64  # The limit on unrolled iterations whose condition is known only at run time.
_MOST_UNREPORTED = 16  # `explain` lists a loop that is unrolled more often.
# A loop that has more iterations than this is costly to unroll once it has taken so many of the interpreter's steps.
_FEW_ITERATIONS, _COSTLY_STEPS = 8, 2000
_MOST_PASSES = 24  # The limit on trial passes over one loop's body.
_MOST_BRANCHES = 8  # With more branches, the checks cost too little to justify a second version of the loop.

#: Interprets one iteration, given the index.
Body = Callable[[Any], Any]


@dataclass(frozen=True)
class Steps:
    start: Extent
    stop: Extent
    step: int = 1
    is_parallel: bool = False

    def count(self, it: Interpreter) -> Extent:
        facts, span = it.builder.facts, expanded(self.stop - self.start) * (1 if self.step > 0 else -1)
        return facts.quotient(facts.larger(span, 0) + abs(self.step) - 1, abs(self.step))


def too_long(it: Interpreter, count: Any) -> NeedsValue:
    count, why = "more" if count == ENDLESS else count, it.decisions.why_unrolled(key_of(it))
    return BeyondLimit(f"this loop has {count} iterations, and at most {MOST_UNROLLED} can be unrolled, but {why}")


def note_unrolled(it: Interpreter, count: int) -> None:
    """Record for `explain` that the current loop is unrolled this many times."""
    if count > it.unrolled.get(it.builder.line, (_MOST_UNREPORTED,))[0]:
        it.unrolled[it.builder.line] = count, it.decisions.why_unrolled(key_of(it))


def _not_unrollable(it: Interpreter, what: str, formula: Formula) -> NeedsValue:
    why = it.decisions.why_unrolled(key_of(it))
    need = BeyondLimit(f"this loop cannot be unrolled, since {what} varies at run time, but {why}", formula)
    need.what = f"it decides {what.replace('its', 'the')} of the loop on line {it.builder.line.number}, where {why}"
    return need


def key_of(it: Interpreter) -> Hashable:
    """The key that identifies the current loop, together with the calls through which it was reached."""
    return tuple(it.sites)


def over(it: Interpreter, steps: Steps, body: Body, prune: Callable[[], None], unrolls: bool = False) -> None:
    """Call the body for each index. `prune` drops the variables that are dead at the end of an iteration."""
    count = steps.count(it)
    if not (unrolls or key_of(it) in it.decisions.unrolled or count in (0, 1)):
        _rolled(it, steps, body, prune)
        return
    most = count
    if unrolls and not is_fixed(count):
        most = next((n for n in range(_MOST_UNDECIDED) if it.builder.facts.proves_gap(n, count)), count)
    if not is_fixed(most):
        raise _not_unrollable(it, "its length", Integer(count))
    if most > _MOST_UNDECIDED:
        it.decisions.prefer_rolling(key_of(it))
    note_unrolled(it, most)

    def unrolled(end: JumpTarget) -> None:
        for position in range(most):
            it.fork(it.builder.compare("less", position, count), lambda: None, lambda: it.jump(end))
            body(expanded(steps.start + position * steps.step))

    if is_fixed(count):
        _unrolled(it, steps, count, body)
    else:
        it.block(unrolled, prune)


def _unrolled(it: Interpreter, steps: Steps, count: int, body: Body) -> None:
    """Unroll a loop of known length. If that is costly and it collects arrays, restart with a list that grows."""
    first_step, lengths = it.steps, [(made, site, len(made)) for made, site in it.lists.values()]
    for position in range(count):
        body(expanded(steps.start + position * steps.step))
        is_heavy = count > _FEW_ITERATIONS and it.steps - first_step > _COSTLY_STEPS and not it.decisions.is_exported
        for made, site, length in lengths if is_heavy or count > _MOST_UNDECIDED else ():
            if len(made) > length and isinstance(made[-1], Array):
                it.decisions.prefer_rolling(key_of(it), site)
        if count > MOST_UNROLLED:
            raise too_long(it, count)


def while_(it: Interpreter, test: Callable[[], Formula], body: Callable[[], None], prune: Callable[[], None]) -> None:
    """Interpret a `while` loop. It becomes a run-time loop, unless an earlier attempt has decided to unroll it."""

    def iteration(end: JumpTarget) -> Formula:
        it.fork(condition := test(), lambda: None, lambda: it.jump(end))
        body()
        return condition

    def run(end: JumpTarget) -> None:
        if key_of(it) not in it.decisions.unrolled:
            _rolled(it, None, lambda _: iteration(end), prune)
            raise Unreachable
        undecided = 0
        for count in range(MOST_UNROLLED):
            condition = iteration(end)
            note_unrolled(it, count + 1)
            undecided += not isinstance(condition, Constant)
            if undecided or count == _MOST_UNDECIDED:
                it.decisions.prefer_rolling(key_of(it))
            if undecided > _MOST_UNDECIDED:
                raise _not_unrollable(it, "its condition", condition)
        raise too_long(it, "more")

    it.block(run, prune)


def _rolled(
    it: Interpreter, steps: Steps | None, body: Body, prune: Callable[[], None], guarded: Line | None = None
) -> None:
    """Emit a run-time loop. `steps` is None for a `while` loop.

    The body is interpreted again and again, until the join of the states before and after it stops widening. Only the
    last pass is kept. If the loop is one of two versions under a guard, `guarded` is the original loop's line.
    """
    builder = it.builder
    prune()
    builder.place.counts.clear()
    entry, mark, line = it.state(), it.mark(), guarded or builder.line
    identity = builder.declare("l", 0, 0)  # A marker: needing a value that depends on it unrolls the loop.
    it.loops[identity] = key_of(it)
    cause = formulas.test("equal", Integer(identity), integer(0))
    join = Join(builder, it.heap, entry, [cause], is_loop=True)
    variable = steps and builder.loop_variable(steps.start, steps.stop, steps.step)
    if variable is not None:
        builder.origins[variable].append(cause)

    def iteration() -> None:
        body(variable)
        prune()

    for passes in itertools.count():
        if passes == _MOST_PASSES:
            raise NeedsValue("a value that changes its type in each iteration", cause)
        it.roll_back(mark)
        it.heap.restore(join.heap)
        loop = Loop() if steps is None else Loop(variable, steps.start, steps.stop, steps.step, [], steps.is_parallel)
        builder.place = entry.place.inside((loop := replace(loop, line=line)).body)
        if steps:
            builder.assume_inside(loop)
        end = it.attempt(iteration)
        ends = split(it, end, lambda union: builder.facts.age(union.tag) >= join.age) if end else []
        builder.place = entry.place
        if not any([join.cover(end) for end in ends]):  # noqa: C419 (each state must be covered)
            break
        join.cover(entry)
        for target in join.owned:
            builder.origins.setdefault(target, [cause])
    guard = _guard(it, loop, join.age, builder.needed_bounds[mark.needed_bounds :]) if steps and not guarded else TRUE
    if guard != TRUE:  # The loop is interpreted on both sides of the guard. Where that holds, the checks are proved.
        it.roll_back(mark)
        it.heap.restore(entry.heap)
        again = functools.partial(_rolled, it, steps, body, prune, line)
        it.fork(guard, again, again)
    else:
        _close(it, replace(loop, is_parallel=False) if join.owned or it.has_jumped(mark) else loop, join, entry, ends)


def _close(it: Interpreter, loop: Loop, join: Join, entry: PathState, ends: list[PathState]) -> None:
    """Emit the loop, with the assignments before it and at the end of its body."""
    builder = it.builder
    moves = [join.assign(end, is_update=True) for end in ends]
    first = join.assign(entry)
    builder.emit(loop)
    it.heap.restore(join.heap)
    if loop.variable is not None:
        _count_appends(it, Steps(loop.start, loop.stop, loop.step), join, first, moves)
    if loop.variable is not None and builder.facts.proves((loop.stop - loop.start) * (1 if loop.step > 0 else -1) - 1):
        if not ends:
            raise Unreachable
        for target, source in moves[0].items():  # The loop has run, so a tag has the value that the body gives it.
            is_always_same = isinstance(source, Constant) and all(others.get(target) == source for others in moves)
            if isinstance(target, sympy.Symbol) and is_always_same:
                builder.assume(formulas.test("equal", Integer(target), source))


def _count_appends(
    it: Interpreter, steps: Steps, join: Join, first: dict[Any, Any], moves: list[dict[Any, Any]]
) -> None:
    """After a loop, compute the length of each list of arrays to which all iterations append equally many items."""
    for owner, _ in join.heap.values():
        if isinstance(owner, ArrayList) and isinstance(length := getattr(owner, "length", None), Scalar):
            symbol = as_extent(length.formula)
            ends = [as_extent(own[symbol]) if symbol in own else None for own in (first, *moves)]
            gains = set() if None in ends else {expanded(_as_sum(it, end) - symbol) for end in ends[1:]}
            if len(gains) == 1 and is_fixed(gain := gains.pop()):
                owner.length = number(it.builder, expanded(ends[0] + gain * steps.count(it)))


def _as_sum(it: Interpreter, value: Extent) -> Extent:
    """The value with a symbol replaced by the sum that defines it. A sum gets a symbol if it might overflow."""
    match it.builder.origins.get(value):
        case [formulas.Apply("add", terms)] if all(as_extent(term) is not None for term in terms):
            return sum(_as_sum(it, as_extent(term)) for term in terms)
    return value


def _guard(it: Interpreter, loop: Loop, age: int, needed_bounds: list[Extent]) -> Formula:
    """For an innermost loop over scalars, a condition to test beforehand under which its indices need no checks."""
    builder = it.builder
    variable: Extent = loop.variable
    for operation in walk(loop.body):
        if isinstance(operation, Loop | Routine | Callback | Subgraph) or any(x.ndim for x in writes(operation)):
            return TRUE
    if sum(isinstance(operation, Branch) for operation in walk(loop.body)) > _MOST_BRANCHES:
        return TRUE
    ends = loop.start, loop.stop - (1 if loop.step > 0 else -1)
    conditions, symbols = [], set[sympy.Symbol]()
    for bound in dict.fromkeys(needed_bounds):
        if (factor := coefficient(bound, variable)) is not None:
            worst = expanded(bound - factor * variable + factor * ends[(factor > 0) != (loop.step > 0)])
            if builder.facts.age(worst) < age and (condition := builder.at_least(worst, 0)) not in (TRUE, FALSE):
                conditions.append(condition)
                symbols |= symbols_in(worst)
    for symbol in sorted(symbols, key=str):
        conditions += [builder.at_least(symbol, -MODERATE), builder.at_least(MODERATE, symbol)]
    return formulas.conjunction(*conditions)
