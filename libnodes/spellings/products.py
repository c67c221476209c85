"""NumPy's products, each as a MatMul or an Einsum."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import TRUE, Formula
from ..ir.integers import size_of
from ..ir.memory import View
from ..planning import paths, subscripts
from ..planning.contraction import Shape
from ..planning.dtypes import can_cast, promote
from ..planning.extents import Extent, dense_strides
from ..planning.subscripts import Subscripts, labels
from . import reductions, views
from .broadcasting import common_extent, copy_into, described, require_equal, stored
from .conversion import as_array, as_axes, as_dtype, as_items, as_result, as_target, delivered, new_result
from .diagonals import diagonal
from .table import call, spells
from .values import Array, is_scalar, known


def _extents(builder: Builder, found: Subscripts, operands: list[View]) -> dict[str, Extent]:
    """That of each label, checked. Operands whose extents must be equal are given the same expression for it."""
    shapes, values = described(*(view.shape for view in operands))
    seen: dict[str, list[Extent]] = defaultdict(list)
    for term, view in zip(found.inputs, operands):
        for label, extent in zip(term, view.shape):
            seen[label].append(extent)

    def complain(label: str, fits: Formula) -> None:
        if fits != TRUE:
            message = f"shapes {shapes} do not fit {found}: the extents of {label} must match"
            builder.check(fits, ValueError, message, *values)

    extents = {}
    for label, own in seen.items():
        is_diagonal = any(term.count(label) > 1 for term in found.inputs)
        if label in found.exact or is_diagonal:
            for term, view in zip(found.inputs, operands):
                alike = own if label in found.exact else [n for x, n in zip(term, view.shape) if x == label]
                for extent in alike:
                    complain(label, builder.equal(extent, alike[0]))
        if label in found.exact:
            extents[label] = min(own, key=builder.facts.age)
        else:
            extents[label] = common_extent(builder, own, functools.partial(complain, label))
    for position, term in enumerate(found.inputs):
        for axis, label in enumerate(term):
            own = operands[position].shape[axis]
            if own != extents[label] and (label in found.exact or builder.equal(own, extents[label]) == TRUE):
                operands[position] = operands[position].sliced(axis, 0, extents[label])
    return extents


def product(
    builder: Builder,
    name: str,
    found: Subscripts,
    factors: Sequence[Array],
    dtype: np.dtype | None = None,
    *,
    shape: Shape | None = None,
    conjugates_first: bool = False,
    path: Any = None,
) -> Array:
    """In a new array, which may have another `shape` than the subscripts give."""
    dtype = dtype or promote(factor.dtype for factor in factors)
    operands = [stored(x if can_cast(x.dtype, dtype) else as_array(builder, x, dtype)) for x in factors]
    extents = _extents(builder, found, operands)
    natural = tuple(extents[label] for label in found.output)
    result = new_result(builder, natural if shape is None else shape, dtype)
    output = result.view if result.shape == natural else result.view.restrided(natural, dense_strides(natural))
    connectors = ["_a", "_b"] if len(operands) <= 2 else [f"_a{position:03}" for position in range(len(operands))]
    conjugated = ("_a",) * (conjugates_first and factors[0].dtype.kind == "c")
    inputs = dict(zip(connectors, operands))
    if name == "matmul":
        builder.routine("MatMul", name, inputs, output)
    else:
        builder.routine("Einsum", name, inputs, output, conjugated, einsum_str=str(found), exact=found.exact, path=path)
    return result


def _type_of(factors: Sequence[Array], dtype: Any, target: Array | None, casting: Any) -> np.dtype:
    wanted = promote(factor.dtype for factor in factors) if dtype is None else as_dtype(dtype)
    casts = [(factor.dtype, wanted) for factor in factors] + ([] if target is None else [(wanted, target.dtype)])
    for source, to in casts:
        if not can_cast(source, to, known(casting, "`casting`")):
            raise TypeError(f"cannot cast from {source} to {to} according to the rule {casting!r}")
    return wanted


def _exact(terms: Sequence[str], output: str) -> Subscripts:
    return Subscripts(tuple(terms), output, "".join(dict.fromkeys("".join(terms))))


def _generalized(
    builder: Builder, ufunc: Any, found: Subscripts, factors: Sequence[Array], out: Any, dtype: Any, casting: Any
) -> Any:
    """A product of the last axes, which do not broadcast, for each point of the leading ones, which do."""
    target = as_target(out)
    if all(x.dtype.kind != "V" for x in factors) and dtype is None:  # NumPy has its own classes for these errors.
        ufunc.resolve_dtypes((*(x.dtype for x in factors), None if target is None else target.dtype), casting=casting)
    dtype, name = _type_of(factors, dtype, target, casting), ufunc.__name__
    result = product(builder, name, found, factors, dtype, conjugates_first=name in ("vecmat", "vecdot"))
    if target is None:
        return as_result(result)
    core = sum(label in found.exact for label in found.output)
    if target.ndim < result.ndim:
        raise ValueError(f"{name}: `out` has {target.ndim} axes, but the result has {result.ndim}")
    require_equal(builder, target.shape[target.ndim - core :], result.shape[result.ndim - core :], "the core of `out`")
    copy_into(target, result)
    return target


@spells(np.matmul, np.linalg.matmul)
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
    return _generalized(builder, np.matmul, subscripts.for_matmul(a.ndim, b.ndim), [a, b], out, dtype, casting)


@spells(operator.matmul)
def matmul_operator(builder: Builder, a: Any, b: Any, /) -> Any:
    if not isinstance(a, Array) and not isinstance(b, Array):
        raise TypeError("unsupported operand types for @: one must be an array")
    return matmul(builder, a, b)


@spells(operator.imatmul)
def matmul_in_place(builder: Builder, a: Any, b: Any, /) -> Any:
    if not isinstance(a, Array):
        return matmul_operator(builder, a, b)
    if (other := as_array(builder, b)).ndim < 2:
        raise ValueError("inplace matrix multiplication requires the second operand to have at least two dimensions")
    return matmul(builder, a, other, a)


def _with_core(ufunc: Any, text: str, builder: Builder, x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    factors, (terms, output) = [as_array(builder, x1), as_array(builder, x2)], subscripts.split(text)
    for position, (term, factor) in enumerate(zip(terms, factors)):
        if factor.ndim < len(term):
            raise ValueError(f"{ufunc.__name__}: operand {position} has {factor.ndim} axes, but needs {len(term)}")
    if ufunc is np.vecdot and "axis" in options:
        axis = options.pop("axis")
        factors = [views.moveaxis(builder, factor, axis, -1) for factor in factors]
    dtype, casting = options.pop("dtype", None), options.pop("casting", "same_kind")
    if options:
        raise NotImplementedError(f"`{next(iter(options))}` is not supported")
    parsed = subscripts.parse(f"...{terms[0]},...{terms[1]}->...{output}", [factor.ndim for factor in factors])
    found = Subscripts(parsed.inputs, parsed.output, "".join(sorted(set("".join(terms)))))
    return _generalized(builder, ufunc, found, factors, out, dtype, casting)


spells(np.matvec)(functools.partial(_with_core, np.matvec, "ik,k->i"))
spells(np.vecmat)(functools.partial(_with_core, np.vecmat, "k,kj->j"))
spells(np.vecdot, np.linalg.vecdot)(functools.partial(_with_core, np.vecdot, "k,k->"))


@spells(np.einsum)
def einsum(
    builder: Builder,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Any:
    if len(operands) < 2:
        raise ValueError("must specify the einstein sum subscripts string and at least one operand")
    if isinstance(operands[0], str):
        text, given = operands[0], operands[1:]
        if not text.isascii():
            raise ValueError(f"einsum subscripts {text!r} must be ASCII letters")
    else:
        given, sublists = operands[0:-1:2], known(operands[1::2], "a subscript")
        text = subscripts.from_sublists(sublists, known(operands[-1], "a subscript") if len(operands) % 2 else None)
    factors, target = [as_array(builder, operand) for operand in given], as_target(out)
    found = subscripts.parse(text, [factor.ndim for factor in factors])
    if len(factors) == 1 and target is None and set(found.inputs[0]) == set(found.output) and dtype is None:
        return as_result(_rearranged(builder, factors[0], found))
    if target is not None and dtype is None:  # Unlike matmul, einsum computes in the type of `out` if that is wider.
        dtype = promote(array.dtype for array in (*factors, target))
    is_path = isinstance(known(optimize, "`optimize`"), list | tuple) and optimize[:1] in (
        ["einsum_path"],
        ("einsum_path",),
    )
    path = tuple(map(tuple, optimize[1:])) if is_path else None
    if path is not None:
        paths.check_path(path, len(factors))
    result = product(builder, "einsum", found, factors, _type_of(factors, dtype, target, casting), path=path)
    if target is None:
        return as_result(result)
    if target.ndim != result.ndim:
        raise ValueError(f"`out` has {target.ndim} axes, but the result of {text!r} has {result.ndim}")
    copy_into(target, result)
    return target


def _rearranged(builder: Builder, array: Array, found: Subscripts) -> Array:
    """An einsum that sums nothing is a view."""
    term, (view,) = found.inputs[0], (operands := [array.view])
    if len(term) == len(found.output):
        return views.transposed(array, [term.index(label) for label in found.output])
    extents = _extents(builder, found, operands)
    strides = [sum(stride for x, stride in zip(term, view.strides) if x == label) for label in found.output]
    return array.through(view.restrided([extents[label] for label in found.output], strides))


def _contracted(a: Array, b: Array, a_axes: Sequence[int], b_axes: Sequence[int]) -> Subscripts:
    """A sum over pairs of axes; the result has the other axes of `a` and then those of `b`."""
    letters = labels(a.ndim + b.ndim)
    left, right = letters[: a.ndim], list(letters[a.ndim :])
    for a_axis, b_axis in zip(a_axes, b_axes):
        right[b_axis] = left[a_axis]
    output = "".join(label for label in (*left, *right) if (label in left) != (label in right))
    return _exact([left, "".join(right)], output)


@spells(np.dot, methods=["dot"])
def dot(builder: Builder, a: Any, b: Any, out: Any = None) -> Any:
    x, y, target = as_array(builder, a), as_array(builder, b), as_target(out)
    if target is not None and (target.dtype != promote([x.dtype, y.dtype]) or not target.view.is_row_major):
        raise ValueError("`out` of dot must have the result's type, and be a C-Array")
    axes = ([x.ndim - 1], [max(0, y.ndim - 2)]) if x.ndim and y.ndim else ([], [])
    return delivered(product(builder, "dot", _contracted(x, y, *axes), [x, y]), target)


@spells(np.inner)
def inner(builder: Builder, a: Any, b: Any, /) -> Any:
    x, y = as_array(builder, a), as_array(builder, b)
    axes = ([x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else ([], [])
    return as_result(product(builder, "inner", _contracted(x, y, *axes), [x, y]))


@spells(np.tensordot, np.linalg.tensordot)
def tensordot(builder: Builder, a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = as_array(builder, a), as_array(builder, b)
    if not isinstance(known(axes, "`axes`"), list | tuple):
        axes = list(range(-axes, 0)), list(range(axes))
    if len(axes) != 2:
        raise ValueError("`axes` must be an integer or a pair")
    if len(as_items(builder, axes[0])) != len(as_items(builder, axes[1])):
        raise ValueError("shape-mismatch for sum")
    result = product(
        builder, "tensordot", _contracted(x, y, as_axes(axes[0], x.ndim), as_axes(axes[1], y.ndim)), [x, y]
    )
    return result if result.ndim else as_array(builder, as_result(result))


@spells(np.outer)
def outer(builder: Builder, a: Any, b: Any, out: Any = None) -> Any:
    x, y, target = as_array(builder, a), as_array(builder, b), as_target(out)
    dtype = _type_of([x, y], None, target, "same_kind")
    return delivered(
        product(builder, "outer", _contracted(x, y, [], []), [x, y], dtype, shape=(x.size, y.size)), target
    )


@spells(np.linalg.outer)
def outer_of_vectors(builder: Builder, x1: Any, x2: Any, /) -> Any:
    x, y = as_array(builder, x1), as_array(builder, x2)
    if (x.ndim, y.ndim) != (1, 1):
        raise ValueError(f"linalg.outer needs two vectors, but the operands have {x.ndim} and {y.ndim} axes")
    return outer(builder, x, y)


@spells(np.vdot)
def vdot(builder: Builder, a: Any, b: Any, /) -> Any:
    x, y = as_array(builder, a), as_array(builder, b)
    if x.shape != y.shape:
        x, y = (views.flatten(builder, z) if not z.view.is_row_major else views.ravel(builder, z) for z in (x, y))
    found = _contracted(x, y, range(x.ndim), range(x.ndim))
    return as_result(product(builder, "vdot", found, [x, y], conjugates_first=True))


@spells(np.kron)
def kron(builder: Builder, a: Any, b: Any) -> Any:
    x, y = as_array(builder, a), as_array(builder, b)
    rank = max(x.ndim, y.ndim)
    letters = labels(2 * rank)
    left, right = letters[0::2][rank - x.ndim :], letters[1::2][rank - y.ndim :]
    found = _exact([left, right], "".join(label for label in letters if label in left + right))
    shape = tuple(map(size_of, zip(x.view.with_rank(rank).shape, y.view.with_rank(rank).shape)))
    return as_result(product(builder, "kron", found, [x, y], shape=shape))


@spells(np.trace, methods=["trace"])
def trace(
    builder: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return reductions.reduce(builder, np.add, diagonal(builder, a, offset, axis1, axis2), -1, dtype, out)


@spells(np.linalg.trace)
def trace_of_last_axes(builder: Builder, x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(builder, x, offset, -2, -1, dtype)


@spells(np.linalg.multi_dot)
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
    subscripts.parse(",".join(terms), [factor.ndim for factor in factors])  # It holds the limit on operands.
    return delivered(
        product(builder, "multi_dot", _exact(terms, terms[0][:-1] + terms[-1][1:]), factors), as_target(out)
    )


@spells(methods=["conj", "conjugate"])
def conjugate(builder: Builder, a: Any) -> Any:
    """The method gives a real array itself."""
    if a.dtype.kind != "c":
        return a
    result = call(builder, np.conjugate, a)
    if is_scalar(a):
        result.is_weak = a.is_weak
    return result
