"""The calls that read or write an array at arrays of indices, and those that convert such indices."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import BOOL, INDEX, TRUE, Formula
from ..ir.integers import size_of
from ..planning.contraction import Shape
from ..planning.extents import Extent, dense_strides
from .broadcasting import common_shape, copied
from .conversion import (
    as_array,
    as_arrays,
    as_result,
    as_shape,
    as_target,
    delivered,
    holds_values,
    is_sequence,
    only_if,
    require_cast,
)
from .gathers import cycled, gathered, scatter, taken
from .numbers import extent_of
from .pointwise import pointwise, tabulated
from .selections import coordinates, flat_positions
from .slicing import position
from .table import compiles
from .ufuncs import require_none
from .values import Array, known, number
from .views import along, flattened, with_axis, with_rank

_OUTSIDE = "an index is out of bounds for an axis with size {}"


def as_indices(builder: Builder, given: Any, casting: str = "same_kind") -> Array:
    """The argument as int64 indices. An array must already hold integers or bools, but a list is converted."""
    if isinstance(given, Array):
        require_cast(given.dtype, INDEX, casting)
    return as_array(builder, given, INDEX)


def require_between(
    index: Array, low: Extent, stop: Extent, error: type[Exception], is_used: Formula = TRUE, given: Any = None
) -> None:
    """Check that the indices lie in `range(low, stop)`.

    If the argument `given`, from which they were made, is known at compile time, the host need not wait for a check.
    """
    builder = index.builder
    if given is None or holds_values(given):
        faults = pointwise(builder, lambda i: ((i < low) | (i >= stop)) & is_used, index)
        require_none(builder, faults, error, _OUTSIDE, stop)
    elif (entries := np.asarray(given, INDEX)).size:
        fits = builder.at_least(int(entries.min()), low), builder.compare("less", int(entries.max()), stop)
        condition = formulas.disjunction(formulas.conjunction(*fits), formulas.negation(is_used))
        builder.check(condition, error, _OUTSIDE, stop)


def brought_inside(index: Array, size: Extent, mode: Any) -> Array:
    """Bring the indices into bounds by the mode "wrap" or "clip"."""
    if known(mode, "`mode`") not in ("wrap", "clip"):
        raise ValueError(f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})")
    inside = (lambda i: i % size) if mode == "wrap" else (lambda i: np.maximum(np.minimum(i, size - 1), 0))
    return as_array(index.builder, pointwise(index.builder, inside, index))


@compiles(np.take, methods=["take"])
def take(builder: Builder, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    array, index, target = with_rank(as_array(builder, a), 1), as_indices(builder, indices), as_target(out)
    array, axis = with_axis(array, axis)
    size, before, after = array.shape[axis], array.shape[:axis], array.shape[axis + 1 :]
    is_possible = builder.at_least(size, 1), builder.equal(size_of([*before, *index.shape, *after]), 0)
    builder.check(formulas.disjunction(*is_possible), IndexError, "cannot do a non-empty take from an empty axes.")
    if known(mode, "`mode`") == "raise":
        require_between(index, -size, size, IndexError, builder.at_least(size_of(before), 1), indices)
    else:
        index = brought_inside(index, size, mode)
    if target is not None:
        require_cast(target.dtype, array.dtype, "safe")
    return delivered(taken(array, index, axis), target)


def _along_axis(array: Array, index: Array, axis: int) -> tuple[list[Array], Shape]:
    """The checked index for each axis, and the shape that they broadcast to."""
    builder, size = array.builder, array.shape[axis]
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != array.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    indices = [
        index if other == axis else along(tabulated(builder, (extent,), lambda i: i), other, array.ndim)
        for other, extent in enumerate(array.shape)
    ]
    shape = common_shape(builder, [x.shape for x in indices], IndexError)
    require_between(as_array(builder, index, INDEX), -size, size, IndexError, builder.at_least(size_of(shape), 1))
    return indices, shape


@compiles(np.take_along_axis)
def take_along_axis(builder: Builder, arr: Any, indices: Any, axis: Any = -1) -> Array:
    array = as_array(builder, arr)
    array, axis = with_axis(array, axis)
    return gathered(array, *_along_axis(array, as_array(builder, indices), axis))


@compiles(np.put_along_axis)
def put_along_axis(builder: Builder, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    array, index = as_written(arr), as_array(builder, indices)
    if axis is None and not array.view.is_row_major:
        raise NotImplementedError("without an axis, the array must be contiguous; use np.put")
    array, axis = with_axis(array, axis)
    scatter(array, *_along_axis(array, index, axis), as_array(builder, values, array.dtype))


def as_written(given: Any) -> Array:
    """The array that a call changes in place."""
    if not isinstance(given, Array):
        raise TypeError("the argument that is written must be a numpy.ndarray")
    given.require_writable()
    return given


def _put_flat(array: Array, flat: Array, values: Array) -> None:
    """Write at row-major positions that are in bounds. The values repeat; if there are none, nothing is written."""
    builder = array.builder
    array = flattened(array) if array.view.is_row_major else array

    def write() -> None:
        scatter(array, coordinates(builder, flat, array.shape), flat.shape, cycled(values, flat.size))

    only_if(builder, builder.at_least(values.size, 1), write)


@compiles(np.put)
def put(builder: Builder, a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    array, index = as_written(a), flattened(as_indices(builder, ind, "safe"))
    values, size = as_array(builder, v, array.dtype), array.size
    is_possible = formulas.disjunction(builder.at_least(size, 1), builder.equal(index.size, 0))
    builder.check(is_possible, IndexError, "cannot replace elements of an empty array")
    if known(mode, "`mode`") == "raise":
        require_between(index, -size, size, IndexError, builder.at_least(values.size, 1), ind)
    _put_flat(array, brought_inside(index, size, "wrap" if mode == "raise" else mode), values)


@compiles(methods=["put"])
def put_method(builder: Builder, a: Any, /, indices: Any, values: Any, mode: Any = "raise") -> None:
    put(builder, a, indices, values, mode)


@compiles(np.place)
def place(builder: Builder, arr: Any, mask: Any, vals: Any) -> None:
    array, chosen = as_written(arr), as_array(builder, mask)
    if isinstance(vals, Array):
        require_cast(vals.dtype, array.dtype, "safe")
    values = as_array(builder, vals, array.dtype)
    builder.check(builder.equal(chosen.size, array.size), ValueError, "place: mask and data must be the same size")
    flat = flat_positions(chosen)
    is_possible = formulas.disjunction(builder.at_least(values.size, 1), builder.equal(flat.size, 0))
    builder.check(is_possible, ValueError, "Cannot insert from an empty array!")
    _put_flat(array, flat, values)


@compiles(np.ix_)
def open_mesh(builder: Builder, *args: Any) -> tuple[Array, ...]:
    def vector(given: Any) -> Array:
        array = as_array(builder, given, INDEX if isinstance(given, list | tuple | range) and not given else None)
        if array.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        return flat_positions(array) if array.dtype == BOOL else array

    return tuple(along(vector(given), axis, len(args)) for axis, given in enumerate(args))


def _as_positions(builder: Builder, given: Any) -> Array:
    array = as_array(builder, given)
    if array.dtype.kind not in "biu":
        raise TypeError("only int indices permitted")
    return as_array(builder, array, INDEX)


def _is_column_major(order: Any) -> bool:
    if known(order, "`order`") not in ("C", "F"):
        raise ValueError("only 'C' or 'F' order is permitted")
    return bool(order == "F")


@compiles(np.unravel_index, constant_folds=True)
def unravel_index(builder: Builder, indices: Any, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    flat, extents, way = _as_positions(builder, indices), as_shape(builder, shape), -1 if _is_column_major(order) else 1
    if flat.ndim and not extents:
        raise ValueError("multiple indices are not supported for 0d arrays")
    require_between(flat, 0, size_of(extents), ValueError)
    return coordinates(builder, as_result(copied(flat) if len(extents) == 1 else flat), extents[::way])[::way]


@compiles(np.ravel_multi_index, constant_folds=True)
def ravel_multi_index(builder: Builder, multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    indices, shape = [_as_positions(builder, x) for x in as_arrays(builder, multi_index)], as_shape(builder, dims)
    modes = mode if isinstance(known(mode, "`mode`"), tuple | list) else [mode] * len(shape)
    if not len(indices) == len(modes) == len(shape):
        raise ValueError(f"multi_index, and a sequence of modes, must have the length {len(shape)}")
    count = size_of(common_shape(builder, [x.shape for x in indices]))
    is_possible = formulas.disjunction(builder.at_least(size_of(shape), 1), builder.equal(count, 0))
    builder.check(is_possible, ValueError, "cannot unravel if shape has zero entries (is empty).")
    for axis, own in enumerate(modes):
        if own == "raise":
            require_between(indices[axis], 0, shape[axis], ValueError, builder.at_least(count, 1))
        else:
            indices[axis] = brought_inside(indices[axis], shape[axis], own)
    strides = dense_strides(shape[::-1])[::-1] if _is_column_major(order) else dense_strides(shape)
    return pointwise(builder, lambda *at: functools.reduce(operator.add, map(operator.mul, at, strides)), *indices)


def read_flat(builder: Builder, array: Array, index: Any) -> Any:
    """`array.flat[index]`, which is a copy. A single element is read without flattening the array."""
    if isinstance(index, tuple) or index is None or (isinstance(index, list) and index and type(index[0]) is bool):
        raise NotImplementedError("`flat` takes one integer, slice or array; index a.ravel()")
    if isinstance(index, slice) or index is Ellipsis:
        return copied(flattened(array)[index])
    if is_sequence(index):
        return flattened(array)[index]
    rest = number(builder, position(builder, extent_of(builder, index), array.size, 0))
    places: list[Any] = []
    for extent in array.shape[:0:-1]:
        rest, place = rest // number(builder, extent), rest % number(builder, extent)
        places.insert(0, place)
    return array[(rest, *places) if array.ndim else ()]


@compiles(attributes=["flat"])
def flat_iterator(builder: Builder, a: Any) -> None:
    raise NotImplementedError("`flat` can only be read with an index, as in a.flat[i]; use a.ravel() or np.put")
