"""The nodes that sort only as far as some ranks require: Partition and OrderStatistics."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
from dace.properties import Property

from ..ir.meanings.counting import order_statistics, partition
from ..planning.dtypes import accumulator
from ..planning.extents import Extent
from ..planning.subscripts import labels
from ..planning.traversal import PartialSorting
from ..sdfg.site import Site
from .primitive import Primitive, Reader, labels_of, strided

_INDEX = np.dtype(np.int64)


class Ranked(Primitive):
    """The base of the nodes that take ranks. A rank is a position in a sorted line, clipped to the line's ends.

    `_ranks` holds int64, in any order. It is one vector for all lines, or has the shape of `_a` except along the axis.
    """

    required: ClassVar[Collection[str]] = ("_a", "_ranks", "_c")

    axis = Property(dtype=int, default=-1, desc="The axis along which elements are ranked")

    def __init__(self, name: str, axis: int = -1, **options: Any) -> None:
        super().__init__(name, **{"inputs": {"_a": None, "_ranks": None}, "outputs": {"_c": None}, **options})
        self.axis = axis

    def partial_sorting(self, reader: Reader, indices: bool, picks: bool) -> PartialSorting:
        given = reader.operand("_a")
        shape, names, source = given.shape, labels(len(given.shape)), strided(given)
        inner = labels_of(self.axis, len(shape))
        across = names.replace(inner, "#")
        if len((found := reader.operand("_ranks")).shape) == 1:
            ranks, count = strided(found, "#"), found.shape[0]
        else:
            found, count = reader.with_other_length("_ranks", shape, names.index(inner))
            ranks = strided(found, across)
        written = tuple(count if picks and label == inner else extent for label, extent in zip(names, shape))
        output = strided(reader.output("_c", written), across if picks else names)
        for name, tensor, wanted in (("_ranks", ranks, _INDEX), ("_c", output, _INDEX if indices else source.dtype)):
            if tensor.dtype != wanted:
                raise TypeError(f"{name} has the type {tensor.dtype}, but must have {wanted}")
        return PartialSorting(dict(zip(names, shape)), inner, source, output, indices, ranks, count, picks)

    def dtype(self, site: Site) -> np.dtype:
        return site.inputs["_a"].dtype

    def flops(self, site: Site) -> Extent:
        """The estimate for a full sort, which is what `pure` runs."""
        return 16 * math.prod(site.problem.traversal.extents.values())

    def make_valid(self, site: Site, arrays: Mapping[str, np.ndarray]) -> None:
        """Spread the ranks evenly over the line."""
        source, ranks = (site.problem.operands[connector].view(arrays) for connector in ("_a", "_ranks"))
        ranks = np.moveaxis(ranks, self.axis if ranks.ndim > 1 else 0, -1)
        ranks[...] = np.linspace(0, source.shape[self.axis], ranks.shape[-1] + 2)[1:-1]

    def views(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> list[np.ndarray]:
        return [site.problem.operands[connector].view(arrays, symbols) for connector in ("_c", "_a", "_ranks")]


class Partition(Ranked):
    """`_c` is `_a` with the element of each of `_ranks` in its sorted place, as in `np.partition`.

    Smaller elements come before it and the others after it; the order between two ranks is unspecified. `_ranks` holds
    int64, either as one vector or with a vector for each line.

    Args:
        name: The node's label.
        axis: The axis along which elements are ranked.
        indices: Whether `_c` gets the elements' positions, as int64. Equal elements are then ranked by position.
    """

    indices = Property(dtype=bool, default=False, desc="Whether it gives positions in place of values")

    def __init__(self, name: str, axis: int = -1, *, indices: bool = False, **options: Any) -> None:
        super().__init__(name, axis, **options)
        self.indices = indices

    def read(self, reader: Reader) -> PartialSorting:
        return self.partial_sorting(reader, self.indices, picks=False)

    def operation(self, site: Site) -> str:
        return f"{'argpartition' if self.indices else 'partition'} along axis {self.axis}"

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        output, source, ranks = self.views(site, arrays, symbols)
        output[...] = partition(output, source, ranks, self.axis, self.indices)
        return True

    def accepts(
        self, site: Site, given: Mapping[str, np.ndarray], found: Mapping[str, np.ndarray], symbols: Mapping[str, Any]
    ) -> bool:
        (_, source, ranks), (output, *_) = (self.views(site, arrays, symbols) for arrays in (given, found))
        expected = partition(output, source, ranks, self.axis, self.indices)
        return np.array_equal(
            self._sorted_between(output, ranks), self._sorted_between(expected, ranks), equal_nan=True
        )

    def _sorted_between(self, output: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Sort the elements between the ranks, so that all correct partitions become equal."""
        output, ranks = (np.moveaxis(x, self.axis if x.ndim > 1 else 0, -1) for x in (output, ranks))
        output = output.astype(accumulator(output.dtype))
        ranks = np.broadcast_to(np.clip(ranks, 0, output.shape[-1] - 1), (*output.shape[:-1], ranks.shape[-1]))
        np.put_along_axis(marks := np.zeros(output.shape, int), ranks, 1, -1)
        order = np.lexsort((output, 2 * marks.cumsum(-1) - marks))
        return np.take_along_axis(output, order, -1)


class OrderStatistics(Ranked):
    """`_c` holds the element of `_a` at each of `_ranks`, which replace the axis. An empty line gives zeros.

    `_ranks` holds int64, either as one vector or with a vector for each line.

    Args:
        name: The node's label.
        axis: The axis along which elements are ranked.
    """

    def read(self, reader: Reader) -> PartialSorting:
        return self.partial_sorting(reader, indices=False, picks=True)

    def operation(self, site: Site) -> str:
        return f"order statistics along axis {self.axis}"

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        output, source, ranks = self.views(site, arrays, symbols)
        output[...] = order_statistics(output, source, ranks, self.axis)
        return True
