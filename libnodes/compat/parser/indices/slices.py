"""Basic indexing by NumPy's rules. DaCe's refuses negative steps, drops every axis of extent 1 and does not clip."""

from __future__ import annotations

import ast
import numbers
from dataclasses import dataclass
from typing import Any

import dace
import sympy

from ....nodes.arrangement import Arrangement
from ....planning.extents import Extent, Requirement, all_of, at_least, is_fixed, plain, same
from ....sdfg.late_results import is_late
from ....sdfg.operand import canonical
from ..core.program import Program, Value


@dataclass(frozen=True)
class Run:
    """`count` indices of one axis, rising from `first`; an index that drops its axis has no count."""

    first: Extent
    count: Extent | None = None
    step: Extent = 1
    flipped: bool = False

    @property
    def last(self) -> Extent:
        return self.first if self.count is None else plain(self.first + (self.count - 1) * self.step)

    def mirrored(self, extent: Extent) -> Run:
        return Run(extent - 1 - self.last if self.count != 0 else 0, self.count, self.step, not self.flipped)


Selection = list[Run | None]  # None makes a new axis.


def select(program: Program, shape: tuple[Extent, ...], index: Any) -> Selection | None:
    """What an index, as DaCe parsed it, takes of each axis. None unless it is basic and leaves an array."""
    entries = entries_of(program, shape, index) or ()
    selection = [None if entry is None else run_of(program, entry, extent) for entry, extent in entries]
    return selection if any(run is None or run.count is not None for run in selection) else None


def entries_of(program: Program, shape: tuple[Extent, ...], index: Any) -> list[tuple[Any, Extent]] | None:
    """The parts of a basic index, with its ellipsis spelt out, each with the extent of its axis."""
    try:
        entries = [entry_of(program, entry) for entry in (index if isinstance(index, tuple) else (index,))]
    except LookupError:
        return None
    spare = spare_axes(len(shape), sum(entry is not None and entry is not Ellipsis for entry in entries), entries)
    at = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    entries[at : at + 1] = [slice(None)] * spare
    extents = iter(shape)
    return [(entry, 1 if entry is None else next(extents)) for entry in entries]


def spare_axes(rank: int, indexed: int, entries: list[Any]) -> int:
    """How many an ellipsis stands for."""
    if indexed > rank:
        raise IndexError(f"too many indices for an array with {rank} axes")
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    return rank - indexed


def is_read_alike(selection: Selection, subset: dace.subsets.Range, sdfg: dace.SDFG) -> bool:
    """Whether DaCe, which made `subset` of the same index, would give NumPy's view."""
    runs = [run for run in selection if run is not None]
    found = zip(subset.ranges, subset.size())
    return all(
        not run.flipped
        and run.count not in (0, 1)
        and same(run.first, canonical(bounds[0], sdfg))
        and same(1 if run.count is None else run.count, canonical(size, sdfg))
        for run, (bounds, size) in zip(runs, found)
    )


def is_written_alike(program: Program, shape: tuple[Extent, ...], index: Any) -> bool:
    """Whether DaCe, which neither reverses nor clips, would write the elements that NumPy does."""
    for entry, extent in entries_of(program, shape, index) or ():
        if not isinstance(entry, slice):
            _check_bounds(program, entry, extent)
        else:
            bounds = [bound for bound in (entry.start, entry.stop) if bound is not None and is_fixed(bound)]
            is_clipped = is_fixed(extent) and any(abs(bound) > extent for bound in bounds)
            is_clipped = is_clipped or (program.can_check(extent) and (is_late([extent]) or _is_literal(entry)))
            if is_clipped or entry.stop == 0 or sympy.sympify(entry.step or 1).is_negative:
                return False
    return True


def apply(program: Program, value: Value, selection: Selection) -> Value:
    """A view of what is stored, in rising order, with the rest of the selection in its arrangement."""
    stored: dict[int, Run] = {}
    picks: list[int | None] = []  # The stored axis behind each axis of the result.
    axes = iter(value.arrangement.axes)
    for run in selection:
        axis = None if run is None else next(axes)
        if run is not None and axis is not None:
            stored[axis] = run.mirrored(value.stored_shape[axis]) if axis in value.arrangement.flipped else run
        if run is None or run.count is not None:
            picks.append(axis)
    rising = iter(sorted(axis for axis in picks if axis is not None))
    layout = [None if axis is None else next(rising) for axis in picks]
    shape: tuple[Extent, ...] = tuple(1 if axis is None else stored[axis].count for axis in layout)
    base = program.stored(value.name)
    if len(stored) != len(shape) or None in layout or not all(map(same, shape, value.stored_shape)):
        strides = program.sdfg.arrays[value.name].strides
        ranges = [(run.first, run.last, run.step) for _, run in sorted(stored.items())]
        whole = dace.subsets.Range([(0, extent - 1, 1) for extent in shape])
        memlet = dace.Memlet(data=value.name, subset=dace.subsets.Range(ranges), other_subset=whole)
        base = program.view(value, shape, [1 if x is None else strides[x] * stored[x].step for x in layout], memlet)
    arrangement = Arrangement(
        axes=tuple(position if axis is None else layout.index(axis) for position, axis in enumerate(picks)),
        flipped=tuple(
            i for i, x in enumerate(layout) if x is not None and stored[x].flipped and shape[i] not in (0, 1)
        ),
        conjugate=value.arrangement.conjugate,
        units=base.arrangement.units,
    )
    return Value(base.name, base.stored_shape, base.dtype, arrangement)


def entry_of(program: Program, entry: Any) -> Any:
    """A slice, an extent, None or Ellipsis. Raises LookupError for an array or a list."""
    if isinstance(entry, ast.Name):
        entry = entry.id
    if isinstance(entry, slice):
        entry = (entry.start, entry.stop, entry.step)
    if isinstance(entry, tuple):
        return slice(*(entry_of(program, part) for part in entry))
    if isinstance(entry, str) and entry in program.sdfg.symbols:
        entry = dace.symbol(entry)
    if entry is None or entry is Ellipsis:
        return entry
    if isinstance(entry, numbers.Integral | sympy.Expr) and not isinstance(entry, bool):
        return entry if isinstance(entry, sympy.Basic) and not entry.is_Integer else int(entry)
    raise LookupError(entry)


def _check_bounds(program: Program, index: Any, extent: Extent) -> None:
    if is_fixed(index) and is_fixed(extent) and not -extent <= index < extent:
        raise IndexError(f"index {index} is out of bounds for an axis with size {extent}")
    if program.can_check(extent) and (is_fixed(index) or is_late([extent])):
        place = _from_start(program, index, extent)
        _require_inside(program, place, place, extent)


def _require_inside(program: Program, first: Extent, last: Extent, extent: Extent) -> None:
    is_inside = all_of([at_least(first, 0), at_least(extent - 1, last)])
    what, values = ("index {} is", (first,)) if same(first, last) else ("indices {} to {} are", (first, last))
    message = f"{what} out of bounds for an axis with size {{}}"
    program.require(Requirement(is_inside, message, (*values, extent), IndexError))


def _is_literal(entry: slice) -> bool:
    """Whether it has bounds, and they are numbers."""
    bounds = [bound for bound in (entry.start, entry.stop) if bound is not None]
    return bool(bounds) and all(map(is_fixed, bounds))


def _from_start(program: Program, position: Extent, extent: Extent) -> Extent:
    """The sign is read first: it may follow from what DaCe knows of a symbol, such as the range of its loop."""
    return plain(canonical(position, program.sdfg) + (extent if sympy.sympify(position).is_negative else 0))


def run_of(program: Program, entry: Any, extent: Extent) -> Run:
    if not isinstance(entry, slice):
        _check_bounds(program, entry, extent)
        return Run(_from_start(program, entry, extent))
    step = 1 if entry.step is None else entry.step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if all(part is None or is_fixed(part) for part in (entry.start, entry.stop, step, extent)):
        taken = range(extent)[entry]
        if len(taken) < 2:
            return Run(taken[0] if taken else 0, len(taken))
        return Run(min(taken[0], taken[-1]), len(taken), abs(step), step < 0)
    falls = int(bool(sympy.sympify(step).is_negative))
    step = canonical(step, program.sdfg)
    start, stop = (
        default if bound is None else _clipped(program, bound, extent, falls)
        for bound, default in zip((entry.start, entry.stop), (extent - 1, -1) if falls else (0, extent))
    )
    count = plain(sympy.ceiling(sympy.sympify(stop - start) / step))
    if is_fixed(count) and count <= 0:
        return Run(0, 0)
    if is_late([extent]) and entry.start is not None and entry.stop is not None:
        count = sympy.Max(0, count)
    run = Run(plain(start + (count - 1) * step), count, -step, True) if falls else Run(start, count, step)
    if is_fixed(count) and _is_literal(entry) and program.can_check(extent):
        _require_inside(program, run.first, run.last, extent)
    return run


def _clipped(program: Program, bound: Extent, extent: Extent, falls: int) -> Extent:
    """With a size that the caller gives it is left unclipped, or DaCe could not tell that two slices match."""
    place = _from_start(program, bound, extent)
    if is_fixed(extent) and is_fixed(place):
        return min(max(place, -falls), extent - falls)
    if not is_late([extent]) or (bound == 0 and not falls):
        return place
    return sympy.Max(place, -falls) if sympy.sympify(bound).is_negative else sympy.Min(place, extent - falls)
