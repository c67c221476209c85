"""Interval arithmetic: formulas for the least and the greatest value that another formula takes in a region.

All bounds are float64s, and a bool is 0 or 1. Both bounds are NaN where a value may be NaN, or nothing is known.
Rounding is monotonic, so the bounds hold for the rounded values too.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .formulas import BOOL, Apply, Constant, Formula, Leaf, cast, same_type, test

REAL = np.dtype(np.float64)
_EXACT = 2.0**52  # Integers up to this are held exactly.
_NAN, _ZERO, _ONE = (Constant.of(x, REAL) for x in (np.nan, 0, 1))
#: The operation on 0 and 1 that each operation on bools amounts to.
_OF_BOOLS = {"bitwise_and": "minimum", "logical_and": "minimum", "bitwise_or": "maximum", "logical_or": "maximum"}
_OF_BOOLS |= {"multiply": "minimum", "add": "maximum", "invert": "logical_not", "bitwise_xor": "not_equal"}


class Interval(NamedTuple):
    low: Formula
    high: Formula


def bounds(formula: Formula, interval_of: Callable[[Leaf], Interval | None]) -> Interval:
    """The interval of the formula's values. `interval_of` gives that of each leaf, or None if it does not vary."""
    done: dict[int, Interval | None] = {}

    def varying(part: Formula) -> Interval | None:
        if id(part) not in done:
            if not isinstance(part, Apply):
                found = interval_of(part)
            elif any(map(varying, part.arguments)):
                found = _applied(part, [whole(argument) for argument in part.arguments])
            else:
                found = None
            done[id(part)] = found and _in_type(found, part.dtype)
        return done[id(part)]

    def whole(part: Formula) -> Interval:
        value = _NAN if part.dtype.kind == "c" else cast(part, REAL)
        return varying(part) or _in_type(Interval(value, value), part.dtype)

    return whole(formula)


def _applied(part: Apply, arguments: list[Interval]) -> Interval:
    """The interval of one operation's result, given the intervals of its arguments."""
    operation, (a, *_), b = part.operation, arguments, arguments[-1]
    if part.arguments[0].dtype == BOOL:
        operation = _OF_BOOLS.get(operation, operation)
    match operation:
        case "cast" if part.dtype == BOOL:
            return _negation(_equal(a, Interval(_ZERO, _ZERO)))
        case "cast" if part.dtype.kind not in "iu" or part.arguments[0].dtype.kind in "biu":
            return a
        case "add" | "subtract":
            return _corners(operation, a, b)
        case "multiply":  # Zero times an infinity may lie between the corners, which are then both infinite.
            found = _corners(operation, a, b)
            return _unless(test("isnan", same_type("add", *found)), found)
        case "divide" | "floor_divide" if operation == "divide" or part.dtype.kind in "iu":
            has_zero = test("logical_and", test("less_equal", b.low, _ZERO), test("greater_equal", b.high, _ZERO))
            return _unless(has_zero, _corners(operation, a, b))
        case "minimum" | "maximum":
            return Interval(same_type(operation, a.low, b.low), same_type(operation, a.high, b.high))
        case "negative":
            return Interval(same_type("negative", a.high), same_type("negative", a.low))
        case "absolute" | "fabs":
            low, high = (same_type("maximum", x, same_type("negative", y)) for x, y in (a, a[::-1]))
            return Interval(same_type("maximum", low, _ZERO), high)
        case "tanh":
            return _unless(test("isnan", a.low), Interval(Constant.of(-1, REAL), _ONE))
        case "less" | "greater_equal":
            return _less(a, b) if operation == "less" else _less(b, a, or_equal=True)
        case "greater" | "less_equal":
            return _less(b, a) if operation == "greater" else _less(a, b, or_equal=True)
        case "equal" | "not_equal":
            return _equal(a, b) if operation == "equal" else _negation(_equal(a, b))
        case "logical_not" if part.arguments[0].dtype == BOOL:
            return _negation(a)
        case "where":
            return _either(*arguments)
    return Interval(_NAN, _NAN)


def _in_type(found: Interval, dtype: np.dtype) -> Interval:
    """The interval after the values are rounded to their type. It is unknown if an integer may have wrapped."""
    if dtype == BOOL:
        return Interval(same_type("fmax", found.low, _ZERO), same_type("fmin", found.high, _ONE))
    if dtype.kind in "iu":  # A value beyond the type has wrapped.
        least, most = (Constant.of(np.clip(float(x), -_EXACT, _EXACT), REAL) for x in _range_of(dtype))
        return _unless(test("logical_or", test("less", found.low, least), test("greater", found.high, most)), found)
    return Interval(_NAN, _NAN) if dtype.kind == "c" else Interval(*(cast(cast(x, dtype), REAL) for x in found))


def _range_of(dtype: np.dtype) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _corners(operation: str, a: Interval, b: Interval) -> Interval:
    """The least and the greatest result of the operation on the ends of two intervals."""
    ends = ({id(x): x for x in interval}.values() for interval in (a, b))
    corners = [same_type(operation, x, y) for x, y in itertools.product(*ends)]
    return Interval(*(functools.reduce(functools.partial(same_type, x), corners) for x in ("minimum", "maximum")))


def _unless(is_unknown: Formula, found: Interval) -> Interval:
    return Interval(*(same_type("where", is_unknown, _NAN, x) for x in found))


def _less(a: Interval, b: Interval, or_equal: bool = False) -> Interval:
    always = test("less_equal" if or_equal else "less", a.high, b.low)
    never = test("greater" if or_equal else "greater_equal", a.low, b.high)
    return Interval(cast(always, REAL), cast(test("logical_not", never), REAL))


def _equal(a: Interval, b: Interval) -> Interval:
    return Interval(*(same_type("minimum", x, y) for x, y in zip(_less(a, b, True), _less(b, a, True))))


def _negation(a: Interval) -> Interval:
    return Interval(same_type("subtract", _ONE, a.high), same_type("subtract", _ONE, a.low))


def _either(condition: Interval, chosen: Interval, other: Interval) -> Interval:
    """The interval of `where(condition, chosen, other)`."""
    always, never = test("equal", condition.low, _ONE), test("equal", condition.high, _ZERO)
    return Interval(
        *(
            same_type("where", always, x, same_type("where", never, y, same_type(operation, x, y)))
            for operation, x, y in zip(("minimum", "maximum"), chosen, other)
        )
    )
