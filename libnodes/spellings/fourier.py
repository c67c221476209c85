"""`fft` and `ifft`, as products with small matrices of roots of unity."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import TRUE, integer
from ..planning.dtypes import accumulator
from ..planning.extents import Extent, is_fixed
from .broadcasting import copy_into, like
from .conversion import as_array, as_axis, as_size
from .numbers import COMPLEX, REAL
from .table import call, spells
from .terms import Term, as_term, inexact_type, operation, pointwise, real_type, tabulated
from .values import Array, known
from .views import dense, moveaxis, section, swapaxes

_LARGEST_RADIX = 64
_LARGEST_MATRIX = 512  # The order beyond which a length without small factors becomes a convolution.


def _root(power: Any, order: Extent, sign: int, dtype: np.dtype) -> Term:
    """exp(sign 2πi power / order). The power is reduced as an integer, which keeps the angle exact."""
    angle = (power % order).astype(REAL) * (sign * 2 * np.pi) / order
    return operation("complex", np.cos(angle), np.sin(angle), dtype=COMPLEX).astype(dtype)


def _matrix(builder: Builder, order: Extent, sign: int, dtype: np.dtype) -> Array:
    return tabulated(builder, (order, order), lambda j, k: _root(j * k, order, sign, dtype))


def _resized(x: Array, length: Extent) -> Array:
    """With the last axis cut, or continued by zeros."""
    builder, axis = x.builder, x.ndim - 1
    if builder.at_least(x.shape[-1], length) == TRUE:
        return section(x, axis, 0, length)
    result: Array = call(builder, np.zeros, (*x.shape[:-1], length), x.dtype)
    kept = builder.facts.smaller(x.shape[-1], length)
    copy_into(section(result, axis, 0, kept), section(x, axis, 0, kept))
    return result


def _transformed(x: Array, sign: int) -> Any:
    """Along the last axis of a complex array, without scaling."""
    length = x.shape[-1]
    if is_fixed(length) and length > _LARGEST_RADIX:
        radix = max(factor for factor in range(1, _LARGEST_RADIX + 1) if length % factor == 0)
        if radix > 1:
            return _by_factors(x, sign, radix, length // radix)
        if length > _LARGEST_MATRIX:
            return _by_convolution(x, sign)
    return x @ _matrix(x.builder, length, sign, x.dtype)


def _by_factors(x: Array, sign: int, rows: int, columns: int) -> Array:
    """One step of Cooley and Tukey: each line is read as a matrix, whose columns and then rows are transformed."""
    builder, batch, (*strides, stride) = x.builder, x.shape[:-1], x.view.strides
    matrices = x.through(x.view.restrided((*batch, rows, columns), (*strides, columns * stride, stride)))
    twiddles = tabulated(builder, (rows, columns), lambda k, j: _root(k * j, rows * columns, sign, x.dtype))
    done = _transformed((_matrix(builder, rows, sign, x.dtype) @ matrices) * twiddles, sign)
    result = like(builder, (), x.shape, x.dtype)
    copy_into(result.through(dense(result.view, (*batch, columns, rows))), swapaxes(builder, done, -1, -2))
    return result


def _by_convolution(x: Array, sign: int) -> Any:
    """Bluestein's: since 2jk = j² + k² - (k - j)², the transform is a convolution, whose length may be a power of 2."""
    builder, length = x.builder, x.shape[-1]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = tabulated(builder, (length,), lambda j: _root(j * j, 2 * length, sign, x.dtype))
    kernel = tabulated(builder, (padded,), lambda j: _root(np.minimum(j, padded - j) ** 2, 2 * length, -sign, x.dtype))
    product = _transformed(_resized(x * chirp, padded), -1) * _transformed(kernel, -1)
    return pointwise(builder, lambda y, w: y * w / padded, _resized(_transformed(product, 1), length), chirp)


def _fft(sign: int, builder: Builder, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    array = as_array(builder, a)
    length = array.shape[known(axis, "an axis")] if n is None else as_size(builder, n)
    sources = builder.depends_on(integer(length), lambda source: source not in builder.origins)
    if sources and sources <= builder.free_sizes | builder.parameters:  # Only a known length can be factorised.
        known(length, "the length of a transform")
    builder.check(builder.at_least(length, 1), ValueError, "Invalid number of FFT data points ({}) specified.", length)
    if known(norm, "`norm`") not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    dtype = np.result_type(accumulator(inexact_type(array.dtype)), 1j)
    lines = as_array(builder, moveaxis(builder, array, as_axis(axis, array.ndim), -1), dtype)
    result = _transformed(_resized(lines, length), sign)
    if norm == "ortho" or (norm == "forward") == (sign < 0):
        count = as_term(length).astype(REAL)
        scale = (1 / (np.sqrt(count) if norm == "ortho" else count)).astype(real_type(dtype))
        result = pointwise(builder, lambda y: y * scale, result)
    return moveaxis(builder, result, -1, axis)


spells(np.fft.fft)(functools.partial(_fft, -1))
spells(np.fft.ifft)(functools.partial(_fft, 1))
