"""`np.delete` and `np.insert`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import BOOL
from ..planning.extents import is_fixed
from .concatenation import concatenate
from .conversion import as_array, as_operand, holds_values, is_sequence, matched
from .gathers import taken
from .numbers import extent_of
from .selections import selected
from .slicing import position, sliced
from .table import call, compiles
from .ufuncs import type_of
from .values import Array
from .views import moveaxis, section, with_axis, with_rank


def _is_one(index: Any) -> bool:
    return not isinstance(index, slice) and not is_sequence(index)


@compiles(np.delete)
def delete(builder: Builder, arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = with_axis(as_array(builder, arr), axis)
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
    """The array without the indexed entries. If the index and the length are known, so is the result's length."""
    builder, length = array.builder, array.shape[axis]
    parts = [index.start, index.stop, index.step] if isinstance(index, slice) else index
    if is_fixed(length) and not holds_values(parts):
        return taken(array, as_array(builder, np.delete(np.arange(length), index)), axis)
    if not isinstance(index, slice) and (mask := as_array(builder, index)).dtype == BOOL:
        return selected(builder, array, ~matched(mask, (length,), "the mask"), axis)
    is_kept = call(builder, np.ones, length, BOOL)
    is_kept[list(index) if isinstance(index, tuple) else index] = False
    return selected(builder, array, is_kept, axis)


@compiles(np.insert)
def insert(builder: Builder, arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis = with_axis(as_array(builder, arr), axis)
    length, new = array.shape[axis], with_rank(as_array(builder, values, array.dtype), array.ndim)
    if _is_one(obj):
        new = moveaxis(builder, new, 0, axis)
    elif isinstance(obj, tuple | list) and len(obj) == 1 and _is_one(obj[0]):
        (obj,) = obj
    else:
        raise NotImplementedError("only one index is supported; concatenate slices to insert at several")
    index = extent_of(builder, obj)
    is_inside = formulas.conjunction(builder.at_least(index, -length), builder.at_least(length, index))
    builder.check(is_inside, IndexError, f"index {{}} is out of bounds for axis {axis} with size {{}}", index, length)
    before, after = (array.through(sliced(builder, array.view, axis, x)) for x in (slice(index), slice(index, None)))
    shape = (*array.shape[:axis], new.shape[axis], *array.shape[axis + 1 :])
    return concatenate(builder, [before, call(builder, np.broadcast_to, new, shape), after], axis)
