"""The Histogram node."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
from dace.properties import Property

from ..ir.meanings.counting import histogram
from ..planning.dtypes import can_cast
from ..planning.extents import Extent
from ..planning.subscripts import labels
from ..planning.traversal import Binning
from ..sdfg.site import Site
from .primitive import Primitive, Reader, labels_of, strided

_TOTALS = tuple(map(np.dtype, ("int64", "float64", "complex128")))


class Histogram(Primitive):
    """`_c` counts the elements of each line of `_a` by bin. In `_c` the bins replace that axis.

    Elements outside all bins are left out. If `_weights` is connected, each element adds its weight instead of 1.

    Args:
        name: The node's label.
        axis: The axis along which it counts.
        has_edges: If false, an element is the number of its bin. If true, bin i reaches from `_edges[i]` to
            `_edges[i + 1]`, and only the last bin includes its upper edge. The edges must not decrease, and elements
            are compared in the type of the edges.
    """

    optional: ClassVar[Collection[str]] = ("_weights",)

    axis = Property(dtype=int, default=-1, desc="The axis along which it counts")
    has_edges = Property(dtype=bool, default=False, desc="Whether _edges gives the bins")

    def __init__(self, name: str, axis: int = -1, *, has_edges: bool = False, **options: Any) -> None:
        super().__init__(name, **{"inputs": {"_a": None}, "outputs": {"_c": None}, **options})
        self.axis, self.has_edges = axis, has_edges

    @property
    def needed(self) -> set[str]:
        return {*self.required, *["_edges"] * self.has_edges}

    def read(self, reader: Reader) -> Binning:
        given = reader.operand("_a")
        shape, names, source = given.shape, labels(len(given.shape)), strided(given)
        inner, weights, edges = labels_of(self.axis, len(shape)), None, None
        if "_weights" in reader.site.inputs:
            reader.require_shape("_weights", (found := reader.operand("_weights", shape)).shape, shape)
            weights = strided(found)
        target, bins = reader.with_other_length("_c", shape, names.index(inner))
        output = strided(target, names.replace(inner, "#"))
        if self.has_edges:
            reader.require_shape("_edges", (found := reader.operand("_edges", (bins + 1,))).shape, (bins + 1,))
            edges = strided(found, "#")
            if edges.dtype.kind == "c" or not can_cast(source.dtype, edges.dtype):
                raise TypeError(f"{source.dtype} cannot be compared with edges of {edges.dtype}")
        elif source.dtype.kind not in "biu":
            raise TypeError(f"without edges the elements must be integers, not {source.dtype}")
        kinds = [dtype for dtype in _TOTALS if not weights or can_cast(weights.dtype, dtype, "same_kind")]
        if output.dtype not in kinds:
            raise TypeError(f"the output _c has the type {output.dtype}, but must have {' or '.join(map(str, kinds))}")
        return Binning(dict(zip(names, shape)), inner, source, output, bins, weights, edges)

    def operation(self, site: Site) -> str:
        what = "sum of weights" if "_weights" in site.inputs else "count"
        return f"{what} {'between edges' if self.has_edges else 'of each integer'} along axis {self.axis}"

    def flops(self, site: Site) -> Extent:
        return (8 if self.has_edges else 1) * math.prod(site.problem.traversal.extents.values())

    def make_valid(self, site: Site, arrays: Mapping[str, np.ndarray]) -> None:
        operands = site.problem.operands
        if self.has_edges:
            edges = operands["_edges"].view(arrays)
            edges[...] = np.linspace(-1 if edges.dtype.kind in "fV" else 0, 1, edges.size)

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        views = {connector: arranged.view(arrays, symbols) for connector, arranged in site.problem.operands.items()}
        inputs = (views[connector] for connector in ("_a", "_weights", "_edges") if connector in views)
        views["_c"][...] = histogram(views["_c"], *inputs, axis=self.axis, has_edges=self.has_edges)
        return True
