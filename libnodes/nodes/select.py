"""The Select node."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
from dace.properties import Property
from numpy.lib.array_utils import normalize_axis_index

from ..ir.formulas import BOOL, Formula, Load, cast, test
from ..planning.dtypes import HALVES, can_cast
from ..planning.extents import dense_strides
from ..planning.steps import Strided
from ..planning.subscripts import labels
from ..planning.traversal import RELATIONS, Selection
from ..sdfg import folded_work, rewiring
from ..sdfg.site import Site
from .primitive import Primitive, Reader, strided

_INDEX = np.dtype(np.int64)


class Select(Primitive):
    """`_c` gets `_a[_mask]`. Without `_a` it gets the flat indices of the selected points.

    The length of `_c` along `axis` is the capacity, and items beyond it are dropped. `_count`, if it is connected, gets
    the number of all selected points, and `_c` may then be left out. So the host need not wait for a GPU.

    If the attribute `relation` is a comparison such as "<", the mask is `_mask < _bound`, in the type of `_bound`.

    Args:
        name: The node's label.
        axis: The first axis of `_a` that the mask covers.
    """

    required: ClassVar[Collection[str]] = ("_mask",)
    optional: ClassVar[Collection[str]] = ("_a", "_bound", "_c", "_count")

    axis = Property(dtype=int, default=0, desc="The first axis that the mask covers")
    relation = Property(dtype=str, allow_none=True, default=None, desc="How _mask is compared with _bound, if it is")
    is_counted = Property(dtype=bool, default=False, desc="The capacity is known to be the number that is selected")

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

        kept = f"{names[:first]}#{names[last:]}"
        if "_c" in site.outputs:
            written = site.outputs["_c"].shape
            output = reader.operand("_c", written if len(written) == len(kept) else (*shape[:first], -1, *shape[last:]))
            capacity = output.shape[first]
            reader.require_shape("the output _c", output.shape, (*shape[:first], capacity, *shape[last:]))
            target = strided(output, kept)
        elif source or not site.outputs:
            raise ValueError("nothing is connected to _c")
        else:
            capacity, target = 0, Strided("", _INDEX, dict.fromkeys(kept, 0))
        count = strided(reader.output("_count", ())) if "_count" in site.outputs else None
        for tensor, dtype in ((target, self._item_type(values)), (count, _INDEX)):
            if tensor and tensor.dtype != dtype:
                raise TypeError(f"an output has the type {tensor.dtype}, but must have {dtype}")
        inner = names[first:last]
        return Selection(
            extents=dict(zip(names, shape)),
            inner=inner,
            source=values,
            output=target.without("#"),
            mask=strided(mask, inner),
            step=target.strides["#"],
            capacity=capacity,
            count=count,
            relation=self.relation,
            bound=self._bound(reader, mask.operand.dtype),
        )

    def _item_type(self, source: Strided) -> np.dtype:
        return source.dtype

    def condition(self, site: Site) -> Formula:
        """Whether a point is selected, as a formula of `_mask` and `_bound`."""
        mask = Load("_mask", site.inputs["_mask"].dtype)
        if self.relation is None:
            return cast(mask, BOOL)
        bound = Load("_bound", site.inputs["_bound"].dtype)
        return test(RELATIONS[self.relation], cast(mask, bound.dtype), bound)

    def _bound(self, reader: Reader, compared: np.dtype) -> Strided | None:
        if self.relation is None and "_bound" not in reader.site.inputs:
            return None
        if self.relation not in RELATIONS or "_bound" not in reader.site.inputs:
            raise ValueError(f"a comparison needs _bound, and one of the relations {', '.join(RELATIONS)}")
        bound = reader.operand("_bound", ())
        reader.require_shape("_bound", bound.shape, ())
        if (dtype := bound.operand.dtype).kind not in "iuf" or dtype in HALVES or not can_cast(compared, dtype):
            raise TypeError(f"{compared} cannot be compared in {dtype}")
        return strided(bound)

    @property
    def has_folds(self) -> bool:
        return self.relation is not None

    def _unfold(self, site: Site) -> None:
        mask = site.inputs["_mask"]
        rewiring.pass_through(site, mask, folded_work.comparison(mask.dtype, self.relation, site.inputs["_bound"]))
        self.relation = None

    def dtype(self, site: Site) -> np.dtype:
        return super().dtype(site) if "_c" in site.outputs else _INDEX

    def operation(self, site: Site) -> str:
        if "_c" not in site.outputs:
            return "count of what is selected"
        return f"selection along axis {self.axis}" if "_a" in site.inputs else "indices of what is not zero"

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        views = {connector: arranged.view(arrays, symbols) for connector, arranged in site.problem.operands.items()}
        mask = getattr(np, RELATIONS[self.relation or "!="])(views["_mask"], views.get("_bound", 0))
        if (output := views.get("_c")) is not None:
            before = (slice(None),) * (self.axis % max(1, views.get("_a", mask).ndim))
            found = views["_a"][(*before, mask)] if "_a" in views else np.flatnonzero(mask)
            kept = (*before, slice(min(output.shape[len(before)], found.shape[len(before)])))
            output[kept] = found[kept]
        if "_count" in views:
            views["_count"][...] = np.count_nonzero(mask)
        return True
