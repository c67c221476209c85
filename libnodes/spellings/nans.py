"""The reductions that skip NaN."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir.builder import Builder
from .averages import spread
from .conversion import NO_VALUE, as_array, as_dtype, as_target, delivered
from .pointwise import either, pointwise
from .table import call, compiles
from .ufuncs import require_none
from .values import Array


def _can_be_nan(array: Array) -> bool:
    return array.dtype.kind not in "biu"


def _replaced(builder: Builder, a: Any, number: float) -> Any:
    array = as_array(builder, a)
    return pointwise(builder, lambda x: either(np.isnan(x), number, x), array) if _can_be_nan(array) else array


def _counted(array: Array, where: Any = True) -> Any:
    """The mask of the elements that `where` selects and that are not NaN."""
    if not _can_be_nan(array):
        return where
    return pointwise(array.builder, lambda x, chosen: ~np.isnan(x) & chosen, array, where)


def _require_inexact(array: Array, dtype: Any, out: Any) -> None:
    types = [] if dtype is None else [as_dtype(dtype)]
    if out is not None:
        types.append(out.dtype)
    if _can_be_nan(array) and any(given.kind in "biu" for given in types):
        raise TypeError("If a is inexact, then dtype and out must be inexact")


def _with_neutral(function: Any, neutral: int, builder: Builder, a: Any, *args: Any, **options: Any) -> Any:
    return call(builder, function, _replaced(builder, a, neutral), *args, **options)


compiles(np.nansum)(functools.partial(_with_neutral, np.sum, 0))
compiles(np.nanprod)(functools.partial(_with_neutral, np.prod, 1))
compiles(np.nancumsum)(functools.partial(_with_neutral, np.cumsum, 0))
compiles(np.nancumprod)(functools.partial(_with_neutral, np.cumprod, 1))


@compiles(np.nanmean)
def nanmean(
    builder: Builder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    array = as_array(builder, a)
    _require_inexact(array, dtype, out)
    return call(builder, np.mean, array, axis, dtype, out, keepdims, where=_counted(array, where))


def _spread(
    is_root: bool,
    builder: Builder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = NO_VALUE,
    correction: Any = NO_VALUE,
) -> Any:
    array = as_array(builder, a)
    _require_inexact(array, dtype, out)
    options = {"where": _counted(array, where), "mean": mean, "correction": correction}
    return spread(is_root, _can_be_nan(array), builder, array, axis, dtype, out, ddof, keepdims, **options)


compiles(np.nanvar)(functools.partial(_spread, False))
compiles(np.nanstd)(functools.partial(_spread, True))


def _without_nan(array: Array, is_greatest: bool) -> Any:
    if array.dtype.kind == "c":
        raise NotImplementedError("complex numbers are not supported; use their real parts or magnitudes")
    return _replaced(array.builder, array, -np.inf if is_greatest else np.inf)


def _extreme(
    function: Any,
    builder: Builder,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    """`nanmax` or `nanmin`. The result is NaN where the reduced elements are all NaN."""
    array, is_greatest = as_array(builder, a), function is np.max
    if not _can_be_nan(array):
        return call(builder, function, array, axis, out, keepdims, initial, where)
    has_initial = initial is not NO_VALUE and initial is not None
    start = (-np.inf if is_greatest else np.inf) if has_initial else NO_VALUE
    found = call(builder, function, _without_nan(array, is_greatest), axis, None, keepdims, start, where)
    has_number = call(builder, np.any, _counted(array, where), axis, keepdims=keepdims)
    result = pointwise(builder, lambda x, is_found: either(is_found, x, np.nan), found, has_number)
    if has_initial:
        combine = np.fmax if is_greatest else np.fmin
        result = pointwise(builder, lambda x, first: combine(x, first.astype(x.dtype)), result, initial)
    return delivered(result, as_target(out))


def _position(
    function: Any, builder: Builder, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    array = as_array(builder, a)
    if _can_be_nan(array):
        is_void = ~call(builder, np.any, _counted(array), axis)
        require_none(builder, is_void, ValueError, "All-NaN slice encountered")
    return call(builder, function, _without_nan(array, function is np.argmax), axis, out, keepdims=keepdims)


compiles(np.nanmax)(functools.partial(_extreme, np.max))
compiles(np.nanmin)(functools.partial(_extreme, np.min))
compiles(np.nanargmax)(functools.partial(_position, np.argmax))
compiles(np.nanargmin)(functools.partial(_position, np.argmin))
