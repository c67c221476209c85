"""The calls that concatenate and stack arrays. Each operand is copied once, into its part of the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.integers import expanded
from .broadcasting import copied, copy_into, like
from .choices import converted
from .conversion import (
    as_array,
    as_arrays,
    as_axis,
    as_dtype,
    as_operand,
    as_target,
    delivered,
    matched,
    require_cast,
)
from .rearrangements import at_least_3d
from .table import compiles
from .ufuncs import common_type
from .values import Array, is_python_number
from .views import along, dense, expand_dims, section, with_rank


def _operands(builder: Builder, given: Any) -> list[Array]:
    arrays = [as_array(builder, x) for x in as_arrays(builder, given)]
    if not arrays:
        raise ValueError("need at least one array to concatenate")
    return arrays


def _type_of(operands: list[Any], dtype: Any, target: Array | None, casting: Any) -> np.dtype:
    if dtype is not None and target is not None:
        raise TypeError("concatenate() only takes `out` or `dtype` as an argument, but both were provided.")
    wanted = as_dtype(dtype) if dtype is not None else common_type(*operands) if target is None else target.dtype
    for operand in operands:
        own = common_type(np.empty(0, wanted), operand) if is_python_number(operand) else operand.dtype
        require_cast(own, wanted, casting)
    return wanted


def _end_to_end(builder: Builder, operands: list[Any], dtype: np.dtype) -> Array:
    """Concatenate the flattened operands, as `axis=None` does."""
    arrays = [as_array(builder, converted(builder, x, dtype)) for x in operands]
    result, start = like(builder, (), (expanded(sum(x.size for x in arrays)),), dtype), 0
    for array in arrays:
        part = section(result, 0, start, array.size)
        copy_into(part.through(dense(part.view, array.shape)), array)
        start += array.size
    return result


@compiles(np.concatenate, np.concat)
def concatenate(
    builder: Builder, arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    target = as_target(out)
    if axis is None and (operands := [as_operand(builder, x) for x in as_arrays(builder, arrays)]):
        return delivered(_end_to_end(builder, operands, _type_of(operands, dtype, target, casting)), target)
    parts = _operands(builder, arrays)
    if not parts[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis, first = as_axis(axis, parts[0].ndim), parts[0].shape
    if any(part.ndim != len(first) for part in parts):
        raise ValueError("all the input arrays must have same number of dimensions")
    parts = [matched(x, (*first[:axis], x.shape[axis], *first[axis + 1 :]), "an array to join") for x in parts]
    shape = (*first[:axis], expanded(sum(part.shape[axis] for part in parts)), *first[axis + 1 :])
    result, start = like(builder, parts, shape, _type_of(parts, dtype, target, casting)), 0
    for part in parts:
        copy_into(section(result, axis, start, part.shape[axis]), part)
        start += part.shape[axis]
    return delivered(result, target)


@compiles(np.stack)
def stack(
    builder: Builder, arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    parts = _operands(builder, arrays)
    parts = [matched(part, parts[0].shape, "an array to stack") for part in parts]
    axis = as_axis(axis, parts[0].ndim + 1)
    layers = [expand_dims(builder, part, axis) for part in parts]
    return concatenate(builder, layers, axis, out, dtype=dtype, casting=casting)


@compiles(np.hstack)
def hstack(builder: Builder, tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = [with_rank(x, 1) for x in _operands(builder, tup)]
    return concatenate(builder, parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@compiles(np.vstack)
def vstack(builder: Builder, tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return concatenate(builder, [with_rank(x, 2) for x in _operands(builder, tup)], dtype=dtype, casting=casting)


@compiles(np.dstack)
def dstack(builder: Builder, tup: Any) -> Any:
    return concatenate(builder, [at_least_3d(x) for x in _operands(builder, tup)], 2)


def as_columns(array: Array) -> Array:
    return array if array.ndim > 1 else along(with_rank(array, 1), 0, 2)


@compiles(np.column_stack)
def column_stack(builder: Builder, tup: Any) -> Any:
    return concatenate(builder, [as_columns(x) for x in _operands(builder, tup)], 1)


@compiles(np.append)
def append(builder: Builder, arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate(builder, [as_array(builder, arr), as_array(builder, values)], axis)


def _depth(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise TypeError("Only lists can be used to arrange blocks, and np.block does not allow tuples")
    if not isinstance(blocks, list):
        return 0
    if len(depths := set(map(_depth, blocks))) != 1:
        raise ValueError("the lists of blocks must not be empty, and must be nested equally deep")
    return depths.pop() + 1


@compiles(np.block)
def block(builder: Builder, arrays: Any) -> Any:
    def as_blocks(blocks: Any) -> Any:
        return list(map(as_blocks, blocks)) if isinstance(blocks, list) else as_array(builder, blocks)

    def leaves(blocks: Any) -> list[Array]:
        return [leaf for inner in blocks for leaf in leaves(inner)] if isinstance(blocks, list) else [blocks]

    def joined(blocks: Any, level: int) -> Any:
        if not level:
            return with_rank(blocks, rank)
        return concatenate(builder, [joined(inner, level - 1) for inner in blocks], -level)

    depth, nested = _depth(arrays), as_blocks(arrays)
    rank = max(depth, *(leaf.ndim for leaf in leaves(nested)))
    return joined(nested, depth) if depth else copied(nested)
