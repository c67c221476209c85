"""The calls that choose each element among several operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import BOOL, INDEX
from .broadcasting import copied, require_broadcast
from .conversion import NO_VALUE, as_array, as_arrays, as_operand, as_target, only_if, require_cast
from .gathers import cycled
from .numbers import checked_cast, formula_of
from .pointwise import Element, assign, either, pointwise
from .selections import nonzero
from .table import call, compiles
from .takes import as_indices, as_written, brought_inside, require_between
from .ufuncs import common_type, type_of
from .values import Array, Scalar, is_python_number, known, scalar
from .views import dense


def converted(builder: Builder, value: Any, dtype: np.dtype) -> Any:
    """Convert a Python number to the type, which must be able to hold it. Other operands are returned unchanged."""
    return scalar(builder, checked_cast(builder, value, dtype)) if is_python_number(value) else value


@compiles(np.where)
def where(builder: Builder, condition: Any, x: Any = NO_VALUE, y: Any = NO_VALUE, /) -> Any:
    if x is NO_VALUE:
        return nonzero(builder, condition)
    if y is NO_VALUE:
        raise ValueError("either both or neither of x and y should be given")
    x, y = as_operand(builder, x), as_operand(builder, y)
    dtype = common_type(x, y)
    chosen = pointwise(builder, lambda c, x, y: either(c, x.astype(dtype), y.astype(dtype)), condition, x, y)
    return as_array(builder, chosen)


@compiles(np.select)
def select(builder: Builder, condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions = [as_operand(builder, x) for x in as_arrays(builder, condlist)]
    choices = [as_operand(builder, x) for x in (*as_arrays(builder, choicelist), default)]
    if not conditions or len(choices) != len(conditions) + 1:
        raise ValueError("the list of conditions must not be empty, and must be as long as the list of cases")
    if any(type_of(x) != BOOL for x in conditions):
        raise TypeError("invalid entry in condlist: should be boolean ndarray")
    dtype = common_type(*choices)

    def first_true(*values: Element) -> Element:
        result = values[-1].astype(dtype)
        for condition, choice in reversed(list(zip(values, values[len(conditions) : -1]))):
            result = either(condition, choice.astype(dtype), result)
        return result

    return as_array(builder, pointwise(builder, first_true, *conditions, *choices, order="C"))


@compiles(np.choose, methods=["choose"])
def choose(builder: Builder, a: Any, choices: Any, *, mode: Any = "raise") -> Any:
    index = as_indices(builder, as_array(builder, a), "safe")
    options = [as_operand(builder, x) for x in as_arrays(builder, choices)]
    if not options:
        raise ValueError("0-length sequence.")
    if known(mode, "`mode`") == "raise":
        require_between(index, 0, len(options), ValueError, given=a)
    else:
        index = brought_inside(index, len(options), mode)
    dtype = common_type(*options)

    def chosen(at: Element, *values: Element) -> Element:
        result = values[0].astype(dtype)
        for place, value in enumerate(values[1:], 1):
            result = either(at == place, value.astype(dtype), result)
        return result

    return pointwise(builder, chosen, index, *options, order="C")


def _bound(builder: Builder, given: Any, dtype: np.dtype, is_lower: bool) -> Any:
    """A bound of `clip`. A Python integer that is too far out to clip anything becomes the limit of the type."""
    bound = as_operand(builder, given)
    if dtype.kind not in "iu" or type_of(bound) is not int:
        return bound
    limit = np.iinfo(dtype).min if is_lower else np.iinfo(dtype).max
    if not isinstance(bound, Scalar):
        return max(bound, limit) if is_lower else min(bound, limit)
    nearer = call(builder, np.maximum if is_lower else np.minimum, bound, min(limit, np.iinfo(INDEX).max))
    return scalar(builder, formula_of(nearer), is_weak=True)


@compiles(methods=["clip"])
def clip_method(builder: Builder, a: Any, /, min: Any = None, max: Any = None, out: Any = None) -> Any:
    array, target = as_array(builder, a), as_target(out)
    given = [(ufunc, x) for ufunc, x in ((np.maximum, min), (np.minimum, max)) if x is not None]
    if not given:
        return call(builder, np.positive, array, out=target)
    bounds = [_bound(builder, x, array.dtype, ufunc is np.maximum) for ufunc, x in given]
    dtype = common_type(array, *bounds)
    bounds = [converted(builder, bound, dtype) for bound in bounds]

    def clipped(x: Any, *limits: Element) -> Any:
        for (ufunc, _), limit in zip(given, limits):
            x = ufunc(x.astype(dtype), limit.astype(dtype))
        return x

    if target is None:
        return pointwise(builder, clipped, array, *bounds)
    require_cast(dtype, target.dtype)
    return assign(target, clipped, array, *bounds)


@compiles(np.clip, constant_folds=True)
def clip(
    builder: Builder,
    a: Any,
    a_min: Any = NO_VALUE,
    a_max: Any = NO_VALUE,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    if a_min is NO_VALUE and a_max is NO_VALUE:
        return clip_method(builder, a, min, max, out)
    if a_min is NO_VALUE or a_max is NO_VALUE:
        raise TypeError("clip() needs both `a_min` and `a_max`, or neither")
    if min is not None or max is not None:
        raise ValueError("Passing `min` or `max` keyword argument when `a_min` and `a_max` are provided is forbidden.")
    return clip_method(builder, a, a_min, a_max, out)


@compiles(np.copyto)
def copyto(builder: Builder, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = as_written(dst), as_operand(builder, src)
    dtype = common_type(target, source) if is_python_number(source) else source.dtype
    require_cast(dtype, target.dtype, casting)
    source = converted(builder, source, dtype)
    if isinstance(where, Array):
        require_cast(where.dtype, BOOL, "safe")
    mask = as_operand(builder, where)
    if isinstance(source, Array):
        require_broadcast(builder, source.shape, target.shape, may_drop=True)
        source = source.through(source.view.with_rank(target.ndim))
    assign(target, lambda chosen, new, old: either(chosen, new.astype(old.dtype), old), mask, source, target)


@compiles(np.putmask)
def putmask(builder: Builder, a: Any, /, mask: Any, values: Any) -> None:
    target, chosen = as_written(a), as_array(builder, mask)
    builder.check(builder.equal(chosen.size, target.size), ValueError, "putmask: mask and data must be the same size")
    if isinstance(values, Array):
        require_cast(values.dtype, target.dtype, "safe")
    source = as_array(builder, values, target.dtype)

    def in_shape(array: Array) -> Array:
        """The array's elements in row-major order, repeated to fill the target's shape."""
        if array.shape == target.shape:
            return array
        if array.size == 1:
            return array.through(array.view.with_rank(0))
        flat = cycled(array, target.size)
        flat = flat if flat.view.is_row_major else copied(flat)
        return flat.through(dense(flat.view, target.shape))

    def write() -> None:
        assign(target, either, in_shape(chosen), in_shape(source), target)

    only_if(builder, builder.at_least(source.size, 1), write)
