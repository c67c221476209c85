"""The Scan node."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from dace.properties import Property

from ..planning.dtypes import accumulator, identity
from ..planning.extents import Extent, dense_strides
from ..planning.subscripts import labels
from ..planning.traversal import OPERATORS, Operator, Scanning
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .primitive import Primitive, Reader, is_in_place, labels_of, strided

UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class Scan(Primitive):
    """`_c` is the running sum, product, maximum or minimum of `_a` along an axis, in the type of `_c`.

    Args:
        name: The node's label.
        operator: "sum", "prod", "max" or "min".
        axis: The axis to scan. None scans the flattened input.
        exclusive: Whether each element is left out of its own result.
    """

    operator = Property(dtype=str, default="sum", desc="sum, prod, max or min")
    axis = Property(dtype=int, allow_none=True, default=None, desc="None for the flattened input")
    exclusive = Property(dtype=bool, default=False, desc="Whether it starts from the operator's identity")
    in_order = Property(dtype=bool, default=False, desc="Whether our GPU kernels round as NumPy does, more slowly")

    def __init__(
        self, name: str, operator: Operator = "sum", axis: int | None = None, *, exclusive: bool = False, **options: Any
    ) -> None:
        super().__init__(name, **{"inputs": {"_a": None}, "outputs": {"_c": None}, **options})
        self.operator, self.axis, self.exclusive = operator, axis, exclusive

    def read(self, reader: Reader) -> Scanning:
        if self.operator not in OPERATORS:
            raise ValueError(f"the operator must be one of {', '.join(OPERATORS)}, not {self.operator!r}")
        source = reader.operand("_a")
        shape, names = source.shape, labels(len(source.shape))
        inner = labels_of(self.axis, len(shape))
        if self.axis is None:
            flat = strided(reader.output("_c", (math.prod(shape),)), "i")
            output = replace(flat, strides={x: flat.strides["i"] * s for x, s in zip(names, dense_strides(shape))})
        else:
            output = strided(reader.output("_c", shape))
        extents = dict(zip(names, shape))
        return Scanning(extents, inner, strided(source), output, self.operator, self.exclusive, self.in_order)

    def overwritten(self, site: Site) -> list[Operand]:
        return [] if is_in_place(site) else super().overwritten(site)

    def operation(self, site: Site) -> str:
        where = "the flattened input" if self.axis is None else f"axis {self.axis}"
        return f"{'exclusive' if self.exclusive else 'running'} {self.operator} along {where}"

    def flops(self, site: Site) -> Extent:
        return math.prod(site.problem.traversal.extents.values())

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        source, output = (site.problem.operands[connector].view(arrays, symbols) for connector in ("_a", "_c"))
        source, axis = (source.ravel(), 0) if self.axis is None else (source, self.axis)
        dtype = accumulator(output.dtype)
        found = UFUNCS[self.operator].accumulate(source.astype(output.dtype).astype(dtype), axis, dtype)
        if self.exclusive:
            found = np.roll(found, 1, axis)
            np.moveaxis(found, axis, 0)[:1] = identity(self.operator, dtype)
        output[...] = found
        return True
