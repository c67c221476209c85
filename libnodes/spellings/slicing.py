"""Integers and slices in an index. Each is wrapped, clipped or checked, unless that is provably unnecessary."""

from __future__ import annotations

from typing import Any

from ..ir import formulas
from ..ir.builder import Builder, NeedsValue
from ..ir.formulas import integer, same_type, test
from ..ir.memory import View
from ..planning.extents import Extent, is_fixed
from .conversion import as_size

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
    size, facts = view.shape[axis], builder.facts
    step = 1 if entry.step is None else as_size(builder, entry.step)
    if not is_fixed(step):
        raise NeedsValue("the step of a slice", integer(step))
    if step == 0:
        raise ValueError("slice step cannot be zero")
    start, stop = (None if x is None else _bound(builder, x, size) for x in (entry.start, entry.stop))
    if step > 0:
        start = 0 if start is None else facts.larger(start, 0)
        length = facts.larger((size if stop is None else facts.smaller(stop, size)) - start, 0)
    else:
        start = size - 1 if start is None else facts.smaller(start, size - 1)
        length = facts.larger(start - (-1 if stop is None else facts.larger(stop, -1)), 0)
    step = max(-_FAR, min(step, _FAR))
    return view.sliced(axis, start, facts.quotient(length + abs(step) - 1, abs(step)), step)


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
