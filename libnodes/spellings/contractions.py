"""`np.einsum`, and the node for any product that is described by subscripts."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import FALSE, TRUE, Formula
from ..ir.memory import View
from ..planning import paths, subscripts
from ..planning.contraction import Shape
from ..planning.dtypes import can_cast, promote
from ..planning.extents import Extent, dense_strides
from ..planning.subscripts import Subscripts
from . import views
from .broadcasting import common_extent, copy_into, described, stored
from .conversion import as_array, as_dtype, as_result, as_target, new_result
from .table import compiles
from .values import Array, known


def _extents(builder: Builder, found: Subscripts, operands: list[View]) -> dict[str, Extent]:
    """Check and return the extent of each label. Axes that must be equal get the same expression in `operands`."""
    shapes, values = described(*(view.shape for view in operands))
    seen: dict[str, list[Extent]] = defaultdict(list)
    diagonals: dict[str, list[list[Extent]]] = defaultdict(list)  # Nothing broadcasts within one operand.
    for term, view in zip(found.inputs, operands):
        for position, (label, extent) in enumerate(zip(term, view.shape)):
            seen[label].append(extent)
            if (first := term.index(label)) < position:
                diagonals[label].append([view.shape[first], extent])

    def require(label: str, fits: Formula) -> None:
        if fits == FALSE or (fits != TRUE and not builder.defers_products):
            message = f"shapes {shapes} do not fit {found}: the extents of {label} must match"
            builder.check(fits, ValueError, message, *values)

    extents = {}
    for label, own in seen.items():
        for alike in [own] if label in found.exact else diagonals[label]:
            for extent in alike:
                require(label, builder.equal(extent, alike[0]))
        if label in found.exact:
            extents[label] = min(own, key=builder.facts.age)
        else:
            extents[label] = common_extent(builder, own, functools.partial(require, label))
    for position, term in enumerate(() if builder.defers_products else found.inputs):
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
    """Compute the product into a new array. `shape` reshapes the result that the subscripts describe."""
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


def checked_type(factors: Sequence[Array], dtype: Any, target: Array | None, casting: Any) -> np.dtype:
    """The type in which a product is computed. Its operands and its `out` must obey the casting rule."""
    wanted = promote(factor.dtype for factor in factors) if dtype is None else as_dtype(dtype)
    casts = [(factor.dtype, wanted) for factor in factors] + ([] if target is None else [(wanted, target.dtype)])
    for source, to in casts:
        if not can_cast(source, to, known(casting, "`casting`")):
            raise TypeError(f"cannot cast from {source} to {to} according to the rule {casting!r}")
    return wanted


@compiles(np.einsum)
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
    path = _path(known(optimize, "`optimize`"), len(factors))
    result = product(builder, "einsum", found, factors, checked_type(factors, dtype, target, casting), path=path)
    if target is None:
        return as_result(result)
    if target.ndim != result.ndim:
        raise ValueError(f"`out` has {target.ndim} axes, but the result of {text!r} has {result.ndim}")
    copy_into(target, result)
    return target


def _path(optimize: Any, count: int) -> Any:
    """The order of the contractions, if the user has given one."""
    if not isinstance(optimize, list | tuple) or list(optimize[:1]) != ["einsum_path"]:
        return None
    path = tuple(map(tuple, optimize[1:]))
    paths.check_path(path, count)
    return path


def _rearranged(builder: Builder, array: Array, found: Subscripts) -> Array:
    """The view that an einsum of one operand gives when it sums nothing."""
    term, view = found.inputs[0], array.view
    if len(term) == len(found.output):
        return views.transposed(array, [term.index(label) for label in found.output])
    extents = _extents(builder, found, [view])
    strides = [sum(stride for x, stride in zip(term, view.strides) if x == label) for label in found.output]
    return array.through(view.restrided([extents[label] for label in found.output], strides))
