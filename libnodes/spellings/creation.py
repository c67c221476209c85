"""The calls that create arrays: empty, filled, ranges, or converted from other values."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import FALSE, INDEX, TRUE, Constant, Formula, cast, same_type
from ..planning.extents import Extent, dense_strides
from .broadcasting import copied, copy_into, generated, is_contiguous, like
from .conversion import as_array, as_dtype, as_flag, as_operand, as_result, as_shape, as_size, is_sequence, require_cast
from .numbers import checked_cast, formula_of
from .pointwise import Element, as_element
from .table import call, compiles
from .ufuncs import common_type, type_of
from .values import Array, Scalar, Value, is_python_number, known, number, scalar
from .views import MUST_COPY, view_or_copy, with_rank


@compiles(np.empty)
def empty(builder: Builder, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    return like(builder, (), as_shape(builder, shape), as_dtype(dtype), known(order, "`order`") or "C")


@compiles(np.ndarray)
def ndarray(builder: Builder, shape: Any, dtype: Any = None, *, order: Any = None) -> Array:
    return empty(builder, shape, dtype, order)


@compiles(np.empty_like)
def empty_like(
    builder: Builder, prototype: Any, /, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Array:
    model = as_array(builder, prototype)
    wanted = model.shape if shape is None else as_shape(builder, shape)
    dtype = model.dtype if dtype is None else as_dtype(dtype)
    return like(builder, [model] * (len(wanted) == model.ndim), wanted, dtype, known(order, "`order`") or "K")


def filled(array: Array, value: Any) -> Array:
    """Fill as `np.copyto` does with unsafe casting, which checks only that a Python integer fits an integer type."""
    value = as_operand(array.builder, value)
    if not isinstance(value, Array):
        is_checked = type_of(value) is int
        value = checked_cast(array.builder, value, array.dtype) if is_checked else cast(formula_of(value), array.dtype)
    copy_into(array, value)
    return array


@compiles(np.full)
def full(builder: Builder, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    value = as_operand(builder, fill_value)
    return filled(empty(builder, shape, common_type(value) if dtype is None else dtype, order), value)


@compiles(np.full_like)
def full_like(
    builder: Builder, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Array:
    return filled(empty_like(builder, a, dtype, order, subok, shape), fill_value)


def _constant(value: int, builder: Builder, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    return filled(empty(builder, shape, dtype, order), value)


def _constant_like(
    value: int, builder: Builder, a: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Array:
    return full_like(builder, a, value, dtype, order, subok, shape)


for _value, _new, _like in ((0, np.zeros, np.zeros_like), (1, np.ones, np.ones_like)):
    compiles(_new)(functools.partial(_constant, _value))
    compiles(_like)(functools.partial(_constant_like, _value))


@compiles(methods=["fill"])
def fill(builder: Builder, a: Array, value: Any) -> None:
    if is_sequence(value):
        raise (TypeError if a.dtype.kind == "c" else ValueError)("setting an array element with a sequence.")
    a[...] = value


@compiles(np.array)
def array(
    builder: Builder,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> Array:
    dtype, order = None if dtype is None else as_dtype(dtype), known(order, "`order`") or "K"
    result = object if isinstance(object, Array) else as_array(builder, object, dtype)
    may_copy = known(copy, "`copy`") is None or copy
    if not may_copy and result is not object:
        raise ValueError(MUST_COPY)
    is_converted, must_copy = dtype is not None and dtype != result.dtype, copy and result is object
    is_fit = TRUE if order in ("K", "A") else is_contiguous(result, by_columns=order == "F")
    if not may_copy:
        is_kept = formulas.disjunction(is_fit, builder.equal(result.size, 0))
        builder.check(FALSE if is_converted else is_kept, ValueError, MUST_COPY)
    elif is_converted or must_copy:
        result = copied(result, dtype, order)
    elif is_fit != TRUE and 0 not in result.shape:
        source, shape = result, result.shape
        strides = dense_strides(shape[::-1])[::-1] if order == "F" else dense_strides(shape)
        view = source.view.restrided(shape, strides)
        result = view_or_copy(source, is_fit, lambda: view, lambda: copied(source, order=order))
    return with_rank(result, known(ndmin, "`ndmin`"))


@compiles(np.asarray, np.asanyarray)
def asarray(builder: Builder, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return array(builder, a, dtype, copy=copy, order=order)


@compiles(np.ascontiguousarray)
def ascontiguousarray(builder: Builder, a: Any, dtype: Any = None) -> Array:
    return array(builder, a, dtype, copy=None, order="C", ndmin=1)


@compiles(np.asfortranarray)
def asfortranarray(builder: Builder, a: Any, dtype: Any = None) -> Array:
    return array(builder, a, dtype, copy=None, order="F", ndmin=1)


@compiles(np.astype, methods=["astype"])
def astype(
    builder: Builder, x: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Any:
    if not isinstance(x, Array | Scalar | np.generic) or is_python_number(x):
        raise TypeError("Input should be a NumPy array or scalar.")
    dtype = as_dtype(dtype)
    require_cast(x.dtype, dtype, casting)
    if not isinstance(x, Array):
        return scalar(builder, cast(formula_of(x), dtype))
    return array(builder, x, dtype, copy=as_flag(copy, "copy") or None, order=order)


def _bound(builder: Builder, given: Any) -> Any:
    bound = as_operand(builder, given)
    if is_sequence(bound):
        raise NotImplementedError("the start, stop and step must be single numbers")
    return as_result(bound) if isinstance(bound, Array) else bound


@compiles(np.arange)
def arange(
    builder: Builder, first: Any = None, /, stop: Any = None, step: Any = None, dtype: Any = None, *, start: Any = None
) -> Array:
    if (first is not None and start is not None) or (first is None and stop is None):
        raise TypeError("arange() takes one start at most, and requires stop to be specified")
    first, last = (0, first) if stop is None else (start if first is None else first, stop)
    first, last = _bound(builder, 0 if first is None else first), _bound(builder, last)
    step = _bound(builder, 1 if step is None else step)
    natural = np.result_type(INDEX, *(formula_of(x).dtype for x in (first, last, step)))
    dtype = natural if dtype is None else as_dtype(dtype)
    if natural.kind == "c" or dtype.kind in "bc":
        raise NotImplementedError("the result must have an integer or real type; convert the result with astype")
    count = count_of_steps(builder, first, last, step)
    # NumPy stores the first two elements, and continues by their difference.
    initial = second = cast(formula_of(first), dtype)
    if count != 0:
        with builder.when(builder.at_least(count, 1)), np.errstate(all="ignore"):
            first + step  # This raises if the step does not fit the start's type.
        second = cast((as_element(first) + as_element(step)).formula, dtype)
    delta = (Element(second) - Element(initial)).formula

    def element(i: Formula) -> Formula:
        offset = cast(i, dtype) if delta == Constant.of(1, dtype) else same_type("multiply", cast(i, dtype), delta)
        return offset if initial == Constant.of(0, dtype) else same_type("add", initial, offset)

    return generated(builder, as_shape(builder, count), element)


def count_of_steps(builder: Builder, first: Any, last: Any, step: Any) -> Extent:
    """The length of `np.arange(first, last, step)`."""
    facts = builder.facts
    with np.errstate(all="ignore"):
        if not all(formula_of(x).dtype == INDEX for x in (first, last)):
            first, last = 0, last - first  # As in NumPy, the difference wraps in a narrow type.
        if any(formula_of(x).dtype.kind not in "biu" for x in (last, step)):
            steps = call(builder, np.ceil, (last - first) / step)
            return facts.larger(as_size(builder, _as_int(builder, steps)), 0)
    first, last = (number(builder, as_size(builder, _as_int(builder, x))) for x in (first, last))
    step = known(as_size(builder, _as_int(builder, step)), "the step of a range")
    if step == 0:
        raise ZeroDivisionError("division by zero")
    span = as_size(builder, last - first if step > 0 else first - last)
    return facts.quotient(facts.larger(span, 0) + abs(step) - 1, abs(step))


def _as_int(builder: Builder, value: Any) -> Any:
    return call(builder, int, value) if isinstance(value, Value) else int(value)
