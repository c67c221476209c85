"""Integers and slices in an index. Each is wrapped, clipped or checked, unless that is provably unnecessary."""

from __future__ import annotations

from typing import Any

from ..ir import formulas
from ..ir.builder import Builder, NeedsStep
from ..ir.formulas import integer, same_type, test
from ..ir.integers import LARGEST_EXTENT
from ..ir.memory import View, memory_order
from ..planning.extents import Extent, is_fixed
from .conversion import as_size

_ZERO_STEP = "slice step cannot be zero"
_FAR = 2**61  # A slice's bound is clamped to this, so that no difference overflows.


def position(builder: Builder, index: Extent, size: Extent, axis: int) -> Extent:
    """Check the index, and return it counted from the start."""
    facts = builder.facts
    is_natural, is_below = facts.proves(index), facts.proves(size - 1 - index)
    if is_natural and is_below:
        return index
    is_negative = not is_natural and facts.proves(-1 - index)
    wanted = [index + size] if is_negative else [index] * (not is_natural) + [size - 1 - index] * (not is_below)
    builder.needed_bounds += wanted
    inside = formulas.conjunction(builder.at_least(index, -size), builder.compare("less", index, size))
    builder.check(inside, IndexError, f"index {{}} is out of bounds for axis {axis} with size {{}}", index, size)
    if is_natural or is_negative:
        return index if is_natural else index + size
    wrapped = builder.symbol(_wrapped(index, size), 0, facts.interval(size)[1] - 1)
    facts.assume(size - 1 - wrapped)
    return wrapped


def _wrapped(index: Extent, size: Extent) -> formulas.Formula:
    from_the_end = same_type("add", integer(index), integer(size))
    return formulas.where(test("less", integer(index), integer(0)), from_the_end, integer(index))


def sliced(builder: Builder, view: View, axis: int, entry: slice) -> View:
    """Apply a slice along an axis, wrapping and clipping its bounds as Python does."""
    size = view.shape[axis]
    step = 1 if entry.step is None else as_size(builder, entry.step)
    if not is_fixed(step):
        return _with_varying_step(builder, view, axis, entry, step)
    if step == 0:
        raise ValueError(_ZERO_STEP)
    start, length = _span(builder, entry, size, step > 0)
    step = max(-_FAR, min(step, _FAR))
    return view.sliced(axis, start, builder.facts.quotient(length + abs(step) - 1, abs(step)), step)


def _span(builder: Builder, entry: slice, size: Extent, is_forward: bool) -> tuple[Extent, Extent]:
    """The first index of a slice, and the number of elements that it would have with a step of 1 or -1."""
    facts = builder.facts
    start, stop = (None if x is None else _bound(builder, x, size) for x in (entry.start, entry.stop))
    if is_forward:
        start = 0 if start is None else facts.larger(start, 0)
        return start, facts.larger((size if stop is None else facts.smaller(stop, size)) - start, 0)
    start = size - 1 if start is None else facts.smaller(start, size - 1)
    return start, facts.larger(start - (-1 if stop is None else facts.larger(stop, -1)), 0)


def _with_varying_step(builder: Builder, view: View, axis: int, entry: slice, step: Extent) -> View:
    """Apply a slice whose step, and perhaps its sign, is known only at run time."""
    # On any but the slowest axis, an unknown step would hide the memory order, which new arrays must inherit.
    is_slowest = axis == next((x for x in memory_order([view], view.ndim) if view.shape[x] != 1), axis)
    if not (builder.allows_varying_steps and is_slowest):
        raise NeedsStep("the step of a slice", integer(step))
    builder.check(builder.compare("not_equal", step, 0), ValueError, _ZERO_STEP)
    size, facts, is_forward = view.shape[axis], builder.facts, builder.at_least(step, 0)
    most = max(1, min(facts.interval(size)[1], LARGEST_EXTENT))
    limit = facts.larger(size, 1)  # A longer step picks the same elements, and might overflow a stride.
    clamped = same_type("maximum", same_type("minimum", integer(step), integer(limit)), integer(-limit))
    step = builder.symbol(clamped, 1 if is_forward == formulas.TRUE else -most, most)
    spans = zip(_span(builder, entry, size, True), _span(builder, entry, size, False))
    start, length = (formulas.where(is_forward, integer(forward), integer(back)) for forward, back in spans)
    rounded_down = same_type("floor_divide", same_type("negative", length), same_type("absolute", integer(step)))
    count = builder.symbol(same_type("negative", rounded_down), 0, most)
    facts.assume(size - count)
    first = builder.symbol(formulas.where(builder.at_least(count, 1), start, integer(0)), 0, most - 1)
    result = view.sliced(axis, first, count, step)
    return result.restrided(result.shape, result.strides)


def _bound(builder: Builder, given: Any, size: Extent) -> Extent:
    """A slice's bound, counted from the start but not yet clipped to the axis."""
    value, facts = as_size(builder, given), builder.facts
    low, high = facts.interval(value)
    if is_fixed(value):
        value = max(-_FAR, min(value, _FAR))
    elif max(-low, high) > _FAR and not (facts.proves(value + _FAR) and facts.proves(_FAR - value)):
        nearer = same_type("maximum", same_type("minimum", integer(value), integer(_FAR)), integer(-_FAR))
        value = builder.symbol(nearer, 0 if facts.proves(value) else -_FAR, _FAR)
    if facts.proves(value):
        return value
    if facts.proves(-1 - value):
        return value + size
    low, high = facts.interval(value)
    return builder.symbol(_wrapped(value, size), low, max(high, facts.interval(size)[1]))
