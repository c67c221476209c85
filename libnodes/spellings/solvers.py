"""`solve`, `inv` and `cholesky`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.memory import View
from ..planning.systems import result_shape, result_type
from .broadcasting import aligned, common_shape, stored
from .conversion import as_array, as_flag
from .table import compiles
from .values import Array


def square(builder: Builder, a: Any) -> View:
    """The argument as a view of square matrices, whose last two extents are the same expression."""
    view = stored(as_array(builder, a))
    *_, rows, columns = result_shape(view.shape)
    builder.check(builder.equal(rows, columns), np.linalg.LinAlgError, "Last 2 dimensions of the array must be square")
    return view.sliced(view.ndim - 1, 0, rows)


def _factorised(builder: Builder, node: str, a: Any, **properties: Any) -> Array:
    matrices = square(builder, a)
    result = builder.temporary(matrices.shape, result_type([matrices.dtype]))
    if 0 not in result.shape:
        builder.routine(node, node.lower(), {"_a": matrices}, result, may_raise=True, **properties)
    return Array(builder, result)


@compiles(np.linalg.inv)
def inv(builder: Builder, a: Any) -> Array:
    return _factorised(builder, "Inv", a)


@compiles(np.linalg.cholesky)
def cholesky(builder: Builder, a: Any, /, *, upper: Any = False) -> Array:
    return _factorised(builder, "Cholesky", a, upper=as_flag(upper, "upper"))


@compiles(np.linalg.solve)
def solve(builder: Builder, a: Any, b: Any) -> Array:
    return solved(builder, "Solve", a, b)


def solved(
    builder: Builder, node: str, a: Any, b: Any, pivots: Array | None = None, may_raise: bool = True, **properties: Any
) -> Array:
    """The result of a node that takes matrices and right-hand sides, which broadcast."""
    matrices, sides = square(builder, a), stored(as_array(builder, b))
    dtype, order = result_type([matrices.dtype, sides.dtype]), matrices.shape[-1]
    if not sides.ndim:
        raise ValueError("the right-hand side must have at least one axis")
    axis = max(0, sides.ndim - 2)
    message = "the right-hand side has {} rows, but the matrix has {}"
    builder.check(builder.equal(sides.shape[axis], order), ValueError, message, sides.shape[axis], order)
    sides = sides.sliced(axis, 0, order)
    inputs, ranks = {"_a": matrices, "_b": sides}, {"_a": 2, "_b": 2, "_pivots": 1}
    if pivots is not None:
        if pivots.dtype.kind not in "iu" or not pivots.ndim:
            raise TypeError("the pivots must be an array of integers")
        message = "there are {} pivots, but the matrix has {} rows"
        builder.check(builder.equal(pivots.shape[-1], order), ValueError, message, pivots.shape[-1], order)
        inputs["_pivots"] = stored(pivots).sliced(pivots.ndim - 1, 0, order)
    batch = common_shape(builder, [view.shape[: -ranks[connector]] for connector, view in inputs.items()])
    for connector, view in inputs.items():
        if view.ndim > (rank := ranks[connector]):
            inputs[connector] = aligned(builder, view, (*batch, *view.shape[-rank:]))
    result = builder.temporary((*batch, *sides.shape[-2:]), dtype)
    # With no right-hand sides the result is empty, but Solve must still run, to raise for a singular matrix.
    if 0 not in ((*batch, order) if node == "Solve" else result.shape):
        builder.routine(node, node.lower(), inputs, result, may_raise=may_raise, **properties)
    return Array(builder, result)
