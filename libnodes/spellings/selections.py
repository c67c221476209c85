"""Selections by a mask. Each counts the mask first, so that its result is allocated at the exact size."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import FALSE, INDEX
from ..planning.contraction import Shape
from ..planning.extents import Extent, dense_strides
from .broadcasting import like, stored
from .conversion import as_array, as_target, delivered, require_cast
from .pointwise import Element, assign, pointwise
from .table import compiles
from .ufuncs import require_none
from .values import Array
from .views import flattened, layer, section, with_axis, with_rank


def selected(builder: Builder, array: Array, mask: Array, axis: int) -> Array:
    """Select along the axes from `axis` on, whose extents the mask has."""
    chosen = stored(mask)
    shape = (*array.shape[:axis], builder.count(chosen), *array.shape[axis + mask.ndim :])
    source, result = stored(array), builder.temporary(shape, array.dtype)
    builder.routine("Select", "select", {"_mask": chosen, "_a": source}, result, axis=axis)
    return Array(builder, result)


def flat_positions(mask: Array, count: Extent | None = None) -> Array:
    """The flat positions of the nonzero elements. Passing a known `count` saves the host a wait."""
    builder, view = mask.builder, stored(with_rank(mask, 1))
    result = builder.temporary([builder.count(view) if count is None else count], INDEX)
    builder.routine("Select", "nonzero", {"_mask": view}, result)
    return Array(builder, result)


def coordinate(flat: Element, shape: Shape, axis: int) -> Element:
    """The index along one axis of a row-major position inside the shape."""
    index = flat // dense_strides(shape)[axis] if axis < len(shape) - 1 else flat
    return index % shape[axis] if axis else index


def coordinates(builder: Builder, flat: Any, shape: Shape) -> tuple[Any, ...]:
    if len(shape) == 1:
        return (flat,)

    def along(axis: int) -> Any:
        return pointwise(builder, lambda x: coordinate(x, shape, axis), flat)

    return tuple(map(along, range(len(shape))))


@compiles(np.flatnonzero)
def flatnonzero(builder: Builder, a: Any) -> Array:
    return flat_positions(as_array(builder, a))


@compiles(np.nonzero, methods=["nonzero"])
def nonzero(builder: Builder, a: Any) -> tuple[Array, ...]:
    mask = as_array(builder, a)
    if mask.ndim == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero() instead.")
    return coordinates(builder, flat_positions(mask), mask.shape)


@compiles(np.argwhere)
def argwhere(builder: Builder, a: Any) -> Array:
    mask = as_array(builder, a)
    flat = flat_positions(mask)
    result = like(builder, (), (flat.size, mask.ndim), INDEX)
    for axis in range(mask.ndim):
        assign(layer(result, 1, axis), lambda x, axis=axis: coordinate(x, mask.shape, axis), flat)
    return result


@compiles(np.compress)
def compress(builder: Builder, condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    """The condition may be shorter than the axis, or longer if the rest of it is false."""
    mask, array, target = as_array(builder, condition), with_rank(as_array(builder, a), 1), as_target(out)
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    array, axis = with_axis(array, axis)
    length, extent = mask.shape[0], array.shape[axis]
    if (is_longer := builder.compare("greater", length, extent)) != FALSE:
        with builder.when(is_longer):
            rest = pointwise(builder, lambda x: x != 0, section(mask, 0, extent, length - extent))
            require_none(builder, rest, IndexError, "an index is out of bounds for an axis with size {}", extent)
    if target is not None:
        require_cast(target.dtype, array.dtype, "safe")
    common = builder.facts.smaller(length, extent)
    return delivered(selected(builder, section(array, axis, 0, common), section(mask, 0, 0, common), axis), target)


@compiles(methods=["compress"])
def compress_method(builder: Builder, a: Any, /, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return compress(builder, condition, a, axis, out)


@compiles(np.extract)
def extract(builder: Builder, condition: Any, arr: Any) -> Any:
    mask, array = as_array(builder, condition), as_array(builder, arr)
    if mask.ndim and mask.shape == array.shape:
        return selected(builder, array, mask, 0)
    return compress(builder, flattened(mask), array)
