"""Queries about a region: the buffers and symbols that it uses, and an estimate of its work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from ...planning.extents import Extent, estimate, is_fixed, symbols_in
from ..integers import Larger, Quotient, expanded
from ..operations import (
    Allocate,
    Check,
    Define,
    IrProgram,
    Loop,
    Operation,
    Point,
    Routine,
    extents_of,
    formulas_of,
    regions,
    views_of,
    walk,
)
from ..products import labelled

#: The midpoint of each enclosing loop's variable. Estimates use it as the typical value.
Midpoints = Mapping[sympy.Symbol, int]

_TYPICAL_REPEATS = 100  # The assumed number of iterations of a `while` loop.


def uses(body: Sequence[Operation]) -> Counter[Any]:
    """How many operations touch each buffer, and how often each symbol is read or assigned."""
    found = Counter[Any]()
    for operation in walk(body):
        found.update({view.buffer for view in views_of(operation)})
        found.update({symbol for extent in extents_of(operation) for symbol in symbols_in(extent)})
        found.update(assigned_by(operation))
        if isinstance(operation, Allocate | Point):
            found[operation.buffer if isinstance(operation, Allocate) else operation.reference] += 1
    return found


def uses_in(program: IrProgram) -> Counter[Any]:
    """The uses in the program's body, plus one for each argument and result, which the caller uses."""
    return uses(program.body) + Counter([*program.arguments, *program.results])


def defined_in(body: Sequence[Operation]) -> list[sympy.Symbol]:
    return list(dict.fromkeys(symbol for operation in walk(body) for symbol in assigned_by(operation)))


def assigned_by(operation: Operation) -> list[sympy.Symbol]:
    match operation:
        case Define(symbol) | Loop(symbol) if symbol is not None:
            return [symbol]
    return []


def has_checks(body: Sequence[Operation]) -> bool:
    return any(isinstance(operation, Check) for operation in walk(body))


def trips(loop: Loop) -> Extent:
    """The number of iterations. It may be negative for a loop that has none."""
    distance, step = expanded((loop.stop - loop.start) * (1 if loop.step > 0 else -1)), abs(loop.step)
    if step == 1 or is_fixed(distance):
        return -(-distance // step) if is_fixed(distance) else distance
    return Quotient(expanded(Larger(0, distance) + step - 1), step)


def lowest_and_highest(loop: Loop) -> tuple[Extent, Extent]:
    """The lowest value of the loop's variable, and a bound on the highest. They cross if the loop is empty."""
    if loop.step > 0:
        return loop.start, loop.stop - 1
    return expanded(loop.start + loop.step * (trips(loop) - 1)), loop.start


def guess(extent: Extent, midpoints: Midpoints) -> int:
    """A typical value of the extent, with each loop's variable at its midpoint."""
    if not is_fixed(extent):
        extent = extent.xreplace({x: sympy.Integer(midpoints[x]) for x in symbols_in(extent) if x in midpoints})
    return estimate(extent)


def guessed_trips(loop: Loop, midpoints: Midpoints) -> int:
    return _TYPICAL_REPEATS if loop.variable is None else max(1, abs(guess(trips(loop), midpoints)))


def inside(loop: Loop, midpoints: Midpoints) -> Midpoints:
    """The midpoints that hold in the loop's body."""
    if loop.variable is None:
        return midpoints
    return {
        **midpoints,
        loop.variable: guess(loop.start, midpoints) + loop.step * (guessed_trips(loop, midpoints) // 2),
    }


def midpoints_in(loops: Sequence[Loop]) -> Midpoints:
    midpoints: Midpoints = {}
    for loop in loops:
        midpoints = inside(loop, midpoints)
    return midpoints


def is_uneven(loops: Sequence[Loop]) -> bool:
    """Whether some iterations of nested loops may take much longer than others, as in a triangle."""
    varying = set(defined_in(loops[:1]))
    for operation in walk(loops[-1].body):
        if isinstance(operation, Loop) and (operation.variable is None or symbols_in(trips(operation)) & varying):
            return True
        if any(symbols_in(n) & varying for view in views_of(operation) for n in view.shape):
            return True
    return False


def points_of(operation: Operation, midpoints: Midpoints) -> int:
    """The size of the operation's iteration space, ignoring nested operations. A product counts all its terms."""
    shapes = [view.shape for view in views_of(operation)]
    if isinstance(operation, Routine) and (product := labelled(operation)):
        shapes.append(tuple(product.extents.values()))
    return max((math.prod(max(1, abs(guess(n, midpoints))) for n in shape) for shape in shapes), default=1)


def work_of(body: Sequence[Operation], midpoints: Midpoints | None = None) -> int:
    """An estimate of the number of scalar operations that the body executes."""
    total, midpoints = 0, midpoints or {}
    for operation in body:
        cost = sum(getattr(formula, "size", 0) for formula in formulas_of(operation))
        total += points_of(operation, midpoints) * max(1, cost) * (not isinstance(operation, Allocate))
        if isinstance(operation, Loop):
            total += guessed_trips(operation, midpoints) * work_of(operation.body, inside(operation, midpoints))
        else:
            total += sum(work_of(region, midpoints) for region in regions(operation))
    return total


def statements_run(body: Sequence[Operation], midpoints: Midpoints) -> int:
    """An estimate of the number of array operations that the body executes."""
    total = 0
    for operation in body:
        total += any(view.buffer.shape for view in views_of(operation))
        if isinstance(operation, Loop):
            total += guessed_trips(operation, midpoints) * statements_run(operation.body, inside(operation, midpoints))
        else:
            total += sum(statements_run(region, midpoints) for region in regions(operation))
    return total


def with_midpoints(body: Sequence[Operation], midpoints: Midpoints) -> list[tuple[Operation, Midpoints]]:
    """Each operation, including nested ones, with the midpoints of the loops around it."""
    found = []
    for operation in body:
        found.append((operation, midpoints))
        for region in regions(operation):
            found += with_midpoints(region, inside(operation, midpoints) if isinstance(operation, Loop) else midpoints)
    return found
