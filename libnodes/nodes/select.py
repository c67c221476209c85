"""The Select node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from dace.properties import Property
from numpy.lib.array_utils import normalize_axis_index

from ..graph.site import Site
from ..planning.extents import dense_strides
from ..planning.steps import Strided
from ..planning.subscripts import labels
from ..planning.traversal import Selection
from .primitive import Primitive, Reader, strided

_INDEX = np.dtype(np.int64)


class Select(Primitive):
    """`_c` gets `_a[_mask]`, where the mask covers the axes of `_a` from `axis` on; without `_a`, the flat indices.

    The length of `_c` along that axis is the capacity: items beyond it are dropped. `_count`, if it is connected, gets
    the number of all that the mask selects. Nothing waits for a GPU.
    """

    required = ("_mask", "_c")
    optional = ("_a", "_count")

    axis = Property(dtype=int, default=0, desc="The first axis that the mask covers")

    def __init__(self, name: str, axis: int = 0, **options: Any) -> None:
        super().__init__(name, **{"inputs": {"_mask": None}, "outputs": {"_c": None}, **options})
        self.axis = axis

    def read(self, reader: Reader) -> Selection:
        site = reader.site
        source = reader.operand("_a") if "_a" in site.inputs else None
        mask = reader.operand("_mask")
        shape = (source or mask).shape
        names, first = labels(len(shape)), normalize_axis_index(self.axis, max(1, len(shape)))
        last = first + len(mask.shape)
        if last > len(shape):
            raise IndexError(f"too many indices: a mask of shape {mask.shape} for an array of shape {shape}")
        reader.require_shape("the boolean index", mask.shape, shape[first:last], IndexError)
        values = strided(source) if source else Strided("", _INDEX, dict(zip(names, dense_strides(shape))))

        rank, written = len(shape) - len(mask.shape) + 1, site.outputs["_c"].shape
        output = reader.operand("_c", written if len(written) == rank else (*shape[:first], -1, *shape[last:]))
        capacity = output.shape[first]
        reader.require_shape("the output _c", output.shape, (*shape[:first], capacity, *shape[last:]))
        target = strided(output, f"{names[:first]}#{names[last:]}")
        count = strided(reader.output("_count", ())) if "_count" in site.outputs else None
        for tensor, dtype in ((target, values.dtype), (count, _INDEX)):
            if tensor and tensor.dtype != dtype:
                raise TypeError(f"an output has the type {tensor.dtype}, but must have {dtype}")
        inner = names[first:last]
        return Selection(
            *(dict(zip(names, shape)), inner, values, target.without("#")),
            *(strided(mask, inner), target.strides["#"], capacity, count),
        )

    def operation(self, site: Site) -> str:
        return f"selection along axis {self.axis}" if "_a" in site.inputs else "indices of what is not zero"

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        views = {connector: arranged.view(arrays) for connector, arranged in site.problem.operands.items()}
        mask, output = views["_mask"] != 0, views["_c"]
        before = (slice(None),) * (self.axis % max(1, views.get("_a", mask).ndim))
        found = views["_a"][(*before, mask)] if "_a" in views else np.flatnonzero(mask)
        kept = (*before, slice(min(output.shape[len(before)], found.shape[len(before)])))
        output[kept] = found[kept]
        if "_count" in views:
            views["_count"][...] = np.count_nonzero(mask)
        return True
