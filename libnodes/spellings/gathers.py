"""Gathers and scatters whose indices are known to be in bounds, so that the host need not wait for a check."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..ir.formulas import INDEX, Formula, Load, cast
from ..ir.memory import View
from ..planning.contraction import Shape
from ..planning.extents import Extent
from .broadcasting import aligned, like, require_broadcast, stored
from .conversion import as_array
from .pointwise import tabulated
from .ufuncs import loop_of, results_of
from .values import Array
from .views import flattened, moveaxis, section, with_rank


def taken(array: Array, index: Array, axis: int = 0) -> Array:
    """`np.take`. A negative entry counts from the end."""
    builder = array.builder
    result = like(builder, (), (*array.shape[:axis], *index.shape, *array.shape[axis + 1 :]), array.dtype)
    if index.ndim:
        output = moveaxis(builder, result, range(axis, axis + index.ndim), range(index.ndim)).view
    else:
        output = result.view.with_rank(result.ndim + 1)
    inputs = {"_a": stored(moveaxis(builder, array, axis, 0)), "_i0": stored(with_rank(index, 1))}
    builder.routine("Gather", "gather", inputs, output)
    return result


def gathered(array: Array, indices: Sequence[Array], shape: Shape) -> Array:
    """`array[indices]`, with an index for each axis. They broadcast to the shape."""
    builder = array.builder
    result = like(builder, (), shape, array.dtype)
    builder.routine("Gather", "gather", {"_a": stored(array), **_operands(indices, shape)}, result.view)
    return result


def scatter(array: Array, indices: Sequence[Array], shape: Shape, values: Array) -> None:
    """`array[indices] = values`, with an index for each axis. They broadcast to the shape."""
    builder = array.builder
    array.require_writable()
    require_broadcast(builder, values.shape, shape, may_drop=True)
    view = aligned(builder, stored(as_array(builder, values, array.dtype)), shape)
    if 0 not in shape:
        inputs = {"_values": view, **_operands(indices, shape)}
        builder.routine("Scatter", "scatter", inputs, array.view, combine=combining(array, array.dtype))


def combining(target: Array, dtype: np.dtype, ufunc: np.ufunc | None = None) -> Formula | None:
    """The formula with which a Scatter node combines an old element and a value, or None if it stores the value."""
    old, value = Load("_c", target.view.dtype), Load("_values", dtype)
    if ufunc is None:
        return None if target.part is None else target.with_part(old, value)
    operands = (target.part_of(old), value)[: ufunc.nin]
    types = loop_of(ufunc, operands)
    return target.with_part(old, results_of(ufunc, list(map(cast, operands, types)), types)[0])


def cycled(values: Array, count: Extent) -> Array:
    """The flattened values, truncated or repeated to `count`. They must not be empty, and the result is for reading."""
    builder, flat = values.builder, flattened(values)
    if flat.size == 1:
        return flat.through(flat.view.stretched(0, count))
    if builder.facts.proves(flat.size - count):
        return section(flat, 0, 0, count)
    return taken(flat, tabulated(builder, (count,), lambda i: i % flat.size))


def _operands(indices: Sequence[Array], shape: Shape) -> dict[str, View]:
    arrays = [x if x.dtype.kind in "iu" else as_array(x.builder, x, INDEX) for x in indices]
    return {f"_i{place}": aligned(x.builder, stored(x), shape) for place, x in enumerate(arrays)}
