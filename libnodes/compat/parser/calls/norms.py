"""Norms, variances and standard deviations, as maps around a Reduce."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from dace.frontend.python.common import StringLiteral

from ....planning.dtypes import accumulator
from ....planning.extents import is_fixed
from ....sdfg.tasklets import convert, literal
from ..core.formulas import Point, as_term, computed
from ..core.program import Program, Value
from ..core.spellings import as_axes, as_dtype, as_flag, spells
from . import products
from .reductions import reduce

_FLOAT64 = np.dtype(np.float64)


def _inexact(dtype: np.dtype) -> np.dtype:
    return _FLOAT64 if dtype.kind in "biu" else dtype


def _real(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else _inexact(dtype)


def _mapped(program: Program, value: Value, template: str, dtype: np.dtype | None = None) -> Value:
    """A real function of each element `__v`. It is computed in single precision at least."""
    wide = accumulator(_real(value.dtype))

    def formula(point: Point) -> str:
        element = point.read(value, accumulator(_inexact(value.dtype)))
        return f"__v = {element}\n{convert(f'dace.{wide.name}({template})', wide, dtype or wide)}"

    return computed(program, "norm", value.shape, dtype or wide, formula)


def _square(dtype: np.dtype) -> str:
    return "__v.real() * __v.real() + __v.imag() * __v.imag()" if dtype.kind == "c" else "__v * __v"


def _extreme(program: Program, order: Any, value: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """As in NumPy, the greatest of no magnitudes is 0."""
    may_be_empty = not all(is_fixed(value.shape[axis]) and value.shape[axis] for axis in axes)
    initial = 0 if order > 0 and may_be_empty else None
    return reduce(program, "max" if order > 0 else "min", value, axes, keepdims=keepdims, initial=initial)


def _vector_norm(program: Program, value: Value, order: Any, axes: Sequence[int], keepdims: bool) -> Value:
    if not isinstance(order, numbers.Real):
        if isinstance(order, StringLiteral):
            raise ValueError(f"invalid norm order '{order}' for vectors")
        raise TypeError("`ord` must be known when the program is compiled; declare it as dace.compiletime")
    wide, root = accumulator(_real(value.dtype)), "__v"
    if math.isinf(order):
        total = _extreme(program, order, _mapped(program, value, "abs(__v)"), axes, keepdims)
    elif order == 2 and value.dtype == wide and len(axes) == value.ndim == 1 and not keepdims:
        total, root = products.dot(program, value, value), "math.sqrt(__v)"
    else:
        power, root = {
            0: (f"__v != {literal(0, accumulator(_inexact(value.dtype)))}", root),
            1: ("abs(__v)", root),
            2: (_square(value.dtype), "math.sqrt(__v)"),
        }.get(order) or (  # type: ignore[call-overload]
            f"math.pow(abs(__v), {literal(order, wide)})",
            f"math.pow(__v, {literal(1 / order, wide)})",
        )
        total = reduce(program, "sum", _mapped(program, value, power), axes, keepdims=keepdims)
    is_done = root == "__v" and total.dtype == _real(value.dtype)
    return total if is_done else _mapped(program, total, root, _real(value.dtype))


def _matrix_norm(program: Program, value: Value, order: Any, axes: Sequence[int], keepdims: bool) -> Value:
    name = str(order) if isinstance(order, StringLiteral) else order
    if name in (None, "fro", "f"):
        return _vector_norm(program, value, 2, axes, keepdims)
    if name in (2, -2, "nuc"):
        raise NotImplementedError(f"the matrix norm of order {name} needs singular values")
    if name not in (1, -1, math.inf, -math.inf):
        raise ValueError("invalid norm order for matrices")
    summed = axes[0 if abs(order) == 1 else 1]
    sums = reduce(program, "sum", _mapped(program, value, "abs(__v)"), summed, keepdims=True)
    result, dtype = _extreme(program, order, sums, axes, keepdims), _real(value.dtype)
    return result if result.dtype == dtype else _mapped(program, result, "__v", dtype)


@spells("linalg.norm")
def norm(program: Program, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Value:
    value, keepdims = program.unconjugated(x), as_flag(keepdims, "keepdims")
    axes = list(range(value.ndim)) if axis is None else as_axes(axis, value)
    if len(axes) == 1 or (axis is None and ord is None):
        return _vector_norm(program, value, 2 if ord is None else ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError("improper number of dimensions to norm")
    return _matrix_norm(program, value, ord, axes, keepdims)


@spells("linalg.vector_norm")
def vector_norm(program: Program, x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Value:
    value = program.unconjugated(x)
    axes = list(range(value.ndim)) if axis is None else as_axes(axis, value)
    return _vector_norm(program, value, 2 if ord is None else ord, axes, as_flag(keepdims, "keepdims"))


@spells("linalg.matrix_norm")
def matrix_norm(program: Program, x: Any, /, *, keepdims: Any = False, ord: Any = None) -> Value:
    return norm(program, x, ord, (-2, -1), keepdims)


def _spread(program: Program, a: Any, axis: Any, dtype: Any, ddof: Any, keepdims: Any, template: str) -> Value:
    value, ddof = program.unconjugated(a), as_term(program, ddof)
    kept = _inexact(value.dtype) if dtype is None else as_dtype(dtype)
    if kept.kind in "biu" or (value.dtype.kind == "c") != (kept.kind == "c"):
        raise NotImplementedError(f"it cannot compute in {kept} for an array of {value.dtype}")
    wide, axes = accumulator(kept), list(range(value.ndim)) if axis is None else as_axes(axis, value)
    mean, real = reduce(program, "mean", value, axes, wide, keepdims=True), _real(wide)

    def deviation(point: Point) -> str:
        return f"__v = {point.read(value, wide)} - {point.read(mean)}\n{_square(wide)}"

    total = reduce(
        program, "sum", computed(program, "deviation", value.shape, real, deviation), axes, keepdims=keepdims
    )

    def average(point: Point) -> str:
        count, zero = literal(math.prod(value.shape[axis] for axis in axes), real), literal(0, real)
        quotient = template.format(f"{point.read(total)} / (__n if __n > {zero} else {zero})")
        return f"__n = {count} - {point.read(ddof, real)}\n{convert(quotient, real, _real(kept))}"

    return computed(program, "variance", total.shape, _real(kept), average)


@spells("var", methods=["var"])
def var(
    program: Program, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Value:
    return _spread(program, a, axis, dtype, ddof, keepdims, "({})")


@spells("std", methods=["std"])
def std(
    program: Program, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Value:
    return _spread(program, a, axis, dtype, ddof, keepdims, "math.sqrt({})")
