"""Slices whose step is known only at run time."""

import itertools

import numpy as np
import pytest
from support.oracle import agree

from libnodes.interpreter.emulation import emulate, translation_of

STEPS = [-(2**63), -9, -2, -1, 0, 1, 3, 2**63 - 1]


def sieve(p):
    for i in range(2, int(len(p) ** 0.5) + 1):
        if p[i]:
            p[i * i :: i] = False


def test_a_sieve_stays_a_loop():
    assert not translation_of(sieve, np.ones(2_000_000, bool))[0].program.unrolled
    agree(sieve, (np.ones(50, bool),), (np.ones(5000, bool),), run=emulate)


def every_slice(x, slices):
    total = np.zeros((len(slices), 3))
    for at, (start, stop, step) in enumerate(slices):
        for side, part in enumerate([x[start:stop:step], x[start::step], x[:stop:step]]):
            total[at, side] = len(part) + (part.T * np.arange(1, len(part) + 1)).sum()
    return total


SLICES = np.array(list(itertools.product([-9, -2, 0, 3, 9], [-9, -1, 0, 4, 9], filter(None, STEPS))))


@pytest.mark.parametrize("shape", [0, 1, 7, (7, 2)])
def test_the_bounds_are_clipped_for_either_sign(shape):
    agree(every_slice, (np.random.default_rng(0).random(shape), SLICES), run=emulate)


def shifted(x, steps):
    part = x[:: steps[0]]
    part[1:] += part[:-1]
    x[: len(part)] = part
    return part


def test_the_slice_is_a_view():
    agree(shifted, *((np.arange(7.0), np.array([step])) for step in STEPS), run=emulate)


@pytest.mark.parametrize(("count", "size"), [(70, 5), (1100, 3000)], ids=["unrolled", "too long to unroll"])
def test_a_slice_can_be_squeezed(count, size):
    def function(x):
        total = 0
        for step in range(1, count):
            total += x[::step].squeeze().ndim
        return total

    agree(function, (np.ones(size),), run=emulate)


@pytest.mark.parametrize("flat", [lambda x: x.flatten("A"), lambda x: x.copy("A").ravel("K")])
def test_the_order_a_follows_the_step(flat):
    def function(x):
        total = np.zeros(4)
        for step in range(1, 70):
            total += flat(x[::step].T)[:4]
        return total

    agree(function, (np.arange(24.0).reshape(6, 4),), run=emulate)


@pytest.mark.parametrize("step", [1, 2])
def test_dot_writes_to_a_slice_if_its_step_turns_out_to_be_one(step):
    def function(a, x, steps):
        np.dot(a, a[0], out=x[:: steps[0]][:3])

    agree(function, (np.arange(9.0).reshape(3, 3), np.zeros(6), np.array([step])), run=emulate)


def test_compiled_steps(xp):
    def function(p, x, steps):
        sieve(p)
        return shifted(x, steps)

    agree(function, *((np.ones(5000, bool), np.arange(7.0), np.array([step])) for step in STEPS), xp=xp)
