"""Functions under `jit`, DaCe's programs and SDFGs call one another."""

import dace
import numpy as np
import pytest
from support.arrays import random
from support.graphs import M, N
from support.oracle import agree, assert_same

from libnodes import jit

SHIFT = random(3)


@dace.program
def plain(a: dace.float64[N]):
    a[-1] = N
    return a[::-1] * 2


@dace.program
def with_tasklet(a: dace.float64[N], by: dace.float64):
    doubled = dace.define_local([N], dace.float64)
    for i in dace.map[0:N]:
        with dace.tasklet:
            x << a[i]  # noqa: F821
            y >> doubled[i]  # noqa: F821
            y = 2 * fabs(x) * copysign(1.0, x)  # noqa: F821, F841
    a[:] = doubled + by
    return doubled + N


def without_tasklet(a, by):
    doubled = 2 * a
    a[:] = doubled + by
    return doubled + len(a)


def test_a_program_in_plain_python_means_what_python_means(xp):
    @dace.program
    def swap(u: dace.float64[N], v: dace.float64[N], k: dace.int64):
        for _ in range(3):
            u, v = v, u
            u[k] += 1
        return u

    compiled = jit(swap)
    calls = [(random(n), np.ones(n), k) for n, k in [(3, -1), (5, 2), (2, 2)]]
    agree(swap.f, *calls, xp=xp, run=lambda _, *args: compiled(*args))


def test_a_program_in_daces_language_is_parsed_by_dace(xp):
    compiled = jit(with_tasklet)
    calls = (random(3), 0.5), (random(5), 2), (random(8)[::-2], 1.0)
    agree(without_tasklet, *calls, xp=xp, run=lambda _, *args: compiled(*args))


@pytest.mark.parametrize("kind", ["program", "sdfg"])
def test_a_callee_has_symbols_of_its_own_and_takes_views(kind, xp):
    callee = with_tasklet if kind == "program" else with_tasklet.to_sdfg()

    def reference(a):
        a[1, -1] = len(a[1])
        first = a[1, ::-1] * 2
        return first, without_tasklet(a[0, 1:], 0.5), without_tasklet(a[:, 0], a[0, 1]), len(a)

    @jit
    def function(a: dace.float64[N, M]):
        return plain(a[1]), callee(a[0, 1:], 0.5), callee(a[:, 0], a[0, 1]), N

    agree(reference, (random(3, 5),), (random(6, 2),), xp=xp, run=lambda _, a: function(a))


def test_a_callee_checks_its_arguments():
    with pytest.raises(TypeError, match=r"nesting\.py:\d+: argument a must be an array of float64"):
        jit(lambda a: plain(a))(np.ones(3, np.float32))


def test_a_program_calls_a_jit_function():
    @jit
    def helper(a, mode, scale, count=1):
        a[-1] += count
        return (a.sum(0) if mode == "sum" else a.max(0)) * scale + SHIFT

    @dace.program
    def program(a: dace.float64[N, 3], scale: dace.float64):
        first = helper(a, "sum", scale, N)
        return first + helper(a[1:], "max", 2.0)

    def reference(a, scale):
        return helper.f(a, "sum", scale, len(a)) + helper.f(a[1:], "max", 2.0)

    for rows in (4, 2):
        ours, theirs = random(rows, 3), random(rows, 3)
        assert_same((program(ours, 0.5), ours), (reference(theirs, 0.5), theirs))


def test_a_program_cannot_take_a_result_whose_size_depends_on_the_data():
    positive = jit(lambda x: x[x > 0])

    @dace.program
    def program(a: dace.float64[3]):
        return positive(a).sum()

    with pytest.raises(NotImplementedError, match="its caller must be under jit too"):
        program.to_sdfg()


def test_a_map_writes_an_array_whose_size_is_derived():
    def numbered(a: dace.uint8[N], m: dace.uint8[M, N]):
        part = a[int(a[1]) : len(m)]
        copy = part.copy()
        for i in dace.map[0 : len(part)]:
            copy[i] = i
        return copy

    agree(numbered, *[(np.ones(n, np.uint8), np.ones((m, n), np.uint8)) for m, n in [(3, 5), (6, 4), (1, 3)]])
