"""Sorts and partitions. `argsort` is always stable."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import BOOL, INDEX, conjunction, disjunction, negation
from . import views
from .broadcasting import copy_into, like, stored
from .conversion import as_array, as_axis, holds_values
from .numbers import extent_of
from .pointwise import either, pointwise
from .table import compiles
from .ufuncs import require_none
from .values import Array, known


def _check_options(kind: Any, order: Any, stable: Any) -> None:
    """Let NumPy validate the options. The same node serves every kind of sort."""
    np.sort([], kind=known(kind, "`kind`"), order=known(order, "`order`"), stable=known(stable, "`stable`"))


def _lines(builder: Builder, a: Any, axis: Any, indices: bool) -> tuple[Array, int]:
    source = as_array(builder, a)
    source = views.ravel(builder, source) if axis is None or (indices and not source.ndim) else source
    return source, as_axis(-1 if axis is None else axis, source.ndim)


def _sorted(builder: Builder, a: Any, axis: Any, indices: bool) -> Array:
    source, axis = _lines(builder, a, axis, indices)
    view = stored(source)
    result = like(builder, [source] * (not indices), source.shape, INDEX if indices else source.dtype)
    builder.routine("Sort", "argsort" if indices else "sort", {"_a": view}, result.view, axis=axis, indices=indices)
    return result


@compiles(np.sort)
def sort(builder: Builder, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Array:
    _check_options(kind, order, stable)
    return _sorted(builder, a, axis, indices=False)


@compiles(methods=["sort"])
def sort_in_place(
    builder: Builder, a: Array, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    copy_into(a, sort(builder, a, as_axis(axis, a.ndim), kind, order, stable=stable))


@compiles(np.argsort, methods=["argsort"])
def argsort(
    builder: Builder, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Array:
    _check_options(kind, order, stable)
    return _sorted(builder, a, axis, indices=True)


def _ranks(source: Array, axis: int, kth: Any) -> Array:
    """`kth` as a vector, counted from the start. NumPy does not check it against an empty array."""
    builder, length = source.builder, source.shape[axis]
    given = views.with_rank(as_array(builder, kth), 1)
    if given.dtype == BOOL or given.ndim > 1:
        raise ValueError("kth must be an integer or a vector of integers")
    if given.dtype.kind not in "iu":
        raise TypeError("Partition index must be integer")
    message, is_empty = "kth is out of bounds for an axis with size {}", builder.equal(source.size, 0)
    ranks: Array = pointwise(builder, lambda k: either(k < 0, k.astype(INDEX) + length, k.astype(INDEX)), given)
    if isinstance(kth, Array | tuple | list) and holds_values(kth):
        faults = pointwise(builder, lambda k: ((k < 0) | (k >= length)) & negation(is_empty), ranks)
        require_none(builder, faults, ValueError, message, length)
    else:  # Compare them as extents, so that the host need not wait for a check.
        numbers = [extent_of(builder, k) for k in ([kth] if holds_values(kth) else np.ravel(kth))]
        fits = (conjunction(builder.at_least(k, -length), builder.at_least(length - 1, k)) for k in numbers)
        builder.check(disjunction(is_empty, conjunction(*fits)), ValueError, message, length)
    return ranks


def _partitioned(
    indices: bool, builder: Builder, a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Array:
    np.partition([0], 0, kind=known(kind, "`kind`"), order=known(order, "`order`"))
    source, axis = _lines(builder, a, axis, indices)
    inputs = {"_a": stored(source), "_ranks": _ranks(source, axis, kth).view}
    result = like(builder, [source] * (not indices), source.shape, INDEX if indices else source.dtype)
    builder.routine("Partition", "arg" * indices + "partition", inputs, result.view, axis=axis, indices=indices)
    return result


compiles(np.partition)(functools.partial(_partitioned, False))
compiles(np.argpartition, methods=["argpartition"])(functools.partial(_partitioned, True))


@compiles(methods=["partition"])
def partition_in_place(
    builder: Builder, a: Array, /, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> None:
    copy_into(a, _partitioned(False, builder, a, kth, as_axis(axis, a.ndim), kind, order))
