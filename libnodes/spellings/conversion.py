"""Converts arguments as NumPy does: numbers and nested lists to arrays, and others to types, shapes and axes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import Constant, Formula, Load, cast, integer, test
from ..ir.integers import LARGEST_EXTENT
from ..planning.contraction import Shape
from ..planning.dtypes import can_cast, promote
from ..planning.extents import Extent, is_fixed
from .broadcasting import copied, copy_into, generated, like, require_equal
from .numbers import REAL, as_item, extent_of, formula_of, supported
from .values import PYTHON_NUMBERS, Array, Scalar, Value, is_scalar, known, number, scalar

NO_VALUE: Any = np._NoValue
_MOST_INLINED = 64  # A literal array up to this size is written into its formula, and so needs no memory.


def as_dtype(given: Any) -> np.dtype:
    """The argument as a supported dtype. DaCe's types are accepted too."""
    as_numpy = getattr(known(given, "a dtype"), "as_numpy_dtype", None)
    return supported(np.dtype(as_numpy() if as_numpy else given))


def as_operand(builder: Builder, given: Any) -> Any:
    """The argument as an array or a scalar. A known or weak scalar stays so."""
    if isinstance(given, sympy.Basic):
        return number(builder, given)
    if isinstance(given, Value | np.generic) or type(given) in PYTHON_NUMBERS:
        return given
    return formula_of(given).value if is_scalar(given) else as_array(builder, given)  # type: ignore[union-attr]


def as_array(builder: Builder, given: Any, dtype: np.dtype | None = None) -> Array:
    """The result of `np.asarray`."""
    if isinstance(given, Array):
        return given if dtype is None or dtype == given.dtype else copied(given, dtype)
    if isinstance(given, sympy.Basic):
        given = number(builder, given)
    if not holds_values(given):
        return _literal(builder, np.asarray(given, dtype))
    if isinstance(given, Scalar) and not given.is_weak:
        return generated(builder, (), lambda: cast(given.formula, dtype or given.dtype))
    return _nested(builder, given, dtype or _type_of_nested(given))


def holds_values(given: Any) -> bool:
    """Whether the argument is or contains a run-time value, so that NumPy cannot convert it at compile time."""
    if isinstance(given, tuple | list):
        return any(map(holds_values, given))
    return isinstance(given, Value | sympy.Basic)


def as_result(array: Array) -> Any:
    """Turn an array without axes into a scalar, as NumPy's functions do with their results."""
    return array if array.ndim else scalar(array.builder, array.element)


def new_result(builder: Builder, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> Array:
    """Allocate the output of a library node. Without axes it is a variable, which `as_result` turns into a scalar."""
    return Array(builder, builder.temporary(shape, dtype, order) if shape else builder.buffer("variable", dtype).whole)


def as_target(out: Any) -> Array | None:
    """The argument `out` as a writable array, or None."""
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is not None and not isinstance(out, Array):
        raise TypeError("return arrays must be of ArrayType")
    if out is not None:
        out.require_writable("output array is read-only")
    return out


def delivered(result: Any, target: Array | None) -> Any:
    """Return the result, or copy it to `out` and return that. `out` must have the same shape."""
    if target is None:
        return as_result(result) if isinstance(result, Array) else result
    require_equal(target.builder, target.shape, getattr(result, "shape", ()), "`out`")
    copy_into(target, result if isinstance(result, Array) else formula_of(result))
    return target


def as_size(builder: Builder, given: Any) -> Extent:
    """The argument as an integer that decides a shape."""
    return builder.prefer_known(extent_of(builder, given))


def as_items(builder: Builder, given: Any) -> list[Any]:
    """An argument that may be one value or a sequence, as a list."""
    if isinstance(given, Array) and given.ndim == 1:
        return [given[i] for i in range(known(given.shape[0], "the length of an array"))]
    return list(given) if isinstance(given, tuple | list | range | np.ndarray) else [given]


def as_shape(builder: Builder, given: Any) -> Shape:
    """The argument as a shape, with checks that no extent is negative and that the array is not absurdly large."""
    shape = tuple(as_size(builder, item) for item in as_items(builder, given))
    if len(shape) > 64:
        raise ValueError(f"maximum supported dimension for an ndarray is 64, found {len(shape)}")
    for extent in shape:
        builder.check(builder.at_least(extent, 0), ValueError, "negative dimensions are not allowed")
    if math.prod(max(1, builder.facts.interval(extent)[1]) for extent in shape) > LARGEST_EXTENT:
        if all(map(is_fixed, shape)):
            raise MemoryError(f"unable to allocate an array with shape {shape}")
        size: Formula = Constant.of(1, REAL)
        for extent in shape:
            size = formulas.same_type("multiply", size, cast(integer(extent), REAL))
        if len(shape) > 1 or builder.at_least(LARGEST_EXTENT, shape[0]) != formulas.TRUE:
            fits = test("less_equal", size, Constant.of(LARGEST_EXTENT, REAL))
            builder.check(fits, MemoryError, "unable to allocate an array of this shape")
    return shape


def as_axis(given: Any, rank: int) -> int:
    return normalize_axis_index(operator.index(known(given, "an axis")), rank)


def as_axes(given: Any, rank: int) -> tuple[int, ...]:
    """An argument that is one axis or several, as a tuple. None stands for all axes."""
    return tuple(range(rank)) if given is None else normalize_axis_tuple(known(given, "an axis"), rank)


def as_flag(given: Any, name: str) -> bool:
    return bool(known(given, f"`{name}`"))


def as_arrays(builder: Builder, given: Any) -> list[Any]:
    """The items of a sequence of operands, which may be an array itself."""
    if isinstance(given, Array) and given.ndim:
        return [given[i] for i in range(known(given.shape[0], "the number of arrays"))]
    if not isinstance(given, tuple | list | range):
        raise TypeError("the arrays must be passed as a sequence, such as a list or a tuple")
    return list(given)


def matched(array: Array, shape: Shape, what: str, error: type[Exception] = ValueError) -> Array:
    """Check that the array has this shape, and return a view whose extents are these same expressions."""
    require_equal(array.builder, array.shape, shape, what, error)
    view = array.view
    for axis, extent in enumerate(shape):
        view = view if view.shape[axis] == extent else view.sliced(axis, 0, extent)
    return array.through(view)


def is_certain(builder: Builder, condition: Formula, advice: str) -> bool:
    """Whether a rare condition that decides a rank or a type is known to hold.

    If it is not known at compile time, it is assumed false, and a check refuses the call when it holds at run time.
    """
    if condition != formulas.TRUE:
        builder.check(formulas.negation(condition), NotImplementedError, advice)
    return condition == formulas.TRUE


def only_if(builder: Builder, condition: Formula, work: Callable[[], object]) -> None:
    """Emit the work if the condition holds, inside a branch if that is known only at run time."""
    if condition == formulas.TRUE:
        work()
    elif condition != formulas.FALSE:
        with builder.when(condition):
            work()


def is_sequence(given: Any) -> bool:
    """Whether an argument is a sequence of values and not a single value."""
    return isinstance(given, tuple | list | range) or (isinstance(given, Array) and given.ndim > 0)


def require_cast(source: np.dtype, target: np.dtype, casting: Any = "same_kind") -> None:
    if not can_cast(source, target, known(casting, "`casting`")):
        raise TypeError(f"Cannot cast array data from {source!r} to {target!r} according to the rule {casting!r}")


def _literal(builder: Builder, array: np.ndarray) -> Array:
    dtype = supported(array.dtype)
    if array.size > _MOST_INLINED:
        return copied(Array(builder, builder.constant(array)))
    return _listed(builder, array.shape, [Constant.of(x, dtype) for x in array.flat], dtype)


def _listed(builder: Builder, shape: Shape, items: Sequence[Formula], dtype: np.dtype) -> Array:
    """An array of the given items. Each element finds its item by bisection, which keeps the formula shallow."""

    def chosen(first: int, count: int, positions: Sequence[Formula], sizes: Shape, at: int) -> Formula:
        if not positions:
            return items[at]
        if count == 1:
            rest = sizes[1:]
            return chosen(0, rest[0] if rest else 1, positions[1:], rest, at * sizes[0] + first)
        half = count // 2
        low, high = (chosen(*part, positions, sizes, at) for part in ((first, half), (first + half, count - half)))
        return formulas.where(test("less", positions[0], integer(first + half)), low, high)

    if not items:
        return like(builder, (), shape, dtype)
    return generated(builder, shape, lambda *positions: chosen(0, shape[0] if shape else 1, positions, shape, 0))


def _type_of_nested(given: Any) -> np.dtype:
    def types(part: Any) -> list[np.dtype]:
        if isinstance(part, tuple | list):
            return [dtype for item in part for dtype in types(item)]
        if isinstance(part, sympy.Basic):
            return [formulas.INDEX]
        return [part.dtype if isinstance(part, Value) else np.asarray(part).dtype]  # type: ignore[attr-defined]

    # NumPy promotes the items in pairs from the left, so int16, uint16 and float32 give float64.
    return supported(functools.reduce(lambda a, b: promote([a, b]), types(given) or [np.dtype(float)]))


def _nested(builder: Builder, given: Any, dtype: np.dtype) -> Array:
    """An array of nested lists and tuples that hold run-time scalars or arrays."""
    lengths, parts = [], [given]
    while all(isinstance(part, tuple | list) for part in parts) and parts:
        if len({len(part) for part in parts}) > 1:
            raise ValueError("setting an array element with a sequence. The requested array is inhomogeneous")
        lengths.append(len(parts[0]))
        parts = [item for part in parts for item in part]
    parts = [as_operand(builder, part) for part in parts]
    inner = next((part.shape for part in parts if isinstance(part, Array)), ())
    for part in parts:
        require_equal(builder, getattr(part, "shape", ()), inner, "an item of the inhomogeneous sequence")
    items = [part if isinstance(part, Array) else as_item(builder, part, dtype) for part in parts]
    if not inner and len(items) <= _MOST_INLINED:
        loaded = [cast(builder.variable(x.element), dtype) if isinstance(x, Array) else x for x in items]
        named = [x if isinstance(x, Constant | Load) else builder.variable(x) for x in loaded]
        return _listed(builder, tuple(lengths), named, dtype)
    result = like(builder, (), (*lengths, *inner), dtype)
    for position, item in zip(np.ndindex(*lengths), items):
        view = result.view
        for index in position:
            view = view.at(0, index)
        copy_into(result.through(view), item)
    return result
