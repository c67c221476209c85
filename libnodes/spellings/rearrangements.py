"""Views that are built from the basic ones: splits, rotations, windows and broadcasts."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir.builder import Builder
from .broadcasting import common_shape
from .conversion import as_array, as_arrays, as_axis, as_flag, as_items, as_shape, is_sequence
from .table import compiles
from .values import Array, known, number
from .views import broadcast_to, flip, moveaxis, section, swapaxes, transposed, with_rank


def at_least_3d(array: Array) -> Array:
    return array if array.ndim > 2 else transposed(with_rank(array, 2), [0, 1, None])


def _each(function: Callable[[Array], Array], builder: Builder, *arys: Any) -> Any:
    results = tuple(function(as_array(builder, x)) for x in arys)
    return results[0] if len(results) == 1 else results


compiles(np.atleast_1d)(functools.partial(_each, functools.partial(with_rank, rank=1)))
compiles(np.atleast_2d)(functools.partial(_each, functools.partial(with_rank, rank=2)))
compiles(np.atleast_3d)(functools.partial(_each, at_least_3d))


def _split(is_even: bool, builder: Builder, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array, given, facts = as_array(builder, ary), indices_or_sections, builder.facts
    length = array.shape[known(axis, "an axis")]
    axis = as_axis(axis, array.ndim)
    if is_sequence(given):
        cuts = itertools.pairwise([None, *as_items(builder, given), None])
        return [array[(*[slice(None)] * axis, slice(*ends))] for ends in cuts]
    count = int(known(given, "the number of sections"))
    if count <= 0:
        raise (ZeroDivisionError if is_even and not count else ValueError)("number sections must be larger than 0.")
    size = facts.quotient(length, count)
    if is_even:
        message = "array split does not result in an equal division"
        builder.check(builder.equal(size * count, length), ValueError, message)
    longer = 0 if is_even else length - size * count
    starts = [i * size + facts.smaller(i, longer) for i in range(count + 1)]
    return [section(array, axis, start, stop - start) for start, stop in itertools.pairwise(starts)]


def _split_along(axis: int, rank: int, builder: Builder, ary: Any, indices_or_sections: Any) -> list[Array]:
    array = as_array(builder, ary)
    if array.ndim < rank:
        raise ValueError(f"this split only works on arrays of {rank} or more dimensions")
    return _split(True, builder, array, indices_or_sections, min(axis, array.ndim - 1))


compiles(np.split)(functools.partial(_split, True))
compiles(np.array_split)(functools.partial(_split, False))
compiles(np.hsplit)(functools.partial(_split_along, 1, 1))
compiles(np.vsplit)(functools.partial(_split_along, 0, 2))
compiles(np.dsplit)(functools.partial(_split_along, 2, 3))


@compiles(np.unstack)
def unstack(builder: Builder, x: Array, /, *, axis: Any = 0) -> tuple[Any, ...]:
    if not x.ndim:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(as_arrays(builder, moveaxis(builder, x, axis, 0)))


def _flip_along(axis: int, builder: Builder, m: Any) -> Any:
    array = as_array(builder, m)
    if array.ndim <= axis:
        raise ValueError(f"Input must be >= {axis + 1}-d.")
    return flip(builder, array, axis)


compiles(np.flipud)(functools.partial(_flip_along, 0))
compiles(np.fliplr)(functools.partial(_flip_along, 1))


@compiles(np.rot90)
def rot90(builder: Builder, m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    array, turns = as_array(builder, m), known(k, "the number of turns") % 4
    np.rot90(np.empty((0,) * array.ndim), turns, known(axes, "an axis"))  # This raises for invalid axes.
    if turns % 2 == 0:
        return flip(builder, array, axes if turns else ())
    return swapaxes(builder, flip(builder, array, axes[1 if turns == 1 else 0]), *axes)


@compiles(np.rollaxis)
def rollaxis(builder: Builder, a: Array, axis: Any, start: Any = 0) -> Array:
    axis, start = as_axis(axis, a.ndim), operator.index(start)
    before = a.ndim if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(builder, a, axis, before - (axis < before))


@compiles(np.broadcast_shapes, constant_folds=True)
def broadcast_shapes(builder: Builder, *args: Any) -> tuple[Any, ...]:
    return tuple(number(builder, n) for n in common_shape(builder, [as_shape(builder, shape) for shape in args]))


@compiles(np.broadcast_arrays)
def broadcast_arrays(builder: Builder, *args: Any, subok: Any = False) -> tuple[Array, ...]:
    arrays = [as_array(builder, x) for x in args]
    shape = common_shape(builder, [array.shape for array in arrays])

    def broadcast(array: Array) -> Array:
        advice = "an array that broadcasting has stretched cannot be written; copy it first"
        return replace(broadcast_to(builder, array, shape), refusal=advice if array.is_writable else array.refusal)

    return tuple(array if array.shape == shape else broadcast(array) for array in arrays)


@compiles(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    builder: Builder, x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Array:
    if as_flag(writeable, "writeable"):
        raise NotImplementedError("windows overlap, so they cannot be written; write to slices of the array")
    array, widths = as_array(builder, x), as_shape(builder, window_shape)
    axes = range(array.ndim) if axis is None else [as_axis(entry, array.ndim) for entry in as_items(builder, axis)]
    if len(axes) != len(widths):
        raise ValueError("Must provide a window_shape with an entry for each axis")
    shape, strides = list(array.shape), array.view.strides
    for own, width in zip(axes, widths):
        message = "window shape cannot be larger than input array shape"
        builder.check(builder.at_least(shape[own], width), ValueError, message)
        shape[own] -= width - 1
    view = array.view.restrided([*shape, *widths], [*strides, *(strides[own] for own in axes)])
    return replace(array, view=view, is_writable=False)
