"""The prover and Python's integers, against brute force."""

import itertools
import math
import operator
import random

import numpy as np
import pytest
from support.oracle import agree

from libnodes.interpreter.emulation import emulate
from libnodes.ir.builder import Builder
from libnodes.ir.evaluator import value_of
from libnodes.ir.formulas import FALSE, TRUE
from libnodes.ir.integers import Broadcast, expanded

COMPARISONS = {"less": operator.lt, "greater_equal": operator.ge, "equal": operator.eq, "not_equal": operator.ne}
EDGES = [0, 1, -1, 2, -3, 7, 62, 63, 64, 2**31, 2**32 + 1, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]


def expression(chance, facts, symbols, depth):
    """A random expression, and its meaning as a function of the symbols' values."""
    if depth == 0:
        leaf = chance.choice([*symbols, *symbols, chance.randint(-3, 3)])
        return leaf, lambda point: point.get(leaf, leaf)
    (a, f), (b, g) = (expression(chance, facts, symbols, chance.randrange(depth)) for _ in range(2))
    k = chance.choice([2, 3])
    choices = [
        (lambda: a + b, lambda point: f(point) + g(point)),
        (lambda: a - k * b, lambda point: f(point) - k * g(point)),
        (lambda: a * b, lambda point: f(point) * g(point)),
        (lambda: facts.smaller(a, b), lambda point: min(f(point), g(point))),
        (lambda: facts.larger(a, b), lambda point: max(f(point), g(point))),
        (lambda: facts.quotient(facts.larger(a, 0), k), lambda point: max(f(point), 0) // k),
        (
            lambda: Broadcast(facts.larger(a, 0), facts.larger(b, 0)),
            lambda point: max(f(point), g(point)) * (min(f(point), g(point)) > 0),
        ),
    ]
    make, meaning = chance.choice(choices)
    return expanded(make()), meaning


def test_what_is_proved_holds_at_every_point():
    decided = 0
    for seed in range(150):
        chance, builder = random.Random(seed), Builder()
        ranges = [range(chance.randint(-3, 1), chance.randint(2, 5)) for _ in range(3)]
        symbols = [builder.declare("n", values[0], values[-1]) for values in ranges]
        points = [dict(zip(symbols, values)) for values in itertools.product(*ranges)]
        for step in range(8):
            (a, f), (b, g) = (expression(chance, builder.facts, symbols, chance.randrange(4)) for _ in range(2))
            name = chance.choice(list(COMPARISONS))
            answer, (low, high) = builder.compare(name, a, b), builder.facts.interval(a)
            assert all(low <= value_of(a, point) == f(point) <= high for point in points), (seed, a)
            true = [point for point in points if COMPARISONS[name](f(point), g(point))]
            if answer in (TRUE, FALSE):
                decided += 1
                assert true == (points if answer == TRUE else []), (seed, name, a, b)
            elif step < 4 and true:
                builder.assume(answer)
                points = true
    assert decided > 200


@pytest.mark.parametrize("name", "add sub mul floordiv mod lshift rshift pow and_ or_ xor lt eq truediv".split())  # noqa: SIM905
def test_python_integers_are_exact_or_raise(name):
    function = getattr(operator, name)

    def applied(a, b):
        return function(a, b)

    for a, b in itertools.product(EDGES, EDGES):
        if name in ("lshift", "pow") and b > 64:
            continue
        try:
            agree(applied, (a, b), run=emulate)
        except OverflowError:
            assert not -(2**63) <= function(a, b) < 2**63


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_and_ranges_with_bounds_from_the_data(step):
    def taken(x, bounds):
        digest = np.zeros((len(bounds), len(bounds), 3), int)
        for i, start in enumerate(bounds):
            for j, stop in enumerate(bounds):
                part = x[start:stop:step]
                digest[i, j] = len(part), part.sum(), len(range(start // 4, stop // 4, step))
        return digest

    agree(taken, (2 ** np.arange(4), np.array([*range(-6, 7), 2**63 - 1, -(2**63)])), run=emulate)


def test_conversions_that_cannot_give_a_python_integer_raise():
    agree(lambda flag: round(flag), (np.True_,), run=emulate)
    with pytest.raises(OverflowError):
        emulate(lambda n: operator.index(n), np.uint64(2**63))


def test_a_quotient_of_python_integers_is_rounded_once():
    chance = random.Random(0)
    pairs = [[chance.getrandbits(chance.randint(50, 63)) * chance.choice([1, -1]) for _ in "ab"] for _ in range(300)]

    def quotients(pairs):
        return np.array([int(a) / int(b) for a, b in pairs])

    agree(quotients, (np.array(pairs),), run=emulate, tolerance=0)
    agree(quotients, (np.array(pairs),), tolerance=0)
    agree(lambda n, k: (n / 2**64, k / 10**20, 10**20 / k), (2**62 + 513, 3), run=emulate, tolerance=0)
    with pytest.raises(NotImplementedError, match=r"convert it with float\(\)"):
        emulate(lambda n: n / 10**30, 3)


def test_a_power_of_python_floats_with_an_infinite_constant_does_not_raise():
    def powers(x):
        return x**math.inf, x**-math.inf, (-math.inf) ** x

    agree(powers, (0.0,), (-0.5,), (-2.0,), (1.5,), run=emulate)


def test_a_python_integer_and_a_float_compare_exactly():
    def compared(a, b):
        return a < b, a <= b, a == b, a != b, b < a, b >= a

    floats = [2.0**53, 2.0**63, -(2.0**63), 0.5, float("nan"), float("inf")]
    agree(compared, *itertools.product([0, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)], floats), run=emulate)


def test_a_long_list_of_integers_gives_python_integers():
    def total(numbers, k):
        result = numbers[0]
        for number in numbers[k:]:
            result = number if number % 3 else result
        return result

    agree(total, (list(range(40)), 2), run=emulate)


def test_a_python_integer_raises_where_it_outgrows_64_bits():
    def doubled(n, times):
        for _ in range(times):
            n *= 2
        return n

    assert emulate(doubled, -1, 63) == -(2**63)
    with pytest.raises(OverflowError, match="64 bits"):
        emulate(doubled, 1, 63)
