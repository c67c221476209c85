"""The calls that repeat, tile or roll elements."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.integers import size_of
from ..planning.contraction import Shape
from ..planning.extents import Extent
from .broadcasting import copied, copy_into, like
from .conversion import as_array, as_axis, as_flag, as_items, as_shape, holds_values, is_sequence
from .gathers import taken
from .numbers import extent_of
from .table import call, compiles
from .takes import as_indices
from .ufuncs import require_none
from .values import Array, Scalar, known, number
from .views import along, broadcast_to, dense, flattened, section, transposed, with_rank


def _whole(builder: Builder, given: Any) -> Any:
    """Truncate a Python float, which NumPy accepts as a count or a shift."""
    if isinstance(given, Scalar) and given.type is float:
        return call(builder, int, given)
    return int(given) if type(given) is float else given


def _spread(source: Array, split: Shape, shape: Shape) -> Array:
    """A new array of this shape. Viewed with the shape `split`, it holds the broadcast source."""
    result = like(source.builder, (), as_shape(source.builder, shape), source.dtype)
    copy_into(result.through(dense(result.view, split)), source)
    return result


@compiles(np.repeat, methods=["repeat"])
def repeat(builder: Builder, a: Any, repeats: Any, axis: Any = None) -> Array:
    array = with_rank(as_array(builder, a), 1)
    last = array.ndim - 1 if axis is None else as_axis(axis, array.ndim)
    if is_sequence(repeats) and axis is None:
        return _repeated_unevenly(flattened(array), 0, repeats)
    if is_sequence(repeats):
        return _repeated_unevenly(array, last, repeats)
    (count,) = as_shape(builder, _whole(builder, repeats))
    before, after = array.shape[: last + 1], array.shape[last + 1 :]
    source = transposed(array, [*range(last + 1), None, *range(last + 1, array.ndim)])
    shape = (array.size * count,) if axis is None else (*before[:-1], before[-1] * count, *after)
    return _spread(source, (*before, count, *after), shape)


def _repeated_unevenly(array: Array, axis: int, repeats: Any) -> Array:
    """Repeat with a count for each element. Each output searches the cumulative counts for its source."""
    builder, length = array.builder, array.shape[axis]
    counts = broadcast_to(builder, as_indices(builder, repeats, "safe"), (length,))
    message = "repeats may not contain negative values."
    if holds_values(repeats):
        require_none(builder, counts < 0, ValueError, message)
        total = call(builder, np.sum, counts)
    elif min(repeats, default=0) < 0:
        raise ValueError(message)
    else:
        total = sum(map(int, repeats)) * (length if len(repeats) == 1 else 1)
    places = call(builder, np.arange, total)
    return taken(array, call(builder, np.searchsorted, call(builder, np.cumsum, counts), places, "right"), axis)


@compiles(np.tile)
def tile(builder: Builder, A: Any, reps: Any) -> Array:
    counts = as_shape(builder, reps)
    array = with_rank(as_array(builder, A), len(counts))
    pairs = list(zip((1,) * (array.ndim - len(counts)) + counts, array.shape))
    source = transposed(array, [entry for axis in range(array.ndim) for entry in (None, axis)])
    return _spread(source, tuple(itertools.chain(*pairs)), tuple(map(size_of, pairs)))


@compiles(np.roll)
def roll(builder: Builder, a: Any, shift: Any, axis: Any = None) -> Array:
    array = as_array(builder, a)
    result = like(builder, [array] * (axis is not None), array.shape, array.dtype)
    source, target = (flattened(array), flattened(result)) if axis is None else (array, result)
    shifts = [_whole(builder, x) for x in as_items(builder, shift)]
    axes = as_items(builder, 0 if axis is None else axis)
    (count,) = np.broadcast_shapes(len(shifts), len(axes))
    totals: dict[int, Any] = {}
    for place in range(count):
        own = as_axis(axes[place % len(axes)], source.ndim)
        totals[own] = totals.get(own, 0) + number(builder, extent_of(builder, shifts[place % len(shifts)]))
    blocks = [(target, source)]
    for own, total in totals.items():
        length = source.shape[own]
        moved = _wrapped_shift(builder, extent_of(builder, total), length)
        runs = (moved, 0, length - moved), (0, length - moved, moved)
        blocks = [
            (section(to, own, start, size), section(block, own, origin, size))
            for to, block in blocks
            for start, origin, size in runs
        ]
    for to, block in blocks:
        copy_into(to, block)
    return result


def _wrapped_shift(builder: Builder, shift: Extent, length: Extent) -> Extent:
    """The equivalent shift between 0 and the length."""
    facts = builder.facts
    for turns in (0, 1):
        if facts.proves(moved := shift + turns * length) and facts.proves(length - moved):
            return moved
    moved = extent_of(builder, number(builder, shift) % number(builder, facts.larger(length, 1)))
    facts.assume(length - moved)
    return moved


@compiles(np.meshgrid)
def meshgrid(builder: Builder, *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy") -> Any:
    if known(indexing, "`indexing`") not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    is_copy = as_flag(copy, "copy")
    vectors = [as_array(builder, x) for x in xi]
    vectors = [flattened(x) if is_copy else call(builder, np.reshape, x, -1) for x in vectors]
    grids: Any = [along(vector, axis, len(xi)) for vector, axis in zip(vectors, axes)]
    if not as_flag(sparse, "sparse"):
        grids = call(builder, np.broadcast_arrays, *grids)
    return tuple(copied(grid, order="C") for grid in grids) if is_copy else grids
