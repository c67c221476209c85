"""Brings attention masks into one form, however they were written.

`simplified` turns arithmetic on a mask into a `where` between two constants. `conjuncts` and `inequalities` then split
its condition into linear bounds, such as those of a causal or a sliding window.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from . import arithmetic
from .formulas import (
    BOOL,
    INDEX,
    TRUE,
    Apply,
    Constant,
    Formula,
    cast,
    conjunction,
    disjunction,
    integer,
    negation,
    same_type,
)

_OPPOSITE = {"less": "greater_equal", "less_equal": "greater", "greater": "less_equal", "greater_equal": "less"}
_CONNECTIVES = {"bitwise_and": conjunction, "logical_and": conjunction, "multiply": conjunction}
_CONNECTIVES |= {"bitwise_or": disjunction, "logical_or": disjunction, "add": disjunction}
_LARGEST_CONSTANT = 2**60  # Sums of a few of these do not wrap.

#: A linear sum of int64 formulas, as the coefficient of each. The key None holds the constant.
Terms = dict[Formula | None, int]


class TwoValued(NamedTuple):
    """A formula that has only two values, as `where(condition, chosen, other)`."""

    condition: Formula
    chosen: Constant
    other: Constant

    @classmethod
    def of(cls, formula: Formula) -> TwoValued | None:
        match formula:
            case Constant():
                return cls(TRUE, formula, formula)
            case Apply("where", (condition, Constant() as chosen, Constant() as other)):
                return cls(condition, chosen, other)
            case Apply("logical_not", (condition,)) if condition.dtype == BOOL:
                return cls(condition, Constant.of(False, BOOL), TRUE)
        return cls(formula, TRUE, Constant.of(False, BOOL)) if formula.dtype == BOOL else None

    @property
    def formula(self) -> Formula:
        if self.chosen == self.other or isinstance(self.condition, Constant):
            return self.chosen if self.condition == TRUE else self.other
        if self.chosen.dtype == BOOL:
            return self.condition if self.chosen == TRUE else negation(self.condition)
        return same_type("where", *self)


def simplified(formula: Formula) -> Formula:
    """An equal formula in which each part with only two values, such as `(1 - tri) * -1e9`, is one `where`."""
    done: dict[int, Formula] = {}

    def visit(part: Formula) -> Formula:
        if isinstance(part, Apply) and id(part) not in done:
            done[id(part)] = _as_two_valued(Apply(part.operation, tuple(map(visit, part.arguments)), part.dtype))
        return done.get(id(part), part)

    return visit(formula)


def _as_two_valued(part: Apply) -> Formula:
    """Fold an operation on two-valued arguments by its truth table, if they have at most two conditions in all."""
    if part.operation == "where" and isinstance(part.arguments[0], Constant):
        return part.arguments[1 if part.arguments[0] == TRUE else 2]
    choices = list(filter(None, map(TwoValued.of, part.arguments)))
    conditions = list(dict.fromkeys(x.condition for x in choices if x.condition != TRUE))
    if len(choices) < len(part.arguments) or len(conditions) > 2:
        return part
    first, second = [*conditions, TRUE, TRUE][:2]

    def value(*holds: bool) -> Constant:
        picked = (x.chosen if holds[x.condition != first] else x.other for x in choices)
        with np.errstate(all="ignore"):
            found = arithmetic.apply(part.operation, [np.asarray(x.value) for x in picked], part.dtype)
        return Constant.of(found, part.dtype)

    table = {(a, b): value(a, b) for a in (True, False) for b in (True, False)}
    if len(conditions) < 2:
        return TwoValued(first, table[True, True], table[False, True]).formula
    (usual, count), *_ = collections.Counter(table.values()).most_common()
    if count != 3:
        return usual if count == 4 else part
    ((a, b), odd), *_ = (entry for entry in table.items() if entry[1] != usual)
    return TwoValued(
        conjunction(first if a else negation(first), second if b else negation(second)), odd, usual
    ).formula


def conjuncts(condition: Formula, holds: bool = True) -> Iterator[tuple[Formula, bool]]:
    """Split a condition into pairs `(part, value)`. It equals `holds` exactly if each part equals its value."""
    if isinstance(condition, Apply) and condition.arguments[0].dtype == BOOL:
        if condition.operation in ("logical_not", "invert"):
            yield from conjuncts(condition.arguments[0], not holds)
            return
        if _CONNECTIVES.get(condition.operation) is (conjunction if holds else disjunction):
            yield from (found for argument in condition.arguments for found in conjuncts(argument, holds))
            return
    yield condition, holds


def inequalities(condition: Formula, holds: bool) -> list[Terms] | None:
    """Linear sums that are all at most 0 exactly if a comparison of integers equals `holds`, or None.

    For example, `abs(i - j) < 4` gives `i - j - 3` and `j - i - 3`. The sums are assumed not to wrap.
    """
    if not isinstance(condition, Apply) or condition.operation not in _OPPOSITE:
        return None
    relation = condition.operation if holds else _OPPOSITE[condition.operation]
    small, large = condition.arguments[:: 1 if relation.startswith("less") else -1]
    if not _is_index(small):
        return None
    match small:
        case Apply("absolute", (inner,)):
            sides = [inner, same_type("negative", inner)]
        case _:
            sides = [small]
    found = [_sum(_terms(side, 1), _terms(large, -1), {None: int(not relation.endswith("equal"))}) for side in sides]
    return found if all(abs(x) < _LARGEST_CONSTANT for terms in found for x in terms.values()) else None


def total_of(terms: Terms, sign: int = 1) -> Formula:
    """The sum of the terms, times `sign`, as a formula."""
    found = integer(sign * terms.get(None, 0))
    for term, coefficient in terms.items():
        if term is not None:
            found = same_type("add", found, same_type("multiply", integer(sign * coefficient), cast(term, INDEX)))
    return found


def _is_index(formula: Formula) -> bool:
    return formula.dtype.kind == "i" and formula.dtype.itemsize >= 4


def _terms(formula: Formula, scale: int) -> Terms:
    match formula:
        case Constant():
            return {None: scale * int(formula.value)}
        case Apply("cast", (inner,)) if _is_index(inner):
            return _terms(inner, scale)
        case Apply("negative", (inner,)):
            return _terms(inner, -scale)
        case Apply("add" | "subtract", (a, b)):
            return _sum(_terms(a, scale), _terms(b, scale if formula.operation == "add" else -scale))
        case Apply("multiply", (Constant() as factor, inner) | (inner, Constant() as factor)):
            return _terms(inner, scale * int(factor.value))
    return {formula: scale}


def _sum(*parts: Terms) -> Terms:
    found: Terms = collections.defaultdict(int)
    for terms in parts:
        for term, coefficient in terms.items():
            found[term] += coefficient
    return {term: coefficient for term, coefficient in found.items() if coefficient}
