"""Concatenation and stacking."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....planning.dtypes import can_cast, promote
from ....planning.extents import is_fixed
from ..core.program import Program, Value
from ..core.sequences import agreed, as_array, entries, insert, spells_with_lists
from ..core.spellings import as_axes, as_dtype, as_integer, as_target
from ..indices import slices
from .rearrangements import expand_dims, with_rank


def _operands(program: Program, arrays: Any) -> list[Value]:
    found = entries(arrays)
    if found is None:  # An array stands for its rows.
        whole = as_array(program, arrays)
        if whole.ndim == 0:
            raise TypeError("the arrays to join must be given as a sequence")
        if whole.ndim == 1 or not is_fixed(whole.shape[0]):
            raise NotImplementedError("the arrays to join must be given as a list or a tuple")
        rest = [slices.Run(0, extent) for extent in whole.shape[1:]]
        found = [slices.apply(program, whole, [slices.Run(row), *rest]) for row in range(whole.shape[0])]
    if not found:
        raise ValueError("there must be at least one array to join")
    return [as_array(program, entry) for entry in found]


def _joined(
    program: Program, values: Sequence[Value], axis: Any, out: Any = None, dtype: Any = None, casting: Any = "same_kind"
) -> Value:
    if axis is None:
        values, axis = [program.flattened(value) for value in values], 0
    if any(value.ndim == 0 for value in values):
        raise ValueError("arrays without axes cannot be concatenated")
    (axis,), target = as_axes(as_integer(axis, "the axis"), values[0]), as_target(program, out)
    if target is not None and dtype is not None:
        raise TypeError("`out` and `dtype` cannot both be given")
    dtype = target.dtype if target else promote(x.dtype for x in values) if dtype is None else as_dtype(dtype)
    for value in values:
        if not can_cast(value.dtype, dtype, str(casting)):
            raise TypeError(f"cannot cast {value.dtype} to {dtype} by the rule '{casting}'")
    shape = list(agreed(program, [tuple(1 if i == axis else n for i, n in enumerate(x.shape)) for x in values]))
    shape[axis] = sum(value.shape[axis] for value in values)
    result, start = program.temporary(tuple(shape), dtype, values), 0
    for value in values:
        insert(program, value, result, lambda *at, start=start: (*at[:axis], at[axis] + start, *at[axis + 1 :]))
        start += value.shape[axis]
    if target is not None:
        program.write_out(result, target)
    return target or result


@spells_with_lists("concatenate", "concat")
def concatenate(
    program: Program, arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Value:
    return _joined(program, _operands(program, arrays), axis, out, dtype, casting)


@spells_with_lists("append")
def append(program: Program, arr: Any, values: Any, axis: Any = None) -> Value:
    return concatenate(program, [arr, values], axis)


@spells_with_lists("stack")
def stack(
    program: Program, arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Value:
    values = _operands(program, arrays)
    agreed(program, [value.shape for value in values])
    return _joined(program, [expand_dims(program, value, axis) for value in values], axis, out, dtype, casting)


@spells_with_lists("hstack")
def hstack(program: Program, tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Value:
    values = [with_rank(program, value, 1) for value in _operands(program, tup)]
    return _joined(program, values, min(1, values[0].ndim - 1), None, dtype, casting)


@spells_with_lists("vstack", "row_stack")
def vstack(program: Program, tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Value:
    return _joined(
        program, [with_rank(program, value, 2) for value in _operands(program, tup)], 0, None, dtype, casting
    )


@spells_with_lists("dstack")
def dstack(program: Program, tup: Any) -> Value:
    values = [with_rank(program, value, 2) for value in _operands(program, tup)]
    return _joined(program, [expand_dims(program, x, 2) if x.ndim == 2 else x for x in values], 2)


@spells_with_lists("column_stack")
def column_stack(program: Program, tup: Any) -> Value:
    values = [with_rank(program, value, 1) for value in _operands(program, tup)]
    return _joined(program, [expand_dims(program, x, 1) if x.ndim == 1 else x for x in values], 1)


@spells_with_lists("atleast_1d")
def atleast_1d(program: Program, *arys: Any) -> tuple[Value, ...] | Value:
    return _at_least(program, arys, 1)


@spells_with_lists("atleast_2d")
def atleast_2d(program: Program, *arys: Any) -> tuple[Value, ...] | Value:
    return _at_least(program, arys, 2)


def _at_least(program: Program, arrays: Sequence[Any], rank: int) -> tuple[Value, ...] | Value:
    values = tuple(with_rank(program, as_array(program, given), rank) for given in arrays)
    return values[0] if len(values) == 1 else values
