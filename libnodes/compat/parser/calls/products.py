"""NumPy's products, each as a MatMul or an Einsum."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from dace.frontend.python.common import StringLiteral

from ....nodes.einsum import Einsum
from ....nodes.matmul import MatMul
from ....nodes.product import Product
from ....planning import subscripts
from ....planning.contraction import Shape
from ....planning.dtypes import can_cast, promote
from ....planning.extents import plain, same
from ....planning.subscripts import labels
from ..core import mirrors
from ..core.program import Program, Value
from ..core.spellings import as_axes, as_dtype, as_integer, as_target, spells
from ..indices import slices
from .rearrangements import moveaxis


@dataclass(frozen=True)
class _Result:
    """What a call says of its result. Along the last `exact` axes of `out`, or all, nothing broadcasts."""

    out: Any = None
    dtype: Any = None
    casting: Any = "same_kind"
    exact: int | None = None
    shape: Shape | None = None


def _compute(program: Program, node: Product, values: Sequence[Value], wanted: _Result) -> Value:
    casting = str(wanted.casting)
    dtype = promote(value.dtype for value in values) if wanted.dtype is None else as_dtype(wanted.dtype)
    target = as_target(program, wanted.out)
    casts = [(value.dtype, dtype) for value in values] + ([(dtype, target.dtype)] if target else [])
    for source, to in casts:
        if not can_cast(source, to, casting):
            raise TypeError(f"cannot cast from {source} to {to} according to the rule {casting!r}")
    values = [value if can_cast(value.dtype, dtype) else program.converted(value, dtype) for value in values]
    result = program.product(node, values, dtype, wanted.shape)
    if target is None:
        return result
    program.write_out(result, target, wanted.exact)
    return target


def _einsum(name: str, terms: Sequence[str], output: str, exact: str | None = None) -> Einsum:
    """By default nothing broadcasts."""
    node = Einsum(name, f"{','.join(terms)}->{output}")
    node.exact = "".join(dict.fromkeys("".join(terms))) if exact is None else exact
    return node


def _generalized(name: str, program: Program, text: str, values: Sequence[Value], *wanted: Any) -> Value:
    """A product of the last axes, which do not broadcast, for each point of the leading ones, which do."""
    terms, output = subscripts.split(text)
    for position, (term, value) in enumerate(zip(terms, values)):
        if value.ndim < len(term):
            raise ValueError(f"{name}: operand {position} has {value.ndim} axes, but needs at least {len(term)}")
    node = _einsum(name, ["..." + term for term in terms], f"...{output}", exact="".join(sorted(set("".join(terms)))))
    return _compute(program, node, values, _Result(*wanted, len(output or "")))  # type: ignore[call-arg]


@spells("matmul", "linalg.matmul")
def matmul(
    program: Program,
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
) -> Value:
    a, b = program.value(x1), program.value(x2)
    return _compute(program, MatMul("matmul"), [a, b], _Result(out, dtype, casting, (a.ndim > 1) + (b.ndim > 1)))


def matmul_in_place(program: Program, x1: Any, x2: Any) -> Value:
    a, b = program.value(x1), program.value(x2)
    if b.ndim < 2:
        raise ValueError("`a @= b` needs a second operand with two axes or more")
    return matmul(program, a, b, a)


@spells("matvec")
def matvec(
    program: Program, x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Value:
    return _generalized("matvec", program, "ik,k->i", [program.value(x1), program.value(x2)], out, dtype, casting)


@spells("vecmat")
def vecmat(
    program: Program, x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Value:
    values = [program.value(x1).conjugated(), program.value(x2)]
    return _generalized("vecmat", program, "k,kj->j", values, out, dtype, casting)


@spells("vecdot", "linalg.vecdot")
def vecdot(
    program: Program,
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axis: Any = -1,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Value:
    values = [moveaxis(program, x, axis, -1) for x in (program.value(x1).conjugated(), x2)]
    return _generalized("vecdot", program, "k,k->", values, out, dtype, casting)


@spells("einsum")
def einsum(
    program: Program,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
    optimize: Any = False,
    output: Any = None,
    alpha: Any = 1,
    beta: Any = 0,
) -> Value:
    """`output`, `alpha` and `beta` are DaCe's additions. `order` is accepted; the result is always row-major."""
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(operands[0], StringLiteral):
        text, arrays = str(operands[0]), operands[1:]
        if not text.isascii():
            raise ValueError(f"einsum subscripts {text!r} must be ASCII letters")
    else:
        arrays, sublists = operands[0:-1:2], operands[1::2]
        text = subscripts.from_sublists(sublists, operands[-1] if len(operands) % 2 else None)
    values = [program.value(array) for array in arrays]
    target = as_target(program, output if out is None else out)
    if target and dtype is None:  # Unlike matmul, einsum computes in the type of `out` if that is wider.
        dtype = promote(value.dtype for value in (*values, target))
    is_path = isinstance(optimize, list | tuple) and len(optimize) > 0 and str(optimize[0]) == "einsum_path"
    node = Einsum("einsum", text, alpha=alpha, beta=beta if target else 0, path=optimize[1:] if is_path else None)
    if target:
        rank = len(node.subscripts([value.ndim for value in values]).output)
        if target.ndim != rank and (rank, target.shape) != (0, (1,)):
            raise ValueError(f"`out` has {target.ndim} axes, but the result of {text!r} has {rank}")
        if node.beta != 0:
            program.place(node, values, target)
            return target
    result = _compute(program, node, values, _Result(target, dtype, casting, exact=0))
    if len(values) == 1 and not target and node.alpha == 1 and result.dtype == values[0].dtype:
        _view_if_nothing_is_summed(program, node, result, values[0])
    return result


def _view_if_nothing_is_summed(program: Program, node: Einsum, result: Value, operand: Value) -> None:
    found = node.subscripts([operand.ndim])
    if result.ndim and set(found.inputs[0]) == set(found.output) and not operand.arrangement.conjugate:
        mirrors.keep_equal(program, result, operand, [found.output.index(label) for label in found.inputs[0]])


def _contract(name: str, a: Value, b: Value, a_axes: Sequence[int], b_axes: Sequence[int]) -> Einsum:
    """Sum over pairs of axes; the result has the other axes of `a` and then those of `b`."""
    letters = labels(a.ndim + b.ndim)
    left, right = letters[: a.ndim], list(letters[a.ndim :])
    for a_axis, b_axis in zip(a_axes, b_axes):
        right[b_axis] = left[a_axis]
    output = "".join(label for label in (*left, *right) if (label in left) != (label in right))
    return _einsum(name, [left, "".join(right)], output)


@spells("dot", methods=["dot"])
def dot(program: Program, a: Any, b: Any, out: Any = None) -> Value:
    x, y, target = program.value(a), program.value(b), as_target(program, out)
    if target and target.dtype != promote([x.dtype, y.dtype]):
        raise ValueError(f"`out` of dot must have the result's type, {promote([x.dtype, y.dtype])}, not {target.dtype}")
    axes = ([x.ndim - 1], [max(0, y.ndim - 2)]) if x.ndim and y.ndim else ([], [])
    return _compute(program, _contract("dot", x, y, *axes), [x, y], _Result(target))


@spells("inner")
def inner(program: Program, a: Any, b: Any, /) -> Value:
    x, y = program.value(a), program.value(b)
    axes = ([x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else ([], [])
    return _compute(program, _contract("inner", x, y, *axes), [x, y], _Result())


@spells("tensordot", "linalg.tensordot")
def tensordot(program: Program, a: Any, b: Any, axes: Any = 2, out_axes: Any = None) -> Value:
    """`out_axes`, which permutes the result, is DaCe's addition."""
    x, y = program.value(a), program.value(b)
    if not isinstance(axes, list | tuple):
        count = as_integer(axes, "`axes`")
        axes = (list(range(-count, 0)), list(range(count)))
    if len(axes) != 2:
        raise ValueError("`axes` must be an integer or a pair")
    x_axes, y_axes = as_axes(axes[0], x), as_axes(axes[1], y)
    if len(x_axes) != len(y_axes):
        raise ValueError(
            f"shape mismatch for sum: {len(x_axes)} axes of one operand against {len(y_axes)} of the other"
        )
    node = _contract("tensordot", x, y, x_axes, y_axes)
    if out_axes is not None:
        inputs, output = node.einsum_str.split("->")
        if sorted(out_axes) != list(range(len(output))):
            raise ValueError("`out_axes` must be a permutation of the result's axes")
        node.einsum_str = f"{inputs}->{''.join(output[axis] for axis in out_axes)}"
    return _compute(program, node, [x, y], _Result())


@spells("outer")
def outer(program: Program, a: Any, b: Any, out: Any = None) -> Value:
    x, y = program.value(a), program.value(b)
    shape = (math.prod(x.shape), math.prod(y.shape))
    return _compute(program, _contract("outer", x, y, [], []), [x, y], _Result(out, shape=shape))


@spells("linalg.outer")
def outer_of_vectors(program: Program, x1: Any, x2: Any, /) -> Value:
    x, y = program.value(x1), program.value(x2)
    if (x.ndim, y.ndim) != (1, 1):
        raise ValueError(f"linalg.outer needs two vectors, but the operands have {x.ndim} and {y.ndim} axes")
    return outer(program, x, y)


@spells("vdot")
def vdot(program: Program, a: Any, b: Any, /) -> Value:
    x, y = program.value(a), program.value(b)
    if x.ndim != y.ndim or not all(map(same, x.shape, y.shape)):
        x, y = program.flattened(x), program.flattened(y)
    axes = range(x.ndim)
    return _compute(program, _contract("vdot", x, y, axes, axes), [x.conjugated(), y], _Result())


@spells("kron")
def kron(program: Program, a: Any, b: Any) -> Value:
    x, y = program.value(a), program.value(b)
    rank = max(x.ndim, y.ndim)
    letters = labels(2 * rank)
    left, right = letters[0::2][rank - x.ndim :], letters[1::2][rank - y.ndim :]
    node = _einsum("kron", [left, right], "".join(label for label in letters if label in left + right))
    shape = tuple(m * n for m, n in zip(*((*[1] * (rank - v.ndim), *v.shape) for v in (x, y))))
    return _compute(program, node, [x, y], _Result(shape=shape))


@spells("trace", methods=["trace"])
def trace(
    program: Program, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Value:
    value, target = program.value(a), as_target(program, out)
    if value.ndim < 2:
        raise ValueError(f"trace needs two axes or more, but the array has {value.ndim}")
    value = moveaxis(program, value, (axis1, axis2), (0, 1))
    offset = as_integer(offset, "`offset`")
    firsts = (max(0, -offset), max(0, offset))
    rows, columns = (extent - first for extent, first in zip(value.shape, firsts))
    count = rows if same(rows, columns) else plain(sympy.Min(rows, columns))
    count = plain(sympy.Max(0, count)) if offset else count
    square = [slices.Run(first if count != 0 else 0, count) for first in firsts]
    value = slices.apply(program, value, [*square, *(slices.Run(0, extent) for extent in value.shape[2:])])
    if dtype is None:  # As for np.sum, small integers widen.
        widened = np.sum(np.zeros(0, value.dtype)).dtype if value.dtype.kind in "biu" else value.dtype
        dtype = promote([widened, target.dtype]) if target else widened
    letters = labels(value.ndim - 1)
    node = _einsum("trace", [letters[0] + letters], letters[1:])
    return _compute(program, node, [value], _Result(target, dtype, "unsafe"))


@spells("linalg.trace")
def trace_of_last_axes(program: Program, x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Value:
    return trace(program, x, offset, -2, -1, dtype)


@spells("linalg.multi_dot")
def multi_dot(program: Program, arrays: Any, *, out: Any = None) -> Value:
    if not isinstance(arrays, list | tuple) or len(arrays) < 2:
        raise ValueError("multi_dot expects a list of at least two arrays")
    if len(arrays) == 2:
        return dot(program, arrays[0], arrays[1], out)
    values = [program.value(array) for array in arrays]
    letters = labels(len(values) + 1)
    terms = [letters[i : i + 2] for i in range(len(values))]
    terms[0] = terms[0][1:] if values[0].ndim == 1 else terms[0]
    terms[-1] = terms[-1][:1] if values[-1].ndim == 1 else terms[-1]
    for term, value in zip(terms, values):
        if len(term) != value.ndim:
            raise np.linalg.LinAlgError(f"{value.ndim}-dimensional array given. Array must be two-dimensional")
    return _compute(program, _einsum("multi_dot", terms, terms[0][:-1] + terms[-1][1:]), values, _Result(out))


#: The last part of each name above, by which a product is known before it is parsed.
NAMES = {"matmul", "matvec", "vecmat", "vecdot", "einsum", "dot", "inner", "tensordot", "outer", "vdot", "kron"}
NAMES |= {"trace", "multi_dot"}
