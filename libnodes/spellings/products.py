"""NumPy's named products, each described by subscripts."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import disjunction
from ..ir.integers import size_of
from ..planning import subscripts
from ..planning.dtypes import promote
from ..planning.subscripts import Subscripts, labels
from . import reductions, views
from .broadcasting import copy_into, is_contiguous, require_equal
from .contractions import checked_type, product
from .conversion import as_array, as_axes, as_items, as_result, as_target, delivered
from .diagonals import diagonal
from .table import compiles
from .values import Array, known


def _exact(terms: Sequence[str], output: str) -> Subscripts:
    return Subscripts(tuple(terms), output, "".join(dict.fromkeys("".join(terms))))


def _require_a_loop(ufunc: Any, factors: Sequence[Array], target: Array | None, dtype: Any, casting: Any) -> None:
    """Let NumPy check the types, because it raises its own exception classes."""
    if all(x.dtype.kind != "V" for x in factors) and dtype is None:
        ufunc.resolve_dtypes((*(x.dtype for x in factors), None if target is None else target.dtype), casting=casting)


def _generalized(
    builder: Builder, ufunc: Any, found: Subscripts, factors: Sequence[Array], out: Any, dtype: Any, casting: Any
) -> Any:
    """A generalised ufunc: a product over the core axes, which do not broadcast, for each index of the leading axes."""
    target = as_target(out)
    dtype, name = checked_type(factors, dtype, target, casting), ufunc.__name__
    result = product(builder, name, found, factors, dtype, conjugates_first=name in ("vecmat", "vecdot"))
    if target is None:
        return as_result(result)
    core = sum(label in found.exact for label in found.output)
    if target.ndim < result.ndim:
        raise ValueError(f"{name}: `out` has {target.ndim} axes, but the result has {result.ndim}")
    require_equal(builder, target.shape[target.ndim - core :], result.shape[result.ndim - core :], "the core of `out`")
    copy_into(target, result)
    return target


@compiles(np.matmul)
def matmul(
    builder: Builder,
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
) -> Any:
    a, b = as_array(builder, x1), as_array(builder, x2)
    _require_a_loop(np.matmul, [a, b], as_target(out), dtype, casting)  # NumPy looks at the types before the shapes.
    return _generalized(builder, np.matmul, subscripts.for_matmul(a.ndim, b.ndim), [a, b], out, dtype, casting)


@compiles(np.linalg.matmul)
def matmul_without_options(builder: Builder, x1: Any, x2: Any, /) -> Any:
    return matmul(builder, x1, x2)


@compiles(operator.matmul)
def matmul_operator(builder: Builder, a: Any, b: Any, /) -> Any:
    if not isinstance(a, Array) and not isinstance(b, Array):
        raise TypeError("unsupported operand types for @: one must be an array")
    return matmul(builder, a, b)


@compiles(operator.imatmul)
def matmul_in_place(builder: Builder, a: Any, b: Any, /) -> Any:
    if not isinstance(a, Array):
        return matmul_operator(builder, a, b)
    if (other := as_array(builder, b)).ndim < 2:
        raise ValueError("inplace matrix multiplication requires the second operand to have at least two dimensions")
    return matmul(builder, a, other, a)


def _with_core(ufunc: Any, text: str, builder: Builder, x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    factors, (terms, output) = [as_array(builder, x1), as_array(builder, x2)], subscripts.split(text)
    dtype, casting = options.pop("dtype", None), options.pop("casting", "same_kind")
    _require_a_loop(ufunc, factors, as_target(out), dtype, casting)
    for position, (term, factor) in enumerate(zip(terms, factors)):
        if factor.ndim < len(term):
            raise ValueError(f"{ufunc.__name__}: operand {position} has {factor.ndim} axes, but needs {len(term)}")
    if ufunc is np.vecdot and "axis" in options:
        axis = options.pop("axis")
        factors = [views.moveaxis(builder, factor, axis, -1) for factor in factors]
    if options:
        raise NotImplementedError(f"`{next(iter(options))}` is not supported")
    parsed = subscripts.parse(f"...{terms[0]},...{terms[1]}->...{output}", [factor.ndim for factor in factors])
    found = Subscripts(parsed.inputs, parsed.output, "".join(sorted(set("".join(terms)))))
    return _generalized(builder, ufunc, found, factors, out, dtype, casting)


compiles(np.matvec)(functools.partial(_with_core, np.matvec, "ik,k->i"))
compiles(np.vecmat)(functools.partial(_with_core, np.vecmat, "k,kj->j"))
compiles(np.vecdot, np.linalg.vecdot)(functools.partial(_with_core, np.vecdot, "k,k->"))


def _contracted(a: Array, b: Array, a_axes: Sequence[int], b_axes: Sequence[int]) -> Subscripts:
    return subscripts.for_tensordot(a.ndim, b.ndim, a_axes, b_axes)


@compiles(np.dot, methods=["dot"])
def dot(builder: Builder, a: Any, b: Any, out: Any = None) -> Any:
    x, y, target = as_array(builder, a), as_array(builder, b), as_target(out)
    if target is not None:
        fault = "`out` of dot must have the result's type, and be a C-Array"
        if target.dtype != promote([x.dtype, y.dtype]):
            raise ValueError(fault)
        builder.check(disjunction(is_contiguous(target), builder.equal(target.size, 0)), ValueError, fault)
    axes = ([x.ndim - 1], [max(0, y.ndim - 2)]) if x.ndim and y.ndim else ([], [])
    return delivered(product(builder, "dot", _contracted(x, y, *axes), [x, y]), target)


@compiles(np.inner)
def inner(builder: Builder, a: Any, b: Any, /) -> Any:
    x, y = as_array(builder, a), as_array(builder, b)
    axes = ([x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else ([], [])
    return as_result(product(builder, "inner", _contracted(x, y, *axes), [x, y]))


@compiles(np.tensordot, np.linalg.tensordot)
def tensordot(builder: Builder, a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = as_array(builder, a), as_array(builder, b)
    if not isinstance(known(axes, "`axes`"), list | tuple):
        axes = list(range(-axes, 0)), list(range(axes))
    if len(axes) != 2:
        raise ValueError("`axes` must be an integer or a pair")
    if len(as_items(builder, axes[0])) != len(as_items(builder, axes[1])):
        raise ValueError("shape-mismatch for sum")
    found = _contracted(x, y, as_axes(axes[0], x.ndim), as_axes(axes[1], y.ndim))
    result = product(builder, "tensordot", found, [x, y])
    return result if result.ndim else as_array(builder, as_result(result))


@compiles(np.outer)
def outer(builder: Builder, a: Any, b: Any, out: Any = None) -> Any:
    x, y, target = as_array(builder, a), as_array(builder, b), as_target(out)
    dtype = checked_type([x, y], None, target, "same_kind")
    result = product(builder, "outer", _contracted(x, y, [], []), [x, y], dtype, shape=(x.size, y.size))
    return delivered(result, target)


@compiles(np.linalg.outer)
def outer_of_vectors(builder: Builder, x1: Any, x2: Any, /) -> Any:
    x, y = as_array(builder, x1), as_array(builder, x2)
    if (x.ndim, y.ndim) != (1, 1):
        raise ValueError(f"linalg.outer needs two vectors, but the operands have {x.ndim} and {y.ndim} axes")
    return outer(builder, x, y)


@compiles(np.vdot)
def vdot(builder: Builder, a: Any, b: Any, /) -> Any:
    x, y = as_array(builder, a), as_array(builder, b)
    if x.shape != y.shape:
        x, y = views.flattened(x), views.flattened(y)
    found = _contracted(x, y, range(x.ndim), range(x.ndim))
    return as_result(product(builder, "vdot", found, [x, y], conjugates_first=True))


@compiles(np.kron)
def kron(builder: Builder, a: Any, b: Any) -> Any:
    x, y = as_array(builder, a), as_array(builder, b)
    rank = max(x.ndim, y.ndim)
    letters = labels(2 * rank)
    left, right = letters[0::2][rank - x.ndim :], letters[1::2][rank - y.ndim :]
    found = _exact([left, right], "".join(label for label in letters if label in left + right))
    shape = tuple(map(size_of, zip(x.view.with_rank(rank).shape, y.view.with_rank(rank).shape)))
    return as_result(product(builder, "kron", found, [x, y], shape=shape))


@compiles(np.trace, methods=["trace"])
def trace(
    builder: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return reductions.reduce(builder, np.add, diagonal(builder, a, offset, axis1, axis2), -1, dtype, out)


@compiles(np.linalg.trace)
def trace_of_last_axes(builder: Builder, x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(builder, x, offset, -2, -1, dtype)


@compiles(np.linalg.multi_dot)
def multi_dot(builder: Builder, arrays: Any, *, out: Any = None) -> Any:
    if not isinstance(arrays, list | tuple) or len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(arrays) == 2:
        return dot(builder, arrays[0], arrays[1], out)
    factors, letters = [as_array(builder, array) for array in arrays], labels(len(arrays) + 1)
    terms = [letters[i : i + 2] for i in range(len(factors))]
    terms[0] = terms[0][1:] if factors[0].ndim == 1 else terms[0]
    terms[-1] = terms[-1][:1] if factors[-1].ndim == 1 else terms[-1]
    for term, factor in zip(terms, factors):
        if len(term) != factor.ndim:
            raise np.linalg.LinAlgError(f"{factor.ndim}-dimensional array given. Array must be two-dimensional")
    # This enforces the limit on the number of operands.
    subscripts.parse(",".join(terms), [factor.ndim for factor in factors])
    found = _exact(terms, terms[0][:-1] + terms[-1][1:])
    return delivered(product(builder, "multi_dot", found, factors), as_target(out))
