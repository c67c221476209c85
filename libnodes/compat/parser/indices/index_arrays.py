"""Reads and writes through arrays and lists of indices. DaCe neither wraps nor broadcasts them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
import sympy

from ....planning.contraction import Shape
from ....planning.extents import Extent, Requirement, equal
from ....sdfg.tasklets import literal
from ... import hooks
from ..core import formulas, sequences
from ..core.formulas import Point, as_term, code, computed
from ..core.program import Program, Value
from . import bounds, lengths, selections, slices

_BOOL, _INDEX = np.dtype(bool), np.dtype(np.int64)
_SCATTER = "libnodes_scatter"


@dataclass(frozen=True)
class Positions:
    """An array of places along one axis."""

    shape: Shape
    read: Callable[[Point, Sequence[Any]], str]  # Code for the element at these indices.
    source: Value | None = None  # The user's array, whose entries may be negative or out of bounds.
    may_repeat: bool = True


@dataclass(frozen=True)
class Places:
    """The elements that an index picks from an array."""

    array: Value
    entries: list[Positions | slices.Run | None]
    shape: Shape
    block: slice  # The axes of `shape` that the Positions span.

    def locate(self, point: Point) -> tuple[str, list[Any], str]:
        """Lines of code that find a point's element, its indices, and the condition that it exists."""
        lines, indices, conditions = [], [], []
        block, extents = point.indices[self.block], iter(self.array.shape)
        others = (index for index in point.indices if index not in block)
        for entry in self.entries:
            if entry is None:
                next(others)
            elif isinstance(entry, slices.Run):
                next(extents)
                steps = next(others) * entry.step
                indices.append(entry.last - steps if entry.flipped else entry.first + steps)
            else:
                at, size = f"__at{len(indices)}", code(next(extents))
                indices.append(at)
                lines.append(f"{at} = {entry.read(point, formulas.aligned(block, entry.shape))}\n")
                if entry.source:
                    lines.append(f"{at} = {at} + {size} if {at} < 0 else {at}\n")
                    conditions.append(f"0 <= {at} and {at} < {size}")
        return "".join(lines), indices, " and ".join(conditions) or "True"


def is_advanced(program: Program, entry: Any) -> bool:
    return isinstance(entry, list | Value) or program.is_array(entry)


def places(program: Program, array: Value, index: Any, is_written: bool = False) -> Places:
    """For an index as DaCe parsed it. The program raises here if an entry is out of bounds."""
    given = [getattr(x, "id", x) for x in selections.entries_in(index)]  # DaCe wraps None and `...` in a name.
    given = [selections.as_mask(program, x) if selections.is_mask(program, x) else x for x in given]
    widths = [x.ndim if _is_mask(x) else int(x is not None and x is not Ellipsis) for x in given]
    spare = slices.spare_axes(array.ndim, sum(widths), given)
    entries: list[Positions | slices.Run | None] = []
    advanced: list[int] = []
    for number, entry in enumerate(given if any(x is Ellipsis for x in given) else [*given, Ellipsis]):
        extents = array.shape[sum(x is not None for x in entries) :]
        if entry is None:
            entries.append(None)
        elif entry is Ellipsis:
            entries += [slices.Run(0, extent) for extent in extents[:spare]]
        elif isinstance(entry, tuple | slice):
            part = bounds.resolved_entry(program, slices.entry_of(program, entry), extents[0])
            entries.append(slices.run_of(program, part, extents[0]))
        else:
            advanced.append(number)
            is_mask = _is_mask(entry)
            shared = array if is_written else None
            entries += _masked(program, entry, extents) if is_mask else [_positions(program, entry, extents[0], shared)]
    block = formulas.common_shape(program, [x.shape for x in entries if isinstance(x, Positions)], IndexError)
    # Their axes go first if anything stands between two of them.
    is_together = advanced[-1] - advanced[0] < len(advanced)
    at = next(i for i, x in enumerate(entries) if isinstance(x, Positions)) if is_together else 0
    others = [1 if x is None else x.count for x in entries if not isinstance(x, Positions)]
    return Places(array, entries, (*others[:at], *block, *others[at:]), slice(at, at + len(block)))


def gather(program: Program, found: Places) -> Value:
    array = found.array

    def formula(point: Point) -> str:
        lines, indices, exists = found.locate(point)
        zero = literal(0, array.dtype)
        return zero if 0 in array.shape else f"{lines}{point.read(array, indices=indices)} if {exists} else {zero}"

    return computed(program, "gather", found.shape, array.dtype, formula)


def scatter(program: Program, found: Places, given: Any, *, is_uniform: bool = False, adds: bool = False) -> None:
    """With `is_uniform`, an element that is picked twice is known to get one value."""
    array = found.array
    term = _listed(program, given, array.dtype) if isinstance(given, list | tuple) else as_term(program, given)
    if isinstance(term, Value):
        formulas.require_broadcast(program, term.shape, found.shape)
        term = _apart(program, term, array)
    elif isinstance(term, int | float | complex):
        array.dtype.type(term)  # Raises if the type cannot hold it.
    may_repeat = all(x.may_repeat for x in found.entries if isinstance(x, Positions))
    is_ordered = adds or (may_repeat and not is_uniform and bool(getattr(term, "shape", ())))
    point = Point(len(found.shape))
    lines, indices, exists = found.locate(point)
    at = formulas.aligned(point.indices, getattr(term, "shape", ()))
    element, memlet = formulas.access("__y", array, indices)
    memlet.dynamic, memlet.wcr = True, "lambda a, b: a + b" if adds else None
    statement = f"{lines}if {exists}:\n    {element} = {point.read(term, array.dtype, at)}"
    if 0 not in array.shape:
        formulas.add_map(program, _SCATTER, found.shape, point, statement, memlet, is_ordered)


@hooks.hook("map fusion")
def _read_before_scatter(can_apply: Callable[..., bool], fusion: Any, state: Any, *args: Any, **kwargs: Any) -> bool:
    """DaCe would take a read and a write that may each reach any element for ones of the same element."""
    inside = state.scope_children()[fusion.second_map_entry]
    if any(isinstance(node, dace.nodes.Tasklet) and node.label == _SCATTER for node in inside):
        written = {edge.data.data for edge in state.out_edges(state.exit_node(fusion.second_map_entry))}
        if any(edge.data.data in written for edge in state.in_edges(state.entry_node(fusion.first_map_exit))):
            return False
    return can_apply(fusion, state, *args, **kwargs)


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Value) and entry.dtype == _BOOL


def _masked(program: Program, mask: Value, extents: Shape) -> list[Positions]:
    for sizes in zip(mask.shape, extents):
        program.require(Requirement(equal(*sizes), "a boolean index of size {} does not match {}", sizes, IndexError))
    flat = selections.flatnonzero(program, mask)

    def along(axis: int) -> Positions:
        def read(point: Point, at: Sequence[Any]) -> str:
            place = point.read(flat, indices=at)
            return selections.unravelled(place, mask.shape)[axis] if mask.ndim > 1 else place

        return Positions(flat.shape, read, may_repeat=False)

    return [along(axis) for axis in range(mask.ndim)]


def _positions(program: Program, entry: Any, extent: Extent, written: Value | None) -> Positions:
    if isinstance(entry, Positions):
        return entry
    if isinstance(entry, Value) or (isinstance(entry, str) and entry in program.sdfg.arrays):
        value = program.value(entry)
        if value.dtype.kind not in "iu":
            raise IndexError("arrays used as indices must be of integer or boolean type")
        _require_inside(program, value, extent)
        source = _apart(program, value, written) if written else value
        return Positions(source.shape, lambda point, at: point.read(source, _INDEX, at), source)
    items = np.array(entry, object)
    for at, item in np.ndenumerate(items):
        items[at] = _position(program, item, extent)
    return Positions(items.shape, lambda point, at: sequences.chosen(point, items, at, _INDEX))


def _position(program: Program, item: Any, extent: Extent) -> Extent:
    if isinstance(item, list | bool) or (isinstance(item, str) and item in program.sdfg.arrays):
        raise NotImplementedError("a list in an index can hold only integers, in rows of one length")
    if not isinstance(number := as_term(program, item), numbers.Integral | sympy.Expr):
        raise IndexError("arrays used as indices must be of integer or boolean type")
    return slices.run_of(program, bounds.resolved_entry(program, number, extent), extent).first


def _require_inside(program: Program, positions: Value, extent: Extent) -> None:
    def is_outside(point: Point) -> str:
        return f"__at = {point.read(positions, _INDEX)}\n__at < -{code(extent)} or __at >= {code(extent)}"

    if 0 not in positions.shape and bounds.may_raise(program):
        faults = computed(program, "outside", positions.shape, _BOOL, is_outside)
        outside = lengths.count_nonzero(program, faults, is_check=True)
        message = "{} indices are out of bounds for an axis with size {}"
        program.require(Requirement(equal(outside, 0), message, (outside, extent), IndexError))


def _apart(program: Program, value: Value, target: Value) -> Value:
    """A copy if writing the target may change it. Two arguments of one type may overlap."""
    roots = {program.root(value.name), program.root(target.name)}
    are_arguments = not any(program.sdfg.arrays[root].transient for root in roots)
    is_shared = len(roots) == 1 or (are_arguments and value.ndim and value.dtype == target.dtype)
    return computed(program, "copy", value.shape, value.dtype, lambda point: point.read(value)) if is_shared else value


def _listed(program: Program, given: Sequence[Any], dtype: np.dtype) -> Value:
    items = np.array(given, object)
    for at, item in np.ndenumerate(items):
        items[at] = as_term(program, item)
        if getattr(items[at], "shape", ()):
            raise NotImplementedError("a list that is assigned through an index can hold only numbers")
    return sequences.listed(program, items, dtype)
