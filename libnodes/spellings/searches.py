"""Searches in sorted vectors. All values take each bisection step together, so a search is a short loop of gathers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import BOOL, INDEX
from ..planning.dtypes import promote
from ..planning.extents import Extent, is_fixed
from .conversion import as_array, as_flag, as_result, matched, only_if
from .gathers import taken
from .numbers import REAL
from .pointwise import Element, as_element, assign, either, operation, pointwise
from .table import call, compiles
from .ufuncs import require_none
from .values import Array, known
from .views import flattened, layer


def _precedes(a: Element, b: Element) -> Any:
    """The order of `np.sort`, in which NaN comes last."""
    return a < b if a.dtype.kind in "biu" else (a < b) | (np.isnan(b) & ~np.isnan(a))


def _bit_length(builder: Builder, length: Extent) -> Extent:
    if is_fixed(length):
        return int(length).bit_length()
    exponent = operation("exponent", as_element(length).astype(REAL), dtype=np.dtype(np.int32))
    return builder.symbol(exponent.astype(INDEX).formula, 0, 63)


def _searched(vector: Array, values: Array, is_right: bool) -> Array:
    """For each value, the number of the vector's entries before it. With `is_right`, equal entries count too.

    Each step tries to advance every count by a power of two, from the largest to the smallest.
    """
    builder, length, dtype = vector.builder, vector.size, promote([vector.dtype, values.dtype])
    if dtype.kind == "c":
        raise NotImplementedError("complex numbers cannot be searched; search their real parts or magnitudes")

    def advanced(count: Element, probe: Element, entry: Element, value: Element) -> Element:
        entry, value = entry.astype(dtype), value.astype(dtype)
        return either(~_precedes(value, entry) if is_right else _precedes(entry, value), probe + 1, count)

    counts: Array = call(builder, np.zeros, values.shape, INDEX)
    if (steps := _bit_length(builder, length)) != 0:
        with builder.loop(0, steps) as step:
            width = 1 << as_element(steps - 1 - step)
            probes = as_array(builder, pointwise(builder, lambda n: np.minimum(n + width, length) - 1, counts))
            assign(counts, advanced, counts, probes, taken(vector, probes), values)
    return counts


def _as_vector(builder: Builder, given: Any, dtype: np.dtype | None = None) -> Array:
    vector = as_array(builder, given, dtype)
    if vector.ndim != 1:
        raise ValueError(f"the array that is searched must have one axis, not {vector.ndim}")
    return vector


@compiles(np.searchsorted, methods=["searchsorted"])
def searchsorted(builder: Builder, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if known(side, "`side`") not in ("left", "right"):
        raise ValueError(f"search side must be 'left' or 'right' (got {side!r})")
    vector = _as_vector(builder, a)
    if sorter is not None:
        if (order := as_array(builder, sorter)).ndim != 1 or order.dtype.kind not in "iu":
            raise TypeError("sorter must be a vector of integers")
        order = matched(order, vector.shape, "`sorter`")
        faults = pointwise(builder, lambda i: (i < 0) | (i.astype(np.uint64) >= vector.size), order)
        require_none(builder, faults, ValueError, "Sorter index out of range.")
        vector = taken(vector, order)
    return as_result(_searched(vector, as_array(builder, v), side == "right"))


@compiles(np.digitize)
def digitize(builder: Builder, x: Any, bins: Any, right: Any = False) -> Any:
    values, edges = as_array(builder, x), _as_vector(builder, bins)
    if "c" in (values.dtype.kind, edges.dtype.kind):
        raise TypeError("x and bins may not be complex")
    rises = call(builder, np.any, pointwise(builder, _precedes, edges[:-1], edges[1:]))
    falls = call(builder, np.any, pointwise(builder, _precedes, edges[1:], edges[:-1]))
    require_none(builder, rises & falls, ValueError, "bins must be monotonically increasing or decreasing")
    rising = pointwise(builder, either, falls, edges[::-1], edges)
    counts = _searched(rising, values, not as_flag(right, "right"))
    return pointwise(builder, lambda n, is_reversed: either(is_reversed, edges.size - n, n), counts, falls)


@compiles(np.isin)
def isin(builder: Builder, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Array:
    values, members = as_array(builder, element), flattened(as_array(builder, test_elements))
    is_inverted = as_flag(invert, "invert")
    result: Array = call(builder, np.full, values.shape, is_inverted, BOOL)

    def look_up() -> None:
        ordered = call(builder, np.sort, members)
        places = pointwise(builder, lambda n: np.minimum(n, members.size - 1), _searched(ordered, values, False))
        assign(result, np.not_equal if is_inverted else np.equal, taken(ordered, as_array(builder, places)), values)

    only_if(builder, builder.at_least(members.size, 1), look_up)
    return result


def _one_period(knots: Array, heights: Array, period: Any) -> list[Array]:
    """The sorted knots of one period and their heights, with one more knot beyond each end."""
    builder, wrapped = knots.builder, knots % period
    order = call(builder, np.argsort, wrapped)
    xs, ys = taken(wrapped, order), taken(matched(heights, knots.shape, "fp"), order)
    parts = [xs[-1:] - period, xs, xs[:1] + period], [ys[-1:], ys, ys[:1]]
    return [call(builder, np.concatenate, part) for part in parts]


@compiles(np.interp)
def interp(builder: Builder, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    points, knots, heights = as_array(builder, x), _as_vector(builder, xp), _as_vector(builder, fp)
    if "c" in (points.dtype.kind, knots.dtype.kind):
        raise TypeError("x and xp may not be complex")
    builder.check(builder.equal(knots.size, heights.size), ValueError, "fp and xp are not of the same length.")
    builder.check(builder.at_least(knots.size, 1), ValueError, "array of sample points is empty")
    points, knots = as_array(builder, points, REAL), as_array(builder, knots, REAL)
    heights = as_array(builder, heights, promote([heights.dtype, REAL]))
    if period is not None:
        period, left, right = pointwise(builder, np.abs, period), None, None
        require_none(builder, period == 0, ValueError, "period must be a non-zero value")
        points, (knots, heights) = as_array(builder, points % period), _one_period(knots, heights, period)
    counts, last = _searched(knots, points, is_right=True), knots.size - 1
    below = as_array(builder, pointwise(builder, lambda n: np.maximum(n - 1, 0), counts))
    above = as_array(builder, pointwise(builder, lambda n: np.minimum(n, last), counts))

    def value(x: Element, x0: Element, x1: Element, y0: Element, y1: Element, low: Element, high: Element) -> Element:
        slope = (y1 - y0) / (x1 - x0)
        forward, backward = slope * (x - x0) + y0, slope * (x - x1) + y1
        # An infinite height gives NaN from one side, but perhaps not from the other.
        inside = either(np.isnan(forward), either(np.isnan(backward) & (y0 == y1), y0, backward), forward)
        inside = either(np.isnan(x), either(as_element(last) == 0, y0, np.nan), either(x == x0, y0, inside))
        return either(x < x0, low.astype(y0.dtype), either(x > x1, high.astype(y0.dtype), inside))

    ends = [layer(heights, 0, at) if given is None else given for at, given in ((0, left), (last, right))]
    neighbours = [taken(vector, index) for vector in (knots, heights) for index in (below, above)]
    return pointwise(builder, value, points, *neighbours, *ends, order="C")
