"""Calls back into Python: `callback`, `print`, and exceptions that hold run-time values."""

import numpy as np
import pytest
from support.oracle import agree, assert_same

from libnodes.interpreter.callbacks import callback
from libnodes.interpreter.emulation import emulate


def test_a_callback_gives_arrays_and_numbers_to_a_loop():
    def relax(x, steps):
        count = 0
        for _ in range(steps):
            (values, _), index = callback(np.linalg.eigh, np.outer(x, x), like=(x, x[:, None] * x)), count % 3
            count = callback(increased, count, by=index + 1, like=0)
            x = x + values
        return x, count

    def increased(count, by):
        return count + by

    agree(relax, (np.arange(3.0), 0), (np.arange(3.0), 3), run=emulate)


def test_a_callback_runs_in_order_and_sees_the_values_at_the_time_of_the_call():
    seen = []

    def note(*values):
        seen.append(values)

    def walk(x):
        for i in range(3):
            x[i] = i
            if i != 1:
                callback(note, i, x[i], {"x": x})

    emulate(walk, np.ones(3))
    expected = [(0, np.float64(0), {"x": np.array([0.0, 1, 1])}), (2, np.float64(2), {"x": np.arange(3.0)})]
    assert_same(seen, expected)


@pytest.mark.parametrize(
    ("result", "message"),
    [(np.ones(3, np.float32), "float32"), (np.ones(1), "shape"), (np.ones(4), "shape"), (1.0, "shape")],
)
def test_a_result_that_does_not_fit_like_raises(result, message):
    def give():
        return result

    with pytest.raises(ValueError, match=rf"callbacks\.py:\d+: the callback's result does not fit `like`.*{message}"):
        emulate(lambda x: callback(give, like=x), np.ones(3))


def test_an_exception_of_a_callback_comes_after_the_writes_before_it():
    def fail(x):
        x[0] = 5
        callback(int, "five")
        x[1] = 5

    agree(fail, (np.zeros(2),), run=emulate)


def test_a_callback_cannot_write_its_arguments_unnoticed():
    with pytest.raises(ValueError, match="read-only"):
        emulate(lambda x: callback(np.copyto, x, 1.0), np.zeros(2))


def test_a_callback_may_be_defined_in_the_function():
    def smooth(x, k):
        def median(values, *, by=k):
            return np.median(values) * by + shift

        shift = 0
        for _ in range(k):
            shift += 2
            x[0] = callback(median, x, like=x[0])
        return callback(lambda y=x: np.unwrap(y) + median(x), like=x) if k else x

    agree(smooth, (np.arange(3.0), 2), run=emulate)


def test_a_callback_changes_the_real_objects_outside_the_function():
    class Log:
        def __init__(self):
            self.lines = []

        def note(self, value):
            self.lines.append(value)

    log = Log()

    def work(k):
        callback(log.note, k)
        callback(log.lines.append, k + 1)

    emulate(work, 1)
    assert log.lines == [1, 2]


def test_a_callback_cannot_change_a_local_container_unnoticed():
    def work(k):
        callback((items := []).append, k)
        return items

    with pytest.raises(NotImplementedError, match=r"callbacks\.py:\d+: a callback has changed its copy"):
        emulate(work, 1)


def test_print_writes_what_python_writes(capsys):
    def report(x, k):
        for i in range(k):
            text = f"step {i:03d}: {x[i]:.2f} {x!r} " + "%s" % k  # noqa: UP031
            x += 1
            print(text, x[:i], [i, x[0]], i / 2 if i else None, sep=" | ", end=".\n")

    report(np.arange(3.0), 2)
    expected = capsys.readouterr().out
    emulate(report, np.arange(3.0), 2)
    assert capsys.readouterr().out == expected


def test_an_exception_holds_the_values_of_the_run():
    def check(x):
        raise ValueError(f"{x.sum():.1f} is too much", len(x[x > 0]))

    with pytest.raises(ValueError, match="too much") as raised:
        emulate(check, np.arange(3.0))
    assert_same(raised.value.args, ("3.0 is too much", 2))
