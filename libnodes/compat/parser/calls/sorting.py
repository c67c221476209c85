"""NumPy's sorts, each as a Sort. Every `kind` is the same to it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....nodes.sort import Sort
from ..core.program import Program, Value
from ..core.spellings import as_axes, as_integer, spells


def _check_options(kind: Any, order: Any, stable: Any) -> None:
    if order is not None:
        raise ValueError("cannot specify `order` when the array has no fields")
    name: Any = None if kind is None else str(kind)
    np.sort([], kind=name, stable=None if stable is None else bool(stable))  # Raises as NumPy does.


def _sorted(program: Program, value: Value, axis: Any, indices: bool) -> Value:
    if axis is None:
        value, axis = program.flattened(value), 0
    (axis,) = as_axes(as_integer(axis, "the axis"), value)
    node = Sort("argsort" if indices else "sort", axis, indices=indices)
    return program.apply(node, [value], value.shape, np.dtype(np.int64) if indices else value.dtype)


@spells("sort")
def sort(program: Program, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Value:
    _check_options(kind, order, stable)
    return _sorted(program, program.unconjugated(a), axis, indices=False)


@spells("argsort", methods=["argsort"])
def argsort(
    program: Program, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Value:
    _check_options(kind, order, stable)
    value = program.unconjugated(a)
    return _sorted(program, value if value.ndim else program.flattened(value), axis, indices=True)


@spells(methods=["sort"])
def sort_in_place(
    program: Program, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    _check_options(kind, order, stable)
    value = program.value(a)
    if value.arrangement.conjugate and value.dtype.kind == "c":  # In NumPy that is a copy, and not a view.
        value = program.stored(str(a)) if str(a) in program.sdfg.arrays else program.unconjugated(value)
    (axis,) = as_axes(as_integer(axis, "the axis"), value)
    program.place(Sort("sort", axis), [value], value)


#: The last part of each name above that has a result, by which one is known before it is parsed.
NAMES = {"sort", "argsort"}
