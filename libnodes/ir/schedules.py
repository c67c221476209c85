"""Decides which loops run on many threads, and which run as one kernel on a GPU."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import sympy

from ..planning.extents import estimate, is_fixed, symbols_in
from . import formulas
from .aliases import Aliases
from .formulas import INDEX, Integer, Load, integer
from .integers import coefficient, expanded
from .memory import Buffer, View
from .operations import (
    Allocate,
    Block,
    Branch,
    Callback,
    Check,
    Compute,
    Define,
    Exit,
    Line,
    Locate,
    Loop,
    Operation,
    Point,
    Program,
    Routine,
    Subgraph,
    extents_of,
    formulas_of,
    regions,
    views_of,
    walk,
    writes,
)
from .passes import prepared

_MOST_PRIVATE = 256  # Elements of a temporary in a kernel, where each thread has its own.
_MOST_SERIAL = 64  # Elements of a view, above which a launch for each statement is quicker than one thread.
_MOST_IN_A_THREAD = 1 << 14  # The same where there are enough iterations to keep a GPU busy.
_ENOUGH_ITERATIONS = 64
_TYPICAL_REPEATS = 100  # Of a `while` loop.
_NOWHERE = Line("", 0)


def scheduled(program: Program, aliases: Aliases, on_gpu: bool) -> Program:
    """For a prepared program. Afterwards each parallel loop is provably so and holds no Check. On a GPU it is a kernel.

    One lies in another only as all of its body. A sequential kernel is a parallel loop of one iteration.
    """
    if not any(isinstance(x, Loop) and (x.is_parallel or on_gpu) for x in walk(program.body)):
        return program
    return prepared(replace(program, body=_Scheduler(program, aliases, on_gpu).region(program.body)))


def uses(body: Sequence[Operation]) -> Counter[Any]:
    """How many operations touch each buffer, and how many read each symbol."""
    found = Counter[Any]()
    for operation in walk(body):
        found.update({view.buffer for view in views_of(operation)})
        found.update({symbol for extent in extents_of(operation) for symbol in symbols_in(extent)})
        if isinstance(operation, Allocate | Point):
            found[operation.buffer if isinstance(operation, Allocate) else operation.reference] += 1
    return found


def uses_in(program: Program) -> Counter[Any]:
    """With one more for each buffer that the caller sees."""
    return uses(program.body) + Counter([*program.arguments, *program.results])


def defined_in(body: Sequence[Operation]) -> list[sympy.Symbol]:
    symbols = (x.symbol if isinstance(x, Define) else getattr(x, "variable", None) for x in walk(body))
    return [symbol for symbol in dict.fromkeys(symbols) if symbol is not None]


def work_of(body: Sequence[Operation]) -> int:
    """Roughly the number of operations that it takes."""
    total = 0
    for operation in body:
        steps = max((abs(estimate(math.prod(view.shape))) for view in views_of(operation)), default=1)
        total += steps * max(1, sum(getattr(formula, "size", 0) for formula in formulas_of(operation)))
        repeats = (
            abs(estimate(operation.stop - operation.start or _TYPICAL_REPEATS)) if isinstance(operation, Loop) else 1
        )
        total += repeats * sum(map(work_of, regions(operation)))
    return total


class _Scheduler:
    def __init__(self, program: Program, aliases: Aliases, on_gpu: bool) -> None:
        self._uses, self._aliases, self._on_gpu = uses_in(program), aliases, on_gpu
        self._independent: set[Loop] = set()  # Those that are made of independent ones.

    def region(self, body: list[Operation]) -> list[Operation]:
        result: list[Operation] = []
        for operation in body:
            match operation:
                case Block([Loop() as loop]):
                    result += self._loop(operation, loop)
                case _:
                    for region in regions(operation):
                        region[:] = self.region(region)
                    result.append(operation)
        return result

    def _loop(self, block: Block, loop: Loop) -> list[Operation]:
        if self._is_independent(block, loop) and (not self._on_gpu or self._fits_a_kernel(loop, _largest_view(loop))):
            innermost = self._innermost(loop)
            innermost.body[:] = _sequential(innermost.body)
            return self._without_checks(innermost, [block])
        block.body[:] = [loop := replace(loop, is_parallel=False)]
        has_parallel = any(isinstance(x, Loop) and x.is_parallel for x in walk(loop.body))
        has_arrays = any(view.buffer.kind != "variable" for x in walk(loop.body) for view in views_of(x))
        if self._on_gpu and has_arrays and not has_parallel and self._fits_a_kernel(loop, _MOST_SERIAL):
            return self._as_one_thread(block)
        loop.body[:] = self.region(loop.body)
        return [block]

    def _innermost(self, loop: Loop) -> Loop:
        """The last of the nested loops that make one rectangle of independent iterations."""
        variables = set()
        while True:
            variables.add(loop.variable)
            if self._on_gpu:
                self._move_guard_inside(loop)
            match loop.body:
                case [Block([Loop() as inner]) as block] if self._is_independent(block, inner):
                    if variables & (symbols_in(inner.start) | symbols_in(inner.stop)):
                        return loop
                    loop = inner
                case _:
                    return loop

    def _move_guard_inside(self, loop: Loop) -> None:
        """A test that chooses between two forms of an inner loop would leave a GPU only the outer one's threads."""
        match loop.body:
            case [Branch(test, [Block([Loop() as first]) as block], [Block([Loop() as second]) as other])]:
                is_alike = (first.start, first.stop, first.step) == (second.start, second.stop, second.step)
                are_parallel = self._is_independent(block, first) and self._is_independent(other, second)
                if is_alike and are_parallel and not formulas.sources(test):
                    same = Define(second.variable, Integer(first.variable))
                    first.body[:] = [Branch(test, list(first.body), [same, *second.body])]
                    loop.body[:] = [block]
                    self._independent.add(first)

    def _is_independent(self, block: Block, loop: Loop) -> bool:
        """Whether it was written as a `dace.map`, and no iteration touches what another writes."""
        if not loop.is_parallel or loop in self._independent:
            return loop.is_parallel
        inside, own, varying = list(walk(loop.body)), uses(loop.body), set(defined_in(loop.body))
        if any(isinstance(x, Callback | Subgraph) or getattr(x, "block", None) is block for x in inside):
            return False
        made = varying | {x.reference for x in inside if isinstance(x, Point)}
        if any(own[thing] < self._uses[thing] for thing in made):
            return False
        private = {x.buffer for x in inside if isinstance(x, Allocate)} | {x for x in own if _is_variable(x)}
        private = {buffer for buffer in private if own[buffer] == self._uses[buffer]}
        views = [view for operation in inside for view in views_of(operation)]
        for buffer in {view.buffer for operation in inside for view in writes(operation)} - private:
            if buffer in made or not self._aliases.partners[buffer].isdisjoint(own):
                return False
            if not _are_apart([view for view in views if view.buffer is buffer], loop, varying):
                return False
        return True

    def _fits_a_kernel(self, loop: Loop, most: int) -> bool:
        own = uses(loop.body)
        for operation in walk(loop.body):
            match operation:
                case Point() | Locate() | Callback() | Subgraph():
                    return False
                case Routine(node) if node in ("Sort", "Select") or operation.may_raise:
                    return False
                case Allocate(buffer) if own[buffer] < self._uses[buffer] or not _is_small(buffer.shape, _MOST_PRIVATE):
                    return False
                case Compute() | Routine() if any(estimate(math.prod(x.shape)) > most for x in views_of(operation)):
                    return False
        return True

    def _as_one_thread(self, block: Block) -> list[Operation]:
        """A symbol that is read afterwards leaves the kernel in a variable."""
        own = uses([block])
        passed = {x: Buffer("__passed", "variable", INDEX) for x in defined_in([block]) if own[x] < self._uses[x]}
        body: list[Operation] = [block, *(Compute(x.whole, Integer(symbol), _NOWHERE) for symbol, x in passed.items())]
        kernel = Loop(sympy.Symbol("__once", integer=True), 0, 1, 1, body, is_parallel=True)
        after = [Define(symbol, Load(variable.whole, INDEX), is_update=True) for symbol, variable in passed.items()]
        return [*self._without_checks(kernel, [kernel]), *after]

    def _without_checks(self, loop: Loop, whole: list[Operation]) -> list[Operation]:
        """No thread can raise. So one that fails notes that and ends its iteration, and the checks follow the loop."""
        checks = [x for x in walk(loop.body) if isinstance(x, Check)]
        if not checks:
            return whole
        size = sum(1 + len(check.values) for check in checks)
        notes = Buffer("__faults", "temporary", INDEX, (size,), (1,))
        cells: Iterator[View] = (notes.whole.at(0, position) for position in itertools.count())
        iteration, later = Block(), list[Operation]()

        def noted(check: Check) -> Operation:
            flag, *values = itertools.islice(cells, 1 + len(check.values))
            has_passed = formulas.test("equal", Load(flag, INDEX), integer(0))
            later.append(Check(has_passed, check.error, tuple(Load(cell, INDEX) for cell in values)))
            stores = zip((flag, *values), (integer(1), *check.values))
            note = [Compute(cell, formulas.cast(value, INDEX), _NOWHERE) for cell, value in stores]
            return Branch(formulas.negation(check.condition), [*note, Exit(iteration)])

        for region in [loop.body, *(region for operation in walk(loop.body) for region in regions(operation))]:
            region[:] = [noted(x) if isinstance(x, Check) else x for x in region]
        iteration.body[:], loop.body[:] = loop.body, [iteration]
        if self._on_gpu:  # The host waits once, and a captured graph leaves the count out.
            count = Buffer("__count", "variable", INDEX).whole
            options = {"reducer": "count_nonzero", "axes": None, "is_check": True}
            counting = Routine("Reduce", "count", options, {"_a": notes.whole}, count, _NOWHERE)
            later = [counting, Branch(formulas.test("not_equal", Load(count, INDEX), integer(0)), later)]
        return [Allocate(notes), Compute(notes.whole, integer(0), _NOWHERE), *whole, *later]


def _is_variable(thing: Any) -> bool:
    return isinstance(thing, Buffer) and thing.kind == "variable"


def _is_small(shape: Sequence[Any], most: int) -> bool:
    return all(map(is_fixed, shape)) and math.prod(shape) <= most


def _largest_view(loop: Loop) -> int:
    return _MOST_IN_A_THREAD if estimate(expanded(loop.stop - loop.start)) >= _ENOUGH_ITERATIONS else _MOST_SERIAL


def _sequential(body: list[Operation]) -> list[Operation]:
    for region in (region for operation in body for region in regions(operation)):
        region[:] = _sequential(region)
    return [replace(x, is_parallel=False) if isinstance(x, Loop) else x for x in body]


def _are_apart(views: Sequence[View], loop: Loop, varying: set[sympy.Symbol]) -> bool:
    """Whether, along some axis of their buffer, each iteration's views lie in a stretch of its own."""
    buffer = views[0].buffer
    if any(view.walks is None for view in views) or any(
        n != 1 and s == 0 for n, s in zip(buffer.shape, buffer.strides)
    ):
        return False
    for axis, first in enumerate(views[0].corner):
        if not (factor := coefficient(first, loop.variable)) or symbols_in(first) & varying:
            continue
        ends = [expanded(end - first) for view in views for end in _ends(view, axis)]
        if all(map(is_fixed, ends)) and max(ends) - min(ends) < abs(factor * loop.step):
            return True
    return False


def _ends(view: View, axis: int) -> tuple[Any, Any]:
    reach = sum((n - 1) * walk[1] for n, walk in zip(view.shape, view.walks or ()) if walk and walk[0] == axis)
    return view.corner[axis], view.corner[axis] + reach
