"""Scans. A ufunc that the Scan node supports runs on that node; any other becomes a loop over the axis."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import BOOL, Constant
from . import ufuncs, views
from .broadcasting import copied, copy_into, like, stored
from .conversion import (
    as_array,
    as_axes,
    as_axis,
    as_flag,
    as_target,
    delivered,
)
from .reductions import REDUCERS, loop_type
from .table import UFUNC_METHODS, compiles
from .values import Array
from .views import layer, section

_OF_TRUTHS: dict[np.ufunc, str] = {np.logical_or: "max", np.logical_and: "min"}


def _scanned(builder: Builder, ufunc: np.ufunc, source: Array, axis: int | None, dtype: np.dtype) -> Array:
    """Scan along an axis. None flattens the source, and is allowed only for a ufunc that the node supports."""
    operator = REDUCERS.get(ufunc) or (_OF_TRUTHS.get(ufunc) if dtype == BOOL else None)
    if operator:
        view = stored(source).with_rank(max(1, source.ndim))
        models, shape = ([], (source.size,)) if axis is None else ([source], source.shape)
        result = like(builder, models, shape, dtype)
        builder.routine("Scan", f"running_{operator}", {"_a": view}, result.view, operator=operator, axis=axis)
        return result
    result, axis = copied(source, dtype), axis or 0
    with builder.loop(1, source.shape[axis]) as i:
        previous, current = layer(result, axis, i - 1), layer(result, axis, i)
        ufuncs.apply(builder, ufunc, previous, current, out=current, casting="unsafe")
    return result


def accumulate(builder: Builder, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    source, target = as_array(builder, array), as_target(out)
    if not source.ndim:
        raise TypeError("cannot accumulate on a scalar")
    if len(axes := as_axes(axis, source.ndim)) != 1:
        raise ValueError("accumulate does not allow multiple axes")
    return delivered(_scanned(builder, ufunc, source, axes[0], loop_type(ufunc, source, dtype, target)), target)


def _running(ufunc: np.ufunc, builder: Builder, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    source, target = views.with_rank(as_array(builder, a), 1), as_target(out)
    axis = None if axis is None else as_axis(axis, source.ndim)
    return delivered(_scanned(builder, ufunc, source, axis, loop_type(ufunc, source, dtype, target)), target)


def _cumulative(
    ufunc: np.ufunc,
    builder: Builder,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: Any = False,
) -> Any:
    source, target = as_array(builder, x), as_target(out)
    if axis is None and source.ndim > 1:
        raise ValueError("For arrays which have more than one dimension `axis` argument is required.")
    if not as_flag(include_initial, "include_initial"):
        return _running(ufunc, builder, source, axis, dtype, out)
    scanned = _running(ufunc, builder, source, axis, loop_type(ufunc, source, dtype, target))
    axis = as_axis(axis or 0, scanned.ndim)
    shape = tuple(n + 1 if i == axis else n for i, n in enumerate(scanned.shape))
    result = like(builder, (), shape, scanned.dtype)
    copy_into(section(result, axis, 0, 1), Constant.of(ufunc.identity, result.dtype))
    copy_into(section(result, axis, 1, scanned.shape[axis]), scanned)
    return delivered(result, target)


UFUNC_METHODS["accumulate"] = accumulate
compiles(np.cumsum, methods=["cumsum"])(functools.partial(_running, np.add))
compiles(np.cumprod, methods=["cumprod"])(functools.partial(_running, np.multiply))
compiles(np.cumulative_sum)(functools.partial(_cumulative, np.add))
compiles(np.cumulative_prod)(functools.partial(_cumulative, np.multiply))
