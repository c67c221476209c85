"""Functions of single elements that are not ufuncs. Each is one formula."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import BOOL, FALSE
from .conversion import as_array, as_flag, as_result, as_target, delivered, require_cast
from .pointwise import Element, assign, by_parts, constant, either, inexact_type, pointwise
from .table import call, compiles
from .values import known, scalar
from .views import section


@compiles(np.isclose, constant_folds=True)
def isclose(builder: Builder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    def is_close(x: Element, y: Element, relative: Element, absolute: Element, counts_nan: Element) -> Any:
        y = Element(y.astype(inexact_type(y.dtype)).formula, y.is_weak)
        is_near = (abs(x - y) <= absolute + relative * abs(y)) & np.isfinite(y)
        return is_near | (x == y) | (np.isnan(x) & np.isnan(y) & counts_nan.astype(BOOL))

    return pointwise(builder, is_close, a, b, rtol, atol, equal_nan)


def _as_bool(builder: Builder, value: Any) -> Any:
    return scalar(builder, value.formula, is_weak=True) if hasattr(value, "formula") else bool(value)


@compiles(np.allclose, constant_folds=True)
def allclose(builder: Builder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return _as_bool(builder, call(builder, np.all, isclose(builder, a, b, rtol, atol, equal_nan)))


@compiles(np.array_equal, constant_folds=True)
def array_equal(builder: Builder, a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    """If the shapes can be compared only at run time, compare the elements in their common part, and the shapes too."""
    a, b = as_array(builder, a1), as_array(builder, a2)
    if a.ndim != b.ndim or (is_alike := formulas.conjunction(*map(builder.equal, a.shape, b.shape))) == FALSE:
        return False
    for axis, extent in enumerate(list(map(builder.facts.smaller, a.shape, b.shape))):
        a, b = section(a, axis, 0, extent), section(b, axis, 0, extent)
    counts_nan = as_flag(equal_nan, "equal_nan")
    are_equal = pointwise(builder, lambda x, y: (x == y) | (np.isnan(x) & np.isnan(y) & counts_nan), a, b)
    return _as_bool(builder, pointwise(builder, lambda x: x & is_alike, call(builder, np.all, are_equal)))


@compiles(np.round, np.around, methods=["round"], constant_folds=True)
def around(builder: Builder, a: Any, decimals: Any = 0, out: Any = None) -> Any:
    array, target, digits = as_array(builder, a), as_target(out), range(known(decimals, "`decimals`")).stop
    if array.dtype == BOOL and digits:
        raise TypeError("bools cannot be rounded to digits")
    factor = float(f"1e{abs(digits)}")

    def to_digits(x: Element) -> Any:
        if x.dtype.kind in "iu" and digits >= 0:
            return x
        if digits == 0:
            return np.rint(x)
        scale = constant(factor, inexact_type(x.dtype))
        return (np.rint(x * scale) / scale if digits > 0 else np.rint(x / scale) * scale).astype(x.dtype)

    result = pointwise(builder, functools.partial(by_parts, to_digits), array)
    if target is not None:
        require_cast(result.dtype, target.dtype)
    return delivered(result, target)


@compiles(np.fix, constant_folds=True)
def fix(builder: Builder, x: Any, out: Any = None) -> Any:
    return call(builder, np.trunc, x, out=out)


@compiles(np.nan_to_num, constant_folds=True)
def nan_to_num(
    builder: Builder, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    array = call(builder, np.array, x, copy=False if copy is False else None)
    is_copy = as_flag(copy, "copy")
    if array.dtype.kind in "biu":
        return as_result(call(builder, np.copy, array) if is_copy else array)
    largest = ml_dtypes.finfo(array.dtype).max

    def finite(x: Element, for_nan: Element, high: Element, low: Element) -> Element:
        def part(y: Element) -> Element:
            for_infinity = either(y > 0, high.astype(y.dtype), low.astype(y.dtype))
            return either(np.isnan(y), for_nan.astype(y.dtype), either(np.isinf(y), for_infinity, y))

        return by_parts(part, x)

    operands = array, nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    return pointwise(builder, finite, *operands) if is_copy else as_result(assign(array, finite, *operands))


def _is_infinity(sign: int, builder: Builder, x: Any) -> Any:
    def is_it(y: Element) -> Any:
        if y.dtype.kind == "c":
            raise TypeError("This operation is not supported for complex values because it would be ambiguous.")
        return np.isinf(y) & (y > 0 if sign > 0 else y < 0)

    return pointwise(builder, is_it, x)


compiles(np.isposinf, constant_folds=True)(functools.partial(_is_infinity, 1))
compiles(np.isneginf, constant_folds=True)(functools.partial(_is_infinity, -1))


@compiles(np.isreal, constant_folds=True)
def isreal(builder: Builder, x: Any) -> Any:
    return call(builder, np.imag, x) == 0


@compiles(np.iscomplex, constant_folds=True)
def iscomplex(builder: Builder, x: Any) -> Any:
    return pointwise(builder, lambda y: y.imag != 0, x)


@compiles(np.angle, constant_folds=True)
def angle(builder: Builder, z: Any, deg: Any = False) -> Any:
    def of(x: Element) -> Any:
        radians = np.arctan2(x.imag if x.dtype.kind == "c" else 0, x.real)
        return radians * constant(180 / np.pi, radians.dtype) if as_flag(deg, "deg") else radians

    return pointwise(builder, of, as_array(builder, z))


@compiles(np.sinc, constant_folds=True)
def sinc(builder: Builder, x: Any) -> Any:
    def of(y: Element) -> Element:
        y = y * constant(np.pi, inexact_type(y.dtype))
        return either(y == 0, 1, np.sin(y) / y)

    return pointwise(builder, of, as_array(builder, x))
