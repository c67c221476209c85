"""Variances, weighted averages and covariances."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import FALSE, INDEX
from ..ir.integers import size_of
from ..planning.dtypes import accumulator, promote
from .conversion import (
    NO_VALUE,
    as_array,
    as_axes,
    as_dtype,
    as_flag,
    as_result,
    as_target,
    delivered,
    is_certain,
    matched,
)
from .diagonals import diagonal
from .numbers import REAL
from .pointwise import Element, by_parts, either, inexact_type, pointwise, real_type, squared_magnitude
from .reductions import axes_of_mean
from .table import call, compiles
from .ufuncs import require_none
from .values import Array, known, number
from .views import along, broadcast_to, squeeze, transpose, transposed, with_rank


def spread(
    is_root: bool,
    skips_nan: bool,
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
    """The variance, or with `is_root` the standard deviation.

    Without degrees of freedom it divides by zero, but with `skips_nan` it gives NaN, as `np.nanvar` does.
    """
    array, target = as_array(builder, a), as_target(out)
    axes, wanted = axes_of_mean(array, axis), inexact_type(array.dtype) if dtype is None else as_dtype(dtype)
    if wanted.kind in "biu" or (target is not None and target.dtype.kind in "biu"):
        raise NotImplementedError("the result must have a floating-point type; convert the result with astype")
    if correction is not NO_VALUE and known(ddof, "`ddof`") != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    if mean is NO_VALUE or mean is None:
        mean = call(builder, np.mean, array, axes, accumulator(wanted), keepdims=True, where=where)
    elif dtype is None:
        wanted = call(builder, np.result_type, wanted, mean if np.isscalar(mean) else as_array(builder, mean))
    wanted, wide = real_type(wanted) if dtype is None else wanted, accumulator(inexact_type(array.dtype))
    squares = pointwise(builder, lambda x, centre: squared_magnitude(x.astype(wide) - centre), array, mean)
    total = call(builder, np.sum, squares, axes, accumulator(wanted), keepdims=keepdims, where=where)
    if where is True:
        count = number(builder, size_of([array.shape[axis] for axis in axes]))
    else:
        count = call(builder, np.sum, broadcast_to(builder, where, array.shape), axes, INDEX, keepdims=keepdims)

    def finished(total: Element, count: Element, lost_degrees: Element) -> Any:
        variance = total / np.maximum(count - lost_degrees, 0).astype(real_type(total.dtype))
        variance = either(count > lost_degrees, variance, np.nan) if skips_nan else variance
        return (np.sqrt(variance) if is_root else variance).astype(wanted)

    return delivered(pointwise(builder, finished, total, count, ddof if correction is NO_VALUE else correction), target)


compiles(np.var, methods=["var"])(functools.partial(spread, False, False))
compiles(np.std, methods=["std"])(functools.partial(spread, True, False))


@compiles(np.ptp)
def ptp(builder: Builder, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    array = as_array(builder, a)
    extremes = [call(builder, function, array, axis, keepdims=keepdims) for function in (np.max, np.min)]
    return delivered(call(builder, np.subtract, *extremes), as_target(out))


def aligned_weights(weights: Array, array: Array, axis: Any) -> Array:
    """The weights with the array's rank. They must have the array's shape, or its extents along the axes."""
    builder = array.builder
    is_alike = formulas.conjunction(*map(builder.equal, weights.shape, array.shape))
    if axis is None or (weights.ndim == array.ndim and is_alike != FALSE):
        return matched(weights, array.shape, "`weights`", TypeError if axis is None else ValueError)
    axes = as_axes(axis, array.ndim)
    weights = matched(weights, tuple(array.shape[i] for i in axes), "`weights`")
    return transposed(weights, [axes.index(i) if i in axes else None for i in range(array.ndim)])


@compiles(np.average)
def average(
    builder: Builder, a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    array = as_array(builder, a)
    axes = as_axes(axis, array.ndim)
    if weights is None:
        result = call(builder, np.mean, array, axes, keepdims=keepdims)
        builder.check(builder.at_least(size_of(result.shape), 1), ZeroDivisionError, "division by zero")
        total = number(builder, size_of([array.shape[i] for i in axes]))
    else:
        weights = aligned_weights(as_array(builder, weights), array, axis)
        dtype = promote([inexact_type(array.dtype), weights.dtype])
        wide = accumulator(dtype)
        total = call(builder, np.sum, weights, axes, wide, keepdims=keepdims)
        require_none(builder, total == 0, ZeroDivisionError, "Weights sum to zero, can't be normalized")
        products = pointwise(builder, lambda x, w: x.astype(wide) * w.astype(wide), array, weights)
        sums = call(builder, np.sum, products, axes, keepdims=keepdims)
        result = pointwise(builder, lambda x, w: (x / w).astype(dtype), sums, total)
    if not as_flag(returned, "returned"):
        return result
    return result, pointwise(builder, lambda x, w: w.astype(x.dtype), result, total)


def _variables(builder: Builder, m: Any, y: Any, rowvar: Any) -> list[Array]:
    """The operands as matrices with one variable in each row."""
    arrays = [as_array(builder, x) for x in ([m] if y is None else [m, y])]
    if any(array.ndim > 2 for array in arrays):
        raise ValueError("m and y may have at most 2 dimensions")
    rows = [with_rank(array, 2) for array in arrays]
    if as_flag(rowvar, "rowvar"):
        return rows
    advice = "`y` has one row at run time, which NumPy does not transpose; pass it as a vector"
    stays = [arrays[0].ndim == 1, *(is_certain(builder, builder.equal(x.shape[0], 1), advice) for x in rows[1:])]
    return [x if is_kept else transpose(builder, x) for x, is_kept in zip(rows, stays)]


@compiles(np.cov)
def cov(
    builder: Builder,
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if known(ddof, "`ddof`") is not None and ddof != int(ddof):
        raise ValueError("ddof must be integer")
    lost_degrees = int(not as_flag(bias, "bias") if ddof is None else ddof)
    parts = _variables(builder, m, y, rowvar)
    dtype = promote([REAL, *(part.dtype for part in parts)]) if dtype is None else as_dtype(dtype)
    if dtype.kind in "biu":
        raise TypeError("the type of a covariance must be a floating-point type")
    rows = parts[0] if y is None else call(builder, np.concatenate, parts, dtype=dtype, casting="unsafe")
    means = call(builder, np.mean, rows, 1, dtype, keepdims=True)
    centred = pointwise(builder, lambda x, mean: x.astype(dtype) - mean, rows, means)
    sums = centred @ transpose(builder, call(builder, np.conjugate, centred) if dtype.kind == "c" else centred)
    scale = pointwise(builder, lambda n: 1 / np.maximum(n - lost_degrees, 0), rows.shape[1])
    return squeeze(builder, pointwise(builder, lambda x, c: x * c.astype(real_type(dtype)), sums, scale))


@compiles(np.corrcoef)
def corrcoef(builder: Builder, x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    covariance = cov(builder, x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return as_result(covariance) / covariance

    def coefficient(value: Element, row: Element, column: Element) -> Any:
        quotient = value / np.sqrt(row.real) / np.sqrt(column.real)
        return by_parts(lambda part: np.minimum(np.maximum(part, -1), 1), quotient)

    variances = diagonal(builder, covariance)
    return pointwise(builder, coefficient, covariance, along(variances, 0, 2), variances)
