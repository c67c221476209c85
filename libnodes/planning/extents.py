"""Arithmetic on extents and strides, which are whole numbers or SymPy expressions."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy

Extent: TypeAlias = Any  # int | sympy.Expr
Condition: TypeAlias = Any  # bool | sympy.logic.boolalg.Boolean

#: The value that a symbol is assumed to have when plans are compared. It affects speed only, never a result.
_TYPICAL_SIZE = 100
_typical: ContextVar[tuple[tuple[str, int], ...]] = ContextVar("typical", default=())
_MOST_SHIFTED = 5  # The most symbols in a proof by expansion, which has a term for each subset of them.


@dataclass(frozen=True)
class Requirement:
    """A condition on symbols that is checked when the program runs.

    Args:
        condition: A SymPy relation, or a bool.
        message: The text of the exception. Each `{}` takes one of the values.
        values: The extents to show in the message.
        error: The class of the exception.
    """

    condition: Condition
    message: str
    values: tuple[Extent, ...] = ()
    error: type[Exception] = ValueError


def needs_check(requirement: Requirement) -> bool:
    """Whether a requirement must be checked at run time. If it is known to fail, its error is raised now."""
    if requirement.condition is False:
        raise requirement.error(requirement.message.format(*requirement.values))
    return requirement.condition is not True


def plain(value: Extent) -> Extent:
    """Convert a whole number to an int, so that fixed sizes never pay for SymPy. Any other expression is kept."""
    if isinstance(value, sympy.Basic) and not value.is_Integer:
        return value
    return int(value)


def is_fixed(value: Extent) -> bool:
    return not isinstance(value, sympy.Basic) or bool(value.is_Integer)


def symbols_in(value: Extent) -> frozenset[sympy.Symbol]:
    return frozenset() if is_fixed(value) else _symbols_in(value)


def same(a: Extent, b: Extent) -> bool:
    """Whether the two are equal for all values of their symbols."""
    return bool(a == b) or (not (is_fixed(a) and is_fixed(b)) and _expand(a - b) == 0)


def equal(a: Extent, b: Extent) -> Condition:
    """`a == b`, as a bool wherever the symbols do not matter."""
    gap = a - b if is_fixed(a - b) else _expand(a - b)
    return bool(gap == 0) if is_fixed(gap) else _decided(sympy.Eq(a, b))


def at_least(a: Extent, b: Extent, positive: Iterable[Extent] = ()) -> Condition:
    """`a >= b`, as a bool wherever that follows from the symbols among `positive` being 1 or more."""
    gap = a - b
    if is_fixed(gap):
        return bool(gap >= 0)
    symbols = frozenset(s for s in positive if isinstance(s, sympy.Symbol))
    if len(symbols & symbols_in(gap)) > _MOST_SHIFTED:
        is_proved = _is_product_of(b, symbols) and _is_product_of(a / b, symbols)
        return True if is_proved else sympy.Ge(a, b, evaluate=False)
    return True if _never_negative(gap, symbols) else _decided(sympy.Ge(a, b))


def all_of(conditions: Iterable[Condition]) -> Condition:
    open_ = [c for c in conditions if c is not True]
    return _decided(sympy.And(*open_)) if open_ else True


def any_of(conditions: Iterable[Condition]) -> Condition:
    open_ = [c for c in conditions if c is not False]
    return _decided(sympy.Or(*open_)) if open_ else False


def broadcast(extents: Sequence[Extent]) -> Extent:
    """The extent that these broadcast to, if they do.

    >>> broadcast([1, 0]), broadcast([sympy.Symbol("n"), 5])
    (0, 5)
    """
    distinct: list[Extent] = []
    for extent in extents:
        if extent != 1 and not any(same(extent, other) for other in distinct):
            distinct.append(extent)
    if len(distinct) < 2 or any(map(is_fixed, distinct)):
        return next(filter(is_fixed, distinct), distinct[0] if distinct else 1)
    return sympy.Max(*distinct) * sympy.Min(1, *distinct)  # 0 with 1 gives 0


def dense_strides(shape: Sequence[Extent]) -> tuple[Extent, ...]:
    """The strides of a row-major array."""
    return tuple(itertools.accumulate(reversed(shape), operator.mul, initial=1))[-2::-1]


def is_dense(shape: Sequence[Extent], strides: Sequence[Extent]) -> bool:
    """Whether an array provably fills a range of memory without gaps, and has only positive strides."""
    axes = [(extent, stride) for extent, stride in zip(shape, strides) if extent != 1]
    size: Extent = 1
    while axis := next((axis for axis in axes if same(axis[1], size)), None):
        axes.remove(axis)
        size *= axis[0]
    return not axes


def may_overlap_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two elements may have the same address, as in a broadcast or a sliding window."""
    reach = 0
    for stride, extent in sorted((abs(stride), n) for n, stride in zip(shape, strides) if n > 1):
        if stride <= reach:
            return 0 not in shape
        reach += stride * (extent - 1)
    return False


def substitute(value: Extent, values: Mapping[str, Any]) -> Extent:
    """Replace symbols by name."""
    if not isinstance(value, sympy.Basic):
        return value
    return plain(value.xreplace({s: sympy.sympify(values[s.name]) for s in value.free_symbols if s.name in values}))


def estimate(value: Extent) -> int:
    """The value of an extent when its symbols have typical values. Use it only to compare costs."""
    return int(value) if is_fixed(value) else _estimate(value, _typical.get())


@contextlib.contextmanager
def typically(sizes: Mapping[str, int]) -> Iterator[None]:
    """A context in which `estimate` assumes these values for the symbols of these names."""
    token = _typical.set(tuple(sizes.items()))
    try:
        yield
    finally:
        _typical.reset(token)


@functools.lru_cache(maxsize=4096)
def _estimate(value: sympy.Expr, typical: tuple[tuple[str, int], ...]) -> int:
    number = value.xreplace({s: sympy.Integer(dict(typical).get(s.name, _TYPICAL_SIZE)) for s in value.free_symbols})
    return int(number) if number.is_Integer and number != 0 else _TYPICAL_SIZE


@functools.lru_cache(maxsize=4096)
def _symbols_in(value: sympy.Expr) -> frozenset[sympy.Symbol]:
    return frozenset(value.free_symbols)


@functools.lru_cache(maxsize=4096)
def _expand(value: sympy.Expr) -> sympy.Expr:
    return sympy.expand(value)


@functools.lru_cache(maxsize=4096)
def _never_negative(value: sympy.Expr, positive: frozenset[sympy.Symbol]) -> bool:
    """Try to prove `value >= 0` by writing each positive symbol as 1 + x with x >= 0, and expanding."""
    shifted = {s: 1 + sympy.Dummy(integer=True, nonnegative=True) for s in value.free_symbols & positive}
    return bool(sympy.expand(value.xreplace(shifted)).is_nonnegative)


def _is_product_of(value: Extent, symbols: frozenset[sympy.Symbol]) -> bool:
    """Whether a value is a product of positive integers and of powers of these symbols."""
    powers = sympy.sympify(value).as_powers_dict().items()
    return all((base in symbols or (base.is_Integer and base > 0)) and exponent > 0 for base, exponent in powers)


def _decided(condition: Condition) -> Condition:
    return bool(condition) if condition in (sympy.true, sympy.false) else condition
