"""Under `jit` the Python around the products keeps its meaning, or is refused."""

import dataclasses

import numpy as np
import pytest
from support.arrays import random
from support.oracle import agree, assert_same

from libnodes import jit

FACTOR = 2.0


def test_an_integer_in_an_index_wraps_and_clips(on_ir):
    def function(a, k):
        a[-k] = 0
        a[: 3 * k] += 1
        return a[:-k] @ a[k:], np.sum(a[-k:]), a[k - 2] * 2

    agree(function, *((random(9)[2:6], k) for k in (1, 2, 3, 5)), run=on_ir)


def test_an_index_out_of_bounds_writes_nothing():
    @jit
    def clear(a, i):
        a[i] = 0

    base = np.ones(8)
    with pytest.raises(IndexError, match="out of bounds"):
        clear(base[:3], 6)
    assert base.all()


def test_scalars_change_their_type(xp, on_ir):
    def function(a, s):
        s = s / 2
        count, total, mixed = 1, 0, 0.0
        count /= 4
        for i in range(2):
            total += a[i] @ a[i]
            mixed = mixed + 1j * total
        return a * s * count * total * mixed

    agree(function, (random(2, 3), 3), xp=xp, run=on_ir)


def test_scalars_gain_bits_from_arrays_and_not_from_python_numbers(on_ir):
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
    agree(function, arguments, run=on_ir, tolerance=0)


def test_a_type_changes_in_the_first_iteration(on_ir):
    def function(single, double, count):
        horner, rounded = 0, single[0]
        for i in range(count):
            horner = horner * 2 + double[i]
            rounded = rounded * 2 + double[i]
        return horner, rounded

    agree(function, *((np.ones(3, np.float32), random(3), count) for count in (0, 3)), run=on_ir)


def test_returns():
    def sometimes(a, s):  # noqa: RET503
        if s > 0:
            b = a @ a
            return b, b.T, b

    agree(sometimes, (random(3, 3), 1.0), (random(3, 3), 0.0))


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

    agree(function, (random(3, 3), 0), (random(3, 3), 2), xp=xp)


def test_names_that_cpp_reserves():
    def größe(new, default, NULL, λ):
        template = new @ default
        return template * NULL + λ

    agree(größe, (random(3, 3), random(3, 3), 0.5, random(3)))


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
        assert_same(compiled(a, helper), function(a, helper))


def test_all_values_are_read_before_any_target_is_written(xp):
    def function(a, m, u, v):
        kept, other = a[1], a[0]
        a[0] = kept
        a[1] = other
        m[0], m[1] = m[0] + m[1], m[1] - m[0]
        m[1], m[2] = m[2], m[1]  # Views, so NumPy does not exchange them.
        upper = m[:2]
        m[1:] = upper
        m[:, 1], m[2] = m[0], m[:, 0]
        u[:], v[:] = u + v, u - v
        p = q = 1.0
        for i in range(2):
            if a[i] > a[i + 1]:
                a[i], a[i + 1] = a[i + 1], a[i]
            p, q = q, p + q
            u, v = u + v, u - v
        m[0, 0] = m[0, -1] = p
        x, y, z = m.T
        head, tail = a[:1], a[2:]
        doubled = head * 2
        tail += 1
        return q, u, v, x * y + z, doubled + tail, np.arange(2) + 2**40

    agree(function, (np.array([2.0, 3, 1]), random(3, 3), np.array([1.0, 2]), np.array([5.0, 3])), xp=xp)


def test_loops_over_arrays_and_what_they_leave_behind(on_ir):
    def function(x, m):
        total, least, turn = 0.0, float("inf"), 7
        for value in x:
            total += value
            if value < least and value > -np.inf:
                least = value
        for i, row in enumerate(m):
            row *= 2
            total += m[i, i] * (i // 2)
        for a, (b, c, _) in zip(reversed(x), m[1:]):
            total = total * a + (b if a > 2 else -c)
        for turn in range(0):
            x[turn] = 0
        for step in range(5):  # noqa: B007
            x *= 0.5
            if x[1] < 1:
                break
        else:
            total = 0.0
        for j in reversed(range(len(x))):
            if x[j] > 5:
                break
        else:
            total += 1
        scale = np.ones_like(x)
        for _ in range(2):
            other = scale + 1
            scale = x / other
        return total, least, turn, step + 1, j, scale

    agree(function, (np.array([2.0, 3, 1]), random(3, 3)), run=on_ir)


def test_what_cannot_be_unpacked_is_named_with_its_line():
    def unpack(m):
        x, y = m
        return x + y

    with pytest.raises(ValueError, match=r"python\.py:\d+: cannot unpack 3 values into 2"):
        jit(unpack)(np.ones((3, 3)))
