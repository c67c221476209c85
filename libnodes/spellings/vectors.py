"""Cross products, convolutions and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import INDEX
from ..planning.dtypes import promote
from ..planning.extents import Extent, is_fixed
from .broadcasting import common_shape, copy_into, like
from .conversion import as_array, as_flag, as_result, as_shape
from .pointwise import Element, assign, constant, either, pointwise, position
from .table import call, compiles
from .values import Array, known
from .views import along, flip, layer, moveaxis, section, with_rank

_MOST_COEFFICIENTS = 32  # A polynomial with more coefficients is a loop, and not one formula.


@compiles(np.cross)
def cross(builder: Builder, a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = as_array(builder, a), as_array(builder, b)
    if not x.ndim or not y.ndim:
        raise ValueError("At least one array has zero dimension")
    x, y = moveaxis(builder, x, axisa, -1), moveaxis(builder, y, axisb, -1)
    for length in (x.shape[-1], y.shape[-1]):
        fits = formulas.disjunction(builder.equal(length, 2), builder.equal(length, 3))
        builder.check(fits, ValueError, "incompatible dimensions for cross product (dimension must be 2 or 3)")
    for length in (x.shape[-1], y.shape[-1]):
        advice = "vectors of length 2, which NumPy has deprecated, are not supported; write x0 * y1 - x1 * y0"
        builder.check(builder.equal(length, 3), NotImplementedError, advice)
    dtype = promote([x.dtype, y.dtype])
    result = like(builder, (), (*common_shape(builder, [x.shape[:-1], y.shape[:-1]]), 3), dtype)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        factors = [layer(z, z.ndim - 1, at) for z, at in ((x, j), (y, k), (x, k), (y, j))]
        assign(layer(result, result.ndim - 1, i), lambda p, q, r, s: p * q - r * s, *factors)
    return moveaxis(builder, result, -1, axisc)


@compiles(np.linalg.cross)
def cross_in_space(builder: Builder, x1: Any, x2: Any, /, *, axis: Any = -1) -> Any:
    x, y = as_array(builder, x1), as_array(builder, x2)
    fits = formulas.conjunction(*(builder.equal(z.shape[known(axis, "an axis")], 3) for z in (x, y)))
    builder.check(fits, ValueError, "Both input arrays must be (arrays of) 3-dimensional vectors")
    return cross(builder, x, y, axis=axis)


def _sliding_products(signal: Array, kernel: Array, mode: Any, is_correlation: bool) -> Array:
    """The dot products of the kernel with each window of the signal. The mode selects which windows to keep."""
    builder, facts = signal.builder, signal.builder.facts
    if signal.ndim != 1 or kernel.ndim != 1:
        raise ValueError("both operands must be vectors")
    n, m = signal.size, kernel.size
    for length in (n, m):
        builder.check(builder.at_least(length, 1), ValueError, "an operand cannot be empty")
    mode = {0: "valid", 1: "same", 2: "full"}.get(known(mode, "`mode`"), mode)
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"mode must be one of 'valid', 'same', or 'full' (got {mode!r})")
    short, long = facts.smaller(n, m), facts.larger(n, m)
    if mode == "same":  # If the kernel is the longer, NumPy's correlation rounds the middle the other way.
        is_swapped = facts.smaller(facts.larger(m - n, 0), 1) if is_correlation else 0
        first, count = facts.quotient(short - 1 + is_swapped, 2), long
    else:
        first, count = (0, n + m - 1) if mode == "full" else (short - 1, long - short + 1)
    result = like(builder, (), (count,), promote([signal.dtype, kernel.dtype]))
    if facts.proves(m - n - 1):
        _write_sliding_products(flip(builder, result), kernel, signal, n + m - 1 - first - count)
    else:
        _write_sliding_products(result, signal, kernel, first)
    return result


def _write_sliding_products(result: Array, signal: Array, kernel: Array, first: Extent) -> None:
    """The windows that the whole kernel overlaps are one product. Each window at an end is its own shorter product."""
    builder, facts, n, m = result.builder, result.builder.facts, signal.size, kernel.size
    inside = facts.larger(n - m + 1, 0)
    windows = signal.through(signal.view.restrided((inside, m), signal.view.strides * 2))
    copy_into(section(result, 0, m - 1 - first, inside), windows @ kernel)
    for start, stop in ((first, m - 1), (m - 1 + inside, first + result.size)):
        if not facts.proves(start - stop):
            with builder.loop(start, stop) as place:
                low = builder.facts.larger(place - m + 1, 0)
                count = builder.facts.smaller(place + 1, n) - low
                product = section(signal, 0, low, count) @ section(kernel, 0, low + m - 1 - place, count)
                copy_into(layer(result, 0, place - first), product.formula)


@compiles(np.convolve)
def convolve(builder: Builder, a: Any, v: Any, mode: Any = "full") -> Any:
    signal, kernel = with_rank(as_array(builder, a), 1), with_rank(as_array(builder, v), 1)
    return _sliding_products(signal, flip(builder, kernel), mode, is_correlation=False)


@compiles(np.correlate)
def correlate(builder: Builder, a: Any, v: Any, mode: Any = "valid") -> Any:
    kernel = as_array(builder, v)
    kernel = call(builder, np.conjugate, kernel) if kernel.dtype.kind == "c" and kernel.ndim else kernel
    return _sliding_products(as_array(builder, a), kernel, mode, is_correlation=True)


@compiles(np.polyval)
def polyval(builder: Builder, p: Any, x: Any) -> Any:
    coefficients, points = as_array(builder, p), as_array(builder, x)
    if not coefficients.ndim:
        raise TypeError("iteration over a 0-d array")
    count = coefficients.shape[0]

    def horner(x: Element, *terms: Element) -> Element:
        total = constant(0, x.dtype)
        for term in terms:
            total = total * x + term
        return total

    if is_fixed(count) and count <= _MOST_COEFFICIENTS:
        return pointwise(builder, horner, points, *(layer(coefficients, 0, i) for i in range(count)))
    shape = common_shape(builder, [coefficients.shape[1:], points.shape])
    result = call(builder, np.zeros, shape, promote([coefficients.dtype, points.dtype]))
    with builder.loop(0, count) as i:
        assign(result, lambda total, x, term: total * x + term, result, points, layer(coefficients, 0, i))
    return as_result(result)


@compiles(np.vander)
def vander(builder: Builder, x: Any, N: Any = None, increasing: Any = False) -> Array:
    points = as_array(builder, x)
    if points.ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    shape = as_shape(builder, (points.size, points.size if N is None else N))
    factors = like(builder, (), shape, promote([points.dtype, INDEX]))
    assign(factors, lambda x: either(position(1) == 0, 1, x.astype(factors.dtype)), along(points, 0, 2))
    powers: Array = call(builder, np.cumprod, factors, 1)
    return powers if as_flag(increasing, "increasing") else call(builder, np.array, flip(builder, powers, 1), order="C")
