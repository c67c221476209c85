"""The native kernels with NEON's vectors, and jit's generated code, built for aarch64 and run under qemu-user."""

import dace
import ml_dtypes
import numpy as np
import pytest
from support import aarch64, nests
from support.arrays import awkward, definite, noise
from support.oracle import agree

from libnodes import blas, change_default, linalg, primitives
from libnodes.planning.dtypes import ALL_TYPES, accumulator
from libnodes.testing import assert_conforms, linalg_cases, primitive_cases, product_cases

pytestmark = [pytest.mark.aarch64, pytest.mark.optimised]
A, B, C = (dace.symbol(name) for name in "ABC")
f32, f64, c64 = dace.float32, dace.float64, dace.complex64


@pytest.fixture(autouse=True)
def _native_on_aarch64():
    with (
        aarch64.cross_compiling(),
        change_default(blas, "native"),
        change_default(primitives, "native"),
        change_default(linalg, "native"),
    ):
        yield


@pytest.mark.parametrize("number", ["float", "std::complex<double>"])
def test_random_nests(number):
    program = nests.build(aarch64.COMPILER, number, ["-O2", "-ffp-contract=fast"])
    assert aarch64.run(program, "0", "300") == ""


@pytest.mark.parametrize(
    ("cases", "step"),
    [
        (lambda: product_cases([np.float64, np.float16, np.int8]), 29),
        (lambda: primitive_cases(ALL_TYPES), 53),
        (linalg_cases, 83),
    ],
    ids=["blas", "primitives", "linalg"],
)
def test_matrix(cases, step, monkeypatch):
    monkeypatch.setattr(dace.SDFG, "compile", lambda sdfg: aarch64.CrossCompiled(sdfg))
    assert_conforms("native", cases()[::step])


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_long_and_ragged_sizes(dtype):
    """`char` has no sign on aarch64, which would show in int8."""
    number = dace.dtype_to_typeclass(dtype)

    def traversals(a: number[A, B, C], m: dace.bool_[A, B, C]):
        kept, found = np.zeros(a.size, a.dtype), np.zeros(a.size, np.int64)
        kept[: m.sum()] = a[m]
        found[: np.count_nonzero(a < 2)] = np.flatnonzero(a < 2)
        scans = np.cumsum(a, 0), np.cumsum(a, 1), np.cumsum(a, 2), np.maximum.accumulate(a[::-1], 1)
        sums = a.sum(keepdims=True), a.sum(0), a.sum(2), m.sum(1), m.all(2)
        extremes = a.min(1), a.max(2), a.argmax(keepdims=True), a.argmax(0), a.argmin(2)
        return *scans, *sums, *extremes, kept, found, a.transpose(2, 0, 1).copy(), a.transpose(1, 0, 2).copy()

    rng, run = np.random.default_rng(0), aarch64.jitted(traversals)
    for shape in [
        (1, 1, 1),
        (3, 5, 7),
        (2, 67, 130),
        (1, 1, 300_001),
        (1, 100_003, 3),
        (301, 2, 1025),
        (1, 20_001, 19),
    ]:
        a = rng.integers(-9, 10, shape).astype(dtype)
        m = rng.random(shape) < np.linspace(-0.3, 1.3, a.size).reshape(shape)
        agree(traversals, (a, m), run=run, tolerance=0)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_sorts():
    def sorts(a: f32[A, B], b: f64[A, B], c: dace.bfloat16[A, B], d: dace.int8[A, B]):
        return np.sort(a), np.sort(b), np.sort(c), np.sort(d), a.argsort(), b.argsort(), c.argsort(), d.argsort()

    rng, run = np.random.default_rng(0), aarch64.jitted(sorts)
    for shape in [*((3, length) for length in (1, 3, 8, 9, 17, 33, 64, 65, 257)), (7, 5001), (1, 40_003)]:
        arrays = [awkward(rng, shape, dtype) for dtype in ("f4", "f8", ml_dtypes.bfloat16, "i1")]
        results = run(sorts, *arrays)
        for array, values, order in zip(arrays, results, results[len(arrays) :]):
            wide = array.astype(accumulator(array.dtype))
            np.testing.assert_array_equal(order, np.argsort(wide, stable=True), strict=True)
            np.testing.assert_array_equal(values.astype(wide.dtype), np.sort(wide))


def test_solvers():
    def solvers(a: f64[A, B, B], b: f64[A, B, C], s: f64[A, B, B], z: dace.complex128[A, B, B]):
        return np.linalg.solve(a, b), np.linalg.cholesky(s), np.linalg.inv(z)

    def operands(count, order):
        square = (count, order, order)
        return noise(*square), noise(count, order, 2), definite(count, order), noise(*square, dtype=complex)

    singular = operands(11, 3)
    singular[0][-1] = 1
    calls = [operands(*size) for size in [(1, 1), (9, 2), (37, 6), (3001, 5), (5, 33), (1, 150)]]
    agree(solvers, *calls, singular, run=aarch64.jitted(solvers), tolerance=1e-9)


def test_a_whole_program():
    """It has fused maps, a small and a large product, halves, a checked index, a loop and a failure."""

    def program(x: f32[A, B], w: f32[B, B], few: f32[A, 3, 3], at: dace.int64[3], z: c64[B]):
        h = np.maximum(x @ w + w[0], 0)
        weights = np.exp(h - h.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
        for i in range(1, len(x)):
            if weights[i, 0] > weights[i - 1, 0]:
                x[i] += np.tanh(x[i - 1])
        return weights, few @ few, x[at], w * w - w * w, (w / 3).astype(np.float16) * 2, z * (1 + 2j) / (z + 3)

    def arguments(rows, columns, last):
        arrays = (noise(*shape, dtype=np.float32) for shape in ((rows, columns), (columns, columns), (rows, 3, 3)))
        return *arrays, np.array([0, -1, last]), noise(columns, dtype=np.complex64)

    agree(program, arguments(5, 7, 2), arguments(301, 130, 300), arguments(5, 7, 5), run=aarch64.jitted(program))
