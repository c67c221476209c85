"""Weighted means, sums that skip NaN, and covariances, as maps around a Reduce or a product."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....planning.dtypes import accumulator, promote
from ....planning.extents import Requirement, equal
from ....sdfg.tasklets import convert, literal
from ..core.formulas import Point, as_term, computed
from ..core.program import Program, Value
from ..core.sequences import as_array, one_or_more, spells_with_lists
from ..core.spellings import as_axes, as_dtype, as_flag, refuse, spells
from ..indices import lengths
from . import products
from .joins import concatenate
from .rearrangements import expand_dims, with_rank
from .reductions import reduce

_BOOL, _FLOAT64 = np.dtype(bool), np.dtype(np.float64)


def _is_number(point: Point, value: Value) -> str:
    element = point.read(value, accumulator(value.dtype))
    return f"{element} == {element}"


def _without_nan(program: Program, value: Value) -> Value:
    def formula(point: Point) -> str:
        return f"{point.read(value)} if {_is_number(point, value)} else {literal(0, value.dtype)}"

    return value if value.dtype.kind in "biu" else computed(program, "numbers", value.shape, value.dtype, formula)


def _quotient(program: Program, total: Value, weight: Value, dtype: np.dtype) -> Value:
    wide = accumulator(dtype)

    def formula(point: Point) -> str:
        return convert(f"({point.read(total, wide)} / {point.read(weight, wide)})", wide, dtype)

    return computed(program, "quotient", total.shape, dtype, formula)


@spells("nansum")
def nansum(
    program: Program,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    **options: Any,
) -> Value:
    refuse(**options)
    return reduce(program, "sum", _without_nan(program, program.unconjugated(a)), axis, dtype, out, keepdims)


@spells("nanmean")
def nanmean(
    program: Program,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    **options: Any,
) -> Value:
    refuse(out=out, **options)
    value = program.unconjugated(a)
    if value.dtype.kind in "biu":
        return reduce(program, "mean", value, axis, dtype, keepdims=keepdims)
    dtype = value.dtype if dtype is None else as_dtype(dtype)
    if dtype.kind in "biu":
        raise TypeError(f"the mean of an array of {value.dtype} cannot have the type {dtype}")
    present = computed(program, "present", value.shape, _BOOL, lambda point: _is_number(point, value))
    count = reduce(program, "count_nonzero", present, axis, keepdims=keepdims)
    return _quotient(program, nansum(program, value, axis, dtype, keepdims=keepdims), count, dtype)


@spells_with_lists("average")
def average(
    program: Program, a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Value:
    refuse(returned=as_flag(returned, "returned") or None)
    value = as_array(program, a)
    axes = list(range(value.ndim)) if axis is None else as_axes(one_or_more(axis), value)
    if weights is None:
        return reduce(program, "mean", value, axes, keepdims=keepdims)
    weight = as_array(program, weights)
    dtype = promote([value.dtype, weight.dtype, *[_FLOAT64] * (value.dtype.kind in "biu")])
    if axis is None and (weight.ndim != value.ndim or any(x is False for x in map(equal, weight.shape, value.shape))):
        raise TypeError("weights of another shape than the array's need an axis")
    if weight.ndim not in (value.ndim, len(axes)):
        raise ValueError(f"weights of shape {weight.shape} do not fit these axes of the shape {value.shape}")
    spanned = list(range(value.ndim)) if weight.ndim == value.ndim else axes
    for pair in zip(weight.shape, (value.shape[i] for i in spanned)):
        program.require(Requirement(equal(*pair), "there are {} weights for an axis of length {}", pair))
    if weight.ndim < value.ndim:
        others = [i for i in range(value.ndim) if i not in axes]
        weight = expand_dims(program, weight.transposed(np.argsort(axes).tolist()), others)
    wide, scale = accumulator(dtype), reduce(program, "sum", weight, axes, dtype, keepdims=keepdims)
    if not program.visitor.map_symbols:
        is_zero = computed(program, "weightless", scale.shape, _BOOL, lambda at: f"not {at.read(scale, _BOOL)}")
        zeros = lengths.count_nonzero(program, is_zero)
        program.require(Requirement(equal(zeros, 0), "the weights sum to zero", (), ZeroDivisionError))

    def formula(point: Point) -> str:
        return f"{point.read(value, wide)} * {point.read(weight, wide)}"

    total = reduce(program, "sum", computed(program, "weighted", value.shape, wide, formula), axes, keepdims=keepdims)
    return _quotient(program, total, scale, dtype)


def _variables(program: Program, given: Any, rowvar: bool) -> Value:
    """With a row for each."""
    value = program.unconjugated(given)
    if value.ndim > 2:
        raise ValueError("cov takes arrays with two axes at most")
    return with_rank(program, value, 2) if rowvar or value.ndim < 2 else value.transposed([1, 0])


@spells("cov")
def cov(
    program: Program,
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Value:
    refuse(fweights=fweights, aweights=aweights, dtype=dtype)
    rowvar = as_flag(rowvar, "rowvar")
    rows = _variables(program, m, rowvar)
    if y is not None:
        more = _variables(program, y, rowvar)
        is_row = not rowvar and more.shape[1] == 1  # NumPy does not transpose a `y` of one row.
        rows = concatenate(program, [rows, more.transposed([1, 0]) if is_row else more])
    ddof = int(not as_flag(bias, "bias")) if ddof is None else as_term(program, ddof)
    dtype = promote([rows.dtype, _FLOAT64])
    mean = reduce(program, "mean", rows, 1, dtype, keepdims=True)
    centred = computed(program, "centred", rows.shape, dtype, lambda at: f"{at.read(rows, dtype)} - {at.read(mean)}")
    sums = products.matmul(program, centred, centred.transposed([1, 0]).conjugated())

    def formula(point: Point) -> str:
        freedom = f"{literal(rows.shape[1], _FLOAT64)} - {point.read(ddof, _FLOAT64)}"
        return (
            f"__n = {freedom}\n{point.read(sums, indices=point.indices or [0, 0])} * (1.0 / (__n if __n > 0 else 0.0))"
        )

    return computed(program, "covariance", () if rows.shape[0] == 1 else sums.shape, dtype, formula)
