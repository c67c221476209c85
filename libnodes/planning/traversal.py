"""Describes scans, reductions, selections, sorts and histograms, each as a traversal of labelled axes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from .extents import Extent, estimate
from .steps import Loop, Strided, loops_over

Operator: TypeAlias = Literal["sum", "prod", "max", "min"]
Reducer: TypeAlias = Literal[Operator, "mean", "argmax", "argmin", "any", "all", "count_nonzero"]
#: The comparisons of a selection, with NumPy's names for them.
RELATIONS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal", "==": "equal", "!=": "not_equal"}
OPERATORS, REDUCERS = get_args(Operator), get_args(Reducer)


@dataclass(frozen=True)
class Traversal:
    """For each point of the outer labels, a walk over the `inner` ones in row-major order.

    Each element of the source is converted to the output's type first, except by argmax, argmin and count_nonzero.
    """

    extents: Mapping[str, Extent]
    inner: str
    source: Strided
    output: Strided

    @property
    def outer(self) -> str:
        return "".join(label for label in self.extents if label not in self.inner)

    @property
    def tensors(self) -> tuple[Strided, ...]:
        """The operands, in the order in which each loop lists their strides."""
        return self.output, self.source

    def outer_loops(self) -> tuple[Loop, ...]:
        return self._loops(self._as_stored(self.outer))

    def inner_loops(self) -> tuple[Loop, ...]:
        return self._loops(self.inner)

    def along(self) -> Loop:
        """The loop over the only inner label. It keeps its strides even if its extent is 1."""
        return Loop(self.extents[self.inner], tuple(tensor.strides.get(self.inner, 0) for tensor in self.tensors))

    def _as_stored(self, labels: str) -> str:
        """Sort labels from the source's largest stride to its smallest."""
        return "".join(sorted(labels, key=lambda label: -abs(estimate(self.source.strides[label]))))

    def _loops(self, labels: str) -> tuple[Loop, ...]:
        return loops_over((label for label in labels if self.extents[label] != 1), self.extents, self.tensors)


@dataclass(frozen=True)
class Scanning(Traversal):
    """A scan along the inner labels, for each point of the others. The output is the source or does not overlap it.

    Args:
        extents: The extent of each label.
        inner: The labels that are scanned, in row-major order.
        source: The input, whose elements are first converted to the output's type.
        output: The running results.
        operator: "sum", "prod", "max" or "min".
        exclusive: Whether each element is left out of its own result.
        in_order: Whether to round exactly as NumPy does, even if that is slower.
    """

    operator: Operator
    exclusive: bool
    in_order: bool = False


@dataclass(frozen=True)
class Reduction(Traversal):
    """A reduction over the inner labels, for each point of the others. The output does not overlap the source.

    An empty maximum or minimum is the extreme of the type.

    Args:
        extents: The extent of each label.
        inner: The labels that are reduced.
        source: The input.
        output: The results.
        reducer: The name of NumPy's function, such as "sum" or "argmax".
    """

    reducer: Reducer

    def inner_loops(self) -> tuple[Loop, ...]:
        """The loops that are reduced. They follow the order of memory, unless the reducer depends on the order."""
        keeps_order = self.reducer in ("argmax", "argmin", "prod")
        return self._loops(self.inner if keeps_order else self._as_stored(self.inner))


@dataclass(frozen=True)
class Selection(Traversal):
    """A selection by a mask over the inner labels, for each point of the others. No output overlaps an input.

    The k-th selected point goes to the output's offset `k * step`, as long as k is below the capacity.

    Args:
        extents: The extent of each label.
        inner: The labels that the mask covers.
        source: The items. If it has no name, an item is the offset that its strides give: the point's flat index.
        output: The selected items. If it has no name, they are only counted.
        mask: Selects the points at which it is not zero.
        step: The output's stride from one item to the next.
        capacity: The number of items that the output can hold.
        count: Receives the number of all selected points, if it is given.
        relation: A comparison such as "<". With one, the points are those at which `mask < bound` holds.
        bound: One number, to whose type the mask is converted for the comparison.
    """

    mask: Strided
    step: Extent
    capacity: Extent
    count: Strided | None
    relation: str | None = None
    bound: Strided | None = None

    @property
    def tensors(self) -> tuple[Strided, ...]:
        return self.output, self.source, self.mask


@dataclass(frozen=True)
class Sorting(Traversal):
    """A sort along the inner label, for each point of the others.

    Args:
        extents: The extent of each label.
        inner: The one label that is sorted.
        source: The input.
        output: The result. It does not overlap the source, except that a sort of values may run in place.
        indices: Whether the output holds the positions that would sort the source.
    """

    indices: bool


@dataclass(frozen=True)
class PartialSorting(Sorting):
    """A sort that places only `count` ranks of each line. The ranks run along the label "#" of `ranks`.

    A rank outside the line stands for its nearer end. The output does not overlap the inputs. It holds the line,
    partitioned at each rank. With `picks` it holds only the elements of those ranks, along "#"; an empty line gives 0.
    """

    ranks: Strided
    count: Extent
    picks: bool

    @property
    def tensors(self) -> tuple[Strided, ...]:
        return self.output, self.source, self.ranks

    def across(self) -> Loop:
        """The loop over the ranks."""
        return Loop(self.count, tuple(tensor.strides.get("#", 0) for tensor in self.tensors))


@dataclass(frozen=True)
class Binning(Traversal):
    """A histogram along the one inner label. Each element that falls in a bin adds its weight, or 1, to that bin.

    The bins run along the label "#" of the output and of the edges. Without edges, an element is the number of its bin.
    The output does not overlap the inputs.
    """

    bins: Extent
    weights: Strided | None
    edges: Strided | None

    @property
    def tensors(self) -> tuple[Strided, ...]:
        return self.output, self.source, *filter(None, [self.weights])

    def across(self) -> Loop:
        """The loop over the bins, with the strides of the output and of the edges."""
        return Loop(self.bins, (self.output.strides["#"], self.edges.strides["#"] if self.edges else 0))


def result_type(operation: Reducer, source: np.dtype) -> np.dtype:
    """NumPy's result type for a scan or a reduction that is given no `dtype`."""
    if operation in ("argmax", "argmin", "count_nonzero"):
        return np.dtype(np.int64)
    if operation in ("any", "all"):
        return np.dtype(bool)
    if operation in ("max", "min") or source.kind not in "biu":
        return source
    return np.dtype(np.float64 if operation == "mean" else np.uint64 if source.kind == "u" else np.int64)
