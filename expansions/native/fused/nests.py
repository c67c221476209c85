"""Groups a Fused node's statements into loops, orders the loops, and chooses the axes to vectorise.

Statements share a loop unless one needs the finished result of a reduction along its axis. For example,
`x / x.sum(1, keepdims=True)` has one loop over the rows, with a loop for the sum and a loop for the division inside it.
For each group of loops, a cost model then compares vectorising each of its axes with vectorising none of them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from libnodes.extend.extents import estimate

from ...shared.regions import RegionTensor
from .statements import Statement, StatementRegion

_TINY, _SMALL = 4, 16  # An axis up to _TINY is always innermost, and an axis up to _SMALL may be unrolled.
_MOST_UNROLLED, _MOST_UNROLLED_OPERATIONS = 32, 1000
_MOST_PACKED = 4096  # Elements for each lane.

# The cost model counts the operations of one vector, or of one scalar.
_LANES, _TYPICAL_TILE = 8, 256
_LOOP_COST, _FOLD_COST = 10, 40  # For each tile.
# The costs of a vector whose lanes are loaded one by one, at a near and a far stride.
_NEAR_STRIDE, _NEAR_COST, _FAR_COST = 32, 6, 24


@dataclass(eq=False)
class AxisLoop:
    """A loop of the nest. A `tiles` loop steps through an axis by tiles; `lanes` loops inside it cover one tile."""

    axis: int
    kind: Literal["plain", "unrolled", "tiles", "lanes"]
    body: list[Item]
    #: The inputs whose tiles are first copied, to make their lanes contiguous.
    packed: dict[str, RegionTensor] = field(default_factory=dict)


Item: TypeAlias = AxisLoop | Statement
Path: TypeAlias = tuple[AxisLoop, ...]


@dataclass(eq=False)
class _Group:
    """Statements that can share the loops over these axes, in any order."""

    axes: frozenset[int]
    body: list[_Group | Statement]


def nest_of(region: StatementRegion) -> list[Item]:
    return _Planner(region).unvectorised(_grouped(region, region.statements, frozenset()))


def walk(body: Sequence[Item], path: Path = ()) -> Iterator[tuple[Statement, Path]]:
    """Yield each statement, with the loops around it."""
    for item in body:
        yield from walk(item.body, (*path, item)) if isinstance(item, AxisLoop) else [(item, path)]


def _grouped(
    region: StatementRegion, statements: Sequence[Statement], bound: frozenset[int]
) -> list[_Group | Statement]:
    """Group the statements greedily, inside the loops over the axes `bound`.

    A statement joins a group if its inputs are ready, and it shares a loop with all members.
    """

    def loops_of(statement: Statement) -> frozenset[int]:
        left = statement.axes - bound
        return frozenset(axis for axis in left if not region.is_at_most(axis, _TINY)) or left

    body, pending = list[_Group | Statement](), list(statements)
    while pending:
        ready = [x for x in pending if not any(need in pending for need in x.needs)]
        members = [next((x for x in ready if not loops_of(x)), ready[0])]
        axes = loops_of(members[0])
        for other in pending:
            awaited = {axis for need in other.needs if need in members for axis in need.reduced}
            is_ready = all(need in members or need not in pending for need in other.needs)
            if other not in members and is_ready and (shared := axes & loops_of(other) - awaited):
                members, axes = [*members, other], shared
        pending = [x for x in pending if x not in members]
        body.append(_Group(axes, _grouped(region, members, bound | axes)) if axes else members[0])
    return body


def _statements_in(item: _Group | Statement) -> list[Statement]:
    return [x for inner in item.body for x in _statements_in(inner)] if isinstance(item, _Group) else [item]


class _Planner:
    def __init__(self, region: StatementRegion) -> None:
        self.region = region

    def unvectorised(self, body: Sequence[_Group | Statement]) -> list[Item]:
        """Plan statements for which no vector axis has been chosen yet, taking the cheapest nest for each group."""
        return [min(self._choices(x), key=self._cost) if isinstance(x, _Group) else x for x in body]

    def _choices(self, group: _Group) -> Iterator[Item]:
        order = self._ordered(group)
        for axis in reversed(order):
            if not self.region.is_at_most(axis, _TINY):
                yield self._vectorised(group, order, axis)
        yield self._nested(order, "plain", self.unvectorised(group.body))[0]

    def _ordered(self, group: _Group) -> list[int]:
        """Order the axes: those without a carried dependence first, then by falling stride in the largest operand."""
        statements = _statements_in(group)
        tensors = [tensor for x in statements for tensor in self.region.tensors_of(x).values()]

        def key(axis: int) -> tuple[bool, int, int]:
            having = (tensor.strides for tensor in tensors if axis in tensor.strides)
            steps = [(self.region.size(strides), abs(estimate(strides[axis]))) for strides in having]
            return any(axis in x.carried for x in statements), -max(steps, default=(0, 0))[1], axis

        return sorted(group.axes, key=key)

    def _vectorised(self, group: _Group, order: list[int], axis: int) -> Item:
        """Vectorise along `axis`.

        The tile loop goes as far inside as it can, but outside loops that reuse a packed tile.
        """
        statements, region = _statements_in(group), self.region
        carried = {other for statement in statements for other in statement.carried}
        outer = [x for x in order if x != axis and not region.is_at_most(x, _SMALL)]
        outer = [x for x in outer if axis in carried or x not in carried]
        for statement in statements:
            for tensor in self._packable(statement, axis).values():
                if _gains_by_packing(tensor, axis, {*tensor.strides} - {*order}):
                    outer = [other for other in outer if other in tensor.strides]
        inner = [other for other in order if other != axis and other not in outer]
        inner.sort(key=lambda other: region.is_at_most(other, _SMALL))
        body = self._in_lanes([_chain(inner, group.body)] if inner else group.body, axis)
        return self._nested(outer, "plain", [AxisLoop(axis, "tiles", body, dict(self._packed(body, axis)))])[0]

    def _packable(self, statement: Statement, axis: int) -> dict[str, RegionTensor]:
        inputs = {name: self.region.inputs[name] for name in statement.loads if name in self.region.inputs}
        return {name: tensor for name, tensor in inputs.items() if axis in tensor.strides and not tensor.indexed}

    def _packed(self, body: Sequence[Item], axis: int) -> Iterator[tuple[str, RegionTensor]]:
        """Yield the inputs to pack: those whose tiles are read many times, or could not be loaded as vectors."""
        for statement, path in walk(body):
            inside = {loop.axis for loop in path if loop.kind != "lanes"}
            for name, tensor in self._packable(statement, axis).items():
                own, is_reused = inside & {*tensor.strides}, self.region.size(inside - {*tensor.strides}) > _TINY
                is_interleaved = any(x.kind == "unrolled" and self._interleaves(tensor, axis, x.axis) for x in path)
                fits = self.region.size(own) <= _MOST_PACKED
                if (is_reused or is_interleaved) and fits and _gains_by_packing(tensor, axis, own):
                    yield name, tensor

    def _in_lanes(self, body: Sequence[_Group | Statement], axis: int) -> list[Item]:
        """Put the loops over the lanes of `axis` innermost.

        Neighbouring statements and short loops share one such loop, so that their values stay in registers.
        """
        found: list[Item] = []
        for (is_short, _), items in itertools.groupby(body, lambda x: (self._is_short(x, axis), _scans(x, axis))):
            if is_short:
                found.append(AxisLoop(axis, "lanes", self._unrolled(list(items))))
                continue
            for group in items:
                assert isinstance(group, _Group)
                first, *rest = self._ordered(group)
                inner = [_chain(rest, group.body)] if rest else group.body
                found.append(AxisLoop(first, "plain", self._in_lanes(inner, axis)))
        return found

    def _unrolled(self, body: Sequence[_Group | Statement]) -> list[Item]:
        return [
            self._nested(self._ordered(x), "unrolled", self._unrolled(x.body))[0] if isinstance(x, _Group) else x
            for x in body
        ]

    def _interleaves(self, tensor: RegionTensor, lanes: int, axis: int) -> bool:
        """Whether unrolling that axis makes a group of accesses too large for the compiler to shuffle into vectors."""
        return tensor.strides.get(lanes, 1) != 1 and axis in tensor.strides and not self.region.is_at_most(axis, _TINY)

    def _is_short(self, item: _Group | Statement, lanes: int) -> bool:
        """Whether an item is small enough to unroll completely inside a loop over the lanes of the axis `lanes`."""

        def copies(item: _Group | Statement) -> float:
            if not isinstance(item, _Group):
                return 1
            is_small = all(self.region.is_at_most(axis, _SMALL) for axis in item.axes)
            stores = (self.region.outputs.get(x.stage.name) for x in _statements_in(item) if x.kind != "accumulate")
            if not is_small or any(self._interleaves(x, lanes, axis) for x in stores if x for axis in item.axes):
                return math.inf
            return self.region.size(item.axes) * max(map(copies, item.body))

        operations = sum(statement.cost for statement in _statements_in(item))
        count = copies(item)
        return count == 1 or (count <= _MOST_UNROLLED and count * operations <= _MOST_UNROLLED_OPERATIONS)

    @staticmethod
    def _nested(axes: Sequence[int], kind: Literal["plain", "unrolled"], body: list[Item]) -> list[Item]:
        for axis in reversed(axes):
            body = [AxisLoop(axis, kind, body)]
        return body

    def _cost(self, item: Item) -> float:
        return sum(self._cost_of(statement, path) for statement, path in walk([item]))

    def _cost_of(self, statement: Statement, path: Path) -> float:
        """Estimate the operations that a statement takes over all its points, when it runs inside these loops."""
        points, tensors = self.region.size(statement.axes), self.region.tensors_of(statement)
        if (tiles := next((loop for loop in path if loop.kind == "tiles"), None)) is None:
            return points * (statement.cost + len(tensors) + 2 * bool(statement.carried))
        if tiles.axis in statement.stage.scanned:
            return points * (statement.cost + len(tensors))
        extent = self.region.size([tiles.axis])
        steps = [abs(estimate(x.strides.get(tiles.axis, 0))) for name, x in tensors.items() if name not in tiles.packed]
        moves = len(tensors) + sum(0.0 if x <= 1 else _NEAR_COST if x <= _NEAR_STRIDE else _FAR_COST for x in steps)
        unrolled = self.region.size(loop.axis for loop in path if loop.kind == "unrolled")
        if statement.stage.indices and tiles.axis not in self.region.inputs[statement.loads[0]].strides:
            moves += _FAR_COST
        for name in tensors.keys() & tiles.packed.keys():
            moves += _NEAR_COST * self.region.size(tensors[name].strides) / points
        each_tile = _LOOP_COST / unrolled + _FOLD_COST * (tiles.axis in statement.reduced)
        vectors = extent // _LANES + extent % _LANES / 2
        return points / extent * (vectors * (statement.cost + moves) + -(-extent // _TYPICAL_TILE) * each_tile)


def _scans(item: _Group | Statement, axis: int) -> bool:
    """Whether the item scans along the axis. A scan cannot be vectorised, so it gets a loop of its own."""
    return any(axis in statement.stage.scanned for statement in _statements_in(item))


def _chain(axes: Sequence[int], body: list[_Group | Statement]) -> _Group:
    """Return a group for each axis, one inside the other."""
    return _Group(frozenset(axes[:1]), [_chain(axes[1:], body)] if axes[1:] else body)


def _gains_by_packing(tensor: RegionTensor, axis: int, inner_axes: set[int]) -> bool:
    """Whether packing helps. It does not for a single run that is already contiguous."""
    return tensor.strides[axis] != 1 or bool(inner_axes)
