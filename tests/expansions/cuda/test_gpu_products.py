"""Our GPU kernels for products, and how `auto` shares the work between them and the library."""

import dace
import numpy as np
import pytest
import sympy
from support.products import row_major

from libnodes import blas, change_default, jit
from libnodes.build import toolchain
from libnodes.planning import cost
from libnodes.planning.planner import plan
from libnodes.planning.steps import Contract, DenseBatch, Direct, Either, Gemm

B, N = (sympy.Symbol(name, integer=True) for name in "BN")


@pytest.mark.parametrize(
    ("text", "sizes", "kinds"),
    [
        ("ik,kj->ij", (3000, 900, 2000), [Gemm]),
        ("ik,kj->ij", (N, N, N), [Gemm]),
        ("ik,k->i", (N, N), [Gemm]),
        ("k,k->", (N,), [Contract]),
        ("bik,bkj->bij", (50_000, 5, 9, 3), [DenseBatch]),
        ("bjk,bki->bij", (B, 5, 9, 3), [DenseBatch]),
        ("bk,jk->bj", (B, 8, 8), [DenseBatch]),
        ("k,kj->j", (3000, 100), [Gemm]),
        ("ki,k->i", (3000, 100), [Gemm]),
        ("k,kj->j", (900, 100), [Contract]),
        ("ik,k->i", (100, 3000), [Contract]),
        ("k,jk->j", (3000, 100), [Contract]),
        ("bik,bkj->bij", (200, 5, 9, 3), [Contract]),
        ("ikb,kjb->ijb", (5, 9, 50_000, 3), [Contract]),
        ("bik,bkj->bij", (B, N, N, N), [Either]),
        ("bik,bkj->bij", (500, 200, 200, 200), [Gemm]),
        ("akbc,jk->cjba", (40, 30, 50, 60, 20), [Contract]),
        ("akbl,lckd->dbca", (40, 50, 40, 50, 40, 40), [Direct, Direct, Gemm, Direct]),
    ],
)
def test_each_pair_goes_to_the_quicker(text, sizes, kinds):
    made = plan(row_major(text, dict(zip(dict.fromkeys(filter(str.isalpha, text)), sizes))), cost.GPU_WITH_KERNELS)
    assert [type(step) for step in made.usual.steps if isinstance(step, Direct | Gemm)] == kinds


def test_an_intermediate_that_is_still_in_the_cache_goes_to_our_kernels():
    def kinds(size):
        made = plan(row_major("pi,qj,ijkl->pqkl", dict.fromkeys("pqijkl", size)), cost.GPU_WITH_KERNELS)
        return [type(step) for step in made.usual.steps if isinstance(step, Direct | Gemm)]

    assert (kinds(42), kinds(60)) == ([Gemm, Contract], [Gemm, Gemm])


def small_batches(a, b, shared, c, z):
    c += 2 * (a @ b.mT)
    return a @ b.mT, a[1:] @ shared, z @ z


def boxes(t, u, v, w, i, h):
    return (
        np.einsum("akbc,jk->cjba", t, u),
        np.einsum("akbc,akbc->b", t, t),
        np.einsum("ik,ki->", v, w),
        np.maximum(v @ w + w[0], 0),
        i @ i.T,
        (i > 1) @ (i.T < -2),
        h @ h.T,
        np.einsum("a,ab,ba->ab", v[:, 0], v, w),
    )


@pytest.mark.gpu
@pytest.mark.parametrize("named", [True, False], ids=["named", "auto"])
@pytest.mark.parametrize("function", [small_batches, boxes])
@pytest.mark.long
def test_each_kernel(named, function):
    """Small whole numbers keep every result exact."""
    import cupy

    def whole(dtype, *shape):
        return np.random.default_rng(len(shape)).integers(-3, 4, shape).astype(dtype)

    batches = [whole("f4", 5001, *sides) for sides in ((5, 9), (3, 9))]
    batches += [whole("f4", 9, 7), whole("f4", 5001, 5, 3), whole("c16", 4099, 4, 4) * (1 + 2j)]
    others = [whole("f8", 21, 30, 7, 43), whole("f8", 19, 30), whole("f4", 37, 2003), whole("f4", 2003, 37)]
    others += [whole("i1", 70, 300), whole("f2", 33, 50)]
    arrays = batches if function is small_batches else others
    ours = [cupy.array(array) for array in arrays]
    with change_default(blas, toolchain.gpu_platform().name if named else "auto"):
        for pair in zip((*jit(function)(*ours), *ours), (*function(*arrays), *arrays), strict=True):
            cupy.testing.assert_array_equal(*pair)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_kernels_that_start_early_wait_for_what_they_read(dtype):
    """Each step overwrites what the one before has read. The sizes take teams, fragments and boxes."""
    import cupy

    count, m, n = (dace.symbol(name) for name in ("batches", "m", "n"))

    def steps(x, y, turn):
        for _ in range(20):
            y[:] = np.einsum("bij,jk->bki", x, turn)
            x[:] = np.einsum("bki,kj->bij", y, turn)

    kind = getattr(dace, dtype)
    steps.__annotations__ = {"x": kind[count, m, n], "y": kind[count, n, m], "turn": kind[n, n]}
    compiled = jit(steps)
    with change_default(blas, toolchain.gpu_platform().name):
        for shape in ((1, 1, 301), (1, 700, 257), (3, 5, 7), (700, 45, 43), (3000, 2, 19), (2, 30_001, 24)):
            x = np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)
            ours, turn = cupy.array(x), np.roll(np.eye(shape[2], dtype=dtype), 1, 1)
            compiled(ours, cupy.array(x.mT.copy()), cupy.array(turn))
            cupy.testing.assert_array_equal(ours, np.roll(x, 40, 2))


@pytest.mark.gpu
def test_symbolic_sizes_choose_at_run_time():
    import cupy

    count, side = dace.symbol("count"), dace.symbol("side")  # DaCe has a variable `count` of its own.

    @jit
    def squares(a: dace.float64[count, side, side]):
        return a @ a

    for shape in ((70_001, 3, 3), (5, 16, 16), (5, 17, 17), (2, 130, 130), (0, 3, 3), (4, 1, 1)):
        a = np.random.default_rng(0).integers(-3, 4, shape).astype(float)
        cupy.testing.assert_array_equal(squares(cupy.array(a)), a @ a)
