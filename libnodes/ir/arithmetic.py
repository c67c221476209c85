"""Evaluates a formula with NumPy. This defines what each scalar operation means."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..planning.dtypes import BFLOAT16
from .formulas import UFUNCS, Apply, Constant, Formula, Leaf


def evaluate(formula: Formula, value_of: Callable[[Leaf], Any]) -> np.ndarray:
    """Compute the formula. `value_of` gives an array or a number for each leaf that is not a constant.

    The values of the leaves are broadcast against each other.
    """
    done: dict[int, np.ndarray] = {}

    def visit(part: Formula) -> np.ndarray:
        if not isinstance(part, Apply):
            return np.asarray(part.value if isinstance(part, Constant) else value_of(part), part.dtype)
        if id(part) not in done:
            done[id(part)] = apply(part.operation, [visit(argument) for argument in part.arguments], part.dtype)
        return done[id(part)]

    with np.errstate(all="ignore"):
        return visit(formula)


def apply(operation: str, arguments: list[np.ndarray], dtype: np.dtype) -> np.ndarray:
    if operation == "cast":
        return arguments[0].astype(dtype)
    if operation == "bitcast":
        return arguments[0].view(dtype)
    if operation not in ("nextafter", "spacing"):
        arguments = [x.astype(np.float32) if x.dtype == BFLOAT16 else x for x in arguments]
    function = _OWN.get(operation) or (operation in UFUNCS and getattr(np, operation))
    if not function:
        raise ValueError(f"a formula has no operation {operation!r}")
    return np.asarray(function(*arguments)).astype(dtype, copy=False)


def _power(base: np.ndarray, exponent: np.ndarray) -> Any:
    if exponent.dtype.kind != "i":
        return np.power(base, exponent)
    return np.where(exponent < 0, 0, np.power(base, np.maximum(exponent, 0)))


def _complex(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def _from_math(function: Callable[[float], float], otherwise: Callable[[float], float]) -> Any:
    """Vectorise a function of `math`. Where Python raises, `otherwise` gives the special value that C returns."""

    def element(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return otherwise(x)

    return np.vectorize(element, [float])


def _overflows(exact: Callable[[int, int], int]) -> Any:
    return np.vectorize(lambda a, b: not -(2**63) <= exact(int(a), int(b)) < 2**63, [bool])


_OWN: dict[str, Any] = {
    "power": _power,
    "where": np.where,
    "real": np.real,
    "imag": np.imag,
    "complex": _complex,
    "mantissa": lambda x: np.frexp(x)[0],
    "exponent": lambda x: np.frexp(x)[1],
    "erf": np.vectorize(math.erf, [float]),
    "erfc": np.vectorize(math.erfc, [float]),
    "gamma": _from_math(math.gamma, lambda x: math.nan if x <= -1 else math.copysign(math.inf, x)),
    "lgamma": _from_math(math.lgamma, lambda x: math.inf),
    "ratio": np.vectorize(lambda a, b: int(a) / int(b) if b else np.divide(a, b), [float]),
    "add_overflows": _overflows(operator.add),
    "subtract_overflows": _overflows(operator.sub),
    "multiply_overflows": _overflows(operator.mul),
    "power_overflows": _overflows(lambda base, exponent: base ** min(max(exponent, 0), 64)),
}
