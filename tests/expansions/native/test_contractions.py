"""The native contraction kernels: each path through them, and their types."""

import itertools
import pathlib
import platform
import subprocess

import dace
import ml_dtypes
import numpy as np
import pytest
import threadpoolctl
from support import nests
from support.marks import extended_after
from support.processes import in_child

from libnodes import blas, change_default, einsum, jit
from libnodes.build import toolchain

NARROW = ["-march=haswell"] if platform.machine() == "x86_64" else []
M, N, K = (dace.symbol(name) for name in "MNK")


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        ("float", ["-march=native", "-O1"]),
        ("std::complex<float>", [*NARROW, "-O0", "-fsanitize=address"]),
    ],
    ids=["widest vectors", "AddressSanitizer"],
)
@pytest.mark.extended
def test_random_nests(number, flags, thorough):
    if "-fsanitize=address" in flags and not thorough:
        pytest.skip("it takes most of a minute, so it needs --thorough")
    program = nests.build(toolchain.cxx_compiler(), number, flags)
    count = "100" if "-O0" in flags else "600"
    run = subprocess.run([program, "0", count], capture_output=True, text=True, env={"OMP_WAIT_POLICY": "passive"})
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.optimised
def test_types_that_blas_lacks_across_many_blocks():
    """Integers wrap, and a half's sum is rounded once: partial sums of this size would lose their last bits."""

    def products(i8, u16, i32, i64, truths, f16, bf16):
        return i8 @ i8.T, u16 @ u16.T, i32.T[:40] @ i32, i64 @ i8.T, truths @ truths.T, f16 @ f16.T, bf16 @ bf16.T

    rng, shape = np.random.default_rng(0), (70, 3001)
    wrapping = [rng.integers(-(2**62), 2**62, shape).astype(t) for t in (np.int8, np.uint16, np.int32, np.int64)]
    halves = [rng.integers(0, 4, shape).astype(t) for t in (np.float16, ml_dtypes.bfloat16)]
    arrays = [*wrapping, rng.random(shape) < 0.02, *halves]
    with change_default(blas, "native", strict=True):
        found = jit(products)(*arrays)
    expected = products(*arrays[:5], *(half.astype(np.float32) for half in halves))
    for got, right, dtype in zip(found, expected, [x.dtype for x in arrays]):
        np.testing.assert_array_equal(got, right.astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", extended_after(1, [np.float32, np.complex64]))
def test_few_rows_wherever_the_matrix_starts_in_a_cache_line(dtype):
    """The kernel aligns its loads to cache lines, and must not use anything beside a row."""
    number = dace.dtype_to_typeclass(dtype)

    @jit
    def product(a: number[M, K], b: number[K, N], columns):
        return a @ b[:, :columns]

    rng = np.random.default_rng(0)
    for start, rows, columns in itertools.product(range(16), (1, 3, 16), (32, 128, 203, 224, 1025, 12_000)):
        pitch = columns // 16 * 16 + 16
        b = np.full(start + 19 * pitch, np.nan, dtype)[start:].reshape(19, pitch)
        a, b[:, :columns] = rng.integers(-3, 4, (rows, 19)).astype(dtype), rng.integers(-3, 4, (19, columns))
        with change_default(blas, "native", strict=True):
            np.testing.assert_array_equal(product(a, b, columns), a @ b[:, :columns])


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("km,kn->mn", [(1030, 1501), (1030, 803)]),
        ("bkm,bkn->bmn", [(2, 9, 301), (2, 9, 4100)]),
        ("cebf,dfae->dcba", [(41, 23, 45, 25), (21, 25, 43, 23)]),
    ],
)
def test_copies_of_a_that_serve_many_blocks_of_columns(subscripts, shapes):
    """These have more rows than the copies hold, a batch, and blocks that are cut short along every axis."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(float) for shape in shapes)
    with change_default(blas, "native", strict=True), threadpoolctl.threadpool_limits(1, "openmp"):
        np.testing.assert_array_equal(einsum(subscripts, a, b), np.einsum(subscripts, a, b, optimize=True))


def test_a_long_sum_keeps_its_precision():
    def sums(x: dace.float32[K, 4]):
        return np.einsum("ki,ki->i", x, x), np.einsum("ki,ki->", x, x)

    with change_default(blas, "native"):
        columns, total = jit(sums)(np.ones((20_000_000, 4), np.float32))
    assert list(columns) == [2e7] * 4 and total == 8e7


def test_a_limit_on_threads_holds():
    def multiply(a: dace.float64[M, K], b: dace.float64[K, N]):
        return a @ b

    def tasks():
        return len(list(pathlib.Path("/proc/self/task").iterdir()))

    def counts():
        # After a fork, the end of the first limit starts OpenBLAS's threads again.
        for limit in (1, 5, 9):
            with threadpoolctl.threadpool_limits(limit, "openmp"):
                assert np.array_equal(compiled(a, a), 400 * a)
                yield tasks()

    with change_default(blas, "native"):
        compiled, a = jit(multiply), np.ones((400, 400))
        compiled(a[:1, :1].copy(), a[:1, :1].copy())
        _, few, many = in_child(lambda: list(counts()))  # Here the threads of earlier tests may be ending.
    assert many - few == 4


def test_running_out_of_memory_for_an_intermediate():
    def outer_first(a: dace.float64[N], b: dace.float64[N]):
        return np.einsum("i,j,i->j", a, b, a, optimize=["einsum_path", (0, 1), (0, 1)])

    compiled, large = jit(outer_first), np.ones(1 << 23)
    with change_default(blas, "native"):
        with pytest.raises(MemoryError, match="scratch"):
            compiled(large, large)
        assert list(compiled(large[:3], large[:3])) == [3, 3, 3]
