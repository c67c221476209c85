"""The routines that are built on decompositions: pseudo-inverse, least squares, rank, condition number and power."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ..ir.builder import Builder
from ..ir.formulas import INDEX
from ..planning import decompositions as methods
from ..planning.systems import result_shape, result_type
from .broadcasting import copied
from .conversion import NO_VALUE, as_array
from .decompositions import adjoint, decomposed, qr, svd, svdvals
from .pointwise import Element, as_element, by_parts, either, pointwise, real_type, squared_magnitude, tabulated
from .solvers import inv, solved, square
from .table import call, compiles
from .values import Array, known, number


def _rounding(builder: Builder, matrices: Array, dtype: np.dtype) -> Any:
    """The usual bound on the error of a singular value, relative to the largest."""
    side = number(builder, builder.facts.larger(*matrices.shape[-2:]))
    return pointwise(builder, lambda n: n * np.finfo(dtype).eps, side)


def _exceeding(builder: Builder, s: Any, share: Any) -> Any:
    """The mask of the singular values above a fraction of the largest. Each matrix may have its own fraction."""
    largest = call(builder, np.max, s, -1, keepdims=True, initial=0)
    return pointwise(builder, lambda x, most, part: x > part * most, s, largest, as_array(builder, share)[..., None])


def _divided_rows(builder: Builder, rows: Any, s: Any, is_kept: Any) -> Any:
    """Divide each row by its singular value, or give zero if that is dropped. A reciprocal would overflow sooner."""

    def quotient(x: Element, value: Element, keeps: Element) -> Element:
        return either(keeps, by_parts(lambda part: part / value, x), x * 0)

    return pointwise(builder, quotient, rows, s[..., None], is_kept[..., None])


@compiles(np.linalg.pinv)
def pinv(builder: Builder, a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = NO_VALUE) -> Any:
    if rcond is not None and rtol is not NO_VALUE:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    matrices = as_array(builder, a)
    *batch, rows, columns = result_shape(matrices.shape)
    if rcond is None:
        rcond = 1e-15 if rtol is NO_VALUE else _rounding(builder, matrices, matrices.dtype) if rtol is None else rtol
    if 0 in (rows, columns):
        return Array(builder, builder.temporary((*batch, columns, rows), matrices.dtype))
    u, s, vh = svd(builder, matrices, False, True, hermitian)
    return adjoint(builder, vh) @ _divided_rows(builder, adjoint(builder, u), s, _exceeding(builder, s, rcond))


@compiles(np.linalg.matrix_rank)
def matrix_rank(builder: Builder, A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    matrices = as_array(builder, A)
    if matrices.ndim < 2:
        count = call(builder, np.count_nonzero, matrices)
        return number(builder, builder.symbol(as_element(count > 0).astype(INDEX).formula, 0, 1))
    s = svd(builder, matrices, compute_uv=False, hermitian=hermitian)
    if tol is None:
        is_large = _exceeding(builder, s, _rounding(builder, matrices, s.dtype) if rtol is None else rtol)
    else:
        is_large = s > as_array(builder, tol)[..., None]
    return call(builder, np.count_nonzero, is_large, -1)


@compiles(np.linalg.lstsq)
def lstsq(builder: Builder, a: Any, b: Any, rcond: Any = None) -> Any:
    """The solution of least norm, the residuals, the rank and the singular values."""
    matrix, given = as_array(builder, a), as_array(builder, b)
    sides = given[:, None] if given.ndim == 1 else given
    for operand in (matrix, sides):
        if operand.ndim != 2:
            raise LinAlgError(f"{operand.ndim}-dimensional array given. Array must be two-dimensional")
    (m, n), k = matrix.shape, sides.shape[1]
    builder.check(builder.equal(sides.shape[0], m), LinAlgError, "Incompatible dimensions")
    dtype = result_type([matrix.dtype, sides.dtype])
    wide = np.result_type(dtype, np.float64)
    if rcond is None:
        share = _rounding(builder, matrix, wide)
    else:  # LAPACK uses its own precision in place of an `rcond` outside (0, 1).
        share = pointwise(builder, lambda x: either((x <= 0) | (x >= 1), 2.0**-53, x.astype(np.float64)), rcond)
    matrix, sides = as_array(builder, matrix, wide), as_array(builder, sides.through(sides.view.sliced(0, 0, m)), wide)

    small, projected = matrix, sides
    if k == 1:  # The R factor of [a b] holds Q^H b, which avoids computing the large U of a tall matrix.
        r = qr(builder, call(builder, np.concatenate, [matrix, sides], 1), "r").view
        r = r.sliced(0, 0, builder.facts.smaller(m, n))
        small, projected = Array(builder, r.sliced(1, 0, n)), Array(builder, r.sliced(1, n, 1))
    u, s, vh = svd(builder, small, False)
    is_kept = _exceeding(builder, s, share)
    x = adjoint(builder, vh) @ _divided_rows(builder, adjoint(builder, u) @ projected, s, is_kept)

    rank = builder.count(is_kept.view)
    squares = pointwise(builder, lambda y, z: squared_magnitude(y - z), sides, matrix @ x)
    residuals = as_array(builder, call(builder, np.sum, squares, 0), real_type(dtype))
    is_overdetermined = as_element(builder.equal(rank, n)) & as_element(builder.compare("greater", m, n))
    length = builder.symbol(either(is_overdetermined, as_element(k).astype(INDEX), 0).formula, 0)
    builder.facts.assume(k - length)
    return (
        as_array(builder, x[:, 0] if given.ndim == 1 else x, dtype),
        copied(residuals.through(residuals.view.sliced(0, 0, length))),
        pointwise(builder, lambda count: count.astype(np.int32), number(builder, rank)),
        as_array(builder, s, real_type(dtype)),
    )


@compiles(np.linalg.cond)
def cond(builder: Builder, x: Any, p: Any = None) -> Any:
    """The condition number, which is infinite for a singular matrix."""
    matrices = as_array(builder, x)
    for extent in result_shape(matrices.shape)[-2:]:
        builder.check(builder.at_least(extent, 1), LinAlgError, "cond is not defined on empty arrays")
    if known(p, "`p`") in (None, 2, -2):
        s = svdvals(builder, matrices)
        ratio, is_singular = (s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]), np.False_
    else:
        dtype = result_type([matrices.dtype])
        wide = as_array(builder, matrices, np.result_type(dtype, np.float64))
        factors, pivots = decomposed(builder, methods.Lu(), square(builder, wide), ["_c", "_pivots"])
        identity = _identities(builder, factors.shape[-2:], wide.dtype)
        inverse = solved(builder, "LuSolve", factors, identity, pivots, trans="N")
        is_singular = call(builder, np.any, call(builder, np.diagonal, factors, 0, -2, -1) == 0, -1)
        if p == "nuc":  # NumPy raises for the inverse of a singular matrix, which it fills with NaN.
            inverse = call(builder, np.where, as_array(builder, is_singular)[..., None, None], np.nan, inverse)
        sizes = (call(builder, np.linalg.norm, y, p, (-2, -1)) for y in (matrices, inverse))
        ratio = pointwise(builder, lambda y, z: (y * z).astype(real_type(dtype)), *sizes)
    has_nan = call(builder, np.any, call(builder, np.isnan, matrices), (-2, -1))
    operands = ratio, is_singular, has_nan
    return pointwise(builder, lambda y, singular, nan: either((np.isnan(y) | singular) & ~nan, np.inf, y), *operands)


def _identities(builder: Builder, shape: Any, dtype: np.dtype) -> Array:
    return tabulated(builder, shape, lambda *at: (at[-2] == at[-1]).astype(dtype))


@compiles(np.linalg.matrix_power)
def matrix_power(builder: Builder, a: Any, n: Any) -> Any:
    """The power by repeated squaring, with the products in NumPy's order."""
    power = as_array(builder, a)
    shape = square(builder, power).shape
    try:
        exponent = operator.index(known(n, "the exponent"))
    except TypeError:
        raise TypeError("exponent must be an integer") from None
    if exponent == 0:
        return _identities(builder, shape, power.dtype)
    if exponent < 0:
        power, exponent = inv(builder, power), -exponent
    if exponent == 3:
        return power @ power @ power
    product = None
    for place, bit in enumerate(reversed(f"{exponent:b}")):
        power = power @ power if place else power
        if bit == "1":
            product = power if product is None else product @ power
    return product
