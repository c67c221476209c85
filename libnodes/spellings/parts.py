"""Views that reinterpret the elements: the parts of complex numbers, and `.view` with another type."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import TRUE, Apply
from .broadcasting import like
from .conversion import as_array, as_dtype, as_result
from .numbers import formula_of
from .pointwise import Element, real_type
from .table import call, compiles
from .values import Array, Scalar, is_python_number, is_scalar, scalar
from .views import false_view, section

_NOT_CONTIGUOUS = "To change to a dtype of a different size, the last axis must be contiguous"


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
    zeros.store(formulas.Constant.of(0, array.dtype))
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
    """`a.view(dtype)`. A change of width, between complex numbers and their parts, makes a false view."""
    array = as_array(builder, a)
    wanted = array.dtype if dtype is None else as_dtype(dtype)
    if wanted == array.dtype:
        return a if isinstance(a, Scalar) else array.through(array.view)
    if wanted.itemsize == array.dtype.itemsize and not isinstance(array.part, str):
        result = replace(array, part=None if wanted == array.view.dtype else wanted)
        return as_result(result) if isinstance(a, Scalar) else result
    if real_type(array.dtype) != real_type(wanted):
        raise NotImplementedError("the width of the elements can change only between a complex type and its parts")
    if not array.ndim or array.part is not None:
        raise ValueError(_NOT_CONTIGUOUS)
    is_dense = formulas.disjunction(builder.equal(array.view.strides[-1], 1), builder.equal(array.shape[-1], 1))
    builder.check(is_dense, ValueError, _NOT_CONTIGUOUS)
    result = _paired(array, wanted) if wanted.kind == "c" else _unpaired(array, wanted)
    advice = "a `view` with elements of another width cannot share writes with its array; copy that view"
    return false_view(array, TRUE, result, advice)


def _paired(array: Array, dtype: np.dtype) -> Array:
    builder, last = array.builder, array.shape[-1]
    half = builder.facts.quotient(last, 2)
    builder.check(builder.equal(2 * half, last), ValueError, "the last axis must have an even length")
    parts = (section(array, array.ndim - 1, first, half, 2).element for first in (0, 1))
    result = like(builder, (), (*array.shape[:-1], half), dtype)
    result.store(Apply("complex", tuple(parts), dtype))
    return result


def _unpaired(array: Array, dtype: np.dtype) -> Array:
    result = like(array.builder, (), (*array.shape[:-1], 2 * array.shape[-1]), dtype)
    result[..., ::2], result[..., 1::2] = replace(array, part="real"), replace(array, part="imag")
    return result
