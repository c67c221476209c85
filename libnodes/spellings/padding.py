"""`np.pad`. It copies the array into the middle of the result, and then writes the borders one axis at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..planning.extents import Extent
from .broadcasting import copy_into, like
from .conversion import as_array, as_arrays, as_axis, as_shape, is_sequence
from .gathers import taken
from .pointwise import Element, tabulated
from .table import compiles
from .values import Array, known
from .views import section

_MODES = ("constant", "edge", "wrap", "reflect", "symmetric", "empty")
_OTHER_MODES = ("linear_ramp", "maximum", "mean", "median", "minimum")


def _pairs(builder: Builder, given: Any, rank: int) -> list[tuple[Any, Any]]:
    """Broadcast the argument to a pair of values for each axis."""

    def items(part: Any, count: int) -> list[Any]:
        found = as_arrays(builder, part) if is_sequence(part) else [part]
        if len(found) not in (1, count):
            raise ValueError(f"the widths and values of a pad must broadcast to the shape ({rank}, 2)")
        return found * count if len(found) == 1 else found

    is_nested = as_array(builder, given).ndim > 1
    rows = items(given, rank) if is_nested else [given] * rank
    return [(before, after) for before, after in (items(row, 2) for row in rows)]


def _widths(builder: Builder, given: Any, rank: int) -> list[tuple[Extent, ...]]:
    if isinstance(given, dict):
        by_axis = {as_axis(axis, rank): width for axis, width in given.items()}
        pairs = [_pairs(builder, by_axis.get(axis, 0), 1)[0] for axis in range(rank)]
    else:
        pairs = _pairs(builder, given, rank)
    return [as_shape(builder, pair) for pair in pairs]


def _border(middle: Array, axis: int, mode: str, width: Extent, is_before: bool) -> Array:
    """The values of one border. They are a view of the middle, unless the border may be wider than the middle."""
    builder, length = middle.builder, middle.shape[axis]
    if mode == "edge":
        return section(middle, axis, 0 if is_before else length - 1, 1)
    skipped = int(mode == "reflect")
    if builder.facts.proves(length - skipped - width):
        if mode == "wrap":
            return section(middle, axis, length - width if is_before else 0, width)
        return section(middle, axis, width - 1 + skipped if is_before else length - 1 - skipped, width, -1)

    def source(i: Element) -> Any:
        place = i - width if is_before else i + length
        if mode == "wrap":
            return place % length
        period = 2 * (length - skipped)
        return np.minimum(place % period, (skipped - 1 - place) % period)

    return taken(middle, tabulated(builder, (width,), source), axis)


@compiles(np.pad)
def pad(builder: Builder, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Array:
    source = as_array(builder, array)
    widths = _widths(builder, pad_width, source.ndim)
    if known(mode, "`mode`") in _OTHER_MODES or callable(mode):
        raise NotImplementedError(f"the mode {mode!r} is not supported; pad with a constant, and assign the borders")
    if mode not in _MODES or (mode != "constant" and constant_values is not None):
        raise ValueError(f"mode {mode!r} is not supported, or takes no `constant_values`")
    values = _pairs(builder, 0 if constant_values is None else constant_values, source.ndim)
    shape = as_shape(builder, [extent + sum(pair) for extent, pair in zip(source.shape, widths)])
    result = like(builder, [source], shape, source.dtype, "A")

    def padded_up_to(axis: int) -> Array:
        """The part of the result that lies in no border of this axis or a later one."""
        part = result
        for later in range(axis, source.ndim):
            part = section(part, later, widths[later][0], source.shape[later])
        return part

    copy_into(padded_up_to(0), source)
    for axis, length in enumerate(source.shape if mode != "empty" else ()):
        if mode != "constant":
            is_possible = formulas.disjunction(builder.at_least(length, 1), builder.equal(sum(widths[axis]), 0))
            builder.check(is_possible, ValueError, f"can't extend empty axis {axis} in the mode {mode!r}")
        for is_before, width, value in zip((True, False), widths[axis], values[axis]):
            border = section(padded_up_to(axis + 1), axis, 0 if is_before else shape[axis] - width, width)
            if mode == "constant":
                border[...] = value
            elif width != 0:
                copy_into(border, _border(padded_up_to(axis), axis, mode, width, is_before))
    return result
