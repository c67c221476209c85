"""The cost model that says when to vectorise a loop, and how many rows to put in a strip."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from ...planning.extents import Extent, estimate, is_fixed
from ..memory import View
from ..operations import Allocate, Loop, Operation, Routine, regions, views_of, walk, writes
from .contents import Midpoints, guess, inside, points_of, with_midpoints
from .surroundings import Surroundings
from .vectorising import step_of

_SHORT_ROW = 64  # Up to this many points, the overhead of an iteration matters.
_MOST_NEW_ELEMENTS = 1 << 25  # The limit for a temporary that is larger than any array in the loop.
# The points of one operation on a strip: at most if its accesses are dense, if they are strided, and at least if dense.
_DENSE_STRIP, _STRIDED_STRIP, _LEAST_DENSE_STRIP = 1024, 16, 64
_ENOUGH_STRIPS = 16  # Dense strips shrink until there are this many for the threads to share.


def gains_by_vectors(loop: Loop, midpoints: Midpoints, surroundings: Surroundings, on_gpu: bool) -> bool:
    """Whether vectorising beats sharing the iterations among threads, where each iteration works within the cache."""
    operations, local = with_midpoints(loop.body, inside(loop, midpoints)), surroundings.local_to(loop.body)
    is_across = sum(_votes(loop, loop.body, None, local)) > 0
    if any(isinstance(x, Loop) for x, _ in operations):
        return is_across and not on_gpu
    if on_gpu or is_across or any(isinstance(x, Routine) for x, _ in operations):
        return True
    stores = [view for x, _ in operations for view in writes(x) if view.buffer not in local]
    points = max((points_of(x, own) for x, own in operations), default=1)
    return len(stores) == 1 or 1 < points <= _SHORT_ROW


def fits_in_memory(body: Sequence[Operation]) -> bool:
    """Whether the body's temporaries are no larger than existing arrays, even if fusion removes none of them."""
    made = {x.buffer for x in walk(body) if isinstance(x, Allocate)}
    views = (view for x in walk(body) for view in views_of(x) if view.buffer not in made and view.walks is not None)
    existing = [Counter(n for n, stride in zip(view.shape, view.strides) if stride != 0) for view in views]
    for buffer in made:
        is_covered = any(Counter(n for n in buffer.shape if n != 1) <= extents for extents in existing)
        if not is_covered and not (is_fixed(size := math.prod(buffer.shape)) and size <= _MOST_NEW_ELEMENTS):
            return False
    return True


def strip_height(rows: Loop, midpoints: Midpoints, surroundings: Surroundings) -> int:
    """How many rows go through a sequential loop together. The cache lines of a strip must stay in the L1 cache."""
    local, own = surroundings.local_to(rows.body), with_midpoints(rows.body, inside(rows, midpoints))
    views = [view for x, _ in own for view in views_of(x) if view.buffer not in local and step_of(view, rows)]
    is_dense = all(min([abs(estimate(step_of(view, rows))), *_strides(view)]) == 1 for view in views)
    points, count = max(points_of(x, around) for x, around in own), guess(rows.stop, midpoints)
    wanted = (
        min(_DENSE_STRIP, max(_LEAST_DENSE_STRIP, points * count // _ENOUGH_STRIPS)) if is_dense else _STRIDED_STRIP
    )
    return max(1, (wanted // 16 * 16) // points)


def _strides(view: View) -> list[int]:
    """The estimated magnitude of each stride along which the view has distinct elements."""
    return [abs(estimate(stride)) for n, stride in zip(view.shape, view.strides) if n != 1 and stride != 0]


def _votes(loop: Loop, body: Sequence[Operation], innermost: Loop | None, local: set[object]) -> Iterator[int]:
    """For each access, 1 if its stride along the loop is smaller than along its innermost axis, and otherwise -1."""
    for operation in body:
        for view in (x for x in views_of(operation) if x.buffer not in local):
            inner: Extent | None = step_of(view, innermost) if innermost else None
            strides = _strides(view) or ([abs(estimate(inner))] if inner else [])
            if strides and (step := step_of(view, loop)):
                yield 1 if abs(estimate(step)) < min(strides) else -1
        counted = operation if isinstance(operation, Loop) and operation.variable is not None else innermost
        for region in regions(operation):
            yield from _votes(loop, region, counted, local)
