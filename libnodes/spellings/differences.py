"""Differences of neighbours along an axis, and the derivatives and integrals that are made of them."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import BOOL
from .broadcasting import like
from .concatenation import concatenate
from .conversion import NO_VALUE, as_array, as_axes, as_axis, as_operand, is_sequence, matched
from .pointwise import Element, assign, inexact_type, pointwise
from .table import call, compiles
from .values import Array, known
from .views import along, broadcast_to, flattened, section


def _neighbours(array: Array, axis: int) -> tuple[Array, Array]:
    """The array without its first element along the axis, and the array without its last."""
    before = (slice(None),) * axis
    return array[(*before, slice(1, None))], array[(*before, slice(None, -1))]


@compiles(np.diff)
def diff(builder: Builder, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE) -> Any:
    if known(n, "the order of a difference") == 0:
        return a
    array = as_array(builder, a)
    if n < 0 or not array.ndim:
        raise ValueError("diff needs an order that is not negative, and an array with at least one axis")
    axis = as_axis(axis, array.ndim)
    parts = [as_array(builder, x) for x in (prepend, array, append) if x is not NO_VALUE]
    if len(parts) > 1:
        edge = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
        array = concatenate(builder, [x if x.ndim else broadcast_to(builder, x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = _neighbours(array, axis)
        subtract = operator.ne if array.dtype == BOOL else operator.sub
        array = subtract(later, section(earlier, axis, 0, later.shape[axis]))
    return array


@compiles(np.ediff1d)
def ediff1d(builder: Builder, ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    differences = operator.sub(*_neighbours(flattened(as_array(builder, ary)), 0))
    parts = [as_array(builder, x) for x in (to_begin, differences, to_end) if x is not None]
    return differences if len(parts) == 1 else concatenate(builder, parts, None, dtype=differences.dtype)


@compiles(np.trapezoid)
def trapezoid(builder: Builder, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights, widths = as_array(builder, y), dx
    if x is not None:
        points = as_array(builder, x)
        widths = diff(builder, points, axis=axis if points.ndim > 1 else 0)
    own = range(heights.ndim)[known(axis, "an axis")]
    if x is not None and points.ndim == 1:
        widths = along(widths, own, heights.ndim)
    areas = pointwise(builder, lambda d, a, b: d * (a + b) / 2.0, widths, *_neighbours(heights, own))
    return call(builder, np.sum, areas, axis)


def _parabola(at: int, f0: Element, f1: Element, f2: Element, h0: Element, h1: Element) -> Any:
    """The slope of the parabola through three points, at the point `at`. The gaps between them are h0 and h1."""
    first, second = (f1 - f0) / h0, (f2 - f1) / h1
    bend = (second - first) / (h0 + h1)
    return (first - bend * h0, first + bend * h0, second + bend * h1)[at]


def _derivative(array: Array, axis: int, spacing: Any, edge_order: int) -> Array:
    """`np.gradient` along one axis: central differences inside, and one-sided differences at both ends."""
    builder, length, dtype = array.builder, array.shape[axis], inexact_type(array.dtype)
    is_even = not is_sequence(spacing)
    if not is_even:
        points = matched(spacing, (length,), "the array of coordinates")
        gaps = along(diff(builder, as_array(builder, points, inexact_type(points.dtype))), axis, array.ndim)
    message = "Shape of array too small to calculate a numerical gradient; it needs edge_order + 1 elements"
    builder.check(builder.at_least(length, edge_order + 1), ValueError, message)
    result = like(builder, [array], array.shape, dtype)
    source = as_array(builder, array, dtype)

    def write(start: Any, count: Any, first: Any, width: int, function: Any) -> None:
        """Write `count` results from `start` on. The function takes `width` neighbours and the gaps between them."""
        values = [section(source, axis, first + i, count) for i in range(width)]
        steps = [spacing if is_even else section(gaps, axis, first + i, count) for i in range(width - 1)]
        assign(section(result, axis, start, count), function, *values, *steps)

    if is_even:
        write(1, length - 2, 0, 3, lambda f0, f1, f2, h, _: (f2 - f0) / (2.0 * h))
    else:
        write(1, length - 2, 0, 3, functools.partial(_parabola, 1))
    for start, first, at in ((0, 0, 0), (length - 1, length - 1 - edge_order, 2)):
        if edge_order == 1:
            write(start, 1, first, 2, lambda f0, f1, h: (f1 - f0) / h)
        else:
            write(start, 1, first, 3, functools.partial(_parabola, at))
    return result


@compiles(np.gradient)
def gradient(builder: Builder, f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    array, spacings = as_array(builder, f), [as_operand(builder, x) for x in varargs or [1.0]]
    axes = as_axes(axis, array.ndim)
    if len(spacings) == 1 and not is_sequence(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or array.dtype == BOOL:
        raise TypeError("gradient needs numbers, and one spacing or one for each axis")
    if known(edge_order, "`edge_order`") not in (1, 2):
        raise ValueError("'edge_order' must be 1 or 2")
    results = tuple(_derivative(array, own, spacing, edge_order) for own, spacing in zip(axes, spacings))
    return results[0] if len(results) == 1 else results
