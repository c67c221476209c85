"""Scalars as formulas, and the conversions in which NumPy or Python checks their range."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import sympy

from ..ir import formulas
from ..ir.builder import Builder, as_extent
from ..ir.formulas import BOOL, INDEX, Constant, Formula, cast, conjunction, same_type, test
from ..ir.integers import LEAST, MOST
from ..planning.dtypes import ALL_TYPES
from ..planning.extents import Extent, plain
from .values import PYTHON_NUMBERS, Array, Scalar

REAL, COMPLEX = np.dtype(np.float64), np.dtype(np.complex128)
TOO_LARGE = "a Python integer does not fit 64 bits, which is the limit in compiled code; use a float, or np.uint64"


class HoldsObjects(NotImplementedError):
    """Raised where NumPy would make an array of Python objects."""


def supported(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "O":
        raise HoldsObjects("an array of Python objects is not supported; use numbers")
    if dtype not in ALL_TYPES:
        raise NotImplementedError(f"the type {dtype} is not supported")
    return dtype


def formula_of(value: Any) -> Formula:
    """A scalar as a formula of its own type. A Python number becomes a bool, int64, float64 or complex128."""
    if isinstance(value, Scalar):
        return value.formula
    if isinstance(value, sympy.Basic):
        return formulas.integer(value)
    if isinstance(value, np.generic):
        return Constant.of(value, supported(value.dtype))
    if isinstance(value, int) and not LEAST <= value <= MOST:
        raise OverflowError(TOO_LARGE)
    if type(value) is int:
        return formulas.integer(value)
    return Constant.of(value, np.dtype(next(kind for kind in PYTHON_NUMBERS if isinstance(value, kind))))


def extent_of(builder: Builder, value: Any) -> Extent:
    """The result of `operator.index`, as an extent."""
    if isinstance(value, sympy.Basic):
        return plain(value)
    if not isinstance(value, Scalar | Array):
        return operator.index(value)
    if value.ndim:
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    if value.dtype.kind not in ("biu" if getattr(value, "is_weak", False) else "iu"):
        name = value.type.__name__ if isinstance(value, Scalar) else value.dtype
        raise TypeError(f"'{name}' object cannot be interpreted as an integer")
    formula = value.formula if isinstance(value, Scalar) else builder.variable(value.element)
    low, high = (0, 1) if value.dtype == BOOL else (np.iinfo(value.dtype).min, np.iinfo(value.dtype).max)
    if high > MOST:  # No array is that long, so the nearest int64 selects the same, or fails the same way.
        formula = same_type("minimum", formula, Constant.of(MOST, value.dtype))
    return builder.symbol(cast(formula, INDEX), low, high)


def truth_of(builder: Builder, formula: Formula) -> Formula:
    if (extent := as_extent(formula)) is not None:
        return builder.compare("not_equal", extent, 0)
    return cast(formula, BOOL)


def checked_cast(builder: Builder, value: Any, dtype: np.dtype) -> Formula:
    """Convert as NumPy converts a Python number, which raises if the type cannot hold it."""
    if not isinstance(value, Scalar):
        with np.errstate(all="ignore"):
            return Constant.of(np.array([value], dtype)[0], dtype)
    formula = value.formula
    if formula.dtype.kind == "c" and dtype.kind not in "cb" and value.is_weak:
        raise TypeError(f"a complex number cannot be converted to {dtype}")
    if dtype.kind not in "iu" or np.can_cast(formula.dtype, dtype):
        return cast(formula, dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if formula.dtype.kind not in "iu":
        whole = same_type("trunc", cast(formula, REAL))
        builder.check(test("equal", whole, whole), ValueError, "cannot convert float NaN to integer")
        fits = test("greater_equal", whole, Constant.of(low, REAL)), test("less", whole, Constant.of(high + 1.0, REAL))
        builder.check(conjunction(*fits), OverflowError, f"a float is out of bounds for {dtype}")
    elif (extent := as_extent(formula)) is not None:
        fits = builder.at_least(extent, low), builder.at_least(min(high, MOST), extent)
        builder.check(conjunction(*fits), OverflowError, f"Python integer {{}} out of bounds for {dtype}", extent)
    else:
        own = np.iinfo(formula.dtype)
        least, most = (Constant.of(bound, formula.dtype) for bound in (max(low, own.min), min(high, own.max)))
        fits = test("greater_equal", formula, least), test("less_equal", formula, most)
        shown = [cast(formula, INDEX)] * (own.max <= MOST)  # A message can hold only an int64.
        message = f"Python integer {'{} ' * len(shown)}out of bounds for {dtype}"
        builder.check(conjunction(*fits), OverflowError, message, *shown)
    return cast(formula, dtype)


def as_item(builder: Builder, value: Any, dtype: np.dtype, is_fancy: bool = False) -> Formula:
    """Convert a scalar as `array[i] = value` does. NumPy checks its own scalars only if the target is signed."""
    is_weak = value.is_weak if isinstance(value, Scalar) else not isinstance(value, np.generic)
    if is_weak or (dtype.kind == "i" and not is_fancy):
        return checked_cast(builder, value, dtype)
    return cast(formula_of(value), dtype)
