"""Recognises a bias followed by ReLU or GELU in a formula, however its arithmetic is arranged."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import sympy

from ...ir.formulas import Apply, Constant, Formula
from ...planning.activations import GELU_CUBIC, GELU_SCALE
from ...planning.dtypes import accumulator
from ...sdfg.printing import parts_of
from .sums import as_sum

PRODUCT, VECTOR = "product", "vector"  # The sources that a layer's formula loads.

_MOST_OPERATIONS = 64
_X, _MAXIMUM, _TANH = sympy.Symbol("x"), sympy.Function("maximum"), sympy.Function("tanh")
_OPERATIONS = {
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv},
    **{"negative": operator.neg, "square": lambda x: x**2, "maximum": _MAXIMUM, "tanh": _TANH},
    "power": lambda x, exponent: x**exponent if exponent in (2, 3) else None,
}


@dataclass(frozen=True)
class Layer:
    """`activation(scale * product + vector)`."""

    scale: float
    has_bias: bool
    activation: str | None


def as_layer(formula: Formula) -> Layer | None:
    """Read a formula of PRODUCT and VECTOR as a layer, or return None if it is not one."""
    if not isinstance(formula, Apply) or formula.size > _MOST_OPERATIONS:
        return None
    return _as_layer(formula)


@functools.lru_cache(maxsize=256)
def _as_layer(formula: Formula) -> Layer | None:
    parts = parts_of(formula)
    may_activate = any(isinstance(part, Apply) and part.operation in ("maximum", "tanh") for part in parts)
    for argument in parts if may_activate else [formula]:
        terms = as_sum(argument) or {}
        if PRODUCT in terms and terms.get(VECTOR, 1) == 1:
            activation = _name(_value(formula, argument), formula.dtype)
            if activation or (argument is formula and VECTOR in terms):
                return Layer(terms[PRODUCT].real, VECTOR in terms, activation)
    return None


def _value(formula: Formula, argument: Formula) -> Any:
    """A formula as a SymPy function of its part `argument`, or None if it also depends on anything else."""
    if formula == argument:
        return _X
    if isinstance(formula, Constant):
        return sympy.Rational(float(formula.value)) if np.isfinite(formula.value) else None
    if not isinstance(formula, Apply) or formula.operation not in _OPERATIONS:
        return None
    values = [_value(x, argument) for x in formula.arguments]
    value = None if None in values else _OPERATIONS[formula.operation](*values)
    # Steps that cancel in algebra, as in `x + c - c`, still round or give NaN, so they must not be dropped.
    cancels = value is not None and (value == _X or value.is_number) and not all(x.is_number for x in values)
    return None if cancels else value


def _name(value: Any, dtype: np.dtype) -> str | None:
    """The name of the activation that a SymPy function of x equals, or None."""
    if value in (_MAXIMUM(_X, 0), _MAXIMUM(0, _X)):
        return "relu"
    match list(value.atoms(_TANH)) if value is not None else []:
        case [tanh] if sympy.expand(value.xreplace({tanh: (t := sympy.Dummy())}) - _X * (1 + t) / 2) == 0:
            inner = sympy.expand(tanh.args[0])
            linear, cubic = inner.coeff(_X, 1), inner.coeff(_X, 3)
            if linear.is_number and cubic.is_number and sympy.expand(inner - linear * _X - cubic * _X**3) == 0:
                found, wanted = [complex(linear), complex(cubic)], [GELU_SCALE, GELU_SCALE * GELU_CUBIC]
                tolerance = max(4 * float(np.finfo(accumulator(dtype)).eps), float(ml_dtypes.finfo(dtype).eps))
                return "gelu" if np.allclose(found, wanted, tolerance, 0) else None
    return None
