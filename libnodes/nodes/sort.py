"""The Sort node."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from dace.properties import Property

from ..planning.dtypes import accumulator
from ..planning.extents import Extent
from ..planning.subscripts import labels
from ..planning.traversal import Sorting
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .primitive import Primitive, Reader, is_in_place, labels_of, strided


class Sort(Primitive):
    """`_c` is `_a` in ascending order along an axis, with NaN last.

    Args:
        name: The node's label.
        axis: The axis along which it sorts.
        indices: Whether `_c` gets, as int64, the positions that would sort `_a`. Equal elements keep their order.
    """

    axis = Property(dtype=int, default=-1, desc="The axis along which it sorts")
    indices = Property(dtype=bool, default=False, desc="Whether it gives positions in place of values")

    def __init__(self, name: str, axis: int = -1, *, indices: bool = False, **options: Any) -> None:
        super().__init__(name, **{"inputs": {"_a": None}, "outputs": {"_c": None}, **options})
        self.axis, self.indices = axis, indices

    def read(self, reader: Reader) -> Sorting:
        given = reader.operand("_a")
        shape, source = given.shape, strided(given)
        output = strided(reader.output("_c", shape))
        if output.dtype != (wanted := np.dtype(np.int64) if self.indices else source.dtype):
            raise TypeError(f"the output _c has the type {output.dtype}, but must have {wanted}")
        extents = dict(zip(labels(len(shape)), shape))
        return Sorting(extents, labels_of(self.axis, len(shape)), source, output, self.indices)

    def dtype(self, site: Site) -> np.dtype:
        return site.inputs["_a"].dtype

    def overwritten(self, site: Site) -> list[Operand]:
        return [] if is_in_place(site) and not self.indices else super().overwritten(site)

    def operation(self, site: Site) -> str:
        return f"{'argsort' if self.indices else 'sort'} along axis {self.axis}"

    def flops(self, site: Site) -> Extent:
        """An estimate: 16 comparisons for each element, as in a line of 65,536."""
        return 16 * math.prod(site.problem.traversal.extents.values())

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        source, output = (site.problem.operands[connector].view(arrays, symbols) for connector in ("_a", "_c"))
        output[...] = in_order(source.astype(accumulator(source.dtype)), self.axis, self.indices)
        return True


def in_order(array: np.ndarray, axis: int, indices: bool) -> np.ndarray:
    """NumPy's sort, or its stable argsort."""
    return np.argsort(array, axis, stable=True) if indices else np.sort(array, axis)
