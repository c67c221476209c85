"""A formula is a typed tree that computes one element. Its operations never promote: every conversion is a `cast`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..planning.extents import Extent, is_fixed

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)

#: NumPy's ufuncs of these names. All arguments have one type, except that the exponent of `ldexp` is an int64.
UFUNCS = frozenset(
    """absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_count bitwise_or
    bitwise_xor cbrt ceil conjugate copysign cos cosh deg2rad divide equal exp exp2 expm1 fabs floor floor_divide fmax
    fmin fmod gcd greater greater_equal heaviside hypot invert isfinite isinf isnan lcm ldexp left_shift less less_equal
    log log10 log1p log2 logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum multiply
    negative nextafter not_equal power rad2deg reciprocal remainder right_shift rint sign signbit sin sinh spacing sqrt
    square subtract tan tanh trunc""".split()  # noqa: SIM905 (a list would take a line for each name)
)

#: The operations that are not ufuncs, and the result of each.
OTHERS = {
    "cast": "the argument in the result's type, as by `astype`",
    "bitcast": "the argument's bits, read as the result's type, which is as wide",
    "where": "the second argument if the first, a bool, is true, and else the third",
    "real": "the real part of a complex number",
    "imag": "the imaginary part of a complex number",
    "complex": "the complex number of two real ones",
    "mantissa": "the first result of `frexp`",
    "exponent": "the second result of `frexp`, an int32",
    "erf": "`math.erf`, in float32 or float64",
    "erfc": "`math.erfc`, likewise",
    "gamma": "C's `tgamma`, likewise",
    "lgamma": "C's `lgamma`, likewise",
    "ratio": "the exact quotient of two int64, rounded once to a float64",
    "add_overflows": "whether the exact sum of two int64 lies outside that type",
    "subtract_overflows": "the same for their difference",
    "multiply_overflows": "the same for their product",
    "power_overflows": "the same for their power, whose exponent is not negative",
}


@dataclass(frozen=True)
class Constant:
    """A number. It is stored as bytes, so that two constants are equal only if their bits are."""

    data: bytes
    dtype: np.dtype

    @classmethod
    def of(cls, number: Any, dtype: np.dtype) -> Constant:
        with np.errstate(all="ignore"):
            return cls(np.asarray(number).astype(dtype).tobytes(), dtype)

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.dtype)[0]


@dataclass(frozen=True)
class Load:
    """An operand's element at the point being computed. The source is a View in the ir, and a connector in a node."""

    source: Any
    dtype: np.dtype


@dataclass(frozen=True)
class Position:
    """The index of the point being computed, along one axis of the result."""

    axis: int
    dtype = INDEX


@dataclass(frozen=True)
class Integer:
    """An expression in symbols, such as sizes and loop variables, which is known to fit 64 bits."""

    value: Extent
    dtype = INDEX


@dataclass(frozen=True)
class Apply:
    """An operation of UFUNCS or OTHERS. It never raises: for integers, `x // 0` and `x ** -1` give zero."""

    operation: str
    arguments: tuple[Formula, ...]
    dtype: np.dtype

    @functools.cached_property
    def size(self) -> int:
        """The number of operations. A shared subtree counts once for each use."""
        return 1 + sum(argument.size for argument in self.arguments if isinstance(argument, Apply))


Leaf: TypeAlias = Constant | Load | Position | Integer
Formula: TypeAlias = Leaf | Apply

TRUE, FALSE = Constant.of(True, BOOL), Constant.of(False, BOOL)


def integer(value: Extent) -> Formula:
    return _fixed_integer(int(value)) if is_fixed(value) else Integer(value)


@functools.lru_cache(maxsize=4096)
def _fixed_integer(value: int) -> Constant:
    return Constant.of(value, INDEX)


def cast(formula: Formula, dtype: np.dtype) -> Formula:
    if formula.dtype == dtype:
        return formula
    if formula.dtype.kind == "c" and dtype.kind not in "cb":
        return cast(Apply("real", (formula,), np.zeros((), formula.dtype).real.dtype), dtype)
    return Constant.of(formula.value, dtype) if isinstance(formula, Constant) else Apply("cast", (formula,), dtype)


def same_type(operation: str, *arguments: Formula) -> Formula:
    """An operation whose result has the type of its last argument."""
    return Apply(operation, arguments, arguments[-1].dtype)


def test(operation: str, *arguments: Formula) -> Formula:
    """An operation that gives a bool."""
    return Apply(operation, arguments, BOOL)


def where(condition: Formula, chosen: Formula, other: Formula) -> Formula:
    if isinstance(condition, Constant) or chosen == other:
        return chosen if condition == TRUE else other
    return same_type("where", condition, chosen, other)


def negation(condition: Formula) -> Formula:
    if isinstance(condition, Constant):
        return FALSE if condition == TRUE else TRUE
    if isinstance(condition, Apply) and condition.operation == "logical_not":
        return condition.arguments[0]
    return test("logical_not", condition)


def conjunction(*conditions: Formula) -> Formula:
    return _connected("logical_and", TRUE, conditions)


def disjunction(*conditions: Formula) -> Formula:
    return _connected("logical_or", FALSE, conditions)


def _connected(operation: str, neutral: Formula, conditions: tuple[Formula, ...]) -> Formula:
    if negation(neutral) in conditions:
        return negation(neutral)
    undecided = [condition for condition in dict.fromkeys(conditions) if condition != neutral]
    return functools.reduce(functools.partial(test, operation), undecided) if undecided else neutral


def leaves(formula: Formula) -> Iterator[Leaf]:
    """The leaves from left to right. A shared subtree is visited once."""
    pending, seen = [formula], set()
    while pending:
        if not isinstance(part := pending.pop(), Apply):
            yield part
        elif id(part) not in seen:
            seen.add(id(part))
            pending += reversed(part.arguments)


def sources(formula: Formula) -> list[Any]:
    """The sources that the formula loads from, without repeats."""
    return list(dict.fromkeys(leaf.source for leaf in leaves(formula) if isinstance(leaf, Load)))


def applies(formula: Formula, operation: str) -> bool:
    """Whether any part of the formula applies this operation."""
    pending, seen = [formula], set()
    while pending:
        if isinstance(part := pending.pop(), Apply) and id(part) not in seen:
            if part.operation == operation:
                return True
            seen.add(id(part))
            pending += part.arguments
    return False


def with_leaves(formula: Formula, replace: Callable[[Leaf], Formula]) -> Formula:
    """A copy in which each leaf is replaced. Shared subtrees stay shared."""
    done: dict[int, Formula] = {}

    def visit(part: Formula) -> Formula:
        if not isinstance(part, Apply):
            return replace(part)
        if id(part) not in done:
            done[id(part)] = Apply(part.operation, tuple(map(visit, part.arguments)), part.dtype)
        return done[id(part)]

    return visit(formula)
