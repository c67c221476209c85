"""Index arithmetic for tracing an attention: each index is a linear function of the attention's axes.

For example, `{"j": 2, None: 1}` is the index `2 * j + 1`. The axis "j" runs over the keys, and "d" is the axis that the
first product sums over.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import sympy

from ....nodes.arrangement import Arranged, Arrangement
from ....planning.extents import Extent, estimate, is_fixed, plain, same
from ...axis_maps import between, wide_axes

Axis: TypeAlias = str
#: The coefficient of each axis. The key None has the constant.
Linear: TypeAlias = Mapping[Axis | None, Extent]

KEYS, DEPTH = "j", "d"


class SplitNeeded(Exception):
    """An axis must be split in two, as when the heads were reshaped or repeated. The trace then starts again."""

    def __init__(self, axis: Axis, inner: Extent) -> None:
        self.axis, self.inner = axis, inner


@dataclass
class AttentionAxes:
    """The axes that a trace has found so far, with their extents."""

    splits: Mapping[Axis, Extent]  # The extent of the inner part of each axis that is split.
    extents: dict[Axis, Extent] = field(default_factory=dict)

    def add(self, axis: Axis, extent: Extent) -> Linear:
        """Add an axis, or its two parts if it is split, and return the index along it."""
        if inner := self.splits.get(axis):
            return combined([(inner, self.add(f"{axis}0", _quotient(extent, inner))), (1, self.add(f"{axis}1", inner))])
        if extent == 1:
            return {}
        self.extents[axis] = extent
        return {axis: 1}

    def writing_point(self, store: Arranged, load: Arranged, index: Sequence[Linear]) -> list[Linear] | None:
        """The index at which `store` wrote what `load` reads at `index`. None unless it wrote all that is read."""
        if not load.window and (found := _in_whole_array(store, load, index)) is not None:
            return found
        return self._reshaped(store, address(load, index))

    def _reshaped(self, store: Arranged, read: Linear) -> list[Linear] | None:
        """Find the index into `store` of the address `read`, or None.

        The axes of the address must fill each axis of the store in turn, as the digits of a number do.
        """
        layout, pending = store.layout_in_array, {axis: stride for axis, stride in read.items() if axis}
        found: list[dict[Axis | None, Extent]] = [{} for _ in layout.shape]
        for own in sorted(wide_axes(layout.shape), key=lambda axis: estimate(layout.strides[axis])):
            filled: Extent = 1
            while not same(filled, layout.shape[own]):
                axis = next((x for x, stride in pending.items() if same(stride, filled * layout.strides[own])), None)
                if axis is None:
                    return None
                room = _quotient(layout.shape[own], filled)
                if _quotient(room, self.extents[axis]) is None:
                    if _quotient(self.extents[axis], room) is None or axis in (KEYS, DEPTH):
                        return None
                    raise SplitNeeded(axis, room)
                del pending[axis]
                found[own][axis], filled = filled, filled * self.extents[axis]
        return list(found) if not pending and same(read.get(None, 0), layout.offset) else None


def combined(terms: Iterable[tuple[Extent, Linear]]) -> Linear:
    """The sum of indices, each times its factor."""
    found: dict[Axis | None, Extent] = {}
    for factor, index in terms:
        for axis, coefficient in index.items():
            found[axis] = found.get(axis, 0) + factor * coefficient
    expanded = ((axis, x if is_fixed(x) else sympy.expand(x)) for axis, x in found.items())
    return {axis: plain(coefficient) for axis, coefficient in expanded if coefficient != 0}


def address(load: Arranged, index: Sequence[Linear]) -> Linear:
    """The offset within its container of the element that a load reads at `index`. An axis of extent 1 broadcasts."""
    layout = load.layout_in_array
    return combined([(layout.offset, {None: 1}), *((layout.strides[x], index[x]) for x in wide_axes(layout.shape))])


def _in_whole_array(store: Arranged, load: Arranged, index: Sequence[Linear]) -> list[Linear] | None:
    """The index at which a store of a whole array wrote what a slice reads. None for any other store."""
    operand = store.operand
    is_whole = all(x == 0 for x in operand.starts) and all(map(same, operand.shape, operand.descriptor.shape))
    axis_map = between(Arranged(operand, Arrangement.plain(operand.shape)), store) if is_whole else None
    if axis_map is None or any(origin and origin.is_reversed for origin in axis_map):
        return None
    read = load.operand
    along: list[Linear] = [{None: start} for start in read.starts]
    for own in wide_axes(load.shape):
        at, stored = index[own], load.axes[own] or 0
        if load.arrangement.axes[own] in load.arrangement.flipped:
            at = combined([(load.shape[own] - 1, {None: 1}), (-1, at)])
        along[stored] = combined([(1, along[stored]), (read.steps[stored], at)])
    return [combined([(1, along[origin.axis])]) if origin else {} for origin in axis_map]


def _quotient(whole: Extent, part: Extent) -> Extent | None:
    """`whole / part`, or None unless that is a whole number for all values of the symbols."""
    if is_fixed(whole) and is_fixed(part):
        return whole // part if part and whole % part == 0 else None
    found = sympy.cancel(sympy.sympify(whole) / part)
    is_whole = sympy.fraction(found)[1] == 1 and all(x.is_Integer for x in found.atoms(sympy.Number))
    return plain(found) if is_whole else None
