"""Under `jit` the Python around the products keeps its meaning, or is refused."""

import dataclasses
import multiprocessing

import numpy as np
import pytest
from graphs import random

from libnodes import jit

FACTOR = 2.0


def test_an_integer_in_an_index_wraps_and_clips():
    def function(a, k):
        a[-k] = 0
        a[: 3 * k] += 1
        return a[:-k] @ a[k:], np.sum(a[-k:]), a[k - 2] * 2

    compiled = jit(function)
    for k in (1, 2):
        given, expected = random(9), random(9)
        expected[:] = given
        np.testing.assert_allclose(compiled(given[2:6], k), function(expected[2:6], k))
        np.testing.assert_array_equal(given, expected)


def test_an_index_out_of_bounds_writes_nothing():
    @jit
    def clear(a, i):
        a[i] = 0

    base = np.ones(8)
    with pytest.raises(IndexError, match="out of bounds"):
        clear(base[:3], 6)
    assert base.all()


def test_scalars_change_their_type(xp):
    def function(a, s):
        s = s / 2
        count, total, mixed = 1, 0, 0.0
        count /= 4
        for i in range(2):
            total += a[i] @ a[i]
            mixed = mixed + 1j * total
        return a * s * count * total * mixed

    a = random(2, 3)
    got = jit(function)(xp.asarray(a), 3)
    np.testing.assert_allclose(got.get() if hasattr(got, "get") else got, function(a, 3))


def test_scalars_gain_bits_from_arrays_and_not_from_python_numbers():
    def function(single, double, short, long):
        real, summed, kept, whole, step = single[0], np.sum(single), single[0], short[0], 0.0
        for i in range(3):
            term = double[i] * 2
            real += term
            summed += np.sum(double)
            step += 0.5
            kept = kept * 2 + step
            whole += long[i]
        return real, summed, kept, whole

    arguments = np.ones(3, np.float32), np.full(3, 2.0**-40), np.ones(3, np.int32), np.full(3, 2**40)
    assert repr(jit(function)(*arguments)) == repr(function(*arguments))


def test_a_type_that_cannot_change_is_refused():
    @jit
    def horner(a):
        total = 0
        for i in range(3):
            total = total * 2 + a[i]
        return total

    with pytest.raises(TypeError, match="total changes from int64 to float64"):
        horner(random(3))

    @jit
    def rounded(single, double):
        total = single[0]
        for i in range(3):
            total = total * 2 + double[i]
        return total

    with pytest.raises(TypeError, match="total changes from float32 to float64"):
        rounded(np.ones(3, np.float32), random(3))


@pytest.mark.parametrize("out", [np.zeros(()), [0.0]])
def test_a_write_that_would_be_lost_is_refused(out):
    @jit
    def function(a, out):
        out[...] = a @ a

    with pytest.raises(TypeError, match="argument out is written"):
        function(random(3), out)


def test_returns():
    @jit
    def twice(a):
        b = a @ a
        return b, b.T, b

    @jit  # noqa: RET503
    def sometimes(a, s):
        if s > 0:
            return a @ a

    a = random(3, 3)
    np.testing.assert_allclose(twice(a), [a @ a, (a @ a).T, a @ a])
    with pytest.raises(NotImplementedError, match="on some paths only"):
        sometimes(a, 0.0)


def test_jumps(xp):
    def function(a, steps):
        x = a @ a
        for i in range(5):
            x = x @ a
            if i >= steps:
                x += 1
                break
        if steps > 1:
            return x @ x
        return x.T @ a

    compiled, a = jit(function), random(3, 3)
    for steps in (0, 2):
        got = compiled(xp.asarray(a), steps)
        np.testing.assert_allclose(got.get() if hasattr(got, "get") else got, function(a, steps))


def test_names_that_cpp_reserves():
    def größe(new, default, NULL):
        template = new @ default
        return template * NULL + new

    a = random(3, 3)
    np.testing.assert_allclose(jit(größe)(a, a, 0.5), größe(a, a, 0.5))


def test_a_method_is_refused():
    with pytest.raises(TypeError, match="the method"):

        class Layer:
            @jit
            def forward(self, a):
                return a @ a


def test_classes_slots_and_passed_functions_are_followed(monkeypatch):
    class Plain:
        scale = 2.0

    @dataclasses.dataclass(slots=True)
    class Slotted:
        shift: float

    plain, slotted, a = Plain(), Slotted(1.0), random(3)

    def helper(x):
        return x * FACTOR

    def function(a, step):
        return step(a) * plain.scale + slotted.shift

    compiled = jit(function)
    for owner, name in [(Plain, "scale"), (plain, "scale"), (slotted, "shift"), (globals(), "FACTOR")]:
        compiled(a, helper)
        (monkeypatch.setitem if isinstance(owner, dict) else monkeypatch.setattr)(owner, name, plain.scale + 1)
        np.testing.assert_allclose(compiled(a, helper), function(a, helper))


@jit
def threaded(a):
    return np.tanh(a) + 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker():
    a = random(100, 100)
    threaded(a)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_allclose(pool.apply_async(threaded, (a,)).get(120), np.tanh(a) + 1)
    np.testing.assert_allclose(threaded(a), np.tanh(a) + 1)
