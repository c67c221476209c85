"""How loops over `range` are scheduled, where each transformation must not apply, and that results do not change."""

import dace
import numpy as np
import pytest
from support.arrays import whole_numbers
from support.oracle import agree
from support.schedules import eagerly, on_a_schedule, schedule_of

from libnodes.ir.operations import Branch, Check, Compute, Loop, Routine, walk

N = dace.symbol("N", dace.int64)
AXIS, THREADS, ORDER, STRIPS = "as one more axis", "on threads", "in order", "in order, for strips"
CASES = []


def arguments():
    a, b = whole_numbers((8, 8), float), whole_numbers((8, 9), float)[:, 1:].copy()
    return a, b, np.array([3, 1, 1, 0, -1, 2, 2, 7])


def runs(*expected, why=""):
    """Declare how each of a function's loops runs on the host, and the reason for the first sequential one."""

    def register(function):
        CASES.append(pytest.param(function, expected, why, id=function.__name__))
        return function

    return register


@runs(ORDER, AXIS, why="writes a part of a that another iteration reads")
def products_of_columns(a, b, at):
    for i in range(8):
        for j in range(8):
            a[i, j] = (a[i, j] + b[i + 1 :, i] @ a[i + 1 :, j]) % 5


@runs(ORDER, ORDER, AXIS, why="writes a part of a that another iteration reads")
def only_the_columns_past_the_diagonal(a, b, at):
    for i in range(8):
        for j in range(i):
            a[i, j] = (a[i, :j] @ a[:j, j]) % 5
        for j in range(i, 8):
            a[i, j] = (a[i, :i] @ a[:i, j]) % 5


@runs(AXIS, AXIS)
def windows(a, b, at):
    for i in range(6):
        for j in range(6):
            a[i, j] = (b[i : i + 3, j : j + 3] * b[:3, :3]).sum() + i * j


@runs(THREADS)
def a_row_and_a_column_of_a_triangle(a, b, at):
    for i in range(8):
        a[i, i:] = a[i:, i] = b[i] @ b[:, i:]


@runs(ORDER, why="writes a part of a that another iteration writes")
def a_whole_row_and_a_whole_column(a, b, at):
    for i in range(8):
        a[i] = a[:, i] = b[i] * i


@runs(THREADS)
def branches(a, b, at):
    for i in range(8):
        if b[i, 0] > 0:
            a[i, 0] = b[i, 1]


@runs(STRIPS, why="writes a part of a that another iteration reads")
def a_recurrence_along_rows(a, b, at):
    for j in range(1, 8):
        step = b[:, j] - a[:, j - 1]
        a[:, j] += step * step % 3


@runs(ORDER, why="writes a part of a that another iteration reads")
def a_recurrence_that_crosses_rows(a, b, at):
    for j in range(1, 8):
        a[1:, j] += a[:-1, j - 1]


@runs(ORDER, why="assigns a number that is used after that iteration")
def a_total(a, b, at):
    total = a[0, 0]
    for i in range(8):
        total += b[i] @ b[i]
    return total


@runs(ORDER, why="assigns an array that is used later")
def a_swap(a, b, at):
    for i in range(8):
        a[i] += b[i]
        a, b = b, a


@runs(ORDER, why="can be left early")
def a_break(a, b, at):
    for i in range(8):
        if a[i, 0] > 0.5:
            break
        a[i] = 0


@runs(ORDER, why="writes a part of a that another iteration")
def a_place_from_the_data(a, b, at):
    for i in range(8):
        a[at[i] % 8] += b[i]


@runs(ORDER, why="only the iterations before may have written a")
def a_check_before_a_write_that_the_caller_sees(a, b, at):
    for i in range(8):
        a[i] = b[at[i]]


@runs(THREADS)
def a_check_before_a_write_that_it_does_not(a, b, at):
    rows = np.empty((8, 8))
    for i in range(8):
        rows[i] = b[at[i]]
    return rows


@runs(ORDER, why="another iteration")
def a_scatter(a, b, at):
    for _ in range(8):
        a[[0, 2]] -= a[1]


@runs(ORDER, why="another iteration")
def a_temporary_that_nothing_writes(a, b, at):
    for _ in range(8):
        a[0, 0] += (b[:0] > 0).sum() + 1


@runs(ORDER, why="assigns an integer that is used later")
def the_index_before(a, b, at):
    before = 0
    for i in range(8):
        b[i] = a[i] - a[before]
        before = i


@runs(ORDER, why="assigns an integer that is used later")
def the_last_event_in_a_map(a, b, at):
    last = -1
    for i in dace.map[0:8]:
        if at[i] > 3:
            last = i
        b[i] = last


@runs(THREADS)
def an_integer_that_each_iteration_assigns_first(a, b, at):
    place = 0
    for i in range(8):
        place = 7 - i
        if at[i] > 3:
            place = i
        b[i] = a[i] * place


@runs(THREADS)
def a_helper_with_two_returns(a, b, at):
    def clipped(x):
        if x > 0.5:
            return x / 2
        return x * x

    for i in range(8):
        b[i, 0] = clipped(a[i, 0])


def checks_that_a_guard_replaces(a: dace.float64[N, N], b: dace.float64[N, N], at, n, m):
    for i in range(n):
        for j in range(m):
            a[i, j] = b[j, i + 1]


@pytest.mark.parametrize(("function", "expected", "why"), CASES)
def test_how_each_loop_runs(function, expected, why):
    with eagerly():
        _, verdicts = schedule_of(function, *arguments())
    assert len(verdicts) == len(expected)
    assert all(x.runs == way or (way != ORDER and x.runs.startswith(way)) for x, way in zip(verdicts, expected)), (
        verdicts
    )
    assert why in next((x.reason for x in verdicts if x.reason), "")


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("function", [case.values[0] for case in CASES])
def test_a_schedule_keeps_the_meaning(function, on_gpu):
    a, b, at = arguments()
    wrong = np.array([3, 1, 8, 0, -9, 2, 20, 7])
    agree(function, (a, b, at), (a, b, wrong), (a, a, at), (a, a[::-1], at), run=on_a_schedule(on_gpu))


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_first_iteration_that_fails_gives_the_message(on_gpu):
    a, b, _ = arguments()
    with pytest.raises(IndexError, match="index 8 is"):
        on_a_schedule(on_gpu)(a_check_before_a_write_that_it_does_not, a, b, np.array([3, 1, 1, 0, 8, 9, 10, 11]))


def test_a_guard_before_a_nest_takes_the_place_of_its_checks():
    with eagerly():
        program, (outer, _) = schedule_of(checks_that_a_guard_replaces, *arguments(), 7, 8)
    guard = next(x for x in program.body if isinstance(x, Branch))
    assert outer.runs != ORDER and not any(isinstance(x, Check) for x in walk(guard.then))
    calls = [(*arguments(), n, m) for n, m in [(7, 8), (8, 8), (3, 9), (0, 9), (9, 0)]]
    agree(checks_that_a_guard_replaces, *calls, run=on_a_schedule(False))


def test_arguments_that_overlap_keep_a_loop_in_order():
    with eagerly():
        _, (verdict,) = schedule_of(branches, *arguments(), overlap=True)
    assert verdict.runs == ORDER and "may share memory" in verdict.reason


def test_little_work_is_not_shared():
    _, (verdict,) = schedule_of(branches, *arguments())
    assert (verdict.runs, verdict.reason) == (ORDER, "sharing it would not pay")


def test_a_broadcast_that_is_too_large_to_store_is_not_made():
    def nearest(x, out):
        for i in range(len(x)):
            out[i] = np.sort(x - x[i])[1]

    _, (verdict,) = schedule_of(nearest, np.ones(10_000), np.ones(10_000))
    assert verdict.runs == THREADS


def test_what_no_iteration_changes_is_computed_before_the_loop():
    def steps(a, b, at):
        for _ in range(at[0]):
            a[0] = (a[0] @ (b @ b) + (a * 2).sum()) % 5

    program, _ = schedule_of(steps, *arguments())
    (loop,) = (x for x in walk(program.body) if isinstance(x, Loop))
    assert [x.output.ndim for x in walk(loop.body) if isinstance(x, Routine)] == [1, 0]
    agree(steps, arguments(), (*arguments()[:2], np.array([0])), run=on_a_schedule(False))


def test_a_read_that_a_check_protects_stays_behind_it():
    def steps(a, b, at):
        row = int(at[0])
        for _ in range(at[1]):
            a[0] = (a[0] + np.exp2(b[row])) % 5

    agree(steps, *((*arguments()[:2], np.array(at)) for at in ([2, 3], [80, 0], [80, 2])), run=on_a_schedule(False))


@pytest.mark.parametrize(
    ("size", "expected"), [(300, "in order, in one block"), (3000, "in order, in one block"), (40_000, "in order")]
)
def test_a_sequential_loop_of_small_work_is_one_kernel(size, expected):
    def solve(lower, x):
        for i in range(300):
            x[i] -= lower[i] @ x

    program, (verdict,) = schedule_of(solve, np.broadcast_to(1.0, (300, size)), np.ones(size), on_gpu=True)
    assert verdict.runs.startswith(expected)
    nodes = [x for x in walk(program.body) if isinstance(x, Routine) or (isinstance(x, Compute) and x.target.ndim)]
    assert bool(nodes) == (expected == ORDER)
