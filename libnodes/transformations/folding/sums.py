"""Reads a formula as a sum of its loads, each times a number."""

from __future__ import annotations

from collections.abc import Hashable

from ...ir.formulas import Apply, Constant, Formula, Load
from ...sdfg.printing import parts_of

Sum = dict[Hashable, complex]  # The coefficient of each source.

_MOST_PARTS = 16


def as_sum(formula: Formula) -> Sum | None:
    """The coefficient of each source, or None unless the formula is such a sum with each source once and no cast.

    A symbol does not count as a coefficient, since it may be zero.
    """
    return _read(formula) if len(parts_of(formula)) <= _MOST_PARTS else None


def _read(formula: Formula) -> Sum | None:
    match formula:
        case Load(source):
            return {source: 1}
        case Apply("negative", (x,)):
            return _scaled(x, -1)
        case Apply("multiply", (Constant() as number, x) | (x, Constant() as number)):
            return _scaled(x, _value(number))
        case Apply("divide", (x, Constant() as number)) if number.value != 0:
            return _scaled(x, 1 / _value(number))
        case Apply("add" | "subtract" as operation, (x, y)):
            first, second = _read(x), _scaled(y, 1 if operation == "add" else -1)
            return first | second if first and second and first.keys().isdisjoint(second) else None
    return None


def _scaled(formula: Formula, factor: complex) -> Sum | None:
    """A sum times a factor. Several terms are never scaled up, since they may overflow where their sum does not."""
    terms = _read(formula)
    if not terms or (len(terms) > 1 and abs(factor) > 1):
        return None
    return {source: coefficient * factor for source, coefficient in terms.items()}


def _value(number: Constant) -> complex:
    value = complex(number.value)
    return value if value.imag else value.real
