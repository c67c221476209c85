"""The solvers and decompositions of `scipy.linalg`. They accept the `overwrite_` arguments, but never overwrite."""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..planning import decompositions as methods
from ..planning.contraction import Shape
from . import decompositions, solvers
from .broadcasting import stored
from .conversion import as_array, as_flag
from .decompositions import adjoint, decomposed
from .pointwise import either, pointwise, tabulated
from .solvers import solved
from .table import call, compiles_optional, refuse
from .ufuncs import require_none
from .values import Array, Value, known

_compiles = functools.partial(compiles_optional, "scipy.linalg")


@functools.cache
def _type_of(name: str, *dtypes: np.dtype) -> np.dtype:
    """The type that SciPy passes to LAPACK. It differs between functions, so call the function on small matrices."""
    with warnings.catch_warnings(action="ignore"):
        found = getattr(sys.modules["scipy.linalg"], name)(*(np.eye(2, dtype=dtype) for dtype in dtypes))
    dtype: np.dtype = (found[0] if isinstance(found, tuple) else found).dtype
    return np.result_type(dtype, np.complex64) if any(x.kind == "c" for x in dtypes) else dtype


def _operands(builder: Builder, like: str, check_finite: Any, *given: Any, is_square: bool = True) -> list[Array]:
    """Check the operands, and convert them as SciPy's function `like` would. The first operand holds matrices."""
    arrays = [as_array(builder, x) for x in given]
    if arrays[0].ndim < 2:
        raise NotImplementedError("the first operand must be a matrix, or a batch of matrices")
    for array in arrays if as_flag(check_finite, "check_finite") else ():
        _require_finite(array)
    if is_square:
        builder.check(builder.equal(*arrays[0].shape[-2:]), ValueError, "expected a square matrix")
    dtype = _type_of(like, *(array.dtype for array in arrays))
    return [as_array(builder, array, dtype) for array in arrays]


def _require_finite(array: Array) -> None:
    if array.dtype.kind not in "biu":
        faults = pointwise(array.builder, lambda x: ~np.isfinite(x), array)
        require_none(array.builder, faults, ValueError, "array must not contain infs or NaNs")


def _several(batch: Shape, *results: Any) -> Any:
    """Several results as SciPy returns them: a tuple, or for a batch a list."""
    return list(results) if batch else results


def _letter(trans: Any) -> str:
    letters = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}
    if known(trans, "`trans`") not in letters:
        raise ValueError(f"`trans` must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return letters[trans]


def _substituted(builder: Builder, a: Any, b: Any, lower: bool, trans: str = "N", **options: Any) -> Array:
    """Solve triangular systems by substitution."""
    properties = {"unit_diagonal": False, "raises": False, **options}
    may_raise = properties["raises"] and not properties["unit_diagonal"]
    return solved(builder, "TriangularSolve", a, b, may_raise=may_raise, lower=lower, trans=trans, **properties)


@_compiles("solve_triangular")
def _solve_triangular(
    builder: Builder,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    a, b = _operands(builder, "solve_triangular", check_finite, a, b)
    is_unit = as_flag(unit_diagonal, "unit_diagonal")
    return _substituted(builder, a, b, as_flag(lower, "lower"), _letter(trans), unit_diagonal=is_unit, raises=True)


@_compiles("cholesky")
def _cholesky(builder: Builder, a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    (a,) = _operands(builder, "cholesky", check_finite, a)
    return solvers.cholesky(builder, a, upper=not as_flag(lower, "lower"))


@_compiles("cho_factor")
def _cho_factor(
    builder: Builder, a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    """The factor and `lower`. The unused triangle keeps the values of `a`, and a batch has an array of flags."""
    factor = _cholesky(builder, a, lower, overwrite_a, check_finite)
    whole = _from_triangles(builder, lower, factor, as_array(builder, a, factor.dtype))
    batch = factor.shape[:-2]
    return _several(batch, whole, tabulated(builder, batch, lambda *_: bool(lower)) if batch else lower)


def _from_triangles(builder: Builder, lower: Any, own: Any, other: Any) -> Any:
    """Take the diagonal and the triangle that `lower` names from `own`, and the rest from `other`."""
    is_own = tabulated(builder, own.shape[-2:], lambda i, j: i >= j if as_flag(lower, "lower") else i <= j)
    return call(builder, np.where, is_own, own, other)


@_compiles("cho_solve")
def _cho_solve(builder: Builder, c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    c, b = _operands(builder, "solve_triangular", check_finite, c, b)
    if isinstance(lower, Value | np.ndarray):  # Each matrix has its own flag, or the flag varies at run time.
        c, lower = call(builder, np.where, as_array(builder, lower)[..., None, None], c, adjoint(builder, c)), True
    x = b[:, None] if b.ndim == 1 else b
    for trans in "NC" if lower else "CN":
        x = _substituted(builder, c, x, bool(lower), trans)
    return x[..., 0] if b.ndim == 1 else x


@_compiles("lu_factor")
def _lu_factor(builder: Builder, a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    (a,) = _operands(builder, "lu_factor", check_finite, a, is_square=False)
    return _several(a.shape[:-2], *decomposed(builder, methods.Lu(), stored(a), ["_c", "_pivots"]))


@_compiles("lu_solve")
def _lu_solve(
    builder: Builder, lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    """Solve with an LU factorisation. As in SciPy, `check_finite` applies only to `b`."""
    factors, pivots = lu_and_piv
    if as_flag(check_finite, "check_finite"):
        _require_finite(as_array(builder, b))
    factors, b = _operands(builder, "solve_triangular", False, factors, b)
    return solved(builder, "LuSolve", factors, b, as_array(builder, pivots), trans=_letter(trans))


@_compiles("solve")
def _solve(
    builder: Builder,
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: Any = False,
) -> Any:
    a, b = _operands(builder, "solve", check_finite, a, b)
    a = _assumed(builder, a, assume_a, lower)
    if as_flag(transposed, "transposed"):
        if a.dtype.kind == "c":
            raise NotImplementedError("`transposed` is supported only for a real matrix, as in SciPy")
        a = call(builder, np.matrix_transpose, a)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve(builder, (solvers.cholesky(builder, a), True), b, check_finite=False)
    return solvers.solve(builder, a, b)


def _assumed(builder: Builder, a: Any, structure: Any, lower: Any) -> Any:
    """The full matrix that `a` represents under the assumed structure."""
    if known(structure, "`assume_a`") in (None, "gen", "general"):
        return a
    if structure in ("sym", "symmetric"):
        return _from_triangles(builder, lower, a, call(builder, np.matrix_transpose, a))
    if structure not in ("her", "hermitian", "pos", "positive definite"):
        raise NotImplementedError(f"assume_a={structure!r} is not supported")
    whole = _from_triangles(builder, lower, a, adjoint(builder, a))
    is_diagonal = tabulated(builder, a.shape[-2:], lambda i, j: i == j)
    return pointwise(builder, lambda x, is_real: either(is_real, x.real.astype(x.dtype), x), whole, is_diagonal)


@_compiles("inv")
def _inv(builder: Builder, a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return solvers.inv(builder, *_operands(builder, "inv", check_finite, a))


@_compiles("det")
def _det(builder: Builder, a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return decompositions.det(builder, *_operands(builder, "det", check_finite, a))


@_compiles("eigh")
def _eigh(
    builder: Builder,
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    eigvals_only: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    type: Any = 1,
    check_finite: Any = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
) -> Any:
    """With b = L L^H, the problem a v = w b v is the ordinary one of L^-1 a L^-H, whose vectors are L^H v."""
    refuse(subset_by_value=subset_by_value, type=None if known(type, "`type`") == 1 else type)
    is_lower = as_flag(lower, "lower")
    if b is None:
        (a,) = _operands(builder, "eigh", check_finite, a)
    else:
        a, b = _operands(builder, "eigh", check_finite, a, b)
        if b.ndim < 2:
            raise ValueError('expected square "b" matrix')
        builder.check(builder.equal(*b.shape[-2:]), ValueError, 'expected square "b" matrix')
        factor = solvers.cholesky(builder, b if is_lower else adjoint(builder, b))
        half = _substituted(builder, factor, _assumed(builder, a, "her", lower), True)
        a = _substituted(builder, factor, adjoint(builder, half), True)
    chosen = slice(None)
    if subset_by_index is not None:
        first, last = map(int, known(subset_by_index, "`subset_by_index`"))
        fits = builder.at_least(a.shape[-1], last + 1) if 0 <= first <= last else builder.equal(0, 1)
        builder.check(fits, ValueError, "Requested eigenvalue indices are not valid")
        chosen = slice(first, last + 1)
    if as_flag(eigvals_only, "eigvals_only"):
        return decompositions.eigvalsh(builder, a, "L" if is_lower else "U")[..., chosen]
    values, vectors = (x[..., chosen] for x in decompositions.eigh(builder, a, "L" if is_lower else "U"))
    return _several(a.shape[:-2], values, vectors if b is None else _substituted(builder, factor, vectors, True, "C"))


@_compiles("eigvalsh")
def _eigvalsh(
    builder: Builder,
    a: Any,
    b: Any = None,
    *,
    lower: Any = True,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
) -> Any:
    options = {"lower": lower, "check_finite": check_finite, "subset_by_index": subset_by_index}
    return _eigh(builder, a, b, eigvals_only=True, **options)


@_compiles("svd")
def _svd(
    builder: Builder,
    a: Any,
    full_matrices: Any = True,
    compute_uv: Any = True,
    overwrite_a: Any = False,
    check_finite: Any = True,
    lapack_driver: Any = "gesdd",
) -> Any:
    """Both drivers get the same node, since they differ only in speed and in the rare matrices on which they fail."""
    if known(lapack_driver, "`lapack_driver`") not in ("gesdd", "gesvd"):
        raise ValueError(f'lapack_driver must be "gesdd" or "gesvd", not "{lapack_driver}"')
    (a,) = _operands(builder, "svd", check_finite, a, is_square=False)
    result = decompositions.svd(builder, a, full_matrices, compute_uv)
    return _several(a.shape[:-2], *result) if isinstance(result, tuple) else result


@_compiles("svdvals")
def _svdvals(builder: Builder, a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return _svd(builder, a, compute_uv=False, check_finite=check_finite)


@_compiles("qr")
def _qr(
    builder: Builder,
    a: Any,
    overwrite_a: Any = False,
    lwork: Any = None,
    mode: Any = "full",
    pivoting: Any = False,
    check_finite: Any = True,
) -> Any:
    refuse(lwork=lwork, pivoting=as_flag(pivoting, "pivoting") or None)
    if known(mode, "`mode`") not in ("full", "qr", "economic", "r", "raw"):
        raise ValueError("Mode argument should be one of ['full', 'r', 'economic', 'raw']")
    (a,) = _operands(builder, "qr", check_finite, a, is_square=False)
    if mode in ("full", "qr", "economic"):
        return _several(a.shape[:-2], *decompositions.qr(builder, a, "reduced" if mode == "economic" else "complete"))
    if a.ndim > 2:
        raise NotImplementedError(f"the mode {mode!r} takes one matrix; use np.linalg.qr for a batch")
    transposed, tau = decompositions.qr(builder, a, "raw")
    reflectors = call(builder, np.matrix_transpose, transposed)
    r = call(builder, np.triu, reflectors)
    return (r,) if mode == "r" else ((reflectors, tau), r.through(r.view.sliced(0, 0, tau.shape[-1])))
