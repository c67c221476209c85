"""`np.unique`. It sorts and selects the elements that differ from their predecessors, or counts integers in bins."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import BOOL, INDEX
from ..ir.integers import size_of
from ..planning.dtypes import identity
from .broadcasting import like
from .conversion import as_array, as_axis, as_flag, only_if
from .gathers import scatter, taken
from .histograms import counted
from .pointwise import Element, as_element, assign, either, pointwise, tabulated
from .selections import flat_positions, selected
from .table import call, compiles
from .values import Array
from .views import dense, flattened, layer, moveaxis, section

_FEW_ITEMS = 4096  # Sorting this few is fast, and makes a shorter program than counting.
_MOST_BINS = 2**31 - 1


def _order_of_rows(rows: Array) -> Array:
    """The lexicographic order of the rows, by stable sorts from the last column to the first."""
    builder, (count, width) = rows.builder, rows.shape
    order = tabulated(builder, (count,), lambda i: i)
    if width != 0:
        with builder.loop(0, width) as step:
            keys = taken(layer(rows, 1, width - 1 - step), order)
            order.store(taken(order, call(builder, np.argsort, keys)).element)
    return order


def _firsts(ordered: Array, ties_nan: bool) -> Array:
    """The mask of the elements, or rows, that differ from their predecessors."""
    builder, count = ordered.builder, ordered.shape[0]
    mask = like(builder, (), (count,), BOOL)

    def differs(x: Element, before: Element) -> Any:
        return (x != before) & ~np.isnan(before) if ties_nan and x.dtype.kind not in "biu" else x != before

    def fill() -> None:
        pairs, rest = [section(ordered, 0, start, count - 1) for start in (1, 0)], section(mask, 0, 1, count - 1)
        assign(section(mask, 0, 0, 1), lambda: True)
        if ordered.ndim == 1:
            assign(rest, differs, *pairs)
        else:
            call(builder, np.any, pairs[0] != pairs[1], 1, rest)

    only_if(builder, builder.at_least(count, 1), fill)
    return mask


def _gaps(starts: Array, end: Any) -> Array:
    """The distance from each start to the next, and from the last to `end`."""
    builder, count = starts.builder, starts.size
    gaps = like(builder, (), (count,), INDEX)

    def fill() -> None:
        assign(section(gaps, 0, 0, count - 1), np.subtract, *(section(starts, 0, x, count - 1) for x in (1, 0)))
        assign(section(gaps, 0, count - 1, 1), np.subtract, end, section(starts, 0, count - 1, 1))

    only_if(builder, builder.at_least(count, 1), fill)
    return gaps


def _groups(mask: Array, order: Any, wants_index: bool, inverse: Array | None, wants_counts: bool) -> list[Array]:
    """The first position and the size of each group, where wanted. This also fills the inverse."""
    builder = mask.builder
    if inverse is not None:
        scatter(inverse, [order], mask.shape, call(builder, np.cumsum, mask) - 1)
    firsts = [selected(builder, order, mask, 0)] if wants_index else []
    return [*firsts, _gaps(flat_positions(mask), mask.size)] if wants_counts else firsts


def _by_sorting(items: Array, ties_nan: bool, wants_index: bool, inverse: Array | None, wants_counts: bool) -> Any:
    builder = items.builder
    order = call(builder, np.argsort, items) if wants_index or inverse is not None else None
    ordered = call(builder, np.sort, items) if order is None else taken(items, order)
    mask = _firsts(ordered, ties_nan)
    return [selected(builder, ordered, mask, 0), *_groups(mask, order, wants_index, inverse, wants_counts)]


def _of_integers(items: Array, inverse: Array | None, wants_counts: bool) -> list[Any]:
    """Count the integers in bins if their range is smaller than their number, and otherwise sort them.

    That is known only at run time, so both methods run, and one of them gets no items.
    """
    builder, dtype, size = items.builder, items.dtype, items.size
    low, high = (call(builder, x, items, initial=identity(x.__name__, dtype)) for x in (np.min, np.max))

    def bins_for(a: Element, b: Element) -> Element:
        gap = b.astype(np.uint64) - a.astype(np.uint64)
        return either(gap < np.minimum(as_element(size), _MOST_BINS).astype(np.uint64), gap.astype(INDEX) + 1, 0)

    bins = builder.symbol(pointwise(builder, bins_for, low, high).formula, 0, _MOST_BINS)
    split = builder.symbol(either(builder.at_least(bins, 1), size, 0).formula, 0, builder.facts.interval(size)[1])
    builder.assume(builder.at_least(size, split))
    offsets = pointwise(builder, lambda x, a: x.astype(np.int32) - a.astype(np.int32), section(items, 0, 0, split), low)
    counts = counted(offsets, bins, None, INDEX)
    values = pointwise(builder, lambda i, a: (i + a.astype(INDEX)).astype(dtype), flat_positions(counts), low)
    found = [values, selected(builder, counts, counts, 0)] if wants_counts else [values]
    if inverse is not None:
        section(inverse, 0, 0, split).store(taken(call(builder, np.cumsum, counts != 0) - 1, offsets).element)
        inverse = section(inverse, 0, split, size - split)
    rest = _by_sorting(section(items, 0, split, size - split), False, False, inverse, wants_counts)
    return [call(builder, np.concatenate, pair) for pair in zip(found, rest)]


@compiles(np.unique)
def unique(
    builder: Builder,
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
    sorted: Any = True,
) -> Any:
    """The values are sorted even with `sorted=False`."""
    array = as_array(builder, ar)
    axis = None if axis is None else as_axis(axis, array.ndim)
    wants_index, wants_counts = as_flag(return_index, "return_index"), as_flag(return_counts, "return_counts")
    shape = array.shape if axis is None else (array.shape[axis],)
    shaped = like(builder, (), shape, INDEX) if as_flag(return_inverse, "return_inverse") else None
    inverse = None if shaped is None else flattened(shaped)
    if axis is not None and array.ndim > 1:
        flat = flattened(items := moveaxis(builder, array, axis, 0))
        rows = flat.through(dense(flat.view, (*shape, size_of(items.shape[1:]))))
        order = _order_of_rows(rows)
        mask = _firsts(taken(rows, order), ties_nan=False)
        values = moveaxis(builder, taken(items, selected(builder, order, mask, 0)), 0, axis)
        results = [values, *_groups(mask, order, wants_index, inverse, wants_counts)]
    elif array.dtype.kind in "biu" and not wants_index and not builder.facts.proves(_FEW_ITEMS - array.size):
        results = _of_integers(flattened(array), inverse, wants_counts)
    else:
        results = _by_sorting(flattened(array), as_flag(equal_nan, "equal_nan"), wants_index, inverse, wants_counts)
    if shaped is not None:
        results.insert(1 + wants_index, shaped)
    return results[0] if len(results) == 1 else tuple(results)


def _of_the_array_api(function: Any, wanted: tuple[bool, ...], builder: Builder, x: Any) -> Any:
    found = unique(builder, x, *wanted, equal_nan=False)
    return type(function(()))(*found) if any(wanted) else found


for _function, _wanted in {
    np.unique_values: (False, False, False),
    np.unique_counts: (False, False, True),
    np.unique_inverse: (False, True, False),
    np.unique_all: (True, True, True),
}.items():
    compiles(_function)(functools.partial(_of_the_array_api, _function, _wanted))
