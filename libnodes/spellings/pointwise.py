"""Writes formulas as NumPy expressions, such as `pointwise(builder, lambda x: np.sqrt(x + 1), a)`.

An expression of any length makes one pass over memory. Nothing in it raises or is checked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..ir import arithmetic, formulas
from ..ir.builder import Builder
from ..ir.formulas import BOOL, Apply, Constant, Formula, Position, cast
from ..planning.contraction import Shape
from .broadcasting import elements, generated, mapped, require_broadcast
from .conversion import as_operand
from .numbers import REAL, formula_of
from .ufuncs import results_of
from .values import Array, is_python_number

_WEAK_TYPES = {"i": int, "f": float, "c": complex}


class Element(NDArrayOperatorsMixin):
    """The formula of one element, with NumPy's operators and ufuncs, which promote its type as NumPy would.

    A weak Element promotes like a Python number. A result is weak if all its operands are.
    """

    def __init__(self, formula: Formula, is_weak: bool = False) -> None:
        self.formula, self.is_weak = formula, is_weak and formula.dtype != BOOL

    @property
    def dtype(self) -> np.dtype:
        return self.formula.dtype

    @property
    def real(self) -> Element:
        return operation("real", self, dtype=real_type(self.dtype)) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Element:
        if self.dtype.kind == "c":
            return operation("imag", self, dtype=real_type(self.dtype))
        return constant(0, self.dtype)

    def astype(self, dtype: Any) -> Element:
        return Element(cast(self.formula, np.dtype(dtype)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        values = [as_element(x) for x in inputs]
        is_weak = all(value.is_weak for value in values)
        given = [_WEAK_TYPES[x.dtype.kind] if x.is_weak and not is_weak else x.dtype for x in values]
        types = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
        arguments = [cast(value.formula, dtype) for value, dtype in zip(values, types)]
        results = [Element(_folded(formula), is_weak) for formula in results_of(ufunc, arguments, types)]
        return results[0] if ufunc.nout == 1 else tuple(results)

    def __bool__(self) -> bool:
        raise AssertionError("an Element has no truth value at compile time; use `either`")

    def __array__(self) -> Any:
        raise AssertionError("an Element can be passed only to ufuncs")


def as_element(value: Any) -> Element:
    """A scalar, an extent or a formula as an Element."""
    if isinstance(value, Element):
        return value
    if isinstance(value, Formula):
        return Element(value)
    return Element(formula_of(value), is_python_number(value) or isinstance(value, sympy.Basic))


def constant(number: Any, dtype: np.dtype) -> Element:
    return Element(Constant.of(number, dtype))


def position(axis: int) -> Element:
    """The index of the element that is being computed."""
    return Element(Position(axis))


def operation(name: str, *arguments: Element, dtype: np.dtype | None = None) -> Element:
    """Apply one of the operations that are not ufuncs. By default the result has the first argument's type."""
    return Element(_folded(Apply(name, tuple(x.formula for x in arguments), dtype or arguments[0].dtype)))


def either(condition: Any, chosen: Any, other: Any) -> Element:
    """`np.where`, in the type of the first choice that is not weak."""
    choices = as_element(chosen), as_element(other)
    dtype = next((x.dtype for x in choices if not x.is_weak), choices[0].dtype)
    return Element(
        formulas.where(cast(as_element(condition).formula, BOOL), *(cast(x.formula, dtype) for x in choices))
    )


def by_parts(function: Callable[[Element], Any], x: Element) -> Any:
    """Apply a function of real numbers. For a complex number, apply it to each part."""
    if x.dtype.kind != "c":
        return function(x)
    return operation("complex", function(x.real), function(x.imag), dtype=x.dtype)


def squared_magnitude(x: Element) -> Element:
    result: Element = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
    return result


def pointwise(builder: Builder, function: Callable[..., Any], *operands: Any, order: str = "K") -> Any:
    """Apply a function of Elements elementwise. The result is an array, or a scalar if no operand has axes."""
    loaded, formula = _prepared(builder, function, operands)
    return mapped(builder, formula, *loaded, order=order)


def assign(target: Array, function: Callable[..., Any], *operands: Any) -> Array:
    """Like `pointwise`, but write into an existing array, broadcasting to its shape and casting to its type."""
    builder = target.builder
    loaded, formula = _prepared(builder, function, operands)
    target.require_writable()
    for operand in loaded:
        if isinstance(operand, Array):
            require_broadcast(builder, operand.shape, target.shape)
    target.store(formula(*elements(builder, loaded, target.shape)))
    return target


def tabulated(builder: Builder, shape: Shape, function: Callable[..., Any]) -> Array:
    """A row-major array in which each element is the function of its indices, which are Elements."""
    return generated(builder, shape, lambda *indices: as_element(function(*map(Element, indices))).formula)


def inexact_type(dtype: np.dtype) -> np.dtype:
    """The type in which NumPy takes a mean."""
    return REAL if dtype.kind in "biu" else dtype


def real_type(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _prepared(builder: Builder, function: Callable[..., Any], operands: Any) -> tuple[list[Any], Any]:
    given = [as_operand(builder, x) for x in operands]

    def formula(*loaded: Formula) -> Formula:
        return as_element(function(*map(Element, loaded, map(is_python_number, given)))).formula

    return [x if isinstance(x, Array) else formula_of(x) for x in given], formula


def _folded(formula: Formula) -> Formula:
    if not isinstance(formula, Apply):
        return formula
    if all(isinstance(argument, Constant) for argument in formula.arguments):
        return Constant.of(arithmetic.evaluate(formula, lambda leaf: None), formula.dtype)
    if formula.dtype == BOOL and formula.operation in ("bitwise_and", "bitwise_or"):
        connect = formulas.conjunction if formula.operation == "bitwise_and" else formulas.disjunction
        return connect(*formula.arguments)
    return formula
