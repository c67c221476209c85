"""Sizes, offsets and indices as SymPy expressions, and what can be proved about them."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import sympy

from ..planning.extents import Extent, is_fixed, plain, symbols_in

LEAST, MOST = -(2**63), 2**63 - 1
LARGEST_EXTENT = 2**56  # No address space holds more.
MODERATE = 2**40  # A loop's guard cannot overflow if its symbols lie within this bound.
_MOST_STEPS = 200  # The limit for one proof. A proof that fails only costs a check at run time.

Interval: TypeAlias = tuple[int, int]
_Sum: TypeAlias = Mapping[Any, int]  # The coefficient of each term. The term 1 holds the constant.


class _IntegerFunction(sympy.Function):
    """The base of our functions of integers. SymPy's Min, Max and floor are slow to build and bring in fractions."""

    is_integer = True

    @staticmethod
    def of_numbers(*numbers: int) -> int:
        raise NotImplementedError

    @classmethod
    def eval(cls, *arguments: Any) -> Any:
        return sympy.Integer(cls.of_numbers(*map(int, arguments))) if all(x.is_Integer for x in arguments) else None


class Smaller(_IntegerFunction):
    @staticmethod
    def of_numbers(*numbers: int) -> int:
        return min(numbers)


class Larger(_IntegerFunction):
    @staticmethod
    def of_numbers(*numbers: int) -> int:
        return max(numbers)


class Quotient(_IntegerFunction):
    """The quotient, rounded down. The dividend is not negative, and the divisor is a positive number."""

    @staticmethod
    def of_numbers(*numbers: int) -> int:
        dividend, divisor = numbers
        return dividend // divisor


class Broadcast(_IntegerFunction):
    """The extent that its arguments broadcast to."""

    @staticmethod
    def of_numbers(*numbers: int) -> int:
        return max(numbers) * min(1, *numbers)


def expanded(value: Extent) -> Extent:
    """The value as a sum of products, so that equal polynomials are equal expressions."""
    return int(value) if is_fixed(value) else _expanded(value)


@functools.lru_cache(maxsize=16384)
def _expanded(value: sympy.Expr) -> Extent:
    return plain(sympy.expand_mul(value, deep=False) if not value.is_Add else sympy.Add(*map(expanded, value.args)))


@functools.lru_cache(maxsize=16384)
def _terms(value: Extent) -> _Sum:
    value = expanded(value)
    if is_fixed(value):
        return {1: value}
    return {1 if term == 1 else term: int(factor) for term, factor in value.as_coefficients_dict().items()}


def coefficient(value: Extent, symbol: sympy.Symbol) -> int | None:
    """The coefficient of the symbol in the value, or None if the value is not linear in the symbol."""
    terms = _terms(value)
    return None if any(term != symbol and symbol in symbols_in(term) for term in terms) else terms.get(symbol, 0)


def _combined(first: _Sum, a: int, second: _Sum, b: int) -> _Sum:
    """The sum `a * first + b * second`."""
    totals = {term: a * first.get(term, 0) + b * second.get(term, 0) for term in (*first, *second)}
    return {term: total for term, total in totals.items() if total}


class Facts:
    """The range of each symbol, and the inequalities that hold at one point in a program.

    A proof eliminates the newest symbol first. To prove `n - i - 1 >= 0` in `for i in range(m)` with `m <= n`, it
    replaces `i` with its bound `m - 1`, and then proves `n - m >= 0` in the same way.
    """

    def __init__(self) -> None:
        self._symbols: dict[sympy.Symbol, tuple[int, Interval]] = {}  # The age and the range of each symbol.
        self._known: dict[Any, tuple[_Sum, ...]] = {}  # Sums that are not negative, by their newest term.
        self._intervals: dict[Any, Interval] = {}  # Both caches are valid everywhere, so copies share them.
        self._ranks: dict[Any, tuple[int, int, str]] = {}
        self._related: set[Any] = set()  # The terms that some fact relates to another term.

    @classmethod
    def of(cls, ranges: Mapping[sympy.Symbol, Interval]) -> Facts:
        facts = cls()
        facts._symbols = {symbol: (age, bounds) for age, (symbol, bounds) in enumerate(ranges.items())}
        return facts

    @property
    def ranges(self) -> dict[sympy.Symbol, Interval]:
        """The range of each symbol, starting with the oldest."""
        return {symbol: bounds for symbol, (_, bounds) in sorted(self._symbols.items(), key=lambda item: item[1][0])}

    def copy(self) -> Facts:
        other = copy.copy(self)
        other._known = dict(self._known)
        return other

    def declare(self, name: str, low: int = LEAST, high: int = MOST, is_given: bool = False) -> sympy.Symbol:
        """A new symbol. One that the caller gives has age zero, because it has its value from the start."""
        symbol = sympy.Symbol(name, integer=True)
        self._symbols[symbol] = 0 if is_given else self.count, (max(low, LEAST), min(high, MOST))
        return symbol

    @property
    def count(self) -> int:
        """The age of the next symbol. It is never zero, which is the age of given symbols."""
        return max(1, len(self._symbols))

    def age(self, value: Extent) -> int:
        """The number of symbols that were declared before the value's newest symbol, or -1 for a number."""
        return max((self._symbols[symbol][0] for symbol in symbols_in(value)), default=-1)

    def assume(self, value: Extent) -> None:
        """Note that the value is not negative."""
        if not is_fixed(value) and (newest := self._newest(terms := _terms(value))) is not None:
            self._known[newest] = (terms, *self._known.get(newest, ()))
            if terms.keys() - {1, newest}:
                self._related.add(newest)

    def proves(self, value: Extent) -> bool:
        """Whether the value is certainly not negative."""
        return bool(value >= 0) if is_fixed(value) else self._proves(_terms(value), iter(range(_MOST_STEPS)))

    def proves_gap(self, a: Extent, b: Extent, least: int = 0) -> bool:
        """Whether `a - b` is certainly at least `least`. It avoids building expressions, the main cost of a proof."""
        if (first := self._plain_range(a)) and (second := self._plain_range(b)) and a != b:
            return first[0] - second[1] >= least
        terms = _combined(_combined(_terms(a), 1, _terms(b), -1), 1, {1: least}, -1)
        return self._proves(terms, iter(range(_MOST_STEPS)))

    def _plain_range(self, value: Extent) -> Interval | None:
        """The range of a number, or of a symbol of which only bounds are known, such as a type tag."""
        if type(value) is int:
            return value, value
        if value not in self._symbols or value in self._related:
            return None
        low, high = self._symbols[value][1]
        for fact in self._known.get(value, ()):
            factor, rest = fact[value], fact.get(1, 0)
            low, high = (max(low, -(rest // factor)), high) if factor > 0 else (low, min(high, rest // -factor))
        return low, high

    def interval(self, value: Extent) -> Interval:
        """The least and the greatest value by the ranges of the symbols alone, without the inequalities."""
        if is_fixed(value):
            return int(value), int(value)
        if value not in self._intervals:
            self._intervals[value] = self._symbols[value][1] if value.is_Symbol else self._interval_of_parts(value)
        return self._intervals[value]

    def _interval_of_parts(self, value: sympy.Expr) -> Interval:
        lows, highs = zip(*map(self.interval, value.args))
        if value.is_Add:
            return sum(lows), sum(highs)
        if value.is_Mul or value.is_Pow:
            factors = [(lows[0], highs[0])] * lows[1] if value.is_Pow else list(zip(lows, highs))
            return functools.reduce(_product, factors)
        return (0, max(highs)) if isinstance(value, Broadcast) else (value.of_numbers(*lows), value.of_numbers(*highs))

    def smaller(self, a: Extent, b: Extent) -> Extent:
        if self.proves_gap(b, a):
            return a
        return b if self.proves_gap(a, b) else Smaller(*_ordered(a, b))

    def larger(self, a: Extent, b: Extent) -> Extent:
        if self.proves_gap(b, a):
            return b
        return a if self.proves_gap(a, b) else Larger(*_ordered(a, b))

    @staticmethod
    def quotient(dividend: Extent, divisor: int) -> Extent:
        """The quotient, rounded down, of a dividend that is not negative."""
        terms = _terms(dividend)
        if all(factor % divisor == 0 for term, factor in terms.items() if term != 1):
            return plain(sum(factor // divisor * term for term, factor in terms.items()))
        return Quotient(expanded(dividend), divisor)

    def _newest(self, terms: _Sum) -> Any:
        return max((term for term in terms if type(term) is not int), key=self._rank, default=None)

    def _rank(self, term: sympy.Expr) -> tuple[int, int, str]:
        """The key that orders terms. A term ranks above the terms that it contains."""
        if term not in self._ranks:
            text = term.name if term.is_Symbol else str(term)
            self._ranks[term] = self.age(term), len(text), text
        return self._ranks[term]

    def _proves(self, terms: _Sum, steps: Iterator[int]) -> bool:
        """Prove the sum not negative by replacing its newest term with a bound, until only numbers are left."""
        if sum(factor * self.interval(term)[factor < 0] for term, factor in terms.items()) >= 0:
            return True
        if (term := self._newest(terms)) is None or next(steps, None) is None:
            return False
        factor = terms[term]
        for fact in (*self._known.get(term, ()), *self._bounds(term, factor > 0)):
            if (own := fact[term]) * factor > 0:
                # The sum is an integer, so it is enough that it lies above -1.
                scaled = _combined(_combined(terms, abs(own), fact, -abs(factor)), 1, {1: abs(own) - 1}, 1)
                if self._proves(scaled, steps):
                    return True
        if isinstance(term, Smaller if factor > 0 else Larger | Broadcast):
            return all(self._proves(_combined(terms, 1, _terms(x - term), factor), steps) for x in term.args)
        return False

    def _bounds(self, term: sympy.Expr, is_lower: bool) -> list[_Sum]:
        """The lower or upper bounds that follow from the form of the term."""
        low, high = self.interval(term)
        found = []
        if isinstance(term, Larger if is_lower else Smaller):
            found += [term - x if is_lower else x - term for x in term.args]
        elif isinstance(term, Quotient):
            dividend, divisor = term.args
            found += [divisor * term + divisor - 1 - dividend, term] if is_lower else [dividend - divisor * term]
        elif is_lower and (term.is_Mul or term.is_Pow) and all(map(self.proves, term.args)):
            found.append(term)
        return [{term: 1, 1: -low} if is_lower else {term: -1, 1: high}, *map(_terms, found)]


def _ordered(a: Extent, b: Extent) -> list[Extent]:
    return sorted((expanded(a), expanded(b)), key=sympy.default_sort_key)


def _product(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def size_of(shape: tuple[Extent, ...] | list[Extent]) -> Extent:
    return expanded(math.prod(shape))
