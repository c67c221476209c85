"""Views that reinterpret the elements: the parts of complex numbers, and `.view` with another type."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import FALSE, TRUE, Apply, Constant, Formula, Position, same_type
from ..planning.contraction import Shape
from .broadcasting import like
from .conversion import as_array, as_dtype, as_result
from .numbers import formula_of
from .pointwise import Element, real_type
from .table import call, compiles
from .values import Array, Scalar, is_python_number, is_scalar, scalar
from .views import dense, false_view, section

_NOT_CONTIGUOUS = "To change to a dtype of a different size, the last axis must be contiguous"
_NOT_DIVISIBLE = (
    "When changing to a larger dtype, its size must be a divisor of the total size in bytes of the last axis of the "
    "array."
)
_SWAPPED = (
    "`view` with a type is not supported in a call that has a byte-swapped argument, since the function sees that "
    "argument in native byte order; take the view before the call"
)


def _part_of_scalar(builder: Builder, value: Any, name: str) -> Any:
    element, is_weak = Element(formula_of(value)), is_python_number(value)
    if is_weak and element.dtype == formulas.BOOL:
        element = element.astype(formulas.INDEX)
    return scalar(builder, getattr(element, name).formula, is_weak)


def _part(name: str, builder: Builder, val: Any) -> Any:
    if is_scalar(val):
        return _part_of_scalar(builder, val, name)
    array = as_array(builder, val)
    if array.dtype.kind == "c":
        if array.part is not None:
            raise NotImplementedError("the parts of a `view` as a complex type are not supported; copy it first")
        return replace(array, part=name)
    if name == "real":
        return array
    zeros = like(builder, [array], array.shape, array.dtype)
    zeros.store(Constant.of(0, array.dtype))
    return replace(zeros, is_writable=False)


compiles(np.real, attributes=["real"], constant_folds=True)(functools.partial(_part, "real"))
compiles(np.imag, attributes=["imag"], constant_folds=True)(functools.partial(_part, "imag"))


@compiles(methods=["conj", "conjugate"])
def conjugate(builder: Builder, a: Any) -> Any:
    """`a.conj()`. Unlike the ufunc, the method returns a real array itself, and not a copy."""
    if a.dtype.kind != "c":
        return a
    result = call(builder, np.conjugate, a)
    return scalar(builder, formula_of(result), is_weak=True) if is_python_number(a) else result


@compiles(methods=["view"])
def reinterpreted(builder: Builder, a: Any, dtype: Any = None) -> Any:
    """`a.view(dtype)`. A change of width makes a false view, and so does a view of a real or imaginary part."""
    array = as_array(builder, a)
    wanted = array.dtype if dtype is None else as_dtype(dtype)
    if dtype is not None and builder.has_swapped_argument and array.dtype.itemsize > 1:
        raise NotImplementedError(_SWAPPED)
    if wanted == array.dtype:
        return a if isinstance(a, Scalar) else array.through(array.view)
    if wanted.itemsize != array.dtype.itemsize:
        _require_whole_elements(array, wanted)
    elif not isinstance(array.part, str):
        result = replace(array, part=None if wanted == array.view.dtype else wanted)
        return as_result(result) if isinstance(a, Scalar) else result
    advice = "this `view` with another type cannot share writes with its array; copy that view"
    result = false_view(array, TRUE, _copy_of_bits(array, wanted), advice)
    if array.view.buffer.kind == "argument" and builder.line not in builder.exact_lines:
        result.stands_for = result.view, array.through(array.view)
    return result


def _require_whole_elements(array: Array, dtype: np.dtype) -> None:
    """NumPy's checks that the bytes along the last axis make elements of another width."""
    if not array.ndim:
        raise ValueError("Changing the dtype of a 0d array is only supported if the itemsize is unchanged")
    builder, last = array.builder, array.shape[-1]
    has_no_gaps = FALSE if isinstance(array.part, str) else builder.equal(array.view.strides[-1], 1)
    is_dense = formulas.disjunction(has_no_gaps, builder.equal(last, 1), builder.equal(array.size, 0))
    builder.check(is_dense, ValueError, _NOT_CONTIGUOUS)
    if (count := dtype.itemsize // array.dtype.itemsize) > 1:
        builder.check(builder.equal(count * builder.facts.quotient(last, count), last), ValueError, _NOT_DIVISIBLE)


def _copy_of_bits(array: Array, dtype: np.dtype) -> Array:
    """A new array with the same bytes. Complex numbers are converted by way of their parts."""
    if isinstance(array.part, np.dtype):
        array = replace(array, part=None)
    if dtype.kind == "b":  # A byte keeps all its bits, so that a second view can find them.
        return replace(_copy_of_bits(array, _unsigned(dtype)), part=dtype)
    if array.dtype.kind == "c":
        array = _unpaired(array)
        if array.dtype == dtype:
            return array
    part = real_type(dtype)
    if array.dtype != part:
        array = _joined(array, part) if part.itemsize > array.dtype.itemsize else _split(array, part)
    return _paired(array, dtype) if dtype.kind == "c" else array


def _unsigned(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"u{dtype.itemsize}")


def _bitcast(formula: Formula, dtype: np.dtype) -> Formula:
    return formula if formula.dtype == dtype else Apply("bitcast", (formula,), dtype)


def _columns(array: Array, count: int) -> tuple[Shape, list[Formula]]:
    """Divide the last axis into groups of `count`. Returns the shape of the groups, and the elements of one."""
    groups = array.builder.facts.quotient(array.shape[-1], count)
    elements = [section(array, array.ndim - 1, first, groups, count).element for first in range(count)]
    return (*array.shape[:-1], groups), elements


def _joined(array: Array, dtype: np.dtype) -> Array:
    """Join neighbours into wider elements. The first gives the lowest bits, as all our devices are little-endian."""
    shape, pieces = _columns(array, dtype.itemsize // array.dtype.itemsize)
    wide, width = _unsigned(dtype), 8 * array.dtype.itemsize
    bits = (formulas.cast(_bitcast(piece, _unsigned(array.dtype)), wide) for piece in pieces)
    moved = (same_type("left_shift", x, Constant.of(i * width, wide)) for i, x in enumerate(bits))
    result = like(array.builder, (), shape, dtype)
    result.store(_bitcast(functools.reduce(functools.partial(same_type, "bitwise_or"), moved), dtype))
    return result


def _split(array: Array, dtype: np.dtype) -> Array:
    """Split each element into one or more narrower ones, starting with its lowest bits."""
    count, wide = array.dtype.itemsize // dtype.itemsize, _unsigned(array.dtype)
    result = like(array.builder, (), (*array.shape[:-1], *(count * n for n in array.shape[-1:])), dtype)
    repeated = array.through(array.view.transposed([*range(array.ndim), None]).stretched(array.ndim, count))
    shift = same_type("multiply", formulas.cast(Position(array.ndim), wide), Constant.of(8 * dtype.itemsize, wide))
    bits = formulas.cast(same_type("right_shift", _bitcast(repeated.element, wide), shift), _unsigned(dtype))
    result.through(dense(result.view, repeated.shape)).store(_bitcast(bits, dtype))
    return result


def _paired(array: Array, dtype: np.dtype) -> Array:
    shape, parts = _columns(array, 2)
    result = like(array.builder, (), shape, dtype)
    result.store(Apply("complex", tuple(parts), dtype))
    return result


def _unpaired(array: Array) -> Array:
    result = like(array.builder, (), (*array.shape[:-1], 2 * array.shape[-1]), real_type(array.dtype))
    result[..., ::2], result[..., 1::2] = replace(array, part="real"), replace(array, part="imag")
    return result
