"""Chooses several plans for a region with symbolic extents. A plan for rows of 10 is slow for rows of 10,000."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import sympy

from libnodes.extend.extents import Extent, estimate, is_fixed

from ...shared.regions import FusedRegion
from .mappings import ENOUGH_THREADS
from .plans import LaunchPlan
from .tasks import PlannedAxis

_SHORT_ROWS = {48: 16, 1536: 512}  # The longest row of each case, and the length that its plan is tuned for.
_LONGEST_HELD, _LONG, _VERY_LONG = 1 << 14, 1 << 15, 1 << 22
_MANY, _FEW = 1 << 22, 32  # Numbers of independent points, along the axes that are not reduced or scanned.


@dataclass(frozen=True)
class SizeCase:
    """A plan that runs if `least <= value <= most` and no earlier case has applied."""

    plan: LaunchPlan
    value: Extent = 0
    least: int = 0
    most: int | None = None


def extent_names(region: FusedRegion) -> dict[int, sympy.Symbol]:
    """Return a symbol for each symbolic extent. The host defines them, clamped to be non-negative."""
    symbolic = (axis for axis, extent in region.extents.items() if not is_fixed(extent))
    return {axis: sympy.Symbol(f"__ln_n{axis}", integer=True) for axis in symbolic}


def cases_of(region: FusedRegion, unrolling: float) -> list[SizeCase]:
    """Return the cases in the order of their tests. The last case always applies.

    A region with fixed extents, or without a reduction, has one case. If the length of a reduced row is symbolic, there
    are cases for rows that fit in registers, for short rows, for many long rows that each get one block, and for few
    long rows that several blocks share.
    """
    names = extent_names(region)
    used = {axis for stage in region.stages for axis in stage.looped}
    axes = {
        axis: PlannedAxis(names.get(axis) or max(0, int(extent)), max(1, estimate(extent)), axis in region.in_order)
        for axis, extent in region.extents.items()
    }

    def plan(sizes: Mapping[int, int], bounds: Mapping[frozenset[int], int] | None = None) -> LaunchPlan:
        resized = {axis: replace(x, size=sizes.get(axis, x.size)) for axis, x in axes.items()}
        return LaunchPlan(region, resized, bounds or {}, unrolling)

    def resized(group: frozenset[int], points: int) -> dict[int, int]:
        """Return sizes that give these axes about `points` points. If possible, only one symbolic axis changes."""
        symbolic = sorted(group & names.keys())
        rest = region.size(group - {*symbolic[:1]})
        if rest > points:
            return {
                **dict.fromkeys(symbolic, 1),
                **dict.fromkeys(symbolic[-1:], max(1, points // region.size(group - {*symbolic}))),
            }
        return dict.fromkeys(symbolic[:1], -(-points // rest))

    if used.isdisjoint(names):
        return [SizeCase(plan({}))]
    lines = [frozenset((*stage.reduced, *stage.scanned)) for stage in region.stages if stage.reducer]
    free = frozenset(used).difference(*lines)
    many, few = resized(free, _MANY), resized(free, min(_FEW, region.size(free)))
    row = max((x for x in lines if x & names.keys()), key=region.size, default=frozenset[int]())
    if not lines:
        return [SizeCase(plan(many))]
    cases, length, long, very_long = [], math.prod(axes[axis].extent for axis in row), {}, {}
    typical = plan({}).kernels[0].mapping
    if typical.reuses_operands:
        many, few = resized(free, max(region.size(free), ENOUGH_THREADS)), {}
        long = very_long = resized(row, max(region.size(row), _LONG))
    elif row:
        held = 1 << (region.size(row) - 1).bit_length()
        if any(map(typical.is_read_again, typical.along(row))):
            for most in (x for x in (held, 2 * held) if x <= _LONGEST_HELD):
                cases.append(SizeCase(plan(many | resized(row, most), {row: most}), length, most // 2 + 1, most))
        cases += [SizeCase(plan(many | resized(row, size)), length, most=most) for most, size in _SHORT_ROWS.items()]
        long, very_long = resized(row, _LONG), resized(row, _VERY_LONG)
    whole, shared = plan(many | long), plan(few | very_long)
    if len(shared.kernels) == 1:
        return [*cases, SizeCase(whole)]
    threads = math.prod(whole.kernels[0].grid.values()) * whole.kernels[0].mapping.threads
    if len(whole.kernels) == 1 and not is_fixed(threads):
        return [*cases, SizeCase(whole, threads, ENOUGH_THREADS // 2), SizeCase(shared)]
    return [*cases, SizeCase(shared)]
