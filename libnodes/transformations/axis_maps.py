"""Maps one node's axes to another's, where both go through the same elements in different orders or directions.

If one node writes `t` and the next reads `t.T[::-1]`, the map from the writer's axes to the reader's is `(AxisOrigin(1,
is_reversed=True), AxisOrigin(0))`. `between` finds such a map. `remapped` applies it to the writer's other operands, so
that the reader can use them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ..ir.formulas import Formula, Position, integer, same_type
from ..nodes.arrangement import Arranged, Arrangement
from ..planning.contraction import Shape
from ..planning.extents import same


class AxisOrigin(NamedTuple):
    """The old axis that a new one runs along."""

    axis: int
    is_reversed: bool = False


AxisMap: TypeAlias = tuple[AxisOrigin | None, ...]  # The origin of each new axis. None stands for an axis of extent 1.


def between(old: Arranged, new: Arranged) -> AxisMap | None:
    """The axis map from one operand to another, or None unless both hold exactly the same elements, once each."""
    if old.operand.data != new.operand.data:
        return None
    first, second = old.layout_in_array, new.layout_in_array
    unused, offset = wide_axes(first.shape), first.offset
    axis_map: list[AxisOrigin | None] = []
    for extent, stride in zip(second.shape, second.strides):
        candidates = (AxisOrigin(axis, x) for axis in unused for x in (False, True) if same(first.shape[axis], extent))
        origin = next(
            (x for x in candidates if same(first.strides[x.axis], -stride if x.is_reversed else stride)), None
        )
        if origin:
            unused.remove(origin.axis)
            offset -= stride * (extent - 1) if origin.is_reversed else 0
        elif extent != 1:
            return None
        axis_map.append(origin)
    return tuple(axis_map) if not unused and same(offset, second.offset) else None


def remapped(arranged: Arranged, axis_map: AxisMap) -> Arranged:
    """The same operand, arranged along the new axes. It may broadcast along any of the old ones."""
    layout, old = arranged.layout, arranged.arrangement
    origins = [x if x and layout.shape[x.axis] != 1 else None for x in axis_map]
    if old.window:
        backwards = (x.axis for x in origins if x and x.is_reversed)
        offset = layout.offset + sum(layout.strides[axis] * (layout.shape[axis] - 1) for axis in backwards)
        strides = [(-1 if x.is_reversed else 1) * layout.strides[x.axis] if x else 0 for x in origins]
        new = Arrangement.through(offset, [layout.shape[x.axis] if x else 1 for x in origins], strides)
    else:
        stored = [AxisOrigin(axis or 0, own in old.flipped) for axis, own in zip(arranged.axes, old.axes)]
        new = along(
            [x and AxisOrigin(stored[x.axis].axis, stored[x.axis].is_reversed != x.is_reversed) for x in origins],
            arranged.operand.shape,
        )
    return Arranged(arranged.operand, replace(new, conjugate=old.conjugate))


def along(origins: Sequence[AxisOrigin | None], shape: Shape) -> Arrangement:
    """The arrangement whose axes run along these axes of a memlet of this shape."""
    wide = sorted(origin.axis for origin in origins if origin)
    stored = dict(zip(wide, wide if len(origins) == len(shape) else range(len(wide))))
    units = tuple(axis for axis in range(len(origins)) if axis not in stored.values())
    spare = iter(units)
    axes = tuple(stored[origin.axis] if origin else next(spare) for origin in origins)
    return Arrangement(axes, tuple(sorted(stored[x.axis] for x in origins if x and x.is_reversed)), units=units)


def with_rank(arranged: Arranged, rank: int) -> Arranged:
    """An operand with leading axes of extent 1 added or left out, as in broadcasting."""
    spare = len(arranged.shape) - rank
    if not spare:
        return arranged
    return remapped(arranged, tuple(AxisOrigin(x) if x >= 0 else None for x in range(spare, spare + rank)))


def remapped_position(position: Position, axis_map: AxisMap, shape: Shape) -> Formula:
    """A position along an old axis, as a formula of the new axes. `shape` has the old extents."""
    for axis, origin in enumerate(axis_map):
        if origin and origin.axis == position.axis:
            last = integer(shape[position.axis] - 1)
            return same_type("subtract", last, Position(axis)) if origin.is_reversed else Position(axis)
    return integer(0)


def wide_axes(shape: Shape) -> list[int]:
    """The axes whose extent is not 1."""
    return [axis for axis, extent in enumerate(shape) if extent != 1]
