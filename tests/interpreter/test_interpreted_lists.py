"""Lists whose length or index is known only at run time."""

import copy

import numpy as np
import pytest
from support.oracle import agree

from libnodes.interpreter.emulation import emulate, translation_of
from libnodes.ir import operations

VALUES = [(np.array([0.9, 0.1, 0.7, 0.8]),), (np.zeros(4),)]


def above(x):
    return [i for i in range(len(x)) if x[i] > 0.5]


def mixed(x):
    log = [0]
    for value in x:
        if value > 0.5:
            log += [value]
    return log


USES = {
    "returned": lambda items, x: (items, {"again": items}),
    "as an array": lambda items, x: (np.array(items), np.asarray(items, dtype=float), np.concatenate([items, x])),
    "as an index": lambda items, x: x[items],
    "measured": lambda items, x: (len(items), bool(items), sum(items), 2 in items, isinstance(items, list)),
    "indexed": lambda items, x: (items[-1], items[1]),
    "sliced": lambda items, x: items[:0:-1],
    "popped": lambda items, x: (items.pop(0), items),
    "reversed": lambda items, x: (items.reverse(), list(reversed(items))),
    "copied": lambda items, x: (copy.copy(items), items.extend(items), items),
    "formatted": lambda items, x: (f"{items}", items.clear()),
    "beside an array": lambda items, x: (items * x[:1], x[0] + items),
}


@pytest.mark.parametrize("make", [above, mixed])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_list_of_numbers_grows_at_run_time(make, use):
    agree(lambda x: use(make(x), x), *VALUES, run=emulate)


def halved(x):
    history = []
    while (size := np.abs(x).max()) > 1e-9:
        history.append(size)
        x /= 2
    return history


def breadth_first(edges):
    order, is_seen = [0], np.arange(len(edges)) == 0
    for node in order:
        for other in np.flatnonzero(edges[node] & ~is_seen):
            is_seen[other] = True
            order.append(other)
    return order


@pytest.mark.parametrize("run", [emulate, None], ids=["emulated", "compiled"])
def test_a_history_outgrows_its_first_capacity(run):
    agree(halved, *VALUES, run=run)


def test_a_loop_sees_what_its_body_appends():
    agree(breadth_first, (np.eye(5, k=2, dtype=bool) | np.eye(5, k=-3, dtype=bool),), run=emulate)


def test_a_list_may_be_too_long_to_unroll():
    agree(lambda x: np.array([2 * x[i] for i in range(len(x))]), (np.arange(1100.0),), run=emulate)


@pytest.mark.parametrize("use", [lambda items, x: items.append(x), lambda items, x: items.sort()])
def test_what_needs_the_length_is_refused(use):
    with pytest.raises(NotImplementedError, match="the length of a list must be known"):
        emulate(lambda x: use(above(x), x), *VALUES[0])


def walk(turns, x):
    moves, counts, arrays, place = [(0, 1), (1, 0), (-1, 0.5)], [0, 0, 0], [x, x * 2, x[::-1]], 0
    for turn in turns:
        place += moves[turn][0] * moves[turn][1]
        counts[turn] += 1
        arrays[turn][0] += 1
    return place, counts, "abc"[turns[0]]


def test_an_item_is_chosen_at_run_time():
    agree(walk, (np.array([2, -1, 0]), np.ones(2)), (np.array([0, 3]), np.ones(2)), run=emulate)


def added(items, other):
    items += other
    return items


@pytest.mark.parametrize("other", [np.ones(2), np.float64(2), (1, 2)])
def test_numpy_is_asked_before_a_list_is_extended(other):
    agree(added, ([1, 2], other), run=emulate)


def logged(x):
    log = []
    for step in range(100):
        log.append(x[0] * step)
    return log


def test_a_long_loop_is_unrolled_only_if_its_list_cannot_grow():
    translation, _ = translation_of(logged, *VALUES[0])
    assert any(isinstance(operation, operations.Loop) for operation in operations.walk(translation.program.body))
    agree(lambda x: (logged(x), tuple(logged(x))), *VALUES, run=emulate)


def factors(x):
    found, factor, rest = [], 2, int(x[0] * 400)
    while rest > 1:
        while rest % factor == 0:
            found.append(factor)
            rest //= factor
        factor += 1
    return found


def test_loops_of_unknown_length_are_not_unrolled_for_a_list():
    agree(factors, *VALUES, run=emulate)
