"""Reductions. A ufunc that the Reduce node supports runs on that node; any other becomes a loop over the axis."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import BOOL, INDEX, Constant
from ..ir.integers import size_of
from ..ir.memory import memory_order
from ..planning.dtypes import accumulator, identity
from ..planning.traversal import result_type
from . import ufuncs, views
from .broadcasting import copied, copy_into, elements, like, require_broadcast, stored
from .conversion import (
    NO_VALUE,
    as_array,
    as_axes,
    as_axis,
    as_dtype,
    as_flag,
    as_result,
    as_target,
    delivered,
    new_result,
    require_cast,
)
from .numbers import as_item, supported
from .pointwise import assign, either, pointwise
from .table import UFUNC_METHODS, call, compiles
from .values import Array, known

REDUCERS: dict[np.ufunc, str] = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
_TRUTHS: dict[np.ufunc, str] = {np.logical_or: "any", np.logical_and: "all"}


def axes_of_mean(array: Array, axis: Any) -> tuple[int, ...]:
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    return tuple(sorted(as_axes(axis, array.ndim)))


def reduced_axes(array: Array, axis: Any) -> tuple[int, ...]:
    """The axes of a reduction. Unlike a mean, a reduction accepts the axes 0 and -1 for an array without axes."""
    return () if not array.ndim and known(axis, "an axis") in (0, -1) else axes_of_mean(array, axis)


def by_node(
    builder: Builder, reducer: str, array: Array, axes: Sequence[int], dtype: np.dtype, keepdims: bool
) -> Array:
    """Run the Reduce node. The maximum or minimum of an empty array is the extreme value of the type."""
    source = stored(array)
    kept = [axis for axis in range(array.ndim) if keepdims or axis not in axes]
    shape = tuple(1 if axis in axes else array.shape[axis] for axis in kept)
    is_position = reducer.startswith("arg")
    order = None if is_position else [kept.index(x) for x in memory_order([source], array.ndim) if x in kept]
    result = new_result(builder, shape, dtype, order)
    over = None if len(axes) == array.ndim else list(axes)
    options: dict[str, Any] = {
        "reducer": reducer,
        "axes": over,
        "keepdims": keepdims and array.ndim > 0,
        "may_be_empty": True,
    }
    builder.routine("Reduce", reducer, {"_a": source.with_rank(max(1, array.ndim))}, result.view, **options)
    return result


def _require_elements(builder: Builder, array: Array, axes: Sequence[int], message: str) -> None:
    builder.check(formulas.conjunction(*(builder.at_least(array.shape[axis], 1) for axis in axes)), ValueError, message)


def loop_type(ufunc: np.ufunc, array: Array, dtype: Any, target: Array | None) -> np.dtype:
    """The type in which NumPy reduces or accumulates."""
    if ufunc.nin != 2 or ufunc.nout != 1:
        raise ValueError("reduce only supported for binary functions with one result")
    signature = (None if dtype is None else as_dtype(dtype), None, None)
    types = (None if target is None else target.dtype, array.dtype, None)
    return supported(ufunc.resolve_dtypes(types, signature=signature, casting="unsafe", reduction=True)[0])


def reduce(
    builder: Builder,
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    """`ufunc.reduce`, on which `sum`, `max`, `any` and their relatives are built."""
    source, target = as_array(builder, array), as_target(out)
    axes, keepdims = reduced_axes(source, axis), keepdims is not NO_VALUE and as_flag(keepdims, "keepdims")
    dtype, name = loop_type(ufunc, source, dtype, target), ufunc.__name__
    if len(axes) > 1:
        ufunc.reduce(np.ones((1, 1), dtype), (0, 1))  # This raises unless the ufunc is reorderable.
    start = None if initial is NO_VALUE or initial is None else as_item(builder, _one(initial), dtype)
    neutral = None if ufunc.identity is None or initial is None else Constant.of(ufunc.identity, dtype)
    is_masked = where is not True and where is not NO_VALUE
    if start is None and neutral is None:
        if is_masked:
            raise ValueError(f"reduction operation {name!r} does not have an identity, so 'initial' must be given")
        _require_elements(builder, source, axes, f"zero-size array to reduction operation {name} which has no identity")
    mask = as_array(builder, where, None if isinstance(where, Array) else BOOL) if is_masked else None
    if mask is not None:
        require_cast(mask.dtype, BOOL, "safe")
        require_broadcast(builder, mask.shape, source.shape)
    if ufunc in REDUCERS or (ufunc in _TRUTHS and dtype == BOOL):
        reducer = REDUCERS.get(ufunc) or _TRUTHS[ufunc]
        if mask is not None:
            source = _masked(source, mask, neutral or Constant.of(identity(reducer, dtype), dtype))
        result = by_node(builder, reducer, source, axes, dtype, keepdims)
        if start is not None:
            first, found = elements(builder, [start, result], result.shape)
            result = Array(builder, builder.temporary(result.shape, dtype))
            result.store(formulas.same_type(name, first, found))
    else:
        result = _by_loop(builder, ufunc, source, axes, dtype, start or neutral, mask)
        result = views.expand_dims(builder, result, axes) if keepdims else result
    return delivered(result, target)


def _one(value: Any) -> Any:
    return as_result(value) if isinstance(value, Array) and not value.ndim else value


def _masked(source: Array, mask: Array, neutral: Constant) -> Array:
    result = like(source.builder, [source], source.shape, neutral.dtype)
    return assign(result, lambda chosen, x: either(chosen, x.astype(neutral.dtype), neutral), mask, source)


def _by_loop(
    builder: Builder, ufunc: np.ufunc, source: Array, axes: Any, dtype: np.dtype, start: Any, mask: Any
) -> Array:
    """Reduce with a loop over the rows. Without a start value, the first row is the start."""

    def rows(array: Array) -> Array:
        """The array with its reduced axes merged into the first axis."""
        moved = views.moveaxis(builder, array, axes, range(len(axes)))
        if len(axes) == 1:
            return moved
        shape = size_of(moved.shape[: len(axes)]), *moved.shape[len(axes) :]
        return views.reshape(builder, copied(moved, order="C"), shape)

    steps = rows(as_array(builder, source, dtype))
    masks = None if mask is None else rows(views.broadcast_to(builder, mask, source.shape))
    result = like(builder, (), steps.shape[1:], dtype)
    copy_into(result, views.layer(steps, 0, 0) if start is None else start)
    with builder.loop(int(start is None), steps.shape[0]) as i:
        chosen = True if masks is None else views.layer(masks, 0, i)
        ufuncs.apply(builder, ufunc, result, views.layer(steps, 0, i), out=result, where=chosen, casting="unsafe")
    return result


def outer(builder: Builder, ufunc: np.ufunc, A: Any, B: Any, /, **options: Any) -> Any:
    if ufunc.nin != 2:
        raise ValueError("outer product only supported for binary functions")
    a, b = as_array(builder, A), as_array(builder, B)
    return ufuncs.apply(builder, ufunc, views.transposed(a, [*range(a.ndim), *[None] * b.ndim]), b, **options)


def reduceat(
    builder: Builder, ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    source, starts, target = as_array(builder, array), as_array(builder, indices, INDEX), as_target(out)
    if not source.ndim:
        raise TypeError("cannot reduceat on a scalar")
    if starts.ndim != 1:
        raise ValueError("the indices of reduceat must have one axis")
    axis, dtype = as_axis(axis, source.ndim), loop_type(ufunc, source, dtype, target)
    rows, count = views.moveaxis(builder, source, axis, 0), starts.shape[0]
    message = "an index of reduceat is out of bounds for an axis with size {}"
    ufuncs.require_none(builder, (starts < 0) | (starts >= rows.shape[0]), IndexError, message, rows.shape[0])
    ends = call(builder, np.full, count, rows.shape[0])
    ends[:-1] = call(builder, np.maximum, starts[1:], starts[:-1] + 1)
    result = like(builder, (), (count, *rows.shape[1:]), dtype)
    with builder.loop(0, count) as i:
        result[i] = reduce(builder, ufunc, rows[starts[i] : ends[i]], 0, dtype, initial=None)
    return delivered(views.moveaxis(builder, result, 0, axis), target)


UFUNC_METHODS.update(reduce=reduce, outer=outer, reduceat=reduceat)


def _total(
    ufunc: np.ufunc,
    builder: Builder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    return reduce(builder, ufunc, a, axis, dtype, out, keepdims, initial, where)


def _extreme(
    ufunc: np.ufunc,
    builder: Builder,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> Any:
    return reduce(builder, ufunc, a, axis, None, out, keepdims, initial, where)


def _truth(
    ufunc: np.ufunc,
    builder: Builder,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    return reduce(builder, ufunc, a, axis, BOOL, out, keepdims, NO_VALUE, where)


def _position(
    reducer: str, builder: Builder, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    source = as_array(builder, a)
    axes = reduced_axes(source, axis if axis is None or not source.ndim else as_axis(axis, source.ndim))
    _require_elements(builder, source, axes, f"attempt to get {reducer} of an empty sequence")
    return delivered(by_node(builder, reducer, source, axes, INDEX, as_flag(keepdims, "keepdims")), as_target(out))


compiles(np.sum, methods=["sum"], constant_folds=True)(functools.partial(_total, np.add))
compiles(np.prod, methods=["prod"], constant_folds=True)(functools.partial(_total, np.multiply))
compiles(np.max, np.amax, methods=["max"], constant_folds=True)(functools.partial(_extreme, np.maximum))
compiles(np.min, np.amin, methods=["min"], constant_folds=True)(functools.partial(_extreme, np.minimum))
compiles(np.any, methods=["any"], constant_folds=True)(functools.partial(_truth, np.logical_or))
compiles(np.all, methods=["all"], constant_folds=True)(functools.partial(_truth, np.logical_and))
compiles(np.argmax, methods=["argmax"], constant_folds=True)(functools.partial(_position, "argmax"))
compiles(np.argmin, methods=["argmin"], constant_folds=True)(functools.partial(_position, "argmin"))


@compiles(np.mean, methods=["mean"], constant_folds=True)
def mean(
    builder: Builder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    source, target = as_array(builder, a), as_target(out)
    axes, keepdims = axes_of_mean(source, axis), as_flag(keepdims, "keepdims")
    natural = result_type("mean", source.dtype)
    if dtype is not None:
        dtype = as_dtype(dtype)
    else:
        dtype = natural if target is None else np.promote_types(natural, target.dtype)
    if where is True and dtype.kind not in "biu":
        return delivered(by_node(builder, "mean", source, axes, dtype, keepdims), target)
    total = reduce(builder, np.add, source, axes, accumulator(dtype), None, keepdims, NO_VALUE, where)
    count = reduce(builder, np.add, views.broadcast_to(builder, where, source.shape), axes, INDEX, None, keepdims)
    return delivered(pointwise(builder, lambda x, n: (x / n).astype(dtype), total, count), target)


@compiles(np.count_nonzero, constant_folds=True)
def count_nonzero(builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    source = as_array(builder, a)
    axes = reduced_axes(source, axis)
    return as_result(by_node(builder, "count_nonzero", source, axes, INDEX, as_flag(keepdims, "keepdims")))
