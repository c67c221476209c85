"""Turns a region of pieces, whose axes have been matched, into the stages and operands of one Fused node."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from dace.sdfg.nodes import AccessNode
from networkx.utils import UnionFind

from ...ir.formulas import Leaf, Load, Position, integer
from ...ir.stages import Stage, shared_axes
from ...nodes.arrangement import Arranged
from ...nodes.formula_property import rewritten
from ...nodes.fused import Fused, overwritten_inputs
from ...planning.extents import Extent, estimate, is_fixed
from ...sdfg.operand import Operand
from ..assignments import connect, end_of, load_key
from ..axis_maps import AxisOrigin, remapped
from ..dataflow import Flow
from .pieces import Piece

_MOST_STAGES, _MOST_AXES = 32, 24

MergedAxis = tuple[Piece, int]
Pairs = list[tuple[MergedAxis, MergedAxis]]


@dataclass(eq=False)
class CandidateRegion:
    """Pieces that are to become one Fused node, with the axes that they share."""

    pieces: list[Piece]  # They are in the order of the graph.
    pairs: Pairs  # Each pair of axes becomes one axis of the node.


class MergedRegion:
    """The shape, stages and operands of the Fused node that a region would become."""

    def __init__(self, flow: Flow, region: CandidateRegion) -> None:
        self.flow, self.pieces = flow, region.pieces
        same = UnionFind()
        for pair in region.pairs:
            same.union(*pair)
        numbers: dict[MergedAxis, int] = {}
        self.axes = {x: {a: numbers.setdefault(same[x, a], len(numbers)) for a in x.axes} for x in self.pieces}
        self.shape: tuple[Extent, ...] = tuple(piece.shape[axis] for piece, axis in numbers)
        self.is_consistent = all(len({*own.values()}) == len(own) for own in self.axes.values())
        self._names = {end_of(piece.store): f"_s{position}" for position, piece in enumerate(self.pieces)}
        self.inputs: dict[str, Arranged] = {}
        self._connectors: dict[Hashable, str] = {}
        self.stages = [self._stage(piece) for piece in self.pieces if self.is_consistent]

    @property
    def outputs(self) -> dict[str, Arranged]:
        """The results that must be stored, because something outside the region may read them."""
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
        """The reason why the pieces cannot be one node, or None if they can."""
        if not self.is_consistent:
            return "one result is read along different axes"
        if len(self.stages) > _MOST_STAGES or len(self.shape) > _MOST_AXES:
            return f"a Fused node has at most {_MOST_STAGES} stages and {_MOST_AXES} axes"
        if not shared_axes(self.stages):
            return "no loop could run both, since a whole reduction must end first"
        outputs = self.outputs
        pairs = itertools.combinations((store.operand for store in outputs.values()), 2)
        collide = any(a.may_overlap(b) and not _interleave(a, b) for a, b in pairs)
        if collide or overwritten_inputs(self.stages, self.inputs.values(), outputs):
            return "one node would overwrite what the other reads or writes"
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
        """Arrange an operand of a piece along the node's axes. A gather's table keeps its leading axes."""
        leading = len(arranged.shape) - len(piece.shape)
        origins = {shared: AxisOrigin(leading + own) for own, shared in self.axes[piece].items()}
        return remapped(arranged, (*map(AxisOrigin, range(leading)), *map(origins.get, range(len(self.shape)))))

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
                name = self._connectors.setdefault(load_key(load), f"_x{len(self._connectors)}")
                self.inputs[name] = load
            return Load(name, old.dtype)

        kept, reduced = (tuple(sorted(axes[a] for a in axes if (a in piece.reduced) == x)) for x in (False, True))
        name, dtype = self._names[end_of(piece.store)], piece.store.operand.dtype
        indices = tuple(leaf(Load(key, piece.loads[key].operand.dtype)) for key in piece.indices)
        return Stage(
            name,
            rewritten(piece.formula, leaf),
            kept,
            piece.reducer,
            reduced,
            dtype,
            indices,
            tuple(axes[a] for a in piece.scanned),
        )


def _interleave(first: Operand, second: Operand) -> bool:
    """Whether two operands alternate along an axis of one array, as `x[::2]` and `x[1::2]` do."""
    axes = zip(first.steps, second.steps, first.starts, second.starts)
    return first.data == second.data and any(
        step == other and is_fixed(step) and is_fixed(a - b) and (a - b) % step for step, other, a, b in axes
    )
