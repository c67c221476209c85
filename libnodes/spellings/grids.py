"""Evenly spaced numbers, and grids of them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..planning.extents import Extent
from .broadcasting import like
from .choices import converted
from .concatenation import as_columns, concatenate
from .conversion import as_array, as_dtype, as_flag, as_operand, as_shape, is_certain
from .creation import count_of_steps
from .numbers import formula_of
from .pointwise import Element, as_element, assign, either, inexact_type, pointwise, position, real_type
from .table import call, compiles
from .ufuncs import common_type, require_none
from .values import Array, known
from .views import layer, moveaxis, with_rank


@compiles(np.linspace)
def linspace(
    builder: Builder,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    (count,), has_end = as_shape(builder, [num]), as_flag(endpoint, "endpoint")
    start, stop = as_operand(builder, start), as_operand(builder, stop)
    natural = inexact_type(common_type(start, stop))
    wanted, steps = natural if dtype is None else as_dtype(dtype), count - int(has_end)
    divisor = as_element(builder.facts.larger(steps, 1)).astype(real_type(natural))
    span = pointwise(builder, lambda a, b: b.astype(natural) - a.astype(natural), start, stop)
    step = pointwise(builder, lambda x: x / divisor, span)

    def element(first: Element, last: Element, span: Element, step: Element) -> Any:
        i = position(0).astype(natural)
        value = either(step == 0, i / divisor * span, i * step) + first.astype(natural)  # A tiny step may underflow.
        if has_end:
            value = either((position(0) == steps) & builder.at_least(steps, 1), last.astype(natural), value)
        return np.floor(value) if wanted.kind in "iu" else value

    result = assign(like(builder, (), (count, *span.shape), wanted), element, start, stop, span, step)
    result = moveaxis(builder, result, 0, axis)
    if not as_flag(retstep, "retstep"):
        return result
    advice = "at run time there are too few points to define a step; compute the step yourself"
    return result, np.nan if is_certain(builder, builder.at_least(0, steps), advice) else step


@compiles(np.logspace)
def logspace(
    builder: Builder,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if getattr(base := as_operand(builder, base), "ndim", 0):
        raise NotImplementedError("`base` must be one number; write base ** np.linspace(...)")
    powers = call(builder, np.power, base, linspace(builder, start, stop, num, endpoint, axis=axis))
    return powers if dtype is None else as_array(builder, powers, as_dtype(dtype))


@compiles(np.geomspace)
def geomspace(
    builder: Builder, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    ends, (count,) = [as_operand(builder, x) for x in (start, stop)], as_shape(builder, [num])
    require_none(builder, (ends[0] == 0) | (ends[1] == 0), ValueError, "Geometric sequence cannot include zero")
    natural = inexact_type(np.result_type(as_dtype(dtype), *(as_array(builder, x).dtype for x in ends)))
    wanted = natural if dtype is None else as_dtype(dtype)
    sign = pointwise(builder, lambda x: np.sign(x.astype(natural)), ends[0])
    low, high = [pointwise(builder, lambda x, s: np.log10(x.astype(natural) / s), x, sign) for x in ends]
    exponents, has_end = linspace(builder, low, high, count, endpoint), as_flag(endpoint, "endpoint")

    def element(exponent: Element, sign: Element, first: Element, last: Element) -> Element:
        value = either((position(0) == count - 1) & has_end, last.astype(natural), 10.0**exponent * sign)
        return either(position(0) == 0, first.astype(natural), value).astype(wanted)

    return moveaxis(builder, pointwise(builder, element, exponents, sign, *ends), 0, axis)


@compiles(np.indices)
def indices(builder: Builder, dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    lines = [(count, 0, 1) for count in as_shape(builder, tuple(dimensions))]
    return _grid(builder, lines, as_dtype(dtype), as_flag(sparse, "sparse"))


def _grid(builder: Builder, lines: list[tuple[Extent, Any, Any]], dtype: np.dtype, is_open: bool) -> Any:
    """A dense or open grid. `lines` has the count, the start and the step of each axis."""

    def filled(array: Array, axis: int) -> Array:
        _, start, step = lines[axis]
        if type(start) is type(step) is int and (start, step) == (0, 1):
            return assign(array, lambda: position(axis))
        return assign(array, lambda first, gap: position(axis).astype(dtype) * gap + first, start, step)

    shape, rank = tuple(line[0] for line in lines), len(lines)
    if is_open:
        shapes = [tuple(n if i == axis else 1 for i, n in enumerate(shape)) for axis in range(rank)]
        return tuple(filled(like(builder, (), own, dtype), axis) for axis, own in enumerate(shapes))
    result = like(builder, (), as_shape(builder, (rank, *shape)), dtype)
    for axis in range(rank):
        filled(layer(result, 0, axis), axis)
    return result


def _bounds(builder: Builder, entry: Any) -> tuple[Any, ...]:
    if not isinstance(entry, slice) or entry.stop is None:
        raise NotImplementedError("each entry of a grid must be a slice with an end")
    given = 0 if entry.start is None else entry.start, entry.stop, 1 if entry.step is None else entry.step
    return tuple(as_operand(builder, x) for x in given)


def _count_of_points(builder: Builder, step: Any) -> Extent | None:
    """The number of points that an imaginary step stands for, which include the end. None for a real step."""
    if formula_of(step).dtype.kind != "c":
        return None
    return int(abs(known(step, "the number of points")))


def _mesh(is_open: bool, builder: Builder, key: Any) -> Any:
    """`np.mgrid[key]`, or with `is_open` `np.ogrid[key]`."""
    entries = [_bounds(builder, entry) for entry in (key if isinstance(key, tuple) else [key])]
    lines, numbers = [], [0]
    for start, stop, step in entries:
        if (count := _count_of_points(builder, step)) is not None:
            numbers += [start, stop, abs(step)]
            lines.append((count, start, (stop - start) / float(count - 1) if count != 1 else 1))
        elif isinstance(key, tuple):
            if not is_open:
                require_none(builder, (stop - start) / step <= -1, ValueError, "negative dimensions are not allowed")
            numbers += [start, stop, step]
            lines.append((count_of_steps(builder, start, stop, step), start, step))
        else:
            return call(builder, np.arange, start, stop, step)
    if isinstance(key, tuple):
        return _grid(builder, lines, common_type(*numbers), is_open)
    return _grid(builder, lines, common_type(*numbers), is_open=True)[0]


compiles(np.mgrid.__getitem__)(functools.partial(_mesh, False))
compiles(np.ogrid.__getitem__)(functools.partial(_mesh, True))


def _concatenated(are_columns: bool, builder: Builder, key: Any) -> Any:
    """`np.r_[key]`, or with `are_columns` `np.c_[key]`."""

    def operand(entry: Any) -> Any:
        if isinstance(entry, str):
            raise NotImplementedError("a string of options is not supported; use np.concatenate")
        if not isinstance(entry, slice):
            return as_operand(builder, entry)
        start, stop, step = _bounds(builder, entry)
        count = _count_of_points(builder, step)
        return call(builder, np.arange, start, stop, step) if count is None else linspace(builder, start, stop, count)

    operands = [operand(entry) for entry in (key if isinstance(key, tuple) else [key])]
    dtype = common_type(*operands)
    arrays = [as_array(builder, converted(builder, x, dtype)) for x in operands]
    parts = [as_columns(x) if are_columns else with_rank(x, 1) for x in arrays]
    return concatenate(builder, parts, -1 if are_columns else 0, dtype=dtype)


compiles(np.r_.__getitem__)(functools.partial(_concatenated, False))
compiles(np.c_.__getitem__)(functools.partial(_concatenated, True))
