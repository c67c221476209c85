"""Moves checks out of parallel loops, because a thread cannot raise.

An iteration that fails a check records the failure and stops. The exception is raised after the loop.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from ...planning.extents import Extent, is_fixed
from .. import formulas
from ..formulas import BOOL, INDEX, Load, integer
from ..integers import LARGEST_EXTENT, Larger, Quotient, Smaller, expanded
from ..operations import (
    NOWHERE,
    Allocate,
    Block,
    Branch,
    Check,
    Compute,
    Define,
    Exit,
    Loop,
    Operation,
    Routine,
    regions,
    walk,
)
from .contents import trips
from .surroundings import Surroundings


def in_chunks(block: Block, loop: Loop, most: int, surroundings: Surroundings) -> Loop:
    """A parallel loop, counting from zero, over at most `most` chunks of iterations. Each chunk runs in order."""
    count = trips(loop)
    size = max(1, -(-count // most)) if is_fixed(count) else Quotient(expanded(Larger(0, count) + most - 1), most)
    chunk = surroundings.symbol("chunk", 0, most - 1)
    start = expanded(loop.start + chunk * size * loop.step)
    stop = (Smaller if loop.step > 0 else Larger)(expanded(start + size * loop.step), loop.stop)
    block.body[:] = [replace(loop, start=start, stop=stop, is_parallel=False)]
    return Loop(chunk, 0, -(-count // size) if is_fixed(count) else most, 1, [block], is_parallel=True, line=loop.line)


def with_later_checks(
    loop: Loop, whole: list[Operation], surroundings: Surroundings, on_gpu: bool, row: Extent = 0, rows: int = 1
) -> list[Operation]:
    """Replace the checks of `loop`, which lies in `whole`, with records that are checked after `whole`.

    An iteration records its failure in row `row` of a table with `rows` rows. Each check has a column for its flag and
    one for each value of its message. The first row with a failure raises.
    """
    checks = [x for x in walk(loop.body) if isinstance(x, Check)]
    if not checks:
        return whole
    table = surroundings.temporary(INDEX, (rows, sum(1 + len(check.values) for check in checks))).whole
    first = surroundings.symbol("failed", 0, LARGEST_EXTENT) if rows > 1 else 0
    iteration, later, columns = Block(), list[Operation](), itertools.count()

    def recorded(check: Check) -> Operation:
        cells = [table.at(1, column) for column in itertools.islice(columns, 1 + len(check.values))]
        flag, *values = (Load(cell.at(0, first), INDEX) for cell in cells)
        later.append(Check(formulas.test("equal", flag, integer(0)), check.error, tuple(values)))
        stores = zip(cells, (integer(1), *check.values))
        record = [Compute(cell.at(0, row), formulas.cast(value, INDEX), NOWHERE) for cell, value in stores]
        return Branch(formulas.negation(check.condition), [*record, Exit(iteration)])

    for region in [loop.body, *(region for operation in walk(loop.body) for region in regions(operation))]:
        region[:] = [recorded(x) if isinstance(x, Check) else x for x in region]
    iteration.body[:], loop.body[:] = loop.body, [iteration]
    if rows > 1:
        failed, found = surroundings.temporary(BOOL, (rows,)).whole, surroundings.variable(INDEX).whole
        later[:0] = [
            Allocate(failed.buffer),
            Routine("Reduce", "any", {"reducer": "any", "axes": [1]}, {"_a": table}, failed, NOWHERE),
            Routine("Reduce", "argmax", {"reducer": "argmax", "axes": [0]}, {"_a": failed}, found, NOWHERE),
            Define(first, Load(found, INDEX)),
        ]
    if on_gpu or rows > 1:  # The host then waits only once, and a captured CUDA graph skips the count.
        count = surroundings.variable(INDEX).whole
        options = {"reducer": "count_nonzero", "axes": None, "is_check": True}
        counting = Routine("Reduce", "count", options, {"_a": table}, count, NOWHERE)
        later = [counting, Branch(formulas.test("not_equal", Load(count, INDEX), integer(0)), later)]
    return [Allocate(table.buffer), Compute(table, integer(0), NOWHERE), *whole, *later]
