"""Selections by a mask. Each counts first, so that its result takes no more memory than it needs."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import INDEX, Formula, integer, same_type
from ..planning.extents import dense_strides
from .broadcasting import mapped, stored
from .conversion import as_array
from .table import spells
from .values import Array


def selected(builder: Builder, array: Array, mask: Array, axis: int) -> Array:
    """The mask has the extents of the array's axes from `axis` on."""
    chosen = stored(mask)
    shape = (*array.shape[:axis], builder.count(chosen), *array.shape[axis + mask.ndim :])
    source, result = stored(array), builder.temporary(shape, array.dtype)
    builder.routine("Select", "select", {"_mask": chosen, "_a": source}, result, axis=axis)
    return Array(builder, result)


@spells(np.flatnonzero)
def flatnonzero(builder: Builder, a: Any) -> Array:
    mask = stored(as_array(builder, a))
    mask = mask.with_rank(max(1, mask.ndim))
    result = builder.temporary([builder.count(mask)], INDEX)
    builder.routine("Select", "nonzero", {"_mask": mask}, result)
    return Array(builder, result)


@spells(np.nonzero, methods=["nonzero"])
def nonzero(builder: Builder, a: Any) -> tuple[Array, ...]:
    mask = as_array(builder, a)
    if mask.ndim == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use np.atleast_1d(scalar).nonzero() instead.")
    flat = flatnonzero(builder, mask)

    def along(axis: int) -> Array:
        def index(x: Formula) -> Formula:
            x = same_type("floor_divide", x, integer(dense_strides(mask.shape)[axis])) if axis < mask.ndim - 1 else x
            return same_type("remainder", x, integer(mask.shape[axis])) if axis else x

        result: Array = mapped(builder, index, flat)
        return result

    return (flat,) if mask.ndim == 1 else tuple(map(along, range(mask.ndim)))
