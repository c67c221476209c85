"""Transpositions and conjugation. They move no data until something other than a product needs it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import dace
import sympy
from dace.frontend.python.common import StringLiteral
from numpy.lib.array_utils import normalize_axis_tuple

from ....planning.extents import Requirement, dense_strides, equal, is_fixed, plain
from ....sdfg.operand import canonical
from ..core.program import Program, Value, unwrap
from ..core.spellings import as_axes, as_integer, spells
from ..indices import slices
from . import reductions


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


@spells("flip")
def flip(program: Program, m: Any, axis: Any = None) -> Value:
    value = program.value(m)
    axes = range(value.ndim) if axis is None else as_axes(axis, value)
    return slices.apply(program, value, [slices.Run(0, n, flipped=i in axes) for i, n in enumerate(value.shape)])


@spells("expand_dims")
def expand_dims(program: Program, a: Any, axis: Any) -> Value:
    value, entries = program.value(a), axis if isinstance(axis, list | tuple) else [axis]
    rank, extents = value.ndim + len(entries), iter(value.shape)
    axes = normalize_axis_tuple([as_integer(entry, "an axis") for entry in entries], rank)
    if value.ndim == 0:
        return program.converted(value, value.dtype, (1,) * rank)
    return slices.apply(program, value, [None if i in axes else slices.Run(0, next(extents)) for i in range(rank)])


def with_rank(program: Program, value: Value, rank: int) -> Value:
    """With leading axes of extent 1, if it has fewer."""
    return value if value.ndim >= rank else expand_dims(program, value, list(range(rank - value.ndim)))


@spells("rot90")
def rot90(program: Program, m: Any, k: Any = 1, axes: Any = (0, 1)) -> Value:
    value, turns = program.value(m), as_integer(k, "`k`") % 4
    if len(axes) != 2 or value.ndim < 2:
        raise ValueError("a rotation needs two axes")
    first, second = as_axes(axes, value)
    value = flip(program, value, [[], [second], [first, second], [first]][turns])
    return swapaxes(program, value, first, second) if turns % 2 else value


@spells(methods=["flatten"])
def flatten(program: Program, a: Any, order: Any = "C") -> Value:
    """DaCe's is a view."""
    if str(order) not in ("C", "F"):
        raise NotImplementedError(f"the order '{order}' is not supported")
    value = transpose(program, a) if str(order) == "F" else program.value(a)
    return program.converted(value, value.dtype, (math.prod(value.shape),))


@spells("ravel")
def ravel(program: Program, a: Any, order: Any = "C") -> Value:
    value = program.value(a)
    return program.flattened(value) if str(order) == "C" and program.is_dense(value) else flatten(program, value, order)


@spells("squeeze", methods=["squeeze"])
def squeeze(program: Program, a: Any, axis: Any = None) -> Value:
    value = program.value(a)
    axes = [i for i, extent in enumerate(value.shape) if extent == 1] if axis is None else as_axes(axis, value)
    for extent in (value.shape[axis] for axis in axes):
        program.require(Requirement(equal(extent, 1), "cannot squeeze out an axis of size {}", (extent,)))
    if len(axes) == value.ndim:
        return reductions.reduce(program, "max", value)
    return slices.apply(program, value, [slices.Run(0, None if i in axes else n) for i, n in enumerate(value.shape)])


RESHAPES = ("reshape", "ravel")


def _by_columns(program: Program, name: Any) -> Any:
    """The array, or a copy, with its elements in column-major order."""
    stored = program.stored(unwrap(name))
    is_ready = tuple(program.sdfg.arrays[stored.name].strides[::-1]) == dense_strides(stored.shape[::-1])
    return name if is_ready else flatten(program, name, "F").name


def reshapable(program: Program, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """DaCe reshapes any array as if it were dense, and takes an extent of -1 at its word."""
    name, *shape = args
    if not isinstance(program.sdfg.arrays.get(str(unwrap(name))), dace.data.Array) or kwargs.keys() - {"order"}:
        return args
    is_row_major = str(kwargs.get("order", "C")) == "C" and not any(isinstance(x, StringLiteral) for x in shape)
    if not is_row_major:
        return (_by_columns(program, name), *shape) if shape and str(kwargs.get("order")) == "F" else args
    value = program.value(name)
    name = value.name if program.is_dense(value) else program.converted(value, value.dtype).name
    if not shape:
        return (name,)
    given = shape[0] if isinstance(shape[0], list | tuple) else shape
    extents = [canonical(dace.symbolic.pystr_to_symbolic(extent), program.sdfg) for extent in given]
    size, known = math.prod(value.shape), math.prod(extent for extent in extents if extent != -1)
    if extents.count(-1) == 1 and known != 0:
        rest = sympy.cancel(sympy.sympify(size) / known)
        extents[extents.index(-1)] = plain(rest if rest.is_integer else dace.symbolic.int_floor(size, known))
    if -1 in extents or (is_fixed(size) and equal(math.prod(extents), size) is False):
        raise ValueError(f"cannot reshape an array of shape {value.shape} into shape {tuple(given)}")
    if program.can_check(size) or program.can_check(math.prod(extents)):
        sizes = (size, math.prod(extents))
        program.require(Requirement(equal(*sizes), "cannot reshape an array of size {} into one of size {}", sizes))
    return name, tuple(extents)


#: The last part of the name of each transposition, by which one is known before it is parsed.
NAMES = {"T", "mT", "transpose", "permute_dims", "swapaxes", "moveaxis", "matrix_transpose"}
