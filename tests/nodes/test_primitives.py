"""The nodes of `primitives` on every implementation: the matrix, and sizes that reach each path of the kernels."""

import math

import dace
import numpy as np
import pytest
from support.backends import need, targets

from libnodes import change_default, jit, primitives
from libnodes.planning.dtypes import ALL_TYPES
from libnodes.testing import assert_conforms, primitive_cases

A, B, C = (dace.symbol(name) for name in "ABC")
TARGETS = targets(primitives.expansions())
OURS = [target for target in TARGETS if target.values[0] != "pure"]
SHAPES = [(1, 1, 1), (3, 5, 7), (2, 67, 130), (1, 1, 700_001), (1, 300_007, 3), (2, 9001, 37), (301, 2, 1025)]
SHAPES += [(1, 40, 9000), (5, 1, 270_000), (70_001, 5, 1), (1, 50_001, 7), (1, 20_001, 19)]


def module(name, on_gpu):
    need(name, primitives)
    return pytest.importorskip("cupy") if on_gpu else np


def run(function, name, on_gpu, *arrays):
    xp = module(name, on_gpu)
    with change_default(primitives, name):
        return [result.get() if on_gpu else result for result in function(*map(xp.asarray, arrays))]


@pytest.mark.parametrize(("name", "on_gpu"), TARGETS)
@pytest.mark.in_parts(3)
def test_matrix(name, on_gpu, thorough, part):
    """The sampling step shares no factor with the numbers of nodes, layouts and types, so all combinations occur."""
    module(name, on_gpu)
    cases = primitive_cases(ALL_TYPES)[:: 53 if name == "CUB" else 17 if thorough else 101]
    assert_conforms(name, cases[part], gpu=on_gpu)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize(("name", "on_gpu"), OURS)
@pytest.mark.optimised
def test_long_and_ragged_sizes(name, on_gpu, dtype):
    def all_of_them(a: dace.dtype_to_typeclass(dtype)[A, B, C], m: dace.bool_[A, B, C]):
        return (
            np.cumsum(a, 0),
            np.cumsum(a, 1),
            np.cumsum(a, 2),
            np.cumsum(a[:, ::-1]),
            np.maximum.accumulate(a[::-1], 1),
            a.sum(keepdims=True),
            a.sum(0),
            a.sum(1),
            a.sum(2),
            a.sum((0, 2)),
            a.argmax(keepdims=True),
            a.argmax(0),
            a.argmax(1),
            a.argmax(2),
            a.T.argmax(keepdims=True),
            m.sum(1),
            m.all(2),
            a[m],
            a[m[:, :, 0]],
            a[:, :, m[0, 0]],
            np.flatnonzero(a),
            a.transpose(2, 0, 1).copy(),
        )

    rng, compiled = np.random.default_rng(0), jit(all_of_them)
    for shape in SHAPES:
        a = rng.integers(-9, 10, shape).astype(dtype)
        a.ravel()[rng.integers(a.size, size=3)] = 11
        m = rng.random(shape) < np.linspace(-0.3, 1.3, a.size).reshape(shape)
        for position, pair in enumerate(zip(run(compiled, name, on_gpu, a, m), all_of_them(a, m))):
            np.testing.assert_array_equal(*pair, f"result {position} at {shape}", strict=True)


@pytest.mark.parametrize(("name", "on_gpu"), TARGETS)
@pytest.mark.optimised
def test_sums_are_as_accurate_as_pairwise_ones(name, on_gpu):
    def sums(single, double):
        return single.sum(keepdims=True), single.sum(0), double.sum(keepdims=True), double.mean(0)

    single, double = np.full((1_000_003, 3), 0.1, np.float32), np.full((1_000_003, 3), 0.1)
    exact = [float(single[0, 0]) * single.size, float(single[0, 0]) * len(single), math.fsum(double.ravel()), 0.1]
    for got, expected in zip(run(jit(sums), name, on_gpu, single, double), exact):
        np.testing.assert_allclose(got, expected, rtol=4 * np.finfo(got.dtype).eps)


@pytest.mark.optimised
def test_scans_of_many_rows_and_products_have_numpys_bits():
    def ordered(a, extreme):
        return np.cumsum(a, 1), np.cumsum(a, 0), np.cumprod(extreme), np.prod(extreme, keepdims=True)

    a, extreme = np.random.default_rng(0).random((70, 3001), np.float32), np.tile([1e300, 1e-300], 200_000)
    for pair in zip(run(jit(ordered), "native", False, a, extreme), ordered(a, extreme)):
        np.testing.assert_array_equal(*pair)


def test_an_exclusive_scan_in_place():
    sdfg = dace.SDFG("exclusive")
    sdfg.add_array("a", [A, B], dace.float64)
    state, node = sdfg.add_state(), primitives.Scan("scan", "sum", axis=1, exclusive=True)
    state.add_edge(state.add_read("a"), None, node, "_a", sdfg.make_array_memlet("a"))
    state.add_edge(node, "_c", state.add_write("a"), None, sdfg.make_array_memlet("a"))
    for name in ("native", "pure"):
        for shape in [(9, 11), (1, 600_000)]:
            a = np.ones(shape)
            with change_default(primitives, name):
                jit(sdfg)(a=a)
            np.testing.assert_array_equal(a, np.broadcast_to(np.arange(shape[1]), shape))


@pytest.mark.optimised
def test_a_permute_that_moves_whole_rows():
    """The rows have each length that is copied in its own way, and there are enough to exceed the cache."""

    @jit
    def exchange(a: dace.int16[A, B, C], out: dace.int16[B, A, C]):
        out[:] = a.transpose(1, 0, 2)[::-1]

    for shape in ((301, 307, 9), (301, 307, 35), (70, 90, 301), (251, 257, 301), (61, 59, 5_001)):
        a = np.random.default_rng(0).integers(-999, 999, shape, np.int16)
        exchange(a, out := np.zeros((shape[1], shape[0], shape[2]), np.int16))
        assert np.array_equal(out, a.transpose(1, 0, 2)[::-1])


def test_scans_down_a_few_long_columns():
    @jit
    def scans(a: dace.float32[A, B]):
        started = np.cumulative_sum(a, axis=0, include_initial=True)
        np.cumsum(a, 0, out=a)
        return started

    for width in (2, 3, 6, 8, 11, 16, 17):
        a = np.random.default_rng(width).integers(-9, 10, (140_001, width)).astype(np.float32)
        expected = np.cumulative_sum(a, axis=0, include_initial=True)
        assert np.array_equal(scans(a), expected) and np.array_equal(a, expected[1:])
