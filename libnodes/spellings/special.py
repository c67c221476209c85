"""A few functions of `scipy.special`, for real numbers."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..planning.dtypes import accumulator
from .conversion import as_array, as_axes, as_flag, as_operand, as_target, require_cast
from .pointwise import Element, assign, either, inexact_type, operation, pointwise
from .table import call, compiles_optional
from .ufuncs import common_type
from .values import Array
from .views import squeeze, with_rank


def _real(dtype: np.dtype) -> np.dtype:
    if dtype.kind == "c":
        raise NotImplementedError("complex numbers are not supported; use libnodes.callback")
    return dtype


def _operand(builder: Builder, name: str, given: Any) -> tuple[Array, np.dtype]:
    """The operand as an array, and the type of SciPy's result for it."""
    array = as_array(builder, given)
    return array, getattr(sys.modules["scipy.special"], name)(np.ones(1, _real(array.dtype))).dtype


def _of_elements(name: str, formula: Callable[[Element], Any], builder: Builder, x: Any, /, out: Any = None) -> Any:
    array, dtype = _operand(builder, name, x)
    if (target := as_target(out)) is None:
        return pointwise(builder, lambda y: formula(y.astype(dtype)), array)
    require_cast(dtype, target.dtype)
    return assign(target, lambda y: formula(y.astype(dtype)), array)


@compiles_optional("scipy.special", "softmax")
def _softmax(builder: Builder, x: Any, axis: Any = None) -> Any:
    array, dtype = _operand(builder, "softmax", x)
    top = call(builder, np.max, array, axis, keepdims=True)
    powers = pointwise(builder, lambda y, most: np.exp((y - most).astype(accumulator(dtype))), array, top)
    total = call(builder, np.sum, powers, axis, keepdims=True)
    return pointwise(builder, lambda y, whole: (y / whole).astype(dtype), powers, total)


@compiles_optional("scipy.special", "log_softmax")
def _log_softmax(builder: Builder, x: Any, axis: Any = None) -> Any:
    array, dtype = _operand(builder, "log_softmax", x)

    def shifted(y: Element, most: Element) -> Element:
        return (y - either(np.isfinite(most), most, 0)).astype(accumulator(dtype))

    top = call(builder, np.max, array, axis, keepdims=True)
    powers = pointwise(builder, lambda y, most: np.exp(shifted(y, most)), array, top)
    logarithm = call(builder, np.log, call(builder, np.sum, powers, axis, keepdims=True))
    return pointwise(builder, lambda y, most, whole: (shifted(y, most) - whole).astype(dtype), array, top, logarithm)


@compiles_optional("scipy.special", "logsumexp")
def _logsumexp(
    builder: Builder, a: Any, axis: Any = None, b: Any = None, keepdims: Any = False, return_sign: Any = False
) -> Any:
    """`log(sum(b * exp(a)))`. The greatest elements are counted apart, so that log1p keeps the others' digits."""
    factors, has_sign = 1 if b is None else as_operand(builder, b), as_flag(return_sign, "return_sign")
    dtype = _real(inexact_type(common_type(array := as_array(builder, a), factors)))
    given = array = as_array(builder, with_rank(array, 1), accumulator(dtype))
    if b is not None:
        array = pointwise(builder, lambda y, c: either(c == 0, -np.inf, y), given, factors)
    axes = as_axes(axis, array.ndim)

    def total(formula: Callable[[Element, Element], Any], powers: Array = array) -> Any:
        terms = pointwise(builder, lambda y, most, c: formula(y, most) * c.astype(y.dtype), powers, top, factors)
        return call(builder, np.sum, terms, axes, keepdims=True)

    def finished(most: Element, count: Element, rest: Element) -> Element:
        return either(np.isfinite(most), np.log1p(rest / count) + np.log(count) + most, most).astype(dtype)

    def signed(most: Element, count: Element, rest: Element, plain: Element) -> tuple[Element, Element]:
        """The logarithm and the sign. Where the careful sum is not finite, the plain sum is used, as in SciPy."""
        ratio, whole = rest / count, count + rest
        size = either(abs(ratio) < 0.5, np.log1p(ratio) + np.log(abs(count)), np.log(abs(whole))) + most
        is_kept = np.isfinite(size) & ((whole > 0) | has_sign)
        sign = either(builder.equal(array.size, 0), -1, np.sign(either(is_kept, whole, plain)))
        return either(is_kept, size, np.log(abs(plain) if has_sign else plain)).astype(dtype), sign.astype(dtype)

    top = call(builder, np.max, array, axes, keepdims=True, initial=-np.inf)
    count = total(lambda y, most: (y == most).astype(y.dtype))
    rest = total(lambda y, most: either(y == most, 0, np.exp(y - most)))
    dropped = () if as_flag(keepdims, "keepdims") else axes
    parts = [squeeze(builder, x, dropped) for x in (top, count, rest)]
    if b is None and not has_sign:
        return pointwise(builder, finished, *parts)
    parts.append(squeeze(builder, total(lambda y, _: np.exp(y), given), dropped))
    results = tuple(pointwise(builder, lambda *x, i=i: signed(*x)[i], *parts) for i in range(1 + has_sign))
    return results if has_sign else results[0]


def _logit(x: Element) -> Element:
    """`log(x / (1 - x))`. Near 0.5 that logarithm would lose digits, so arctanh is used there."""
    return either(abs(x - 0.5) < 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))


_FORMULAS: dict[str, Callable[[Element], Any]] = {
    "erf": functools.partial(operation, "erf"),
    "erfc": functools.partial(operation, "erfc"),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logit": _logit,
    "log_expit": lambda x: np.minimum(x, 0) - np.log1p(np.exp(-abs(x))),
    "ndtr": lambda x: operation("erfc", x * -(0.5**0.5)) / 2,
    "gammaln": lambda x: either(np.isfinite(x), operation("lgamma", x), x),
}
for _name, _formula in _FORMULAS.items():
    compiles_optional("scipy.special", _name)(functools.partial(_of_elements, _name, _formula))
