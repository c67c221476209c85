"""Decides which extents of a function's arrays become symbols, so that one binary serves many shapes.

The first call is compiled for its exact sizes. Later builds get a symbol for each size that has changed. After calls
with the shapes (100, 3) and (200, 3), the pattern is (n, 3), and a call with (300, 3) needs no build.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy

from ..interpreter.translation import ArgumentKind, ArrayKind
from ..ir import formulas
from ..ir.integers import Quotient
from ..ir.operations import Check, Compute, Define, IrProgram, extents_of, reads, walk
from ..planning.extents import Extent, dense_strides, is_fixed, symbols_in
from .specialisation import Specialisation

_SMALL = 16  # Kernels specialise on extents up to this.
_LEAST_TYPICAL, _TYPICAL_IF_SHORT = 64, 8
_LARGE_CALL = 1 << 17  # From this many elements on, it is worth a build to plan for short or long axes.
# A free size is at least 2, so it cannot broadcast. Each smaller limit lets a product of more sizes fit 64 bits.
_FREE_SIZES = [range(2, 1 << bits) for bits in (31, 20, 15, 10)]

#: For each extent and stride of the arrays, its value or the symbol that stands for it.
Pattern = tuple[Extent, ...]


@dataclass(frozen=True)
class _StrideOrder:
    """An array's type and the order of its strides, which two arrays must share for one binary to serve both."""

    dtype: Any
    order: tuple[int, ...]  # The axes from the slowest to the fastest.
    signs: tuple[int, ...] | None  # The signs of the strides, or None if the array is dense.
    overlaps_itself: bool = False

    @classmethod
    def of(cls, kind: ArrayKind) -> _StrideOrder:
        axes = tuple(range(len(kind.shape)))
        order = tuple(sorted(axes, key=lambda axis: -abs(kind.strides[axis])))
        for dense in (cls(kind.dtype, axes, None), cls(kind.dtype, order, None)):
            strides = zip(kind.shape, kind.strides, dense.kind(kind.shape).strides)
            if all(extent == 1 or own == wanted for extent, own, wanted in strides):
                return dense
        return cls(kind.dtype, order, tuple(-1 if stride < 0 else 1 for stride in kind.strides), kind.overlaps_itself)

    @property
    def count(self) -> int:
        return len(self.order) * (1 if self.signs is None else 2)

    def numbers(self, kind: ArrayKind) -> tuple[int, ...]:
        """The array's part of a pattern: its extents, and unless it is dense the magnitudes of its strides."""
        return kind.shape if self.signs is None else (*kind.shape, *map(abs, kind.strides))

    def kind(self, numbers: Sequence[Extent]) -> ArrayKind:
        """The inverse of `numbers`, for numbers that may be symbols."""
        shape, magnitudes = tuple(numbers[: len(self.order)]), numbers[len(self.order) :]
        if self.signs is not None:
            steps = tuple(sign * x for sign, x in zip(self.signs, magnitudes))
            return ArrayKind(self.dtype, shape, steps, self.overlaps_itself)
        strides = dict(zip(self.order, dense_strides([shape[axis] for axis in self.order])))
        return ArrayKind(self.dtype, shape, tuple(strides[axis] for axis in range(len(shape))))


class Shapes:
    """The arrays of one call whose sizes no annotation fixes. `free` holds their positions among the kinds."""

    def __init__(self, kinds: Sequence[ArgumentKind], free: Collection[int]) -> None:
        self._kinds = kinds
        arrays = {i: kind for i, kind in enumerate(kinds) if i in free and isinstance(kind, ArrayKind)}
        self._orders = {position: _StrideOrder.of(kind) for position, kind in arrays.items()}
        self.numbers = tuple(x for i, order in self._orders.items() for x in order.numbers(arrays[i]))
        self.is_large = any(math.prod(kind.shape) >= _LARGE_CALL for kind in arrays.values())
        #: Calls of the same family differ only in their extents and strides.
        self.family: Hashable = tuple(self._orders.get(position, kind) for position, kind in enumerate(kinds))

    def kinds(self, pattern: Pattern) -> list[ArgumentKind]:
        """The call's kinds, with the pattern's extents and strides in place of their own."""
        found, start = list(self._kinds), 0
        for position, order in self._orders.items():
            found[position] = order.kind(pattern[start : start + order.count])
            start += order.count
        return found

    def values(self, pattern: Pattern, free: range) -> dict[str, int] | None:
        """The values of the pattern's symbols, or None if the arrays do not fit it."""
        values: dict[str, int] = {}
        for wanted, number in zip(pattern, self.numbers):
            if not is_fixed(wanted) and number in free:
                wanted = values.setdefault(wanted.name, number)
            if wanted != number:
                return None
        return values

    def typical(self, values: Mapping[str, int]) -> dict[str, int]:
        """The sizes to plan for. They are rounded, so that another process is likely to find the binary."""
        rounded = {name: max(_LEAST_TYPICAL, 4 ** (value.bit_length() // 2)) for name, value in values.items()}
        return rounded | {
            name: _TYPICAL_IF_SHORT for name, value in values.items() if self.is_large and value <= _SMALL
        }

    def suits(self, values: Mapping[str, int], typical: Mapping[str, int]) -> bool:
        """Whether a plan that was made for the `typical` sizes suits these.

        A small call takes any plan. A large one needs its short axes planned as short and its long axes as long, since
        that decides which axes get the vectors and the threads.
        """
        is_planned_short = {name: typical[name] == _TYPICAL_IF_SHORT for name in values}
        fits = (n <= _LEAST_TYPICAL if is_planned_short[name] else n > _SMALL for name, n in values.items())
        return not self.is_large or all(fits)


@dataclass
class Family:
    """The sizes for which a function has been compiled, and the specialisation of each pattern."""

    seen: list[tuple[int, ...]] = field(default_factory=list)
    made: list[tuple[Pattern, Specialisation]] = field(default_factory=list)
    free: range = _FREE_SIZES[0]  # The values that a symbol may have.
    #: The positions in a pattern whose values the function must know.
    needed: set[int] = field(default_factory=set)

    def proposal(self, numbers: Sequence[int]) -> Pattern:
        """The next pattern to try.

        In the first symbolic pattern, the numbers that have changed become symbols, and numbers that were always equal
        share one. If a call does not fit that, all other large numbers become symbols too, and each gets its own.
        """
        symbols: dict[Hashable, sympy.Symbol] = {}
        pattern = []
        is_second = any(not all(map(is_fixed, pattern)) for pattern, _ in self.made)
        for place, values in enumerate(zip(*self.seen, numbers)):
            varies = len(set(values)) > 1 or (is_second and values[-1] > _SMALL)
            is_free = varies and values[-1] in self.free and place not in self.needed
            symbol = sympy.Symbol(f"__ln_size{place}", integer=True)
            pattern.append(symbols.setdefault(place if is_second else values, symbol) if is_free else values[-1])
        return tuple(pattern)

    def with_fixed_repeats(self, pattern: Pattern, numbers: Sequence[int], program: IrProgram) -> Pattern:
        """Fix the sizes that have never changed, if their quotient says how often an array is repeated.

        An example is `k.repeat(heads // key_heads, axis=1)` in attention. Folding removes that copy only if it knows
        that the division leaves no remainder.
        """
        changed = {x for x, *values in zip(pattern, numbers, *self.seen) if len(set(values)) > 1}
        fixed = set(_divided_for_repeats(program)) - changed
        return tuple(number if x in fixed else x for x, number in zip(pattern, numbers))

    def narrow(self, values: Collection[int]) -> bool:
        """Lower the limit on a symbol's value, unless that would exclude one of these values."""
        narrower = [free for free in _FREE_SIZES if max(values) < free.stop < self.free.stop]
        self.free = next(iter(narrower), self.free)
        return bool(narrower)

    def require(self, pattern: Pattern, names: Collection[str]) -> None:
        """Note that the function needs the values of these symbols, so that their places stay fixed."""
        self.needed |= {place for place, x in enumerate(pattern) if not is_fixed(x) and x.name in names}


def with_required_equalities(pattern: Pattern, values: Mapping[str, int], program: IrProgram) -> Pattern:
    """Merge two symbols that the program checks for equality and that are equal now, so that loops can fuse."""
    pending = [operation.condition for operation in walk(program.body) if isinstance(operation, Check)]
    same = {symbol: symbol for symbol in pattern if not is_fixed(symbol)}
    while pending:
        if not isinstance(condition := pending.pop(), formulas.Apply):
            continue
        if condition.operation == "logical_and":
            pending += condition.arguments
        elif condition.operation == "equal":
            first, second = (same.get(getattr(side, "value", None)) for side in condition.arguments)
            if first and second and values[first.name] == values[second.name]:
                same = {symbol: first if kept == second else kept for symbol, kept in same.items()}
    return tuple(same.get(x, x) for x in pattern)


def _divided_for_repeats(program: IrProgram) -> Iterator[sympy.Symbol]:
    """The symbols in the quotients that say how often a plain copy repeats its source."""
    quotients: dict[sympy.Symbol, Define] = {}
    for operation in walk(program.body):
        if isinstance(operation, Define) and formulas.applies(operation.formula, "floor_divide"):
            quotients[operation.symbol] = operation
        elif isinstance(operation, Compute) and isinstance(operation.formula, formulas.Load):
            (source,) = reads(operation)
            axes = zip(operation.target.shape, source.shape, source.strides)
            for count in (n for n, own, stride in axes if (own == 1 or stride == 0) and not is_fixed(n)):
                defined = (x for symbol in symbols_in(count) & quotients.keys() for x in extents_of(quotients[symbol]))
                yield from (symbol for x in (*count.atoms(Quotient), *defined) for symbol in symbols_in(x))
