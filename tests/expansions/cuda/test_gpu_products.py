"""Our GPU kernels for products, and how `auto` shares the work between them and the library."""

import dace
import numpy as np
import pytest
import sympy
from libnodes_expansions.cuda import CUDA
from support.graphs import graph_of
from support.products import row_major

from libnodes import blas, change_default, jit
from libnodes.build import toolchain
from libnodes.planning import cost
from libnodes.planning.planner import plan
from libnodes.planning.steps import Contract, ContractOrGemm, DenseBatch, Direct, Gemm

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
        ("bik,bkj->bij", (B, N, N, N), [ContractOrGemm]),
        ("bik,bkj->bij", (500, 200, 200, 200), [Gemm]),
        ("akbc,jk->cjba", (40, 30, 50, 60, 20), [Contract]),
        ("akbl,lckd->dbca", (40, 50, 40, 50, 40, 40), [Direct, Direct, Gemm, Direct]),
    ],
)
def test_each_pair_goes_to_the_quicker(text, sizes, kinds):
    made = plan(row_major(text, dict(zip(dict.fromkeys(filter(str.isalpha, text)), sizes))), cost.GPU_WITH_KERNELS)
    assert [type(step) for step in made.usual.steps if isinstance(step, Direct | Gemm)] == kinds


@pytest.mark.parametrize(
    ("text", "sizes", "dtype", "kinds"),
    [
        ("ik,kj->ij", (90_000, 48, 48), "f8", [Gemm]),
        ("aki,kj->aji", (40, 50, 2000, 44), "f8", [Contract]),
        ("aki,kj->aji", (160, 200, 200, 200), "f8", [Gemm]),
        ("kli,ljk->ji", (150, 170, 160, 180), "f8", [Contract]),
        ("kli,ljk->ji", (150, 170, 160, 180), "c8", [Contract]),
        ("kli,ljk->ji", (150, 170, 160, 180), "f2", [Direct, Gemm]),
        ("kli,ljk->ji", (50, 50, 6000, 6000), "f8", [Direct, Gemm]),
        ("akbc,jk->cjba", (B, N, N, N, 24), "f4", [Contract]),
        ("bik,bkj->bij", (B, N, N, N), "f8", [ContractOrGemm]),
        ("ikb,kjb->ijb", (600, 600, 16, 600), "f8", [Direct, Direct, Gemm, Direct]),
    ],
)
def test_the_matrix_units_take_large_pairs_that_a_library_would_copy(text, sizes, dtype, kinds):
    contraction = row_major(text, dict(zip(dict.fromkeys(filter(str.isalpha, text)), sizes)), dtype)
    steps = plan(contraction, cost.GPU_WITH_MATRIX_UNITS).usual.steps
    assert [type(step) for step in steps if isinstance(step, Direct | Gemm)] == kinds


@pytest.mark.parametrize(
    ("architecture", "dtype", "side", "routines"),
    [
        ("90", dace.float64, 600, ["contract<float64>", "contract_large<float64>"]),
        ("90", dace.float64, dace.symbol("side"), ["contract<float64>", "contract_large<float64>"]),
        ("90", dace.float64, 60, ["contract<float64>"]),
        ("90", dace.int32, 600, ["contract<uint32>"]),
        ("80,89", dace.float32, 600, ["contract<float32>"]),
        ("80,89", dace.float16, 600, ["contract<float32>", "contract_large<float16>"]),
        ("75", dace.float16, 600, ["contract<float32>"]),
    ],
)
def test_the_pipelined_kernel_is_built_only_where_it_may_run(architecture, dtype, side, routines):
    if not CUDA.is_installed():
        pytest.skip(CUDA.not_found())
    node, shape = blas.Einsum("product", "ik,kj->ij"), (side, side)
    node.implementation, sdfg = "CUDA", graph_of(node, {"_x0": shape, "_x1": shape}, {"_y": shape}, dtype)
    with dace.config.set_temporary("compiler", "cuda", "cuda_arch", value=architecture):
        sdfg.expand_library_nodes()
    assert sorted(CUDA.sources(sdfg)) == routines


def test_an_intermediate_that_is_still_in_the_cache_goes_to_our_kernels():
    def kinds(size):
        made = plan(row_major("pi,qj,ijkl->pqkl", dict.fromkeys("pqijkl", size)), cost.GPU_WITH_KERNELS)
        return [type(step) for step in made.usual.steps if isinstance(step, Direct | Gemm)]

    assert (kinds(42), kinds(60)) == ([Gemm, Contract], [Gemm, Gemm])


def small_batches(a, b, shared, c, z):
    c += 2 * (a @ b.mT)
    return a @ b.mT, a[1:] @ shared, z @ z


def tiles(t, u, v, w, i, h):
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
@pytest.mark.parametrize("function", [small_batches, tiles])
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


def large(t, u, v, w, c):
    c += 2 * np.einsum("akbc,jk->cjba", t, u)
    return (
        np.einsum("akbc,jk->cjba", t, u),
        np.einsum("akbc,jk->bacj", t[::-1, 1:, :, 2:], u[1:, 1:]),
        np.einsum("akbc,ajbc->jk", t, t[:, ::-1]),
        np.einsum("bik,bjk->ibj", v, w),
        v[0] @ w[1].T + w[0, :, 0],
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "complex64"])
def test_large_contractions(dtype):
    """The tiles overhang, sums are cut into parts, and one product has an epilogue. The results are exact."""
    import cupy

    rng, exact = np.random.default_rng(0), np.result_type(dtype, "f8")
    shapes = (38, 42, 26, 46), (29, 42), (3, 700, 90), (3, 610, 90), (46, 29, 26, 38)
    unit = 1 + 2j if exact.kind == "c" else 1
    arrays = [cupy.array(rng.choice([-1, 0, 0, 0, 0, unit], shape), exact) for shape in shapes]
    ours = [array.astype(dtype) for array in arrays]
    with change_default(blas, toolchain.gpu_platform().name):
        found = (*jit(large)(*ours), ours[-1])
    for result, expected in zip(found, (*large(*arrays), arrays[-1]), strict=True):
        cupy.testing.assert_array_equal(result, expected.astype(dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_kernels_that_start_early_wait_for_what_they_read(dtype):
    """Each step overwrites what the one before has read. The sizes take each of the kernels."""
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
