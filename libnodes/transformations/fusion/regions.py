"""Merges reductions and the elementwise work around them into Fused nodes.

Each node is read as a piece (pieces.py), and starts as a region of its own. Regions are then united greedily, in the
graph's order. Two pieces that touch the same array identify their axes along that array, and those identified axes
become the axes of the Fused node (merged.py).
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import dace
from dace.transformation.pass_pipeline import Modifies, Pass
from networkx.utils import UnionFind

from ...nodes.arrangement import Arranged
from ...nodes.reduce import Reduce
from ...nodes.scan import Scan
from ...planning.extents import estimate
from ..assignments import end_of
from ..axis_maps import between, wide_axes
from ..dataflow import Flow
from ..maps import lift_maps
from .formulas import fuse
from .masked_reductions import mask_reductions
from .merged import CandidateRegion, MergedRegion, Pairs
from .pieces import Piece, note_not_fused, piece_of
from .selected_formulas import fuse_selections

_MOST_SIBLINGS = 4  # How many earlier readers of the same array a node tries to share a pass with.
# On the host, a smaller region without a reduction is not fused, since its arrays stay in the cache anyway.
_LEAST_POINTS = 1 << 15


def fuse_regions(sdfg: dace.SDFG) -> int:
    """Merge the regions of a graph, and return how many nodes that saves."""
    return sum(_RegionFinder(flow).merge() for flow in Flow.all_of(sdfg))


class FuseReductions(Pass):
    """A DaCe pass that does what FuseElementwise does, and then fuses formulas with reductions and with selections."""

    def modifies(self) -> Modifies:
        return Modifies.Nodes | Modifies.Memlets | Modifies.Descriptors

    def should_reapply(self, modified: Modifies) -> bool:
        return bool(modified & Modifies.Nodes)

    def apply_pass(self, sdfg: dace.SDFG, pipeline_results: Mapping[str, Any]) -> int | None:
        return sum(step(sdfg) for step in (lift_maps, fuse, mask_reductions, fuse_selections, fuse_regions)) or None


class _RegionFinder:
    """Finds the regions of a state. Each node joins the regions that write its inputs, and those that read the same."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.state = flow, flow.state
        self.order = {node: position for position, node in enumerate(flow.in_order())}
        self.found = {node: piece for node in self.order if (piece := piece_of(flow, node)) is not None}
        self.pieces = {node: piece for node, piece in self.found.items() if isinstance(piece, Piece)}
        self.regions = {node: CandidateRegion([piece], []) for node, piece in self.pieces.items()}
        self.reasons: dict[tuple[Any, Any], str] = {}

    def merge(self) -> int:
        """Unite the regions, replace those that gain by Fused nodes, and return how many nodes that saves."""
        readers: dict[str, list[Piece]] = collections.defaultdict(list)
        for node, found in self.found.items():
            writers = [x for array in self.state.predecessors(node) for x in self.state.predecessors(array)]
            for writer in sorted({x for x in writers if x in self.found}, key=self._largest_first):
                obstacles = [x for x in (self.found[writer], found) if isinstance(x, str)]
                if reason := obstacles[0] if obstacles else self._join(self.pieces[writer], self.pieces[node]):
                    self.reasons[writer, node] = reason
            if isinstance(found, Piece) and self._is_free(found):
                read_in_full = (x.operand.data for x in found.loads.values() if wide_axes(x.shape) == found.axes)
                for name in dict.fromkeys(read_in_full):
                    for sibling in readers[name][-_MOST_SIBLINGS:]:
                        self._join_siblings(sibling, found)
                    readers[name].append(found)
        self._note_reasons()
        merged = [
            MergedRegion(self.flow, region) for region in dict.fromkeys(self.regions.values()) if region.pieces[1:]
        ]
        kept = [
            x for x in merged if x.pieces[0].on_gpu or any(y.reducer or x.size(y) >= _LEAST_POINTS for y in x.stages)
        ]
        for region in kept:
            region.add_node()
        return sum(len(region.pieces) - 1 for region in kept)

    def _largest_first(self, node: Any) -> tuple[int, int]:
        piece = self.pieces.get(node)
        return -estimate(math.prod(piece.store.shape)) if piece else 0, self.order[node]

    def _note_reasons(self) -> None:
        for (writer, node), reason in self.reasons.items():
            is_joined = writer in self.regions and self.regions[writer] is self.regions.get(node)
            has_reduction = any(isinstance(x, Reduce | Scan) for x in (writer, node))
            if has_reduction and not is_joined:
                note_not_fused(node, writer, reason)

    def _is_free(self, piece: Piece) -> bool:
        """Whether a piece may be fused further. A product may not, until one of its large factors has been fused."""
        return not piece.must_fuse or len(self.regions[piece.node].pieces) > 1

    def _join(self, writer: Piece, reader: Piece) -> str | None:
        """Join the regions of a writer and a reader. Returns the reason if that is not possible."""
        first, second = self.regions[writer.node], self.regions[reader.node]
        if first is second:
            return None
        loads = {key: x for key, x in reader.loads.items() if end_of(x) is end_of(writer.store)}
        if not self._is_free(writer) or not (self._is_free(reader) or loads.keys() & {*reader.must_fuse}):
            return "the product is left to a BLAS"
        is_repeated = any(wide_axes(x.shape) != reader.axes for key, x in loads.items() if key not in reader.must_fuse)
        if is_repeated and not self._reads_rows_again(first, second):
            return "its result is used many times, and is better stored"
        return self._unite(first, second, [])

    def _reads_rows_again(self, first: CandidateRegion, second: CandidateRegion) -> bool:
        """Whether the second region visits as many points as the first has reduced, in an array that both touch."""

        def touched(region: CandidateRegion) -> set[str]:
            return {
                x.operand.data for y in region.pieces for x in (*y.loads.values(), y.store) if wide_axes(x.shape)[1:]
            }

        def sizes(pieces: Iterable[Piece]) -> set[int]:
            return {estimate(math.prod(piece.shape)) for piece in pieces}

        is_alike = sizes(x for x in first.pieces if x.reduced) & sizes(second.pieces)
        return bool(is_alike and touched(first) & touched(second))

    def _join_siblings(self, earlier: Piece, later: Piece) -> None:
        """Try to unite the regions of two pieces that read the same array in full, so that they share one pass."""
        first, second = self.regions[earlier.node], self.regions[later.node]
        for pairs in self._same_reads([earlier], [later]) if first is not second else ():
            if len(pairs) == len(earlier.axes) == len(later.axes):
                self._unite(first, second, pairs)
                return

    def _unite(self, first: CandidateRegion, second: CandidateRegion, required: Pairs) -> str | None:
        """Unite two regions, and identify the `required` pairs of axes. Returns the reason if that fails."""
        if first.pieces[0].on_gpu != second.pieces[0].on_gpu:
            return "one node runs on the host, and the other on a GPU"
        if (links := self._links(first, second)) is None:
            return "its result is read in part, in reverse or in another shape"
        pieces = sorted([*first.pieces, *second.pieces], key=lambda piece: self.order[piece.node])
        region = CandidateRegion(pieces, [*first.pairs, *second.pairs, *links, *required])
        for pairs in self._same_reads(first.pieces, second.pieces):
            if _is_consistent([*region.pairs, *pairs]):
                region.pairs += pairs
        if fault := MergedRegion(self.flow, region).fault():
            return fault
        if self._leaves_and_returns(region):
            return "other work must come between them"
        self.regions.update({piece.node: region for piece in pieces})
        return None

    def _links(self, first: CandidateRegion, second: CandidateRegion) -> Pairs | None:
        """The pairs of axes that the arrays between two regions identify. None if an array is not read as written."""
        pairs: Pairs = []
        for a, b in itertools.product(first.pieces, second.pieces):
            for writer, reader in ((a, b), (b, a)):
                if reader.table and end_of(reader.table) is end_of(writer.store):
                    return None
                for load in (x for x in reader.loads.values() if end_of(x) is end_of(writer.store)):
                    found = _paired(writer, writer.store, reader, load)
                    if found is None or self.state.in_degree(end_of(load)) > 1:
                        return None
                    pairs += found
        return pairs

    @staticmethod
    def _same_reads(first: Sequence[Piece], second: Sequence[Piece]) -> Iterator[Pairs]:
        """For each array that a piece of each region reads in full, the pairs of axes that this array identifies."""
        for a, b in itertools.product(first, second):
            own, other = ([x for x in y.loads.values() if wide_axes(x.shape) == y.axes] for y in (a, b))
            yield from filter(None, (_paired(a, x, b, y) for x, y in itertools.product(own, other)))

    def _leaves_and_returns(self, region: CandidateRegion) -> bool:
        """Whether a path leaves the region and returns through other work. Each other region counts as one node."""
        inside, graph = {piece.node for piece in region.pieces}, self.state.nx
        results = {array for node in inside for array in graph.succ[node]}
        pending = [x for array in results for x in graph.succ[array] if x not in inside]
        seen = set(pending)
        while pending:
            node = pending.pop()
            partners = (piece.node for piece in self.regions[node].pieces) if node in self.regions else ()
            for later in (*graph.succ[node], *partners):
                if later in inside:
                    return True
                if later not in seen:
                    seen.add(later)
                    pending.append(later)
        return False


def _paired(first: Piece, one: Arranged, second: Piece, other: Arranged) -> Pairs | None:
    """The pairs of axes of two operands that hold the same elements in the same directions. Otherwise None."""
    axis_map = between(one, other)
    if axis_map is None or any(origin and origin.is_reversed for origin in axis_map):
        return None
    return [((first, origin.axis), (second, axis)) for axis, origin in enumerate(axis_map) if origin]


def _is_consistent(pairs: Pairs) -> bool:
    """Whether the pairs identify no two axes of the same piece."""
    same = UnionFind()
    for pair in pairs:
        same.union(*pair)
    return all(len({piece for piece, _ in axes}) == len(axes) for axes in same.to_sets())
