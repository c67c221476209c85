"""Compiled code that calls Python: `callback`, `print`, and the user's exceptions."""

import numpy as np
import pytest
from support.arrays import random
from support.oracle import agree, assert_same

from libnodes import callback, jit


class Diverged(ArithmeticError):
    def __init__(self, step, size):
        super().__init__(f"{size} at step {step}")
        self.step = step


def test_a_callback_gives_arrays_and_numbers_to_a_loop(xp):
    def extremes(a, by):
        return a[::-1] * by, (a.max(), len(a))

    def relax(x, steps):
        total = 0
        for i in range(steps):
            kept = x[x > 0.2 * i]
            kept, (top, count) = callback(extremes, kept[::2], by=i, like=(kept[::2], (x[0], 0)))
            x[0] += kept.sum() - top
            total += count
        return total

    agree(relax, (random(9), 0), (random(9), 3), (np.zeros(9), 1), xp=xp)


def test_a_failure_of_a_callback_ends_the_call_and_spoils_no_later_one():
    answers = iter([KeyError("none"), np.ones(4), np.ones(3, np.float32), None, np.full(3, 2.0)])

    def answer():
        if isinstance(value := next(answers), Exception):
            raise value
        return value

    @jit
    def function(x):
        x += 1
        x *= callback(answer, like=x)

    x, misfit = np.zeros(3), r"test_callbacks\.py:\d+: the callback's result does not fit `like`: its"
    with pytest.raises(KeyError, match="none"):
        function(x)
    for fault in (r"shape is \(4,\), not \(3,\)", "type is float32, not float64", "type is object"):
        with pytest.raises(ValueError, match=f"{misfit} {fault}"):
            function(x)
    function(x)
    assert_same(x, np.full(3, 10.0))


def test_a_callback_may_call_the_function_that_is_running():
    @jit
    def factorial(x, n):
        return x * 1 if n == 0 else n * callback(again, x, n - 1, like=x)

    def again(x, n):
        return factorial(x, n)

    assert_same(factorial(np.ones(2), 4), np.full(2, 24.0))


def test_print_and_an_exception_of_the_users(capsys):
    def iterate(x, limit):
        for step in range(5):
            x *= 2
            print(f"{step}: {x.sum():.2f}", x[:2], step / 2)
            if x.sum() > limit:
                raise Diverged(step, x.sum())

    outcomes = []
    for function in (jit(iterate), iterate):
        with pytest.raises(Diverged) as raised:
            function(x := np.ones(3), 10.0)
        outcomes.append((raised.value.args, vars(raised.value), x, capsys.readouterr().out))
    assert_same(*outcomes)
