"""`np.delete` and `np.insert`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import BOOL
from ..planning.extents import is_fixed
from .conversion import as_array, as_axis, as_operand, holds_values, is_sequence, matched
from .gathers import taken
from .joins import concatenate
from .numbers import extent_of
from .selections import selected
from .slicing import position, sliced
from .table import call, spells
from .ufuncs import type_of
from .values import Array
from .views import flattened, moveaxis, section, with_rank


def _with_axis(builder: Builder, arr: Any, axis: Any) -> tuple[Array, int]:
    array = as_array(builder, arr)
    return (flattened(array), 0) if axis is None else (array, as_axis(axis, array.ndim))


def _is_one(index: Any) -> bool:
    return not isinstance(index, slice) and not is_sequence(index)


@spells(np.delete)
def delete(builder: Builder, arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = _with_axis(builder, arr, axis)
    length, facts = array.shape[axis], builder.facts
    if _is_one(obj):
        if type_of(as_operand(builder, obj)) == BOOL:
            raise ValueError("a mask for delete must have one axis")
        start, count = position(builder, extent_of(builder, obj), length, axis), 1
    elif isinstance(obj, slice) and obj.step is None:
        start = sliced(builder, array.view, axis, slice(0 if obj.start is None else obj.start)).shape[axis]
        count = sliced(builder, array.view, axis, obj).shape[axis]
    else:
        return _without(array, axis, obj)
    rest = section(array, axis, start + count, facts.larger(length - start - count, 0))
    return concatenate(builder, [section(array, axis, 0, start), rest], axis)


def _without(array: Array, axis: int, index: Any) -> Array:
    """If all is known now, so is the result's length."""
    builder, length = array.builder, array.shape[axis]
    parts = [index.start, index.stop, index.step] if isinstance(index, slice) else index
    if is_fixed(length) and not holds_values(parts):
        return taken(array, as_array(builder, np.delete(np.arange(length), index)), axis)
    if not isinstance(index, slice) and (mask := as_array(builder, index)).dtype == BOOL:
        return selected(builder, array, ~matched(mask, (length,), "the mask"), axis)
    is_kept = call(builder, np.ones, length, BOOL)
    is_kept[list(index) if isinstance(index, tuple) else index] = False
    return selected(builder, array, is_kept, axis)


@spells(np.insert)
def insert(builder: Builder, arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis = _with_axis(builder, arr, axis)
    length, new = array.shape[axis], with_rank(as_array(builder, values, array.dtype), array.ndim)
    if _is_one(obj):
        new = moveaxis(builder, new, 0, axis)
    elif isinstance(obj, tuple | list) and len(obj) == 1 and _is_one(obj[0]):
        (obj,) = obj
    else:
        raise NotImplementedError("it takes one index; concatenate slices to insert at several")
    index = extent_of(builder, obj)
    is_inside = formulas.conjunction(builder.at_least(index, -length), builder.at_least(length, index))
    builder.check(is_inside, IndexError, f"index {{}} is out of bounds for axis {axis} with size {{}}", index, length)
    before, after = (array.through(sliced(builder, array.view, axis, x)) for x in (slice(index), slice(index, None)))
    shape = (*array.shape[:axis], new.shape[axis], *array.shape[axis + 1 :])
    return concatenate(builder, [before, call(builder, np.broadcast_to, new, shape), after], axis)
