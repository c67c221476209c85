"""NumPy's functions that stand for an index with arrays in it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ....planning.dtypes import can_cast
from ....registry.library import is_active
from ... import hooks
from ..core.formulas import as_term, common_type
from ..core.program import Program, Value, unwrap
from ..core.refusals import refusal
from ..core.spellings import UFUNC_METHODS, as_axes, as_integer, as_target, spells
from ..indices import index_arrays, selections, slices
from ..indices.index_arrays import Positions

_ATOMIC = tuple(map(np.dtype, ("int32", "int64", "uint32", "uint64", "float32", "float64")))


@spells("take", methods=["take"])
def take(program: Program, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Value:
    if mode != "raise" or selections.is_mask(program, indices):
        raise NotImplementedError("it takes only integers, and only in the mode 'raise'")
    value, target = program.unconjugated(a), as_target(program, out)
    value = program.flattened(value) if axis is None else value
    (axis,) = as_axes(as_integer(axis or 0, "the axis"), value)
    index = (*[slice(None)] * axis, _entry(indices))
    result = index_arrays.gather(program, index_arrays.places(program, value, index))
    if target is not None:
        program.write_out(result, target)
    return target or result


@spells("take_along_axis")
def take_along_axis(program: Program, arr: Any, indices: Any, axis: Any = -1) -> Value:
    value, index = _along_axis(program, program.unconjugated(arr), program.value(indices), axis)
    return index_arrays.gather(program, index_arrays.places(program, value, index))


@spells("put_along_axis")
def put_along_axis(program: Program, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    value = program.value(arr)
    if axis is None and value.ndim > 1 and not program.is_dense(value):
        raise NotImplementedError("without an axis the array must be contiguous")
    value, index = _along_axis(program, value, program.value(indices), axis)
    index_arrays.scatter(program, index_arrays.places(program, value, index, is_written=True), unwrap(values))


def _along_axis(program: Program, value: Value, positions: Value, axis: Any) -> tuple[Value, tuple[Any, ...]]:
    """The array, flat if there is no axis, and an index that runs through each of its other axes."""
    if axis is None:
        value, axis = program.flattened(value), 0
    (axis,) = as_axes(as_integer(axis, "the axis"), value)
    if positions.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if positions.ndim != value.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return value, tuple(
        positions if i == axis else Positions((extent, *[1] * (value.ndim - 1 - i)), lambda _, at: str(at[0]))
        for i, extent in enumerate(value.shape)
    )


def add_at(program: Program, a: Any, indices: Any, b: Any, /) -> None:
    value, term = program.value(a), as_term(program, b)
    if value.dtype not in _ATOMIC:
        raise NotImplementedError("the array must hold integers or real numbers of 32 or 64 bits")
    if not can_cast(common_type(program, [value, term]), value.dtype, "same_kind"):
        raise NotImplementedError(f"convert what is added to {value.dtype} first")
    index = tuple(map(_entry, indices)) if isinstance(indices, tuple) else _entry(indices)
    index_arrays.scatter(program, index_arrays.places(program, value, index, is_written=True), term, adds=True)


UFUNC_METHODS["add", "at"] = add_at


@hooks.hook("ufunc", when=is_active)
def _with_at(lookup: Callable[..., Any], ufunc_method: str | None = None) -> Any:
    """DaCe has no `at`, and takeover.py stands in only for the methods that there are."""

    def refuse(visitor: Any, node: Any, sdfg: Any, state: Any, name: str, *_: Any) -> None:
        raise refusal(Program.of(visitor), f"numpy.{name}.at")

    return refuse if ufunc_method == "at" else lookup(ufunc_method)


@spells("ix_")
def ix_(program: Program, *sequences: Any) -> Value:
    raise NotImplementedError("it can stand only as the whole of an index")


def crossed(program: Program, sequences: list[Any]) -> tuple[Any, ...]:
    """`np.ix_(*sequences)`, as an index."""
    index: list[Any] = []
    for spare, given in zip(reversed(range(len(sequences))), sequences):
        entry = selections.flatnonzero(program, given) if selections.is_mask(program, given) else given
        entry = np.array(entry, object) if isinstance(entry, list) else program.value(entry)
        if entry.ndim != 1:
            raise ValueError("each argument of ix_ must have one axis")
        if isinstance(entry, Value):
            index.append(slices.apply(program, entry, [slices.Run(0, entry.shape[0]), *[None] * spare]))
        else:
            index.append(entry.reshape(len(entry), *[1] * spare).tolist())
    return tuple(index)


def _entry(given: Any) -> Any:
    """In an index, as DaCe parses it, a tuple is a slice."""
    return list(given) if isinstance(given, tuple) else unwrap(given)
