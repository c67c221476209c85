"""Medians and quantiles. Each computes the ranks, selects the elements of those ranks, and interpolates."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import INDEX
from ..ir.integers import size_of
from ..planning.contraction import Shape
from ..planning.dtypes import accumulator
from .averages import aligned_weights
from .broadcasting import like, stored
from .conversion import NO_VALUE, as_array, as_axes, as_flag, as_target, delivered, holds_values, is_certain
from .numbers import REAL
from .pointwise import Element, assign, constant, either, inexact_type, pointwise
from .table import call, compiles
from .ufuncs import require_none
from .values import Array, is_python_number, known
from .views import broadcast_to, dense, flattened, section, transposed

#: The two parameters of each continuous method of Hyndman and Fan (1996), except the linear one.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
#: For each method that returns one of the elements, its rank as a function of the count and the quantile.
_DISCRETE: dict[str, Callable[[Element, Element], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: _to_odd(n * q - 1 - 0.5),
}
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_PLOTTING_POSITIONS, *_DISCRETE)


def _to_odd(x: Element) -> Any:
    """The next integer above x, unless x is itself an odd integer."""
    return either((x == np.floor(x)) & (x % 2 == 1), x, np.floor(x) + 1)


def _place(method: str, n: Element, q: Element) -> Any:
    """The fractional rank of a quantile. It is rounded as in NumPy, since the last bit can select another element."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return n * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "midpoint":
        return 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q))
    return (n - 1) * q if method == "linear" else n * q - 1


def _interpolation_weight(method: str, n: Element, q: Element) -> Element:
    """The interpolation weight: how far the quantile lies from the rank below it towards the next."""
    place = _place(method, n, q)
    part = place - np.floor(place)
    return either(part == 0, 0.5, 1.0).astype(place.dtype) if method == "averaged_inverted_cdf" else part


class _Lines:
    """The array with its reduced axes merged into the last axis, and the number of valid elements in each line."""

    def __init__(self, array: Array, axis: Any, skips_nan: bool) -> None:
        self.builder, self.rank, self.axes = array.builder, array.ndim, as_axes(axis, array.ndim)
        self.kept = [i for i in range(array.ndim) if i not in self.axes]
        self.values = self.arranged(array)
        self.outer, self.length = self.values.shape[:-1], self.values.shape[-1]
        can_be_nan = array.dtype.kind not in "biu"
        self.skips_nan, self.spreads_nan = can_be_nan and skips_nan, can_be_nan and not skips_nan
        self.count: Any = self.length
        if self.skips_nan:
            is_number = pointwise(self.builder, lambda x: ~np.isnan(x), self.values)
            self.count = call(self.builder, np.count_nonzero, is_number, -1, keepdims=True)

    def arranged(self, array: Array) -> Array:
        moved = transposed(array, [*self.kept, *self.axes])
        if len(self.axes) == 1:
            return moved
        flat = flattened(moved)
        return flat.through(dense(flat.view, (*moved.shape[: len(self.kept)], size_of(moved.shape[len(self.kept) :]))))

    def ranked(self, ranks: Sequence[Callable[[Element, Element], Any]], qs: Array) -> list[Array]:
        """The elements at each rank, a function of the count and the quantile.

        If NaN propagates, the greatest element follows them, since it shows whether a line holds NaN.
        """
        builder, each = self.builder, qs.size
        total = len(ranks) * each + int(self.spreads_nan)
        wanted = like(builder, (), (*self.outer, total) if self.skips_nan else (total,), INDEX)
        for step, rank in enumerate(ranks):

            def counted(n: Element, q: Element, rank: Any = rank) -> Any:
                return np.maximum(np.minimum(rank(_weak(n), q).astype(INDEX), n - 1), 0)

            assign(section(wanted, wanted.ndim - 1, step * each, each), counted, self.count, qs)
        if self.spreads_nan:
            assign(section(wanted, 0, total - 1, 1), lambda n: n - 1, self.length)
        found, axis = like(builder, (), (*self.outer, total), self.values.dtype), len(self.outer)
        inputs = {"_a": stored(self.values), "_ranks": wanted.view}
        builder.routine("OrderStatistics", "order_statistics", inputs, found.view, axis=axis)
        last = [section(found, axis, total - 1, 1)] if self.spreads_nan else []
        return [*(section(found, axis, step * each, each) for step in range(len(ranks))), *last]

    def result(self, function: Callable[..., Any], operands: Sequence[Any], of_q: Shape, keepdims: Any) -> Array:
        """Apply the function. The operands have the quantiles along their last axis, but the result has them first."""
        builder, rank = self.builder, len(self.outer)

        def finished(*elements: Element) -> Any:
            if not self.spreads_nan:
                return function(*elements)
            value, last = function(*elements[:-1]), elements[-1]
            return either(np.isnan(last), last.astype(value.dtype), value)

        moved = [_last_axis_first(x, rank) if isinstance(x, Array) and x.ndim else x for x in operands]
        found = as_array(builder, pointwise(builder, finished, *moved, order="C"))
        places = iter(self.outer)
        shape = [1 if i in self.axes else next(places) for i in range(self.rank)]
        keeps = keepdims is not NO_VALUE and as_flag(keepdims, "keepdims")
        return found.through(dense(found.view, (*of_q, *(shape if keeps else self.outer))))


def _last_axis_first(array: Array, rank: int) -> Array:
    return transposed(array, [array.ndim - 1, *(range(rank) if array.ndim > 1 else [None] * rank)])


def _weak(element: Element) -> Element:
    """The element as a weak number. NumPy's counts are Python integers."""
    return Element(element.formula, is_weak=True)


def _median(
    skips_nan: bool,
    builder: Builder,
    a: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    keepdims: Any = False,
) -> Any:
    lines, target = _Lines(as_array(builder, a), axis, skips_nan), as_target(out)
    dtype = inexact_type(lines.values.dtype)
    found = lines.ranked([lambda n, _: (n - 1) // 2, lambda n, _: n // 2], as_array(builder, [0]))

    def middle(n: Element, low: Element, high: Element) -> Any:
        low, high = (x.astype(accumulator(dtype)) for x in (low, high))
        return either(n % 2 == 1, low, either(n > 0, low + high, np.nan) / 2).astype(dtype)

    return delivered(lines.result(middle, [lines.count, *found], (), keepdims), target)


def _quantiles(builder: Builder, q: Any, whole: int) -> Array:
    message = f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {whole}]"
    if not holds_values(q):
        known_qs = np.asarray(q if whole == 1 else np.true_divide(q, whole))
        if not np.all((known_qs >= 0) & (known_qs <= 1)):
            raise ValueError(message)
        return as_array(builder, known_qs)
    qs = as_array(builder, q) if whole == 1 else as_array(builder, as_array(builder, q) / whole)
    require_none(builder, pointwise(builder, lambda x: ~((x >= 0) & (x <= 1)), qs), ValueError, message)
    return qs


def _weighted(lines: _Lines, weights: Array, qs: Array) -> list[Array]:
    """The first element whose cumulative weight reaches each quantile; then the greatest, if NaN propagates."""
    builder, axis = lines.builder, len(lines.outer)
    of = functools.partial(call, builder)
    require_none(builder, weights < 0, ValueError, "Weights must be non-negative.")
    if lines.skips_nan:
        weights = pointwise(builder, lambda x, w: either(np.isnan(x), 0, w), lines.values, weights)
    order = of(np.argsort, lines.values)
    ordered = of(np.take_along_axis, lines.values, order, axis)
    running = of(np.cumsum, of(np.take_along_axis, weights, order, axis), axis, REAL)
    total = section(running, axis, lines.length - 1, 1)
    is_void = pointwise(builder, lambda w, n: np.isnan(w / w) & (n > 0), total, lines.count)
    require_none(builder, is_void, ValueError, "Weights included NaN, inf or were all zero.")

    def falls_short(so_far: Element, whole: Element, q: Element) -> Any:
        reached = (so_far / whole).astype(inexact_type(q.dtype))
        return (reached < q) | (reached == 0)

    spread = [transposed(x, [*range(axis), None, axis]) for x in (running, total)]
    ranks = of(np.count_nonzero, pointwise(builder, falls_short, *spread, transposed(qs, [0, None])), -1)
    last = [section(ordered, axis, lines.length - 1, 1)] if lines.spreads_nan else []
    return [of(np.take_along_axis, ordered, ranks, axis), *last]


def _quantile(
    whole: int,
    skips_nan: bool,
    builder: Builder,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: Any = False,
    method: Any = "linear",
    keepdims: Any = False,
    *,
    weights: Any = None,
) -> Any:
    """`np.quantile` and its relatives. `whole` is the `q` of the greatest element: 1, or 100 for percentiles."""
    array, target = as_array(builder, a), as_target(out)
    if array.dtype.kind == "c":
        raise TypeError("a must be an array of real numbers")
    given, is_weak = _quantiles(builder, q, whole), is_python_number(q)
    if known(method, "`method`") not in (_METHODS if weights is None else ["inverted_cdf"]):
        raise ValueError(f"{method!r} is not a valid method" + " for weights" * (weights is not None))
    if given.ndim > 2:
        raise ValueError("q may have at most two axes")
    is_discrete = method in _DISCRETE or (method == "linear" and given.dtype.kind in "biu")
    if skips_nan:  # For an empty array NumPy returns the mean, which may have another shape or type.
        is_unlike = given.ndim or (is_discrete and array.dtype.kind in "biu") or not (is_weak or is_discrete)
        advice = "the array is empty at run time, and NumPy then ignores `q`; test its size first"
        is_empty = builder.equal(array.size, 0)
        if is_empty == formulas.TRUE or (is_unlike and is_certain(builder, is_empty, advice)):
            return call(builder, np.nanmean, array, axis, out=out, keepdims=keepdims is not NO_VALUE and keepdims)
    lines, qs = _Lines(array, axis, skips_nan), flattened(given)
    if not skips_nan or weights is not None:
        builder.check(builder.at_least(lines.length, 1), IndexError, "cannot take a quantile along an empty axis")

    def interpolated(n: Element, q: Element, low: Element, high: Element) -> Any:
        share = _interpolation_weight(method, _weak(n), q)
        share, gap = _weak(share.astype(REAL)) if is_weak else share, high - low
        return _or_nan(n, either(share >= 0.5, high - gap * (1 - share), low + gap * share))

    def chosen(n: Element, q: Element, value: Element) -> Any:
        return _or_nan(n, value)

    if weights is not None:
        aligned = aligned_weights(as_array(builder, weights), array, axis)
        found = _weighted(lines, lines.arranged(broadcast_to(builder, aligned, array.shape)), qs)
    elif is_discrete:
        found = lines.ranked([_DISCRETE.get(method, _DISCRETE["lower"])], qs)
    else:
        found = lines.ranked([lambda n, q, up=up: np.floor(_place(method, n, q)) + up for up in (0, 1)], qs)
    function = chosen if is_discrete else interpolated
    return delivered(lines.result(function, [lines.count, qs, *found], given.shape, keepdims), target)


def _or_nan(count: Element, value: Element) -> Element:
    return value if value.dtype.kind in "biu" else either(count > 0, value, constant(np.nan, value.dtype))


compiles(np.median)(functools.partial(_median, False))
compiles(np.nanmedian)(functools.partial(_median, True))
compiles(np.quantile)(functools.partial(_quantile, 1, False))
compiles(np.nanquantile)(functools.partial(_quantile, 1, True))
compiles(np.percentile)(functools.partial(_quantile, 100, False))
compiles(np.nanpercentile)(functools.partial(_quantile, 100, True))
