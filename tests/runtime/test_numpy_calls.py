"""NumPy's calls that join, repeat and average arrays, or are short formulas."""

import dace
import numpy as np
import pytest
from support.arrays import numbers
from support.oracle import agree

from libnodes import jit

M, N = dace.symbol("M"), dace.symbol("N")


def joins(a: dace.float64[M, N], i: dace.int32[N], dt: float):
    flat = a.flatten()
    flat[0] = 7
    return (
        flat,
        np.concatenate([[0.5], a[0, ::-1], np.ones(2), i]),
        np.column_stack((i, a.T)),
        np.stack([i], -1),
        np.vstack([a, i]),
        np.dstack([i, i]),
        np.append(a.T, dt),
        np.array([[1, dt], [a[0, 0], 1]]),
        np.repeat(a, 2, 0),
        np.tile(i, (2, 2)),
        np.roll(a, (-7, 1), (0, 1)),
        np.pad(a, ((1, 0), (2, 1)), constant_values=dt),
        np.pad(i, (1, 5), "wrap"),
        np.pad(i, 2, "edge"),
        np.meshgrid(i, a[:, 0])[1],
        np.diff(a, prepend=0),
    )


def formulas(x, a, z):
    first, second = np.split(a, 2)
    second.fill(np.sum(first).item())
    return (
        np.rint(x),
        np.sign(x),
        np.invert(x > 1),
        z.round(1),
        x.clip(0, 2),
        np.nan_to_num(x),
        np.searchsorted(x, x, "right"),
        np.select([x > 1, x < 0], [x, 2], -1),
        np.nanmean(x[1:]),
        np.real(a),
        z.imag,
        np.average(a, 1, [1, 2, 4]),
        np.cross(a, a[0, ::-1]),
        np.cov(a.T),
        np.linspace(2, 3, 1),
    )


def test_joins_and_repetitions(xp):
    agree(joins, *((numbers(m, n), numbers(n, dtype=np.int32), 0.25) for m, n in [(3, 4), (1, 1)]), xp=xp)


def test_formulas_and_averages(xp, on_ir):
    x, z = np.array([-np.inf, 0.5, 2.5, 2.5, np.nan], np.float32), np.array([0.26 - 1.44j, 3j])
    agree(formulas, (x, numbers(4, 3), z), xp=xp, run=on_ir)


def test_refusals_name_the_cause_and_the_line():
    def statement(x):
        x += 1
        np.unwrap(x)

    def mode(x):
        return np.pad(x, 1, "median")

    def ranks(x):
        return np.concatenate([x, [[1.0]]])

    for function, error, message in [
        (statement, NotImplementedError, f":{statement.__code__.co_firstlineno + 2}: .*unwrap"),
        (mode, NotImplementedError, "the mode 'median'"),
        (ranks, ValueError, "same number of dimensions"),
    ]:
        with pytest.raises(error, match=message):
            jit(function)(np.ones(3))


def test_quotients_and_remainders(xp, on_ir):
    def function(x, y, i, j, h):
        a, b = np.divmod(x, y)
        c, d = np.divmod(i, j)
        u, k = x.copy(), i.copy()
        u %= y
        k[1:] %= j[1:]
        k[0] %= -4
        return x // y, x % y, i // j, i % j, np.fmod(i, j), h // 0.3, h % 0.3, a, b, c, d, u, k

    x, y = np.array([1, -np.inf, 5, -5, 1e17, 3, -7.5]), np.array([0.1, 2, np.inf, np.inf, 3, 0, 2])
    i, j = np.array([7, -7, 7, -7, 3, -(2**31)], np.int32), np.array([2, 2, -2, -2, 0, -1], np.int32)
    agree(function, (x, y, i, j, np.array([3, -1.5, 0.9], np.float16)), xp=xp, run=on_ir)


def test_ufuncs_at_the_ends_of_their_ranges(xp, on_ir):
    def function(x, y, z, i):
        return (
            np.logaddexp(x, 0),
            np.logaddexp2(x, x[::-1]),
            np.logaddexp(x, x),
            np.nextafter(y, 2) - y,
            np.spacing(y),
            np.sign(z),
            np.floor(i) - i,
        )

    x, y = np.array([1e4, -np.inf, 0.5, np.nan, -1e4, np.inf]), np.array([1, -3, 2], np.float32)
    agree(function, (x, y, np.array([3 - 4j, 0, -2j]), np.array([2**62 + 1, -3])), xp=xp, run=on_ir)


def test_updates_of_complex_arrays_by_other_types(xp, on_ir):
    def function(z, w, i, x):
        z += 1
        z[0] *= len(i)
        z /= i
        w -= 0.5
        w *= z
        w[w.real > 0] += 2
        x %= 0.3

    z = numbers(4) * (1 + 2j)
    agree(function, (z, z.astype(np.complex64), np.arange(1, 5), np.array([9, -1.5], np.float32)), xp=xp, run=on_ir)


def test_parts_of_an_array_are_views_of_it(xp):
    N = dace.symbol("N")

    def function(z, x: dace.float64[N]):
        re, im = z.real, z.T.imag
        re[0] = 7
        z[1] *= 1j
        for _ in range(2):
            im += 1
        left, right = np.split(x, 2)
        left += right
        _, middle, last = np.array_split(x, 3)
        middle[:] = 0
        return re + 1, im + 1, last + 1

    agree(function, *((numbers(2, 3) * (1 + 2j), np.arange(1.0, n)) for n in (9, 5)), xp=xp)


def test_an_einsum_that_sums_nothing_is_a_view(xp, on_ir):
    def function(a, z):
        diagonal, turned = np.einsum("ii->i", a), np.einsum("...ji", a)
        diagonal += 1
        turned[0, 1] = 9
        a[2, 2] = 5
        np.einsum("ii->i", z.real)[:] = 3
        total = np.einsum("ij->i", a)
        total += 1
        return diagonal + 1, turned + 1, total

    agree(function, (numbers(3, 3), numbers(2, 2) * (1 + 2j)), xp=xp, run=on_ir)


def test_arithmetic_is_not_simplified_as_if_it_were_exact(xp):
    def function(x, y):
        return 0 * x, x / 10 == 0.3, 1 / (y - x) > 0, np.signbit(-(x - y))

    agree(function, (np.array([np.inf, 3, 2.0]), 2.0), xp=xp)


def test_views_of_another_width(xp):
    def function(a):
        narrow = a.view(np.uint32) + 1, a.view(np.float16).view(np.uint8) + 1
        return *narrow, narrow[0].view(np.int64) + 1, a.view(np.int16).view(np.complex64).view(np.uint64) + 1

    agree(function, (np.arange(1.0, 13).reshape(3, 4) / 7,), xp=xp)
