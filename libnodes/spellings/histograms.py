"""`bincount` and the histograms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import BOOL, INDEX, conjunction
from ..ir.integers import LARGEST_EXTENT, size_of
from ..planning.dtypes import identity, promote
from ..planning.extents import Extent
from .broadcasting import like, stored
from .conversion import (
    as_array,
    as_arrays,
    as_flag,
    as_items,
    as_operand,
    as_shape,
    is_certain,
    is_sequence,
    matched,
    only_if,
    require_cast,
)
from .numbers import REAL, extent_of
from .pointwise import Element, assign, either, inexact_type, pointwise
from .searches import searchsorted
from .table import call, compiles
from .ufuncs import common_type, require_none
from .values import Array, number
from .views import along, dense, flattened, layer, section, transpose, with_rank

_LARGEST_ARRAY = 2**60  # The limit for int64. Beyond it NumPy raises ValueError, and not MemoryError.


def counted(values: Array, bins: Extent, weights: Array | None, dtype: np.dtype, edges: Array | None = None) -> Array:
    """Run the Histogram node on a vector. Without `edges`, each value is the number of its own bin."""
    builder = values.builder
    operands = {"_a": values, "_weights": weights, "_edges": edges}
    inputs = {connector: stored(x) for connector, x in operands.items() if x is not None}
    result = like(builder, (), (bins,), dtype)
    name = "bincount" if edges is None else "histogram"
    builder.routine("Histogram", name, inputs, result.view, axis=0, has_edges=edges is not None)
    return result


def _vector(builder: Builder, given: Any, name: str) -> Array:
    if (array := as_array(builder, given)).ndim != 1:
        raise ValueError(f"{name} must have one axis, not {array.ndim}")
    return array


@compiles(np.bincount)
def bincount(builder: Builder, x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    values = _vector(builder, np.zeros(0, INDEX) if isinstance(x, list | tuple) and not x else x, "x")
    if values.dtype.kind not in "biu":
        require_cast(values.dtype, INDEX, "safe")
    if weights is not None:
        weights = matched(_vector(builder, weights, "weights"), values.shape, "`weights`")
        require_cast(weights.dtype, REAL, "safe")
    least = extent_of(builder, minlength)
    builder.check(builder.at_least(least, 0), ValueError, "'minlength' must not be negative")
    # Read as unsigned, a negative number is greater than any other. So one pass finds the length and any negatives.
    natural = np.dtype(f"u{values.dtype.itemsize}")
    top = call(builder, np.max, pointwise(builder, lambda n: n.astype(natural), values), initial=0)
    top = extent_of(builder, pointwise(builder, lambda n: n.astype(values.dtype).astype(INDEX), top))
    builder.check(builder.at_least(top, 0), ValueError, "'list' argument must have no negative elements")
    builder.check(builder.at_least(_LARGEST_ARRAY - 2, top), ValueError, "array is too big")
    needed = pointwise(builder, lambda n, most, given: np.maximum((most + 1) * (n > 0), given), values.size, top, least)
    needed = extent_of(builder, needed)
    builder.check(builder.at_least(LARGEST_EXTENT, needed), MemoryError, "unable to allocate {} bins", needed)
    builder.assume(builder.at_least(needed, 0))
    is_summed = weights is not None and values.size != 0  # NumPy gives integers if there is nothing to count.
    return counted(values, needed, weights if is_summed else None, REAL if is_summed else INDEX)


def _limits(values: Array, given: Any) -> list[Any]:
    """The first and the last edge, which may be equal."""
    builder = values.builder
    if given is not None:
        first, last = (as_operand(builder, x) for x in as_items(builder, given))
        is_falling = pointwise(builder, np.greater, first, last)
        require_none(builder, is_falling, ValueError, "max must be larger than min in range parameter.")
    else:
        first, last = (
            pointwise(
                builder,
                lambda x, n, default=default: either(n > 0, x, default),
                call(builder, function, values, initial=identity(function.__name__, values.dtype)),
                values.size,
            )
            for default, function in enumerate((np.min, np.max))
        )
    is_unbounded = pointwise(builder, lambda a, b: ~(np.isfinite(a) & np.isfinite(b)), first, last)
    require_none(builder, is_unbounded, ValueError, "the range of a histogram is not finite")
    return [first, last]


def _widened(builder: Builder, first: Any, last: Any) -> list[Any]:
    """The limits in the type in which NumPy spaces the edges, moved 1 apart if they were equal."""
    dtype = inexact_type(common_type(first, last))
    return [
        pointwise(builder, lambda a, b, x, gap=gap: either(a == b, x + gap, x).astype(dtype), first, last, x)
        for x, gap in ((first, -0.5), (last, 0.5))
    ]


def _number_of_bins(builder: Builder, bins: Any) -> Extent:
    count = builder.prefer_known(extent_of(builder, bins))
    builder.check(builder.at_least(count, 1), ValueError, "`bins` must be positive, when an integer")
    return as_shape(builder, [count])[0]


def _given_edges(builder: Builder, bins: Any) -> Array:
    edges = _real(_vector(builder, bins, "`bins`"))
    require_none(builder, edges[:-1] > edges[1:], ValueError, "`bins` must increase monotonically, when an array")
    return edges


def _real(array: Array) -> Array:
    if array.dtype.kind == "c":
        raise NotImplementedError("complex numbers have no bins; use their real parts or magnitudes")
    return array


def _estimated_width(name: str, values: Array) -> Any:
    """The bin width by one of the rules of `np.histogram_bin_edges`. There is at least one value."""
    builder = values.builder
    of, n = functools.partial(call, builder), pointwise(builder, lambda n: n.astype(REAL), values.size)
    kept = inexact_type(values.dtype)
    span = pointwise(builder, lambda a, b: a.astype(kept) - b.astype(kept), of(np.max, values), of(np.min, values))

    def with_count(rule: Callable[[Element, Element], Any], x: Any) -> Any:
        """Pass the count as a weak number, so that a float32 width stays float32."""
        return pointwise(builder, lambda y, count: rule(y, Element(count.formula, is_weak=True)), x, n)

    def doane() -> Any:
        deviation = of(np.std, values)
        skew = of(np.mean, ((values - of(np.mean, values)) / deviation) ** 3)
        usual = of(np.sqrt, 6.0 * (n - 2) / ((n + 1.0) * (n + 3)))
        width = span / (1.0 + of(np.log2, n) + of(np.log2, 1.0 + abs(skew) / usual))
        return pointwise(builder, either, (n > 2) & (deviation > 0), width, 0.0)

    def freedman_diaconis() -> Any:
        quartiles = of(np.percentile, values, [25, 75])
        return 2.0 * (quartiles[1] - quartiles[0]) * n ** (-1.0 / 3.0)

    rules: dict[str, Callable[[], Any]] = {
        "sqrt": lambda: span / of(np.sqrt, n),
        "sturges": lambda: span / (of(np.log2, n) + 1.0),
        "rice": lambda: with_count(lambda y, count: y / (2.0 * count ** (1.0 / 3)), span),
        "scott": lambda: with_count(lambda y, count: (24 * math.pi**0.5 / count) ** (1 / 3) * y, of(np.std, values)),
        "doane": doane,
        "fd": freedman_diaconis,
        "auto": lambda: of(np.minimum, of(np.maximum, rules["fd"](), rules["sqrt"]() / 2), rules["sturges"]()),
    }
    return rules[name]()


def _estimated_bins(name: str, values: Array, first: Any, last: Any) -> Any:
    """The number of bins by a rule such as "auto", as an array without axes. It is 1 if there are no values."""
    builder, least = values.builder, int(values.dtype.kind in "iu")
    count = call(builder, np.ones, (), INDEX)

    def number_of(width: Element, a: Element, b: Element) -> Element:
        return either(width == 0, 1, np.minimum(np.ceil((b - a) / np.maximum(width, least)).astype(REAL), 2.0**62))

    has_values = builder.at_least(values.size, 1)
    only_if(builder, has_values, lambda: assign(count, number_of, _estimated_width(name, values), first, last))
    return count


def _edges(values: Array, bins: Any, given: Any, weights: Array | None) -> Array:
    """The edges of the bins, as `np.histogram_bin_edges` gives them. `given` is its argument `range`."""
    builder = values.builder
    if is_sequence(bins):
        return _given_edges(builder, bins)
    if isinstance(bins, str):
        np.histogram_bin_edges([], bins, weights=None if weights is None else [])
        if bins == "stone":
            raise NotImplementedError("the rule 'stone' is not supported; use another, such as 'auto'")
    limits = _limits(values, given)
    first, last = _widened(builder, *limits)
    if isinstance(bins, str):
        inside = values if given is None else values[(values >= first) & (values <= last)]
        bins = _estimated_bins(bins, inside, first, last)
    count, dtype = _number_of_bins(builder, bins), inexact_type(common_type(*limits, values))
    spaced = functools.partial(call, builder, np.linspace, num=number(builder, count + 1), dtype=dtype)
    edges: Array = spaced(first, last)
    if given is None and dtype != REAL:  # Without values the limits are Python floats, which have more digits.
        only_if(builder, builder.equal(values.size, 0), lambda: edges.store(spaced(0, 1).element))
    message = "Too many bins for data range. Cannot create {} finite-sized bins."
    require_none(builder, section(edges, 0, 0, count) >= section(edges, 0, 1, count), ValueError, message, count)
    return edges


def _samples(builder: Builder, a: Any, weights: Any) -> tuple[Array, Array | None]:
    values = _real(as_array(builder, a))
    weights = None if weights is None else flattened(matched(as_array(builder, weights), values.shape, "`weights`"))
    return flattened(as_array(builder, values, np.dtype(np.uint8)) if values.dtype == BOOL else values), weights


def _widths(edges: Array, count: Extent) -> Any:
    ends = (section(edges, 0, start, count) for start in (0, 1))
    return pointwise(edges.builder, lambda a, b: (b - a).astype(REAL), *ends)


@compiles(np.histogram_bin_edges)
def histogram_bin_edges(builder: Builder, a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    values, weights = _samples(builder, a, weights)
    return _edges(values, bins, range, weights)


@compiles(np.histogram)
def histogram(
    builder: Builder, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Array]:
    values, weights = _samples(builder, a, weights)
    edges, dtype = _edges(values, bins, range, weights), INDEX if weights is None else weights.dtype
    count, summed = builder.facts.larger(edges.size - 1, 0), INDEX if dtype.kind in "biu" else promote([dtype, REAL])
    result = like(builder, (), (count,), dtype)

    def fill() -> None:
        compared = as_array(builder, section(edges, 0, 0, count + 1), promote([values.dtype, edges.dtype]))
        result.store(counted(values, count, weights, summed, compared).element)

    only_if(builder, builder.at_least(count, 1), fill)
    if not as_flag(density, "density"):
        return result, edges
    return result / _widths(edges, count) / call(builder, np.sum, result), edges


def _grid(builder: Builder, columns: list[Array], bins: Any, given: Any, density: Any, weights: Any) -> tuple[Any, Any]:
    """The histogram of points that have a coordinate in each column, and the edges."""
    specifications = as_arrays(builder, bins) if is_sequence(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if given is None else as_arrays(builder, given)
    if len(specifications) != len(columns) or len(ranges) != len(columns):
        raise ValueError("`bins` and `range` must have one entry for each dimension of the sample")
    if weights is not None:
        weights = matched(_vector(builder, weights, "weights"), columns[0].shape, "`weights`")
        require_cast(weights.dtype, REAL, "safe")
    edges, shape = [], []
    cells: Any = 0  # The flat position of each point's bin, or -1.
    for column, own, limits in zip(map(_real, columns), specifications, ranges):
        if is_sequence(own):
            edges.append(_given_edges(builder, own))
            builder.check(builder.at_least(edges[-1].size, 1), IndexError, "an axis of a histogram has no edges")
        else:
            count = number(builder, _number_of_bins(builder, own) + 1)
            edges.append(call(builder, np.linspace, *_widened(builder, *_limits(column, limits)), count))
        shape.append(edges[-1].size - 1)

        def refined(cell: Element, passed: Element, x: Element, last: Element) -> Element:
            place = passed - 1 - (x == last).astype(INDEX)
            return either((cell >= 0) & (place >= 0) & (place < shape[-1]), cell * shape[-1] + place, -1)

        passed = searchsorted(builder, edges[-1], column, "right")
        cells = pointwise(builder, refined, cells, passed, column, layer(edges[-1], 0, shape[-1]))
    size = size_of(as_shape(builder, shape))
    totals = as_array(builder, counted(cells, size, weights, INDEX if weights is None else REAL), REAL)
    result = totals.through(dense(totals.view, tuple(shape)))
    if as_flag(density, "density"):
        for axis, own in enumerate(edges):
            result = result / along(_widths(own, shape[axis]), axis, len(shape))
        result = result / call(builder, np.sum, totals)
    return result, edges


@compiles(np.histogramdd)
def histogramdd(
    builder: Builder, sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    """An array has a point in each row, but a sequence has all values of one coordinate in each item."""
    points = as_array(builder, sample)
    rows = transpose(builder, points) if isinstance(sample, Array) and points.ndim == 2 else with_rank(points, 2)
    if rows.ndim != 2:
        raise ValueError("the sample may have at most two axes")
    return _grid(builder, as_arrays(builder, rows), bins, range, density, weights)


@compiles(np.histogram2d)
def histogram2d(
    builder: Builder, x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array, Array]:
    xs = _vector(builder, x, "x")
    ys = matched(_vector(builder, y, "y"), xs.shape, "y")
    if is_sequence(bins):
        advice = "`bins` has fewer than three edges at run time; pass it for each axis, as in [bins, bins]"
        length = bins.shape[0] if isinstance(bins, Array) else len(bins)
        is_pair = is_certain(builder, conjunction(builder.at_least(length, 1), builder.at_least(2, length)), advice)
        bins = bins if is_pair else [as_array(builder, bins)] * 2
    columns = [as_array(builder, column, promote([xs.dtype, ys.dtype])) for column in (xs, ys)]
    result, edges = _grid(builder, columns, bins, range, density, weights)
    return result, *edges
