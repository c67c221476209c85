"""Dependence analysis: decides whether the iterations of a loop may run in any order, and if not, says why."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...planning.extents import Extent, symbols_in
from ..integers import LARGEST_EXTENT, Facts, expanded
from ..memory import Buffer, View
from ..operations import (
    NOWHERE,
    Block,
    Branch,
    Callback,
    Define,
    Exit,
    Line,
    Loop,
    Operation,
    Point,
    Routine,
    Subgraph,
    extents_of,
    reads,
    regions,
    walk,
    writes,
)
from .contents import assigned_by, defined_in, uses
from .rewriting import substituted
from .surroundings import Surroundings, assume_inside

_MOST_PAIRS = 2000  # The limit on pairs of accesses to one array, since each pair takes a proof.


@dataclass(frozen=True)
class _Access:
    view: View
    loops: tuple[Loop, ...]  # The loops around the access, within the loop that is being analysed.


def obstacle(loop: Loop, outer: Sequence[Loop], surroundings: Surroundings) -> str | None:
    """The reason why the loop's iterations must stay in order, or None. Its checks are not considered."""
    if loop.variable is None:
        return "the number of its iterations is not known before it runs"
    inside, local = list(walk(loop.body)), surroundings.local_to(loop.body)
    blocks = {x for x in inside if isinstance(x, Block)}
    for operation in inside:
        match operation:
            case Callback() | Subgraph():
                return "it calls Python or a DaCe program"
            case Exit(block) if block not in blocks:
                return "it can be left early"
            case Routine() if operation.may_raise and not loop.is_parallel:
                return f"{operation.name} on line {operation.line.number} may raise"
            case Define(thing) | Point(thing) | Loop(thing) if thing is not None and thing not in local:
                return f"it assigns {'an array' if isinstance(thing, Buffer) else 'an integer'} that is used later"
    if not loop.is_parallel and (unset := _read_before_written(loop.body, local)):
        return f"{f'line {unset.number}' if unset.file else 'it'} reads a number from the iteration before"
    used, references = uses(loop.body), {x.reference for x in inside if isinstance(x, Point)}
    written, read, lines = _accesses(loop.body)
    for buffer, stores in written.items():
        line = lines[stores[0], True].number
        if buffer in local and buffer not in references:
            continue
        if buffer.kind == "variable":
            return f"line {line} assigns a number that is used after that iteration"
        if (
            buffer in references
            or not surroundings.aliases.partners[buffer].isdisjoint(used)
            or buffer in surroundings.self_overlapping
        ):
            return f"line {line} writes {_named(buffer)}, which may share memory with another array or with itself"
        if pair := _conflict(stores, read.get(buffer, []), loop, outer, surroundings):
            first, second, is_written = pair
            other = f"{'writes' if is_written else 'reads'} on line {lines[second, is_written].number}"
            return f"line {lines[first, True].number} writes a part of {_named(buffer)} that another iteration {other}"
    return None


def _named(buffer: Buffer) -> str:
    """The buffer's name for a message. A generated name would mean nothing to the user."""
    return "an array" if buffer.name.startswith("__") else buffer.name


def _read_before_written(body: Sequence[Operation], local: Collection[Any]) -> Line | None:
    """The first line that may read a local number before the same iteration has assigned it, if any."""
    unset, at_exits = list[Line](), dict[Block, list[set[Any]]]()

    def after(operations: Sequence[Operation], assigned: set[Any]) -> list[set[Any]]:
        """The numbers that are certainly assigned after the operations, as a list of one set.

        The list is empty if control never reaches their end.
        """
        for operation in operations:
            variables = (view.buffer for view in reads(operation) if view.buffer.kind == "variable")
            symbols = (symbol for extent in extents_of(operation) for symbol in symbols_in(extent))
            if any(x in local and x not in assigned for x in (*variables, *symbols)):
                unset.append(getattr(operation, "line", NOWHERE))
            inside = {*assigned, *assigned_by(operation), *(view.buffer for view in writes(operation))}
            ends = [end for region in regions(operation) for end in after(region, inside)]
            match operation:
                case Exit(block):
                    at_exits.setdefault(block, []).append(assigned)
                case Block():
                    ends += at_exits.get(operation, [])
                case Loop():
                    ends = [assigned] * (operation.variable is not None)
                case _ if not isinstance(operation, Branch):
                    ends = [inside]
            if not ends:
                return []
            assigned = set.intersection(*ends)
        return [assigned]

    after(body, set())
    return next(iter(unset), None)


_ByBuffer = dict[Buffer, list[_Access]]


def _accesses(body: Sequence[Operation]) -> tuple[_ByBuffer, _ByBuffer, dict[tuple[_Access, bool], Line]]:
    """The distinct writes and the distinct reads by buffer, and the line of each access."""
    lines: dict[tuple[_Access, bool], Line] = {}

    def visit(operations: Sequence[Operation], loops: tuple[Loop, ...]) -> None:
        for operation in operations:
            pointed = [operation.view] if isinstance(operation, Point) else []
            for is_written, views in ((True, writes(operation)), (False, [*reads(operation), *pointed])):
                for view in views:
                    lines.setdefault((_Access(view, loops), is_written), getattr(operation, "line", NOWHERE))
            for region in regions(operation):
                visit(region, (*loops, operation) if isinstance(operation, Loop) else loops)

    visit(body, ())
    found: tuple[_ByBuffer, _ByBuffer] = {}, {}
    for access, is_written in lines:
        found[not is_written].setdefault(access.view.buffer, []).append(access)
    return *found, lines


def _conflict(
    stores: Sequence[_Access], loads: Sequence[_Access], loop: Loop, outer: Sequence[Loop], surroundings: Surroundings
) -> tuple[_Access, _Access, bool] | None:
    """A write, an access of another iteration that may conflict with it, and whether that access is a write too."""
    others = [*((x, False) for x in loads), *((x, True) for x in stores)]
    fixed = next((x for x in stores if loop.variable not in symbols_in(x.view.offset)), None)
    if len(stores) * len(others) > _MOST_PAIRS or (fixed and not fixed.loops):
        return fixed or stores[0], *others[0]
    distance = 1 + surroundings.symbol("later", 0, LARGEST_EXTENT)
    later = {loop.variable: loop.variable + loop.step * distance}
    later |= {x: surroundings.symbol("later", *surroundings.ranges[x]) for x in defined_in(loop.body)}
    facts = surroundings.facts([*outer, loop])
    facts.assume(expanded((loop.stop - later[loop.variable]) * (1 if loop.step > 0 else -1) - 1))
    for store, (other, is_written) in itertools.product(stores, others):
        if not all(_are_apart(a, b, later, facts.copy()) for a, b in {(store, other), (other, store)}):
            return store, other, is_written
    return None


def _are_apart(first: _Access, second: _Access, later: dict[Any, Extent], facts: Facts) -> bool:
    """Whether two accesses are disjoint along some axis, when the second is made in a later iteration."""
    for inner in first.loops:
        assume_inside(facts, inner)
    for inner in (x for x in second.loops if x.variable is not None):
        ends = {name: substituted(getattr(inner, name), later) for name in ("variable", "start", "stop")}
        assume_inside(facts, replace(inner, **ends))
    for extent in (*first.view.shape, *(substituted(n, later) for n in second.view.shape)):
        facts.assume(expanded(extent - 1))
    is_flat = first.view.walks is None or second.view.walks is None
    for own, other in zip(_spans(first.view, is_flat, facts), _spans(second.view, is_flat, facts)):
        if own and other:
            low, high = (substituted(end, later) for end in other)
            if facts.proves_gap(low, own[1], 1) or facts.proves_gap(own[0], high, 1):
                return True
    return False


def _spans(view: View, is_flat: bool, facts: Facts) -> Iterator[tuple[Extent, Extent] | None]:
    """The least and the greatest index along each axis of the view's buffer, or with `is_flat`, in flat memory."""
    moves = [(0, x) for x in view.strides] if is_flat else view.walks or ()
    for axis, start in enumerate([view.offset] if is_flat else view.corner):
        steps = [(move[1], n - 1) for n, move in zip(view.shape, moves) if move and move[0] == axis and n != 1]
        rising = [(step, count) for step, count in steps if facts.proves(step)]
        falling = [x for x in steps if x not in rising]
        low, high = (expanded(start + sum(step * count for step, count in part)) for part in (falling, rising))
        yield (low, high) if all(facts.proves(-step) for step, _ in falling) else None
