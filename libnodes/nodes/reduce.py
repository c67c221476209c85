"""The Reduce node."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from dace.properties import ListProperty, Property

from ..planning.dtypes import accumulator, identity
from ..planning.extents import Extent, Requirement, all_of, at_least
from ..planning.subscripts import labels
from ..planning.traversal import REDUCERS, Reducer, Reduction
from ..sdfg.site import Site
from .primitive import Primitive, Reader, labels_of, strided


class Reduce(Primitive):
    """`_c` is a reduction of `_a`, in the type of `_c`.

    Args:
        name: The node's label.
        reducer: NumPy's sum, prod, max, min, mean, argmax, argmin, any, all or count_nonzero.
        axes: The axes to reduce. None reduces all.
        keepdims: Whether the reduced axes stay, with extent 1.
    """

    reducer = Property(dtype=str, default="sum", desc="The name of NumPy's function")
    axes = ListProperty(element_type=int, allow_none=True, default=None, desc="None for all")
    keepdims = Property(dtype=bool, default=False, desc="Whether the reduced axes stay, with extent 1")
    may_be_empty = Property(dtype=bool, default=False, desc="An empty max or min is the type's extreme, not an error")
    is_check = Property(dtype=bool, default=False, desc="A count of faults, which a captured CUDA graph leaves out")

    def __init__(
        self,
        name: str,
        reducer: Reducer = "sum",
        axes: int | Sequence[int] | None = None,
        *,
        keepdims: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(name, **{"inputs": {"_a": None}, "outputs": {"_c": None}, **options})
        self.reducer, self.keepdims = reducer, keepdims
        self.axes = None if axes is None else np.atleast_1d(axes).tolist()

    def read(self, reader: Reader) -> Reduction:
        if self.reducer not in REDUCERS:
            raise ValueError(f"the reducer must be one of {', '.join(REDUCERS)}, not {self.reducer!r}")
        source = reader.operand("_a")
        extents = dict(zip(labels(len(source.shape)), source.shape))
        inner = labels_of(self.axes, len(extents))
        kept = "".join(label for label in extents if self.keepdims or label not in inner)
        output = strided(reader.output("_c", tuple(1 if x in inner else extents[x] for x in kept)), kept)
        check_result_type(self.reducer, output.dtype)
        if self.reducer in ("argmax", "argmin") or (self.reducer in ("max", "min") and not self.may_be_empty):
            has_elements = all_of(at_least(extents[label], 1) for label in inner)
            reader.require(Requirement(has_elements, f"a zero-size array or an empty sequence has no {self.reducer}"))
        return Reduction(extents, inner, strided(source), output.without(inner), self.reducer)

    def operation(self, site: Site) -> str:
        return f"{self.reducer} over {'all axes' if self.axes is None else f'axes {tuple(self.axes)}'}"

    def flops(self, site: Site) -> Extent:
        return math.prod(site.problem.traversal.extents.values())

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        source, output = (site.problem.operands[connector].view(arrays, symbols) for connector in ("_a", "_c"))
        traversal = site.problem.traversal
        rows = source.transpose([list(traversal.extents).index(x) for x in traversal.outer + traversal.inner])
        rows = rows.reshape(output.size, math.prod(rows.shape[len(traversal.outer) :]))
        output[...] = reduced_rows(self.reducer, rows, output.dtype).reshape(output.shape)
        return True


def check_result_type(reducer: Reducer, dtype: np.dtype) -> None:
    kinds = {"argmax": "iu", "argmin": "iu", "count_nonzero": "iu", "any": "b", "all": "b"}.get(reducer)
    if kinds and dtype.kind not in kinds:
        raise TypeError(f"the result of {reducer} cannot be kept in {dtype}")


def reduced_rows(reducer: Reducer, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Reduce each row with NumPy, for a result of type `dtype`. The result is not yet rounded to that type."""
    if reducer not in ("argmax", "argmin", "count_nonzero"):
        rows = rows.astype(dtype)
    rows = np.ascontiguousarray(rows, accumulator(rows.dtype))
    options = {"initial": identity(reducer, rows.dtype)} if reducer in ("max", "min") else {}
    return np.asarray(getattr(np, reducer)(rows, axis=1, **options))
