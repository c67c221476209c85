"""Transpositions and conjugation. They move no data until something other than a product needs it."""

from __future__ import annotations

from typing import Any

from .program import Program, Value
from .spellings import as_axes, spells


@spells("transpose", "permute_dims", attribute="T")
def transpose(program: Program, a: Any, axes: Any = None) -> Value:
    value = program.value(a)
    order = range(value.ndim)[::-1] if axes is None else as_axes(axes, value)
    if len(order) != value.ndim:
        raise ValueError(f"axes {tuple(order)} don't match an array with {value.ndim} axes")
    return value.transposed(order)


@spells(methods=["transpose"])
def transpose_method(program: Program, a: Any, *axes: Any) -> Value:
    return transpose(program, a, axes[0] if len(axes) == 1 else axes or None)


@spells("swapaxes", methods=["swapaxes"])
def swapaxes(program: Program, a: Any, axis1: Any, axis2: Any) -> Value:
    value = program.value(a)
    (first,), (second,) = as_axes(axis1, value), as_axes(axis2, value)
    return value.transposed([{first: second, second: first}.get(axis, axis) for axis in range(value.ndim)])


@spells("matrix_transpose", "linalg.matrix_transpose", attribute="mT")
def matrix_transpose(program: Program, x: Any, /) -> Value:
    value = program.value(x)
    if value.ndim < 2:
        raise ValueError(f"a matrix transpose needs two axes or more, but the array has {value.ndim}")
    return swapaxes(program, value, -1, -2)


@spells("moveaxis")
def moveaxis(program: Program, a: Any, source: Any, destination: Any) -> Value:
    value = program.value(a)
    sources, destinations = as_axes(source, value), as_axes(destination, value)
    if len(sources) != len(destinations):
        raise ValueError("`source` and `destination` must have the same number of elements")
    moved = dict(zip(destinations, sources))
    staying = (axis for axis in range(value.ndim) if axis not in sources)
    return value.transposed([moved[axis] if axis in moved else next(staying) for axis in range(value.ndim)])


@spells(methods=["conj", "conjugate"])
def conjugate(program: Program, x: Any, /) -> Value:
    return program.value(x).conjugated()
