"""Triangles and diagonals of matrices, and their indices."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import BOOL
from ..planning.extents import Extent, is_fixed
from .broadcasting import copy_into
from .conversion import as_array, as_axis, as_dtype, as_flag, as_size, only_if
from .gathers import cycled
from .numbers import extent_of
from .pointwise import Element, assign, constant, either, pointwise, position, tabulated
from .selections import coordinates, flat_positions
from .table import call, compiles
from .values import Array
from .views import broadcast_to, flattened, moveaxis


def _is_kept(is_lower: bool, row: Element, column: Element, k: Extent) -> Any:
    return column - row <= k if is_lower else column - row >= k


def _triangle(is_lower: bool, builder: Builder, m: Any, k: Any = 0) -> Any:
    array, shift = as_array(builder, m), extent_of(builder, k)
    if not array.ndim:
        raise TypeError("a triangle needs an array with at least one axis")
    array = array if array.ndim > 1 else broadcast_to(builder, array, array.shape * 2)
    is_kept = _is_kept(is_lower, position(array.ndim - 2), position(array.ndim - 1), shift)
    return pointwise(builder, lambda x: either(is_kept, x, constant(0, x.dtype)), array, order="C")


compiles(np.tril)(functools.partial(_triangle, True))
compiles(np.triu)(functools.partial(_triangle, False))


def _mask(is_lower: bool, builder: Builder, rows: Any, columns: Any, k: Any, dtype: np.dtype) -> Array:
    shape = tuple(builder.facts.larger(as_size(builder, n), 0) for n in (rows, rows if columns is None else columns))
    shift = extent_of(builder, k)
    return tabulated(builder, shape, lambda i, j: _is_kept(is_lower, i, j, shift).astype(dtype))


@compiles(np.tri)
def tri(builder: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return _mask(True, builder, N, M, k, as_dtype(dtype))


@compiles(np.eye)
def eye(builder: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Array:
    shift = extent_of(builder, k)
    result = call(builder, np.empty, (N, N if M is None else M), dtype, order)
    return assign(result, lambda: position(1) - position(0) == shift)


@compiles(np.identity)
def identity(builder: Builder, n: Any, dtype: Any = None) -> Array:
    return eye(builder, n, dtype=dtype)


@compiles(np.diagonal, methods=["diagonal"])
def diagonal(builder: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    return replace(_writable_diagonal(as_array(builder, a), offset, axis1, axis2), is_writable=False)


@compiles(np.linalg.diagonal)
def diagonal_of_last_axes(builder: Builder, x: Any, /, *, offset: Any = 0) -> Array:
    return diagonal(builder, x, offset, -2, -1)


def _writable_diagonal(array: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    builder, facts = array.builder, array.builder.facts
    if array.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    if as_axis(axis1, array.ndim) == as_axis(axis2, array.ndim):
        raise ValueError("axis1 and axis2 cannot be the same")
    view, shift = moveaxis(builder, array, (axis1, axis2), (-2, -1)).view, as_size(builder, offset)
    row, column = facts.larger(-shift, 0), facts.larger(shift, 0)
    count = facts.larger(facts.smaller(view.shape[-2] - row, view.shape[-1] - column), 0)
    view = view.sliced(view.ndim - 2, row, count).sliced(view.ndim - 1, column, count)
    return array.through(view.restrided(view.shape[:-1], [*view.strides[:-2], sum(view.strides[-2:])]))


@compiles(np.diag)
def diag(builder: Builder, v: Any, k: Any = 0) -> Array:
    array = as_array(builder, v)
    if array.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagonal(builder, array, k) if array.ndim == 2 else diagflat(builder, array, k)


@compiles(np.diagflat)
def diagflat(builder: Builder, v: Any, k: Any = 0) -> Array:
    vector, shift = flattened(as_array(builder, v)), as_size(builder, k)
    order = vector.size + builder.facts.larger(shift, -shift)
    result: Array = call(builder, np.zeros, (order, order), vector.dtype)
    line = _writable_diagonal(result, shift)
    copy_into(line.through(line.view.sliced(0, 0, vector.size)), vector)
    return result


def _require_cube(array: Array) -> None:
    builder = array.builder
    is_cube = formulas.conjunction(*(builder.equal(extent, array.shape[0]) for extent in array.shape))
    builder.check(is_cube, ValueError, "All dimensions of input must be of equal length")


@compiles(np.fill_diagonal)
def fill_diagonal(builder: Builder, a: Array, val: Any, wrap: Any = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2:
        _require_cube(a)
    elif as_flag(wrap, "wrap") and not builder.facts.proves(a.shape[1] + 1 - a.shape[0]):
        raise NotImplementedError("`wrap` is not supported for a tall matrix; fill each block of rows")
    a.require_writable()
    count = functools.reduce(builder.facts.smaller, a.shape[:2])
    line, values = a.through(a.view.restrided([count], [sum(a.view.strides)])), as_array(builder, val, a.dtype)
    only_if(builder, builder.at_least(values.size, 1), lambda: copy_into(line, cycled(values, count)))


def _indices(is_lower: bool, builder: Builder, n: Any, k: Any = 0, m: Any = None) -> tuple[Array, ...]:
    """`tril_indices` or `triu_indices`. For known sizes the count is computed here, which saves the host a wait."""
    shift = as_size(builder, k)
    mask, count = _mask(is_lower, builder, n, m, shift, BOOL), None
    if all(map(is_fixed, (*mask.shape, shift))):
        rows, columns = mask.shape
        lower = int(np.clip(np.arange(rows) + shift + is_lower, 0, columns).sum())
        count = lower if is_lower else rows * columns - lower
    return coordinates(builder, flat_positions(mask, count), mask.shape)


def _indices_from(is_lower: bool, builder: Builder, arr: Array, k: Any = 0) -> tuple[Array, ...]:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return _indices(is_lower, builder, arr.shape[0], k, arr.shape[1])


compiles(np.tril_indices)(functools.partial(_indices, True))
compiles(np.triu_indices)(functools.partial(_indices, False))
compiles(np.tril_indices_from)(functools.partial(_indices_from, True))
compiles(np.triu_indices_from)(functools.partial(_indices_from, False))


@compiles(np.diag_indices)
def diag_indices(builder: Builder, n: Any, ndim: Any = 2) -> Any:
    return (call(builder, np.arange, n),) * ndim


@compiles(np.diag_indices_from)
def diag_indices_from(builder: Builder, arr: Array) -> Any:
    if arr.ndim < 2:
        raise ValueError("input array must be at least 2-d")
    _require_cube(arr)
    return diag_indices(builder, arr.shape[0], arr.ndim)
