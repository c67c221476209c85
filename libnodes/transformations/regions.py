"""Merges reductions and the elementwise work around them into Fused nodes."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dace
from dace.sdfg.nodes import AccessNode
from dace.transformation.pass_pipeline import Modifies, Pass
from networkx.utils import UnionFind

from ..ir.formulas import Leaf, Load, Position, integer
from ..ir.stages import Stage, shared_axes
from ..nodes.arrangement import Arranged
from ..nodes.formula_property import rewritten
from ..nodes.fused import Fused, overwritten_inputs
from ..nodes.reduce import Reduce
from ..planning.extents import Extent, estimate
from .assignments import connect, end_of, identity
from .dataflow import Flow
from .fusion import fuse
from .maps import lift_maps
from .pieces import Piece, piece_of
from .turns import Origin, between, turned, wide_axes

_MOST_STAGES, _MOST_AXES = 32, 24
_MOST_SIBLINGS = 4  # The earlier readers of an array with which a node tries to share a pass.
_LEAST_POINTS = 1 << 15  # Of a region without a reduction. Smaller arrays stay in the cache anyway.

_Axis = tuple[Piece, int]
_Pairs = list[tuple[_Axis, _Axis]]


def fuse_regions(sdfg: dace.SDFG) -> int:
    """Return how many nodes that saves."""
    return sum(_Regions(flow).merge() for flow in Flow.all_of(sdfg))


class FuseReductions(Pass):
    """Does what FuseElementwise does, and then merges the reductions and formulas on the host into Fused nodes."""

    def modifies(self) -> Modifies:
        return Modifies.Nodes | Modifies.Memlets | Modifies.Descriptors

    def should_reapply(self, modified: Modifies) -> bool:
        return bool(modified & Modifies.Nodes)

    def apply_pass(self, sdfg: dace.SDFG, pipeline_results: Mapping[str, Any]) -> int | None:
        return lift_maps(sdfg) + fuse(sdfg) + fuse_regions(sdfg) or None


@dataclass(eq=False)
class _Region:
    pieces: list[Piece]  # In the order of the graph.
    pairs: _Pairs  # The axes that are one.


class _Merged:
    """A region as the contents of a Fused node."""

    def __init__(self, flow: Flow, region: _Region) -> None:
        self.flow, self.pieces = flow, region.pieces
        same = UnionFind()
        for pair in region.pairs:
            same.union(*pair)
        numbers: dict[_Axis, int] = {}
        self.axes = {x: {a: numbers.setdefault(same[x, a], len(numbers)) for a in x.axes} for x in self.pieces}
        self.shape: tuple[Extent, ...] = tuple(piece.shape[axis] for piece, axis in numbers)
        self.is_consistent = all(len({*own.values()}) == len(own) for own in self.axes.values())
        self._names = {end_of(piece.store): f"_s{position}" for position, piece in enumerate(self.pieces)}
        self.inputs: dict[str, Arranged] = {}
        self._connectors: dict[Hashable, str] = {}
        self.stages = [self._stage(piece) for piece in self.pieces if self.is_consistent]

    @property
    def outputs(self) -> dict[str, Arranged]:
        nodes, flow = {piece.node for piece in self.pieces}, self.flow

        def is_stored(array: AccessNode) -> bool:
            readers = set(flow.state.successors(array))
            return not (readers and readers <= nodes and flow.is_link(array))

        return {
            self._names[end_of(x.store)]: self._along(x, x.store) for x in self.pieces if is_stored(end_of(x.store))
        }

    def size(self, stage: Stage) -> int:
        return math.prod(estimate(self.shape[axis]) for axis in stage.looped)

    def fault(self) -> str | None:
        """Why the pieces cannot be one node."""
        if not self.is_consistent:
            return "one result is read along different axes"
        if len(self.stages) > _MOST_STAGES or len(self.shape) > _MOST_AXES:
            return f"a Fused node has at most {_MOST_STAGES} stages and {_MOST_AXES} axes"
        if not shared_axes(self.stages):
            return "no loop could run both, since a whole reduction must end first"
        outputs = self.outputs
        pairs = itertools.combinations((store.operand for store in outputs.values()), 2)
        if overwritten_inputs(self.stages, self.inputs.values(), outputs) or any(a.may_overlap(b) for a, b in pairs):
            return "one would overwrite what the other reads or writes"
        return None

    def add_node(self) -> None:
        outputs, state = self.outputs, self.flow.state
        first = next((piece.node for piece in self.pieces if piece.reducer), self.pieces[-1].node)
        node = Fused(first.name, self.shape, self.stages, outputs)
        node.is_checked = all(piece.node.is_checked for piece in self.pieces)
        node.not_fused = [text for piece in self.pieces for text in piece.node.not_fused]
        state.add_node(node)
        node.debuginfo = first.debuginfo
        for connector, arranged in {**self.inputs, **outputs}.items():
            connect(node, connector, arranged)
        self.flow.remove([piece.node for piece in self.pieces])

    def _along(self, piece: Piece, arranged: Arranged) -> Arranged:
        leading = len(arranged.shape) - len(piece.shape)
        origins = {shared: Origin(leading + own) for own, shared in self.axes[piece].items()}
        return turned(arranged, (*map(Origin, range(leading)), *map(origins.get, range(len(self.shape)))))

    def _stage(self, piece: Piece) -> Stage:
        axes = self.axes[piece]

        def leaf(old: Leaf) -> Any:
            if isinstance(old, Position):
                return Position(axes[old.axis]) if old.axis in axes else integer(0)
            if not isinstance(old, Load):
                return old
            name: str | None
            if piece.table and old.source not in piece.loads:
                name = self._connectors.setdefault(piece, f"_x{len(self._connectors)}")
                self.inputs[name] = self._along(piece, piece.table)
            elif (name := self._names.get(end_of(piece.loads[old.source]))) is None:
                load = self._along(piece, piece.loads[old.source])
                name = self._connectors.setdefault(identity(load), f"_x{len(self._connectors)}")
                self.inputs[name] = load
            return Load(name, old.dtype)

        kept, reduced = (tuple(sorted(axes[a] for a in axes if (a in piece.reduced) == x)) for x in (False, True))
        name, dtype = self._names[end_of(piece.store)], piece.store.operand.dtype
        indices = tuple(leaf(Load(key, piece.loads[key].operand.dtype)) for key in piece.indices)
        return Stage(name, rewritten(piece.formula, leaf), kept, piece.reducer, reduced, dtype, indices)


class _Regions:
    """Each node in turn joins the regions that write what it reads, and those that read the same."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.state = flow, flow.state
        self.order = {node: position for position, node in enumerate(flow.in_order())}
        self.found = {node: piece for node in self.order if (piece := piece_of(flow, node)) is not None}
        self.pieces = {node: piece for node, piece in self.found.items() if isinstance(piece, Piece)}
        self.regions = {node: _Region([piece], []) for node, piece in self.pieces.items()}
        self.reasons: dict[tuple[Any, Any], str] = {}

    def merge(self) -> int:
        readers: dict[str, list[Piece]] = collections.defaultdict(list)
        for node, found in self.found.items():
            writers = [x for array in self.state.predecessors(node) for x in self.state.predecessors(array)]
            for writer in sorted({x for x in writers if x in self.found}, key=self._largest_first):
                obstacles = [x for x in (self.found[writer], found) if isinstance(x, str)]
                if reason := obstacles[0] if obstacles else self._join(self.pieces[writer], self.pieces[node]):
                    self.reasons[writer, node] = reason
            if isinstance(found, Piece) and self._is_free(found):
                for name in dict.fromkeys(
                    x.operand.data for x in found.loads.values() if wide_axes(x.shape) == found.axes
                ):
                    for sibling in readers[name][-_MOST_SIBLINGS:]:
                        self._join_siblings(sibling, found)
                    readers[name].append(found)
        self._note_reasons()
        merged = [_Merged(self.flow, region) for region in dict.fromkeys(self.regions.values()) if region.pieces[1:]]
        kept = [x for x in merged if any(y.reducer or x.size(y) >= _LEAST_POINTS for y in x.stages)]
        for region in kept:
            region.add_node()
        return sum(len(region.pieces) - 1 for region in kept)

    def _largest_first(self, node: Any) -> tuple[int, int]:
        piece = self.pieces.get(node)
        return -estimate(math.prod(piece.store.shape)) if piece else 0, self.order[node]

    def _note_reasons(self) -> None:
        for (writer, node), reason in self.reasons.items():
            is_joined = writer in self.regions and self.regions[writer] is self.regions.get(node)
            has_reduction = any(isinstance(x, Reduce) for x in (writer, node))
            if (
                has_reduction
                and not is_joined
                and (text := f"not fused with {writer.name}: {reason}") not in node.not_fused
            ):
                node.not_fused = [*node.not_fused, text]

    def _is_free(self, piece: Piece) -> bool:
        """Whether it may be fused at all: a product only once a large factor of it is."""
        return not piece.must_fuse or len(self.regions[piece.node].pieces) > 1

    def _join(self, writer: Piece, reader: Piece) -> str | None:
        """The reason, if they are not in one region afterwards."""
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

    def _reads_rows_again(self, first: _Region, second: _Region) -> bool:
        """Whether the second goes through as many points as the first has reduced, of an array that both touch."""

        def touched(region: _Region) -> set[str]:
            return {
                x.operand.data for y in region.pieces for x in (*y.loads.values(), y.store) if wide_axes(x.shape)[1:]
            }

        def sizes(pieces: Iterable[Piece]) -> set[int]:
            return {estimate(math.prod(piece.shape)) for piece in pieces}

        is_alike = sizes(x for x in first.pieces if x.reducer) & sizes(second.pieces)
        return bool(is_alike and touched(first) & touched(second))

    def _join_siblings(self, earlier: Piece, later: Piece) -> None:
        first, second = self.regions[earlier.node], self.regions[later.node]
        for pairs in self._same_reads([earlier], [later]) if first is not second else ():
            if len(pairs) == len(earlier.axes) == len(later.axes):
                self._unite(first, second, pairs)
                return

    def _unite(self, first: _Region, second: _Region, required: _Pairs) -> str | None:
        if (links := self._links(first, second)) is None:
            return "its result is read in part, in reverse or in another shape"
        pieces = sorted([*first.pieces, *second.pieces], key=lambda piece: self.order[piece.node])
        region = _Region(pieces, [*first.pairs, *second.pairs, *links, *required])
        for pairs in self._same_reads(first.pieces, second.pieces):
            if _is_consistent([*region.pairs, *pairs]):
                region.pairs += pairs
        if fault := _Merged(self.flow, region).fault():
            return fault
        if self._leaves_and_returns(region):
            return "other work must come between them"
        self.regions.update({piece.node: region for piece in pieces})
        return None

    def _links(self, first: _Region, second: _Region) -> _Pairs | None:
        """The axes that the arrays between two regions make one. None if one is not read as it is written."""
        pairs: _Pairs = []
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
    def _same_reads(first: Sequence[Piece], second: Sequence[Piece]) -> Iterator[_Pairs]:
        """For each array that a piece of each reads at every one of its points, the axes that this makes one."""
        for a, b in itertools.product(first, second):
            own, other = ([x for x in y.loads.values() if wide_axes(x.shape) == y.axes] for y in (a, b))
            yield from filter(None, (_paired(a, x, b, y) for x, y in itertools.product(own, other)))

    def _leaves_and_returns(self, region: _Region) -> bool:
        """Whether a path leads from it through other work back to it. Each other region counts as one node."""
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


def _paired(first: Piece, one: Arranged, second: Piece, other: Arranged) -> _Pairs | None:
    """None unless two operands hold the same elements, in the same direction along each axis."""
    turn = between(one, other)
    if turn is None or any(origin and origin.is_reversed for origin in turn):
        return None
    return [((first, origin.axis), (second, axis)) for axis, origin in enumerate(turn) if origin]


def _is_consistent(pairs: _Pairs) -> bool:
    """Whether no two axes of one piece become one."""
    same = UnionFind()
    for pair in pairs:
        same.union(*pair)
    return all(len({piece for piece, _ in axes}) == len(axes) for axes in same.to_sets())
