"""Replaces the checks in every iteration of a loop nest with one guard before the nest.

For example, every `a[i + 1]` in `for i in range(n)` is within bounds if `len(a) - n - 1 >= 0`. Each check must be
linear in the loop variables, so that it is hardest to pass in the first or the last iteration.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...planning.extents import Extent, is_fixed, symbols_in
from .. import formulas
from ..builder import INEQUALITIES, as_extent
from ..formulas import FALSE, Apply, Formula, integer
from ..integers import LEAST, MODERATE, MOST, Facts, coefficient, expanded
from ..operations import Branch, Check, Loop, Operation, regions
from .contents import defined_in, has_checks
from .rewriting import Cloner, UnfitError, substituted
from .surroundings import Surroundings


def without_checks(loop: Loop, outer: Sequence[Loop], surroundings: Surroundings) -> tuple[Formula, Loop] | None:
    """A condition under which all the loop's checks pass, and a copy of the loop without them."""
    try:
        (copy,) = Cloner(surroundings, surroundings.local_to([loop])).operation(loop)
        assert isinstance(copy, Loop)
        needed_bounds = dict.fromkeys(_removed(copy.body, (copy,), set(defined_in([copy]))))
    except UnfitError:
        return None
    facts = surroundings.facts(outer)
    unproved = [bound for bound in needed_bounds if not facts.proves(bound)]
    large = {x for bound in unproved if not _fits(bound, facts) for x in symbols_in(bound)}
    moderate = Facts.of({**surroundings.ranges, **dict.fromkeys(large, (-MODERATE, MODERATE))})
    if any(is_fixed(bound) or not _fits(bound, moderate) for bound in unproved):
        return None
    limits = [(x, -MODERATE) for x in sorted(large, key=str)] + [(MODERATE, x) for x in sorted(large, key=str)]
    tests = (formulas.test("greater_equal", integer(a), integer(b)) for a, b in (*limits, *((x, 0) for x in unproved)))
    return formulas.conjunction(*tests), copy


def _fits(value: Extent, facts: Facts) -> bool:
    """Whether the value certainly fits 64 bits, with a bit to spare."""
    return all(LEAST // 2 <= end <= MOST // 2 for end in facts.interval(value))


def _removed(body: list[Operation], loops: tuple[Loop, ...], varying: Collection[Any]) -> list[Extent]:
    """Remove the checks from the body, and return the values that must not be negative for all of them to pass."""
    needed_bounds, pending, body[:] = list[Extent](), body[::-1], []
    while pending:
        operation = pending.pop()
        # An inner loop that already has a guard keeps only its version without checks.
        is_versioned = isinstance(operation, Branch) and has_checks(operation.otherwise) > has_checks(operation.then)
        if isinstance(operation, Check) or (isinstance(operation, Branch) and is_versioned):
            needed_bounds += [_at_worst(x, loops, varying) for x in _inequalities(operation.condition)]
            pending += operation.then[::-1] if isinstance(operation, Branch) else []
            continue
        for region in regions(operation):
            needed_bounds += _removed(region, (*loops, operation) if isinstance(operation, Loop) else loops, varying)
        body.append(operation)
    return needed_bounds


def _inequalities(condition: Formula) -> Iterator[Extent]:
    """The values that are all non-negative exactly if the condition holds. Raises UnfitError for other conditions."""
    if not isinstance(condition, Apply) or condition == FALSE:
        raise UnfitError
    if condition.operation == "logical_and":
        for argument in condition.arguments:
            yield from _inequalities(argument)
        return
    sides = list(map(as_extent, condition.arguments))
    if condition.operation not in INEQUALITIES or any(side is None for side in sides):
        raise UnfitError
    yield from (expanded(sign * (sides[0] - sides[1]) + rest) for sign, rest in INEQUALITIES[condition.operation])


def _at_worst(value: Extent, loops: Sequence[Loop], varying: Collection[Any]) -> Extent:
    """A lower bound of the value over all iterations, with each loop's variable at one of its ends."""
    for loop in reversed(loops):
        if loop.variable in symbols_in(value):
            if (factor := coefficient(value, loop.variable)) is None:
                raise UnfitError
            last = loop.stop - (1 if loop.step > 0 else -1)
            value = substituted(value, {loop.variable: loop.start if (factor > 0) == (loop.step > 0) else last})
    if not symbols_in(value).isdisjoint(varying):
        raise UnfitError
    return value
