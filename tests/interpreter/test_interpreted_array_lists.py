"""Loops that collect arrays in a list stay loops, unless the program could tell copies from references."""

import copy

import dace
import numpy as np
import pytest
from support.oracle import agree

from libnodes import callback, explain, jit
from libnodes.interpreter.emulation import emulate, translation_of

STEPS = 66  # A shorter loop with a small body is unrolled.
VECTOR, MATRIX = np.array([1.0, 2.0, 3.0]), np.arange(6.0).reshape(2, 3)


def unrolled(function, *args):
    """The reasons for the unrolled loops, as one text."""
    return " ".join(why for _, why in translation_of(function, *args)[0].program.unrolled.values())


def trajectory(y):
    out = [y]
    for _ in range(STEPS):
        y = 0.5 * y + 1
        out.append(y)
    return out


def until_small(y):
    out = []
    while y.max() > 1:
        y = y / 2
        out += [y]
    return out


USES = {
    "returned": lambda out: out,
    "array": np.array,
    "asarray": lambda out: np.asarray(out, dtype=np.float32),
    "stack": np.stack,
    "stack last": lambda out: np.stack(out, axis=-1),
    "stack beyond": lambda out: np.stack(out, 3),
    "concatenate": np.concatenate,
    "concatenate last": lambda out: np.concatenate(out, -1),
    "vstack": np.vstack,
    "hstack": np.hstack,
    "column_stack": np.column_stack,
    "mean": lambda out: np.mean(out, axis=0),
    "measured": lambda out: (len(out), bool(out), isinstance(out, list)),
    "last": lambda out: out[-1],
    "first": lambda out: out[0],
    "beyond": lambda out: out[100],
    "looped": lambda out: sum(item.sum() * at for at, item in enumerate(out)),
}


@pytest.mark.parametrize("y", [VECTOR, MATRIX], ids=["vectors", "matrices"])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_list_of_arrays_grows_at_run_time(use, y):
    agree(lambda y: use(trajectory(y)), (y,), run=emulate)
    assert not unrolled(lambda y: use(trajectory(y)), y)
    agree(lambda y: use(until_small(y)), (y * 20,), (y * 0,), run=emulate)


def test_a_list_of_arrays_can_be_sliced():
    agree(lambda y: np.array(trajectory(y)[::-5]), (MATRIX,), run=emulate)
    assert not unrolled(lambda y: np.array(trajectory(y)[::-5]), MATRIX)
    agree(lambda y: np.array(until_small(y)[1:]), (VECTOR * 20,), (VECTOR * 0,), run=emulate)


def from_the_last(y, limit):
    times, out = [0], [y]
    while out[-1].sum() < limit:
        out.append(out[-1] * 1.5)
        times.append(times[-1] + 0.5)
    return np.array(times), np.array(out), out[0]


@pytest.mark.parametrize("dtype", [float, int, np.float32])
def test_the_first_item_keeps_its_type_and_its_memory(dtype):
    agree(from_the_last, (VECTOR.astype(dtype), 0.0), (VECTOR.astype(dtype), 500.0), run=emulate)


def appended_first(y):
    out = []
    for _ in range(STEPS):
        out.append(y)
        y = y + 1
    return np.array(out), y


def snapshots(y):
    out = [y]
    for step in range(STEPS):
        y += 1
        if step % 10 == 0:
            out.append(y.copy())
    return out


def written_before(y):
    out = []
    for _ in range(STEPS):
        y = y + 1
        y[0] = 0
        out.append(y)
    return np.array(out)


def nested(y):
    runs = []
    for scale in range(STEPS):
        runs.append(np.array(trajectory(y * scale))[::30])
    return np.array(runs)


def nested_into_one(y):
    out = []
    for i in range(STEPS):
        for j in range(i % 3):
            out.append(y * i + j)
    return out


def by_position(y):
    out = [y, y + 1]
    for i in range(1, 20 * STEPS):
        out.append(1.9 * out[i] - out[i - 1])
    return np.array(out)


def skipping(y):
    out = []
    for step in range(STEPS, 0, -1):
        out.append(y * step)
        if step * y[0] == 30:
            break
        out.append(y - step)
    return np.array(out)


def in_two_loops(y):
    out = [y]
    for i in range(STEPS):
        for j in range(9, 2, -3):
            out += [y * i, y + j]
        for j in range(0, 0):
            out.append(y - j)
    return np.array(out), len(out)


def left_early(y):
    out = [y]
    for step in range(STEPS):
        y = y * 2
        if y[0] > 100:
            return np.array(out), step
        out.append(y)
    raise RuntimeError("too small")


@pytest.mark.parametrize(
    "function",
    [appended_first, snapshots, written_before, nested_into_one, by_position, skipping, in_two_loops, left_early],
)
def test_a_stepper_stays_a_loop(function):
    agree(function, (VECTOR,), (VECTOR * 0,), run=emulate)
    assert not unrolled(function, VECTOR)


def stepper(step, finish=lambda out, y: np.array(out)):
    def run(y):
        out = []
        for at in range(STEPS):
            y = step(out, y, at)
        return finish(out, y)

    return run


def fresh(out, y, at):
    out.append(y := y + 1)
    return y


def in_place(out, y, at):
    y += 1
    out.append(y)
    return y


def written_next_time(out, y, at):
    y[0] = at
    return fresh(out, y, at)


def written_at_once(out, y, at):
    y = fresh(out, y, at)
    y[::-1][0] = at
    return y


def written_through_the_list(out, y, at):
    y = fresh(out, y, at)
    out[at // 2][0] = -at
    return y


def twice(out, y, at):
    out.append(y := fresh(out, y, at))
    return y


def written_afterwards(out, y):
    y[0] = -1
    return np.array(out)


def reshaped_afterwards(out, y):
    out.append(last := y + 1)
    last.shape = (3, 1)
    return out


def written_in_a_deep_copy(out, y):
    out, y = copy.deepcopy((out, y))
    return written_afterwards(out, y)


NOTICED = {
    "in place": stepper(in_place),
    "in place in a copy": lambda y: stepper(in_place)(y + 1),
    "written next time": stepper(written_next_time),
    "written at once": stepper(written_at_once),
    "written through the list": stepper(written_through_the_list),
    "written afterwards": stepper(fresh, written_afterwards),
    "reshaped afterwards": stepper(fresh, reshaped_afterwards),
    "appended twice": stepper(twice, lambda out, y: out[-2:]),
    "the same each time": lambda y: stepper(lambda out, y, at: (out.append(y), y)[1], lambda out, y: out)(y + 1),
    "returned with its last": stepper(fresh, lambda out, y: (out, y)),
    "one item returned twice": stepper(fresh, lambda out, y: (out[-1], out[STEPS - 1])),
    "returned with a copy": stepper(fresh, lambda out, y: (out, copy.copy(out))),
    "identity": stepper(fresh, lambda out, y: out[-1] is y),
    "identity in a search": stepper(fresh, lambda out, y: y in [out[-1]]),
    "identity in a comparison": stepper(fresh, lambda out, y: [out[-1]] == [y]),
    "deep copy": stepper(fresh, written_in_a_deep_copy),
    "no difference": stepper(fresh, lambda out, y: np.diff(out, 0)),
    "form of a callback's result": stepper(fresh, lambda out, y: callback(lambda given: given, out, like=out)),
    "identity in a callback": stepper(fresh, lambda out, y: callback(lambda a, b: a[-1] is b, out, y, like=True)),
    "item in a callback": stepper(fresh, lambda out, y: callback(lambda a, b: a is b, out[-1], y, like=True)),
    "squeezed": stepper(lambda out, y, at: fresh(out, y, at) if at == 5 else y, lambda out, y: np.array(out).squeeze()),
    "gaps": stepper(
        lambda out, y, at: (out.append(np.outer(y, y + 1)[:, ::2]), y)[1], lambda out, y: out[3].T.flatten("A")
    ),
    "ragged": stepper(lambda out, y, at: (out.append(y[: at % 3] + 1), y)[1], lambda out, y: np.concatenate(out)),
    "two types": stepper(lambda out, y, at: (out.append(y), y * 1j)[1]),
    "popped": stepper(fresh, lambda out, y: (out.pop(), len(out))),
    "no copy": stepper(fresh, lambda out, y: np.array(out, copy=False)),
    "blocks": stepper(fresh, lambda out, y: np.block(out)),
}


@pytest.mark.parametrize("function", NOTICED.values(), ids=NOTICED)
def test_a_loop_is_unrolled_where_copies_would_show(function):
    agree(function, (VECTOR,), run=emulate)
    assert "preallocate" in unrolled(function, VECTOR)


def test_a_list_that_cannot_be_unrolled_can_be_squeezed():
    def function(y):
        out = []
        for step in range(2000):
            if step % 500 == 0:
                out.append(y * step)
        return np.array(out).squeeze()

    agree(function, (VECTOR,), run=emulate)


def test_lists_nest():
    assert not unrolled(nested, VECTOR)
    agree(nested, (VECTOR,), run=emulate)


N = dace.symbol("N")


def test_the_shape_may_be_symbolic():
    def function(y: dace.float64[N]):
        return np.array(trajectory(y))

    agree(function, (VECTOR,), (VECTOR[:1],), (VECTOR[:0],), run=emulate)
    assert not unrolled(function, VECTOR)


def lorenz(y, dt, n):
    def f(y):
        return np.array([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]])

    out = [y]
    for _ in range(n):
        a = f(y)
        b = f(y + dt / 2 * a)
        c = f(y + dt / 2 * b)
        y = y + dt / 6 * (a + 2 * b + 2 * c + f(y + dt * c))
        out.append(y)
    return np.array(out)


def test_a_short_loop_with_a_long_body_stays_a_loop():
    agree(lorenz, *((np.ones(3), 0.01, n) for n in (0, 1, 30)), run=emulate)
    assert not unrolled(lorenz, np.ones(3), 0.01, 30)


def test_a_compiled_stepper(xp):
    agree(lambda y: (lorenz(y, 0.001, 200), until_small(y)), (VECTOR * 20,), (VECTOR * 0,), xp=xp, tolerance=1e-10)


def test_a_stepper_is_compiled_for_other_sizes():
    agree(lambda a, y: np.stack(trajectory(a @ y)), *((np.eye(n), np.ones(n)) for n in (2, 3, 4)))


def test_a_stepper_can_be_exported():
    assert jit(lambda y: np.array(trajectory(y))).to_sdfg(VECTOR).arrays["__return"].shape == (STEPS + 1, 3)
    assert jit(lambda y: np.array(snapshots(y))).to_sdfg(VECTOR).arrays["__return"].shape == (8, 3)


def test_explain_says_why_a_loop_is_unrolled():
    (loop,) = explain(stepper(in_place), VECTOR).loops
    assert loop.runs == f"unrolled {STEPS} times"
    assert "an array may be written while it is in the list" in loop.reason and "preallocate" in loop.reason


def test_the_items_of_a_list_are_promoted_in_pairs_from_the_left():
    def function(a, b, c):
        return np.array([a, b, c]), np.array([c, a, b]), np.array([[a[0]], [b[0]], [c[0]]]), np.stack([a, b, c])

    agree(function, tuple(np.ones(2, dtype) for dtype in ("int16", "uint16", "float32")), run=emulate)
