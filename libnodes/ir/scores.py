"""Analyses the formula that turns attention's product `q @ k.T` into scores: its scale, bias, mask and bounds."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..planning.attention import PRODUCT, SimpleScore
from ..planning.dtypes import REAL_FLOATS, can_cast
from ..planning.steps import Strided
from .bounds import REAL, Interval, bounds
from .formulas import (
    FALSE,
    TRUE,
    Apply,
    Constant,
    Formula,
    Leaf,
    Load,
    Position,
    cast,
    conjunction,
    leaves,
    negation,
    same_type,
    sources,
    test,
)
from .masks import TwoValued, conjuncts, inequalities, simplified, total_of


@dataclass(frozen=True)
class _Scaled:
    """A SimpleScore whose mask may be any condition."""

    scale: Formula
    bias: str | None = None
    visible: Formula = TRUE
    fill: Constant | None = None
    adds_fill: bool = False

    def masked(self, visible: Formula, fill: Constant, adds_fill: bool) -> _Scaled | None:
        """This score with one more mask, or None if the two masks cannot share one fill.

        Where both hide an element, two added fills would add up, so an added fill must be minus infinity.
        """
        is_repeated = (self.fill, self.adds_fill) == (fill, adds_fill) and (not adds_fill or fill.value == -math.inf)
        if (self.fill and not is_repeated) or not float(fill.value) < math.inf:
            return None
        return replace(self, visible=conjunction(self.visible, visible), fill=fill, adds_fill=adds_fill)


class Score:
    """The formula of the scores. Its axes are `batch` batch axes, then the queries' rows, then the keys."""

    def __init__(self, formula: Formula, operands: Mapping[str, Strided], batch: int) -> None:
        self.formula, self._operands = simplified(formula), operands
        self._row, self._key = Position(batch), Position(batch + 1)
        self._scaled = self._as_scaled(self.formula)

    @functools.cached_property
    def simple(self) -> SimpleScore | None:
        """The formula as a scale, a bias, a mask array and a band of diagonals, or None if it has another form."""
        if not (scaled := self._scaled):
            return None
        fill = float(scaled.fill.value) if scaled.fill else None
        found = SimpleScore(simplified(scaled.scale), scaled.bias, fill=fill, adds_fill=scaled.adds_fill)
        for condition, holds in conjuncts(scaled.visible) if scaled.fill else ():
            if isinstance(condition, Load) and found.mask is None:
                found = replace(found, mask=condition.source, hides=not holds)
                continue
            if (sums := inequalities(condition, holds)) is None:
                return None
            for terms in sums:
                sign = terms.pop(self._key, 0)
                if abs(sign) != 1 or terms.pop(self._row, 0) != -sign:
                    return None
                if not self._is_uniform(limit := total_of(terms, -sign)):
                    return None
                if sign > 0:
                    found = replace(found, upper=_tighter("minimum", found.upper, limit))
                else:
                    found = replace(found, lower=_tighter("maximum", found.lower, limit))
        return found

    @property
    def ceiling(self) -> Formula:
        """An upper bound of the scores in a tile, as a formula of the least and greatest value of each leaf there."""
        return bounds(self.formula, self._interval).high

    @property
    def is_open(self) -> Formula:
        """A condition over the same leaves as `ceiling`: the score is `simple`, and a whole tile is visible."""
        if not (self._scaled and self.simple):
            return FALSE
        visible = self._scaled.visible
        return TRUE if visible == TRUE else test("equal", bounds(visible, self._interval).low, Constant.of(1, REAL))

    def _interval(self, leaf: Leaf) -> Interval | None:
        """The bounds of a leaf that varies within a tile, as loads of `<name>_low` and `<name>_high`."""
        if isinstance(leaf, Load) and (leaf.source == PRODUCT or {"i", "j"} & {*self._operands[leaf.source].strides}):
            name = leaf.source
        elif leaf in (self._row, self._key):
            name = "i" if leaf == self._row else "j"
        else:
            return None
        return Interval(Load(f"{name}_low", REAL), Load(f"{name}_high", REAL))

    def _as_scaled(self, formula: Formula) -> _Scaled | None:
        """Match the formula, from the product outwards, as a scaling, a bias and masks. Returns None on a mismatch."""
        if formula.dtype not in REAL_FLOATS or not _has_product(formula):
            return None
        if not isinstance(formula, Apply):
            return _Scaled(Constant.of(1, REAL))
        inner, *others = sorted(formula.arguments, key=lambda argument: not _has_product(argument))
        found = None if any(map(_has_product, others)) else self._as_scaled(inner)
        if not found:
            return None
        is_first = inner is formula.arguments[0]
        match formula.operation, others:
            case "cast", []:  # An added fill or bias has been rounded in the narrower type.
                is_rounded = found.adds_fill or found.bias
                return None if is_rounded else replace(found, fill=found.fill and _constant(found.fill, formula.dtype))
            case "multiply" | "divide", [number] if is_first or formula.operation == "multiply":
                return self._rescaled(found, formula.operation, number)
            case "add", [addend]:
                return _with_addend(found, addend)
            case "subtract", [addend] if is_first:
                return _with_addend(found, simplified(same_type("negative", addend)))
            case "where", [condition, Constant() as fill]:
                return found.masked(condition if inner is formula.arguments[1] else negation(condition), fill, False)
        return None

    def _rescaled(self, found: _Scaled, operation: str, number: Formula) -> _Scaled | None:
        if found.bias or found.adds_fill or not self._is_uniform(number):
            return None
        scaled = replace(found, scale=same_type(operation, found.scale, cast(number, REAL)))
        if not found.fill:
            return scaled
        fill = simplified(same_type(operation, found.fill, number))
        return replace(scaled, fill=fill) if isinstance(fill, Constant) and float(fill.value) < math.inf else None

    def _is_uniform(self, formula: Formula) -> bool:
        """Whether the formula has one value for all the scores."""
        varying = (x for x in leaves(formula) if isinstance(x, Position | Load))
        return all(
            isinstance(x, Load) and x.source != PRODUCT and not self._operands[x.source].strides for x in varying
        )


def _with_addend(found: _Scaled, addend: Formula) -> _Scaled | None:
    """The score plus a term, which must be a bias array or a mask of zeros and one other constant."""
    if choice := TwoValued.of(addend):
        condition, chosen, other = choice
        if chosen.value == 0:
            return found if other.value == 0 else found.masked(condition, other, True)
        return found.masked(negation(condition), chosen, True) if other.value == 0 else None
    if isinstance(addend, Apply) and addend.operation == "cast" and can_cast(addend.arguments[0].dtype, addend.dtype):
        addend = addend.arguments[0]
    is_bias = isinstance(addend, Load) and addend.dtype in REAL_FLOATS and not found.bias
    may_follow = not found.fill or (found.adds_fill and found.fill.value == -math.inf)
    return replace(found, bias=sources(addend)[0]) if is_bias and may_follow else None


def _has_product(formula: Formula) -> bool:
    return PRODUCT in sources(formula)


def _constant(number: Constant, dtype: np.dtype) -> Constant:
    return Constant.of(number.value, dtype)


def _tighter(operation: str, old: Formula | None, new: Formula) -> Formula:
    return simplified(new if old is None else same_type(operation, old, new))
