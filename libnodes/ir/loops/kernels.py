"""Turns loops into GPU kernels.

Either each independent iteration gets a thread or a thread block, or a whole sequential loop gets one of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...planning.extents import estimate, is_fixed
from .. import formulas
from ..formulas import INDEX, TRUE, Formula, Integer, Load, integer, same_type
from ..memory import Buffer, View
from ..operations import (
    NOWHERE,
    Allocate,
    Barrier,
    Block,
    Branch,
    Callback,
    Compute,
    Define,
    Locate,
    Loop,
    Operation,
    Point,
    Routine,
    Subgraph,
    views_of,
    walk,
)
from .contents import Midpoints, defined_in, points_of, with_midpoints
from .faults import in_chunks, with_later_checks
from .rewriting import UnfitError
from .surroundings import Surroundings
from .thread_blocks import ThreadBlock

_WITHOUT_SCRATCH = ("Einsum", "MatMul", "Reduce", "Scan", "Gather", "Scatter")  # The nodes that one thread can run.
_MOST_PRIVATE = 256  # The most elements of a temporary of which each thread has its own copy.
_MOST_FOR_ONE_BLOCK = 1 << 15  # The points of an operation. Beyond this, a launch of many blocks is faster.
# The limits on the blocks of one kernel, and on the elements of all their temporaries.
_LEAST_BLOCKS, _MOST_BLOCKS, _MOST_SCRATCH = 64, 2048, 1 << 24
_THREADS = {128: 32, 1024: 128, 4096: 256}  # Block sizes by the points of the largest operation; otherwise 1,024.


def largest_operation(body: Sequence[Operation], midpoints: Midpoints) -> int:
    return max((points_of(x, own) for x, own in with_midpoints(body, midpoints)), default=1)


def fits_a_thread(body: Sequence[Operation], most: int, midpoints: Midpoints, surroundings: Surroundings) -> bool:
    """Whether one GPU thread can run the body, and no operation in it has more than `most` points."""
    local = surroundings.local_to(body)
    for operation in walk(body):
        match operation:
            case Point() | Locate() | Callback() | Subgraph():
                return False
            case Routine(node) if node not in _WITHOUT_SCRATCH:
                return False
            case Allocate(buffer) if (
                buffer not in local or not is_fixed(size := math.prod(buffer.shape)) or size > _MOST_PRIVATE
            ):
                return False
    return largest_operation(body, midpoints) <= most


def as_one_thread(block: Block, surroundings: Surroundings) -> list[Operation]:
    """A kernel that runs a sequential loop on one thread, followed by its checks."""
    stores, after = _passed_out([block], surroundings)
    kernel = Loop(surroundings.symbol("once", 0, 0), 0, 1, 1, [block, *stores], is_parallel=True)
    return [*with_later_checks(kernel, [kernel], surroundings, on_gpu=True), *after]


def as_one_block(
    block: Block, midpoints: Midpoints, surroundings: Surroundings
) -> tuple[Formula, list[Operation]] | None:
    """A condition on the sizes, and a kernel of one block to run when it holds. The given loop is not changed."""
    if (points := largest_operation([block], midpoints)) > _MOST_FOR_ONE_BLOCK:
        return None
    threads, local = _threads_for(points), surroundings.local_to([block])
    lane = surroundings.symbol("lane", 0, threads - 1)
    try:
        body = (rewriter := ThreadBlock([block], threads, lane, 0, 1, surroundings)).body([block])
    except UnfitError:
        return None
    stores, after = _passed_out([block], surroundings)
    shared = [(x.whole, own.whole) for x, own in rewriter.variables.items() if x not in local]
    stores += [_copy(x, own) for x, own in shared]
    is_first = formulas.test("equal", Integer(lane), integer(0))
    last: list[Operation] = [Barrier(), Branch(is_first, stores)] if stores else []
    kernel = Loop(
        lane, 0, threads, 1, [*(_copy(own, x) for x, own in shared), *body, *last], True, block_threads=threads
    )
    tests = (
        formulas.test("less_equal", Integer(x), integer(_MOST_FOR_ONE_BLOCK)) for x in rewriter.sizes if not is_fixed(x)
    )
    launch = with_later_checks(kernel, [kernel], surroundings, on_gpu=True)
    return formulas.conjunction(TRUE, *tests), [*map(Allocate, rewriter.scratch.values()), *launch, *after]


def as_blocks(block: Block, loop: Loop, midpoints: Midpoints, surroundings: Surroundings) -> list[Operation] | None:
    """A kernel for independent iterations. Each block runs a chunk of them, and so reuses its temporaries' memory."""
    threads = min(256, _threads_for(largest_operation([block], midpoints)))
    lane = surroundings.symbol("lane", 0, threads - 1)
    try:
        (trial := ThreadBlock([block], threads, lane, 0, 1, surroundings)).body([block])
    except UnfitError:
        return None
    sizes = [buffer.shape[1] for buffer in trial.scratch.values()]
    blocks = min(_MOST_BLOCKS, _MOST_SCRATCH // max(1, sum(abs(estimate(x)) for x in sizes)))
    if blocks < _LEAST_BLOCKS or not all(map(is_fixed, sizes)):
        return None
    chunks = in_chunks(block, loop, blocks, surroundings)
    rewriter = ThreadBlock([block], threads, lane, chunks.variable, chunks.stop, surroundings)
    thread = surroundings.symbol("thread", 0, chunks.stop * threads - 1)
    numbers = [
        Define(symbol, same_type(operation, Integer(thread), integer(threads)))
        for symbol, operation in ((chunks.variable, "floor_divide"), (lane, "remainder"))
    ]
    kernel = Loop(thread, 0, chunks.stop * threads, 1, [*numbers, *rewriter.body([block])], True, block_threads=threads)
    launch = with_later_checks(kernel, [kernel], surroundings, True, chunks.variable, chunks.stop)
    return [*map(Allocate, rewriter.scratch.values()), *launch]


def has_arrays(body: Sequence[Operation]) -> bool:
    return any(view.buffer.kind != "variable" for x in walk(body) for view in views_of(x))


def _threads_for(points: int) -> int:
    return next((threads for most, threads in _THREADS.items() if points <= most), 1024)


def _copy(target: View, source: View) -> Compute:
    return Compute(target, Load(source, source.dtype), NOWHERE)


def _passed_out(body: Sequence[Operation], surroundings: Surroundings) -> tuple[list[Operation], list[Operation]]:
    """Pass the symbols that are read later out of a kernel, through variables.

    Returns the stores for the end of the kernel, and the definitions that follow it.
    """
    local = surroundings.local_to(body)
    passed: dict[object, Buffer] = {x: surroundings.variable(INDEX) for x in defined_in(body) if x not in local}
    stores: list[Operation] = [Compute(x.whole, Integer(symbol), NOWHERE) for symbol, x in passed.items()]
    return stores, [Define(symbol, Load(x.whole, INDEX), is_update=True) for symbol, x in passed.items()]
