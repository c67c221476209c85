"""Loop-invariant code motion: computes before a loop what would be the same in every iteration."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...planning.extents import symbols_in
from ..formulas import Apply
from ..operations import (
    Allocate,
    Block,
    Callback,
    Check,
    Compute,
    Exit,
    Loop,
    Operation,
    Point,
    Routine,
    Subgraph,
    extents_of,
    may_raise,
    reads,
    walk,
    writes,
)
from .contents import defined_in
from .surroundings import Surroundings


def hoisted(block: Block, loop: Loop, outer: Sequence[Loop], surroundings: Surroundings) -> list[Operation]:
    """The invariant operations, followed by the loop without them."""
    inside, aliases = list(walk(loop.body)), surroundings.aliases
    if any(isinstance(x, Callback | Subgraph) for x in inside):  # These can write memory that the analysis cannot see.
        return [block]
    local, varying = surroundings.local_to(loop.body), set(defined_in([loop]))
    written = Counter(view.buffer for operation in inside for view in writes(operation))
    changed = {*written, *(x.reference for x in inside if isinstance(x, Point))}
    changed |= {x.buffer for x in inside if isinstance(x, Allocate)}
    changed |= {partner for buffer in written for partner in aliases.partners[buffer]}
    only = loop.body[0] if len(loop.body) == 1 else None
    body = only.body if isinstance(only, Block) and _is_continue_block(only) else loop.body
    moved, read_earlier, is_always_reached = list[Operation](), set[object](), True
    for operation in body:
        if isinstance(operation, Compute | Routine) and not may_raise(operation) and _is_worth_it(operation):
            (target,), sources = writes(operation), {view.buffer for view in reads(operation)}
            is_only_writer = target.buffer in local - read_earlier and written[target.buffer] == 1
            is_invariant = changed.isdisjoint(sources) and all(
                varying.isdisjoint(symbols_in(x)) for x in extents_of(operation)
            )
            # Its views may be within bounds only because of an earlier check or jump.
            is_safe = is_always_reached or not any(buffer.shape for buffer in (target.buffer, *sources))
            allocation = [x for x in body if isinstance(x, Allocate) and x.buffer is target.buffer]
            can_move_memory = bool(allocation) or target.buffer.kind == "variable"
            if (
                is_only_writer
                and is_invariant
                and is_safe
                and can_move_memory
                and not aliases.references_to(target.buffer)
            ):
                moved += [*allocation, operation]
                changed.discard(target.buffer)
        read_earlier.update(view.buffer for x in walk([operation]) for view in reads(x))
        is_always_reached = is_always_reached and not any(
            isinstance(x, Check | Exit) or may_raise(x) for x in walk([operation])
        )
    if not moved:
        return [block]
    body[:] = [operation for operation in body if operation not in moved]
    if loop.variable is None:
        return [*moved, block]
    # The test for an empty loop reads the loop's bounds again, so the counts of uses change.
    return surroundings.exchange([*moved, block], surroundings.if_it_runs(loop, outer, [*moved, block]))


def _is_continue_block(operation: Operation) -> bool:
    """Whether the operation is the block that `continue` leaves."""
    return isinstance(operation, Block) and not (len(operation.body) == 1 and isinstance(operation.body[0], Loop))


def _is_worth_it(operation: Compute | Routine) -> bool:
    """Whether hoisting pays. An array that is only a constant, a range or a copy is better fused with its reader."""
    if isinstance(operation, Routine):
        return operation.node != "Scatter" and not operation.further
    return not operation.target.ndim or (isinstance(operation.formula, Apply) and any(x.ndim for x in reads(operation)))
