"""Norms, as formulas around a reduction. Norms of half types are computed in float32."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..planning.dtypes import accumulator
from .conversion import NO_VALUE, as_array, as_axes, as_axis, as_flag
from .pointwise import Element, inexact_type, pointwise, real_type, squared_magnitude
from .table import call, compiles
from .values import Array, known


def _magnitudes(array: Array, function: Callable[[Element], Element] = abs) -> Any:
    wide = accumulator(inexact_type(array.dtype))
    return pointwise(array.builder, lambda x: function(x.astype(wide)).astype(real_type(wide)), array)


def _finished(array: Array, total: Any, root: Callable[[Element], Element] | None = None) -> Any:
    dtype = real_type(inexact_type(array.dtype))
    if root is None and total.dtype == dtype:
        return total
    return pointwise(array.builder, lambda x: (root(x) if root else x).astype(dtype), total)


def _extreme(builder: Builder, order: float, magnitudes: Any, axes: Sequence[int], keepdims: Any) -> Any:
    """The least or greatest magnitude. The greatest of an empty set is 0."""
    if order < 0:
        return call(builder, np.min, magnitudes, tuple(axes), keepdims=keepdims)
    has_elements = all(builder.facts.proves(magnitudes.shape[axis] - 1) for axis in axes)
    return call(builder, np.max, magnitudes, tuple(axes), keepdims=keepdims, initial=NO_VALUE if has_elements else 0)


def _of_vectors(array: Array, order: Any, axes: Sequence[int], keepdims: Any) -> Any:
    builder, order = array.builder, 2 if order is None else known(order, "`ord`")
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    order = float(order)

    def total(function: Callable[[Element], Element]) -> Any:
        return call(builder, np.sum, _magnitudes(array, function), tuple(axes), keepdims=keepdims)

    if math.isinf(order):
        return _finished(array, _extreme(builder, order, _magnitudes(array), axes, keepdims))
    if order in (0, 1):
        return _finished(array, total(abs if order else lambda x: x != 0))
    if order != 2:
        return _finished(array, total(lambda x: abs(x) ** order), lambda x: x ** (1 / order))
    is_dot = array.dtype in (np.float32, np.float64) and array.ndim == len(axes) == 1 and keepdims is False
    return _finished(array, call(builder, np.dot, array, array) if is_dot else total(squared_magnitude), np.sqrt)


def _of_matrices(array: Array, order: Any, axes: Sequence[int], keepdims: Any) -> Any:
    builder = array.builder
    if axes[0] == axes[1]:
        raise ValueError("Duplicate axes given.")
    if known(order, "`ord`") in (None, "fro", "f"):
        return _of_vectors(array, 2, axes, keepdims)
    if order in (2, -2, "nuc"):
        matrices = call(
            builder, np.moveaxis, as_array(builder, array, inexact_type(array.dtype)), tuple(axes), (-2, -1)
        )
        s = call(builder, np.linalg.svdvals, matrices)
        found = call(builder, np.sum, s, -1) if order == "nuc" else _extreme(builder, order, s, [s.ndim - 1], False)
        return call(builder, np.expand_dims, found, tuple(axes)) if as_flag(keepdims, "keepdims") else found
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = call(builder, np.sum, _magnitudes(array), axes[0 if abs(order) == 1 else 1], keepdims=True)
    return _finished(array, _extreme(builder, order, sums, axes, keepdims))


@compiles(np.linalg.norm)
def norm(builder: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    array = as_array(builder, x)
    given = range(array.ndim) if axis is None else axis if isinstance(axis, tuple) else [operator.index(axis)]
    if len(given) not in (1, 2) and (axis is not None or ord is not None):
        raise ValueError("Improper number of dimensions to norm.")
    axes = [as_axis(entry, array.ndim) for entry in given]
    return (_of_matrices if len(axes) == 2 else _of_vectors)(array, ord, axes, keepdims)


@compiles(np.linalg.vector_norm)
def vector_norm(builder: Builder, x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    array = as_array(builder, x)
    return _of_vectors(array, ord, as_axes(axis, array.ndim), keepdims)


@compiles(np.linalg.matrix_norm)
def matrix_norm(builder: Builder, x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(builder, x, ord, (-2, -1), keepdims)
