"""Reads a traced formula as a softmax.

Suppose that each weight is `exp(score)` times numbers that are the same for a whole row. Then it is also its *term*,
`exp(score - maximum)`, times the weight of the greatest score. So substituting the maximum for the score in the
weight's formula gives the factor of the row. For example, `exp(x) / sum(exp(x))` gives `exp(maximum) / (total *
exp(maximum))`. This works however the softmax is written, and overflows where NumPy does.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....ir.formulas import Apply, Constant, Formula, Load, cast, integer, same_type, sources, test, where
from ....planning.attention import MAXIMUM, TOTAL
from ....planning.dtypes import REAL_FLOATS, accumulator, can_cast
from ....planning.extents import Extent, is_fixed
from .indices import KEYS
from .tracing import ArrayElement, AxisPosition, Reduced, Scores, Unfit, WeightedSum

# SciPy's logsumexp counts the greatest scores, and sums the other terms.
_TIES, _OTHERS = "ties", "others"


class Softmax:
    """The score and the factor of an Attention whose result is `formula`."""

    def __init__(self, formula: Formula, keys: Extent) -> None:
        weighted_sum = [source for source in sources(formula) if isinstance(source, WeightedSum)]
        if len(weighted_sum) != 1:
            raise Unfit
        self.weighted_sum, self._is_empty = weighted_sum[0], test("equal", integer(keys), integer(0))
        if (score := next(_scores(self.weighted_sum.weights), None)) is None:
            raise Unfit
        self.score = score
        if self.score.dtype not in REAL_FLOATS or any(isinstance(x, Reduced) for x in sources(self.score)):
            raise Unfit
        self._maximum, self._total = Load(MAXIMUM, self.score.dtype), Load(TOTAL, accumulator(self.score.dtype))
        self.may_be_empty = not is_fixed(keys) and all(x.may_be_empty for x in _reductions(self.weighted_sum.weights))
        while isinstance(formula, Apply) and formula.operation == "cast" and formula.dtype in REAL_FLOATS:
            formula = formula.arguments[0]
        factor = self._scaling(formula)
        if TOTAL not in sources(factor) or {_TIES, _OTHERS} & {*sources(factor)}:
            raise Unfit
        self.factor: Formula | None = factor
        # Libraries divide by the total, so state a factor only for a row without keys, if there can be one.
        if self._power_of_total(factor) == -1:
            usual = same_type("reciprocal", self._total)
            self.factor = where(self._is_empty, cast(factor, usual.dtype), usual) if self.may_be_empty else None

    def _scaling(self, formula: Formula) -> Formula:
        """The row's factor f, where `formula` is f times the terms, or f times their product with the values."""
        if formula.dtype not in REAL_FLOATS:
            raise Unfit
        match formula:
            case Load(WeightedSum(weights)):
                return self._unless_empty(cast(self._scaling(weights), formula.dtype))
            case Apply("exp", (exponent,)):
                return same_type("exp", self._at_maximum(exponent))
            case Apply("cast", (inner,)):
                return cast(self._scaling(inner), formula.dtype)
            case Apply("multiply" | "divide", (inner, number)) if _is_of_row(number):
                return same_type(formula.operation, self._scaling(inner), self._of_row(number))
            case Apply("multiply", (number, inner)) if _is_of_row(number):
                return same_type("multiply", self._of_row(number), self._scaling(inner))
        raise Unfit

    def _at_maximum(self, exponent: Formula) -> Formula:
        """The value at the greatest score of an exponent that is the score plus numbers of the row."""
        if exponent == self.score:
            return self._maximum
        match exponent:
            case Apply("cast", (inner,)) if exponent.dtype in REAL_FLOATS:
                return cast(self._at_maximum(inner), exponent.dtype)
            case Apply("add" | "subtract", (inner, number)) if _is_of_row(number):
                return same_type(exponent.operation, self._at_maximum(inner), self._of_row(number))
            case Apply("add", (number, inner)) if _is_of_row(number):
                return same_type("add", self._of_row(number), self._at_maximum(inner))
        raise Unfit

    def _of_row(self, formula: Formula) -> Formula:
        """Rewrite a number of the row, so that its reductions become expressions in the maximum and the total."""
        if isinstance(formula, Load) and isinstance(formula.source, Reduced):
            return self._reduced(formula.source, formula.dtype)
        if not isinstance(formula, Apply):
            return formula
        found = Apply(formula.operation, tuple(map(self._of_row, formula.arguments)), formula.dtype)
        ties, others = Load(_TIES, found.dtype), Load(_OTHERS, found.dtype)
        if found == same_type("add", same_type("log1p", same_type("divide", others, ties)), same_type("log", ties)):
            return same_type("log", cast(self._total, found.dtype))
        match found:
            case Apply("maximum", (Constant() as least, number) | (number, Constant() as least)) if (
                least.value == -np.inf
            ):
                return number
        return found

    def _reduced(self, reduced: Reduced, dtype: np.dtype) -> Formula:
        """Express one reduction over the keys by the maximum and the total, or by one of SciPy's two sums."""
        terms = reduced.formula
        if reduced.reducer == "max" and _unwidened(terms) == self.score:
            return cast(self._maximum, dtype)
        if reduced.reducer != "sum":
            raise Unfit
        if isinstance(terms, Apply) and terms.operation == "multiply" and terms.arguments[1] == Constant.of(1, dtype):
            match terms.arguments[0]:
                case Apply("cast", (Apply("equal", (score, top)),)) if self._are_score_and_maximum(score, top):
                    return Load(_TIES, dtype)
                case Apply("where", (Apply("equal", (score, top)), zero, term)) if self._are_score_and_maximum(
                    score, top
                ):
                    if zero == Constant.of(0, dtype) and term == same_type("exp", same_type("subtract", score, top)):
                        return Load(_OTHERS, dtype)
        wide = accumulator(dtype)
        total = same_type("multiply", cast(self._total, wide), cast(self._scaling(terms), wide))
        return self._unless_empty(cast(total, dtype))

    def _are_score_and_maximum(self, score: Formula, top: Formula) -> bool:
        return _unwidened(score) == self.score and _is_of_row(top) and _unwidened(self._of_row(top)) == self._maximum

    def _unless_empty(self, factor: Formula) -> Formula:
        """Make a factor 0 if there are no keys, since a sum of no terms is 0 whatever would have multiplied them."""
        return where(self._is_empty, Constant.of(0, factor.dtype), factor) if self.may_be_empty else factor

    def _power_of_total(self, formula: Formula) -> int | None:
        """The exponent n if a formula equals `total ** n` apart from rounding, and else None."""
        match formula:
            case Load() if formula == self._total:
                return 1
            case Constant() if formula.value == 1:
                return 0
            case Apply("exp", (exponent,)):
                gap = _unwidened(exponent)
                is_gap = isinstance(gap, Apply) and gap.operation == "subtract"
                return 0 if is_gap and {*map(_unwidened, getattr(gap, "arguments", ()))} == {self._maximum} else None
            case Apply("cast", (inner,)) if formula.dtype in REAL_FLOATS:
                return self._power_of_total(inner)
            case Apply("where", (condition, _, inner)) if condition == self._is_empty:
                return self._power_of_total(inner)
            case Apply("reciprocal", (inner,)):
                return (power := self._power_of_total(inner)) and -power
            case Apply("multiply" | "divide", (first, second)):
                a, b = self._power_of_total(first), self._power_of_total(second)
                return None if a is None or b is None else a + b if formula.operation == "multiply" else a - b
        return None


def _scores(formula: Formula, is_exponent: bool = False) -> Iterator[Formula]:
    """The candidates for the score: what is left of an exponent of the weights without the reductions that shift it."""
    if is_exponent and not any(_reductions(formula)):
        yield _unwidened(formula)
    elif isinstance(formula, Apply):
        for argument in (x for x in formula.arguments if not _is_of_row(x)):
            yield from _scores(argument, is_exponent or formula.operation == "exp")


def _reductions(formula: Formula) -> Iterator[Reduced]:
    for source in sources(formula):
        if isinstance(source, Reduced):
            yield from (source, *_reductions(source.formula))


def _is_of_row(formula: Formula) -> bool:
    """Whether a formula is a *number of the row*, which is the same for all keys."""
    return not any(
        isinstance(x, Scores | WeightedSum)
        or x == AxisPosition(KEYS)
        or (isinstance(x, ArrayElement) and KEYS in x.strides)
        for x in sources(formula)
    )


def _unwidened(formula: Formula) -> Formula:
    """A formula without its outer casts that lose nothing."""
    match formula:
        case Apply("cast", (inner,)) if inner.dtype in REAL_FLOATS and can_cast(inner.dtype, formula.dtype):
            return _unwidened(inner)
    return formula
