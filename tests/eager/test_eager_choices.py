"""The eager functions follow the registry, cache their plans, and become nodes in a program."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dace
import numpy as np
import opt_einsum
import pytest
from support.contractions import random_subscripts, scattered
from support.processes import forks, run_python
from threadpoolctl import threadpool_limits

import libnodes
from libnodes import FallbackError, FallbackWarning, blas, change_default, einsum, explain, jit, primitives
from libnodes.eager import calls, plans
from libnodes.eager.requests import EINSUM
from libnodes.interpreter.emulation import emulate

A, B = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)


def test_the_runner_plans_a_short_step_itself(monkeypatch):
    monkeypatch.setattr(calls, "kept_plan", None)
    rng = np.random.default_rng(0)
    for text in ("iji->j", "ij,jk", "bij,bjk->kbi", "i,j", "iij,j->i", "ij,ij"):
        for _ in range(20):
            sizes = dict(zip("bijk", rng.integers(1, 6, 4)))
            terms = text.partition("->")[0].split(",")
            operands = [scattered(rng, [sizes[label] for label in term], float) for term in terms]
            expected = np.einsum(text, *operands)
            assert np.array_equal(einsum(text, *operands), expected)
            assert np.array_equal(einsum(text, *operands, out=scattered(rng, expected.shape, float, False)), expected)
    assert np.array_equal(libnodes.matmul(A[None], np.stack([B, -B])), [A @ B, -A @ B])


def test_explain_runs_nothing_and_gives_the_choice(monkeypatch):
    monkeypatch.setattr(plans, "runner_for", None)
    out, large = np.zeros((2, 4)), np.empty((2048, 2048))
    (row,) = explain(einsum, "ij,jk", A, B.astype("f4"), out=out, alpha=2)
    assert (row.node, row.operation, row.implementation, row.flops) == ("Einsum", "ij,jk->ik", "native", 48)
    assert row.steps == ["contract x0[ij], x1[jk] -> out[ik]: m=2 n=4 k=3"] and not out.any()
    assert "OpenBLAS" in row.rejected and "so short a call" not in explain(libnodes.matmul, large, large)[0].reason
    with change_default(blas, "OpenBLAS"):
        (row,) = explain(libnodes.tensordot, A, B, 1)
        assert row.implementation == "OpenBLAS" and row.steps[0].startswith("gemm")
    with change_default(blas, "pure"):
        assert explain(libnodes.matmul, A, B)[0].node == "MatMul"
    with change_default(blas, "tuned"):
        assert explain(libnodes.matmul, A, B)[0].reason.startswith("not tuned")
    assert explain(libnodes.transpose, A, copy=True)[0].node == "Permute" and not explain(libnodes.transpose, A)


def test_a_default_or_a_pin_changes_the_runner_of_a_known_call(monkeypatch):
    def runner_in_use():
        called = []
        with monkeypatch.context() as patch:
            patch.setattr(plans.Runner, "on_host", lambda self, *_: called.append(self) or True)
            einsum("ij,jk", A, B)
        return called[0]

    found = {"auto": runner_in_use()}
    for name in ("native", "OpenBLAS", "pure"):
        with change_default(blas, name):
            found[name] = runner_in_use()
    assert found["auto"] is found["native"] is runner_in_use() and len(set(found.values())) == 3
    monkeypatch.setattr(EINSUM.node, "default_implementation", "OpenBLAS")
    assert runner_in_use() is found["OpenBLAS"]


def test_a_library_that_cannot_run_a_call_says_so_each_time(monkeypatch):
    monkeypatch.setattr(type(blas.expansions()["OpenBLAS"]), "dtypes", [np.float32])
    a = np.ones((13, 3))  # No other test has planned it.
    with change_default(blas, "OpenBLAS"):
        for _ in range(2):
            with pytest.warns(FallbackWarning, match="libnodes.matmul: OpenBLAS has no routine for float64") as found:
                assert np.array_equal(libnodes.matmul(a, B), a @ B)
            assert found[0].filename == __file__
    with change_default(blas, "OpenBLAS", strict=True), pytest.raises(FallbackError):
        libnodes.matmul(a, B)
    plans.kept_plan.cache_clear()


def test_new_shapes_and_subscripts_compile_nothing_and_the_cache_is_bounded(monkeypatch):
    einsum("ij,jk", A, B)
    monkeypatch.setattr(subprocess, "Popen", None)
    monkeypatch.setattr(dace.SDFG, "__init__", None)
    ones = np.ones(plans.MOST_PLANS + 10)
    assert [einsum("i,i", ones[:n], ones[:n]) for n in range(100)] == list(range(100))
    assert all(einsum("i,i", ones[:n], ones[:n].astype("f4")) == n for n in range(plans.MOST_PLANS // 2 + 10))
    assert einsum("zq,qy,zz,x->", A, B, A[:, :2], ones) == np.einsum("zq,qy,zz,x->", A, B, A[:, :2], ones)
    assert plans.kept_plan.cache_info().currsize == plans.MOST_PLANS


def test_threads_each_keep_their_default_and_their_scratch():
    def work(seed):
        rng = np.random.default_rng(seed)
        with change_default(blas, ["native", "OpenBLAS"][seed % 2], strict=True):
            for _ in range(30):
                a, b, c = (scattered(rng, (40, 40), float) for _ in range(3))
                assert np.array_equal(einsum("ij,jk,kl", a, b, c, alpha=seed), seed * a @ b @ c)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@forks
def test_the_team_follows_the_limit_on_threads_and_a_fork():
    a = scattered(np.random.default_rng(0), (150, 150), float, may_repeat=False)
    expected = a @ a
    for threads in (3, 1, 2):
        with threadpool_limits(threads, "openmp"):
            assert np.array_equal(einsum("ij,jk", a, a), expected)
    if not (child := os.fork()):
        is_right = np.array_equal(einsum("ij,jk", a, a), expected)
        os._exit(not is_right)
    assert os.waitpid(child, 0)[1] == 0


def test_a_failure_inside_the_team_is_raised_and_frees_it():
    wide = np.broadcast_to(1.0, (2**28, 2))
    with pytest.raises(MemoryError, match="scratch"):
        einsum("ik,jk,ij->", wide, wide, np.broadcast_to(1.0, (2**28,) * 2), optimize=["einsum_path", (0, 1), (0, 1)])
    assert einsum("ik,ik", wide[:70_000], wide[:70_000]) == 140_000


def test_opt_einsum_takes_us_as_a_backend():
    rng = np.random.default_rng(0)
    for _ in range(60):
        text, shapes = random_subscripts(rng, 5, extents=(2, 3))
        operands = [scattered(rng, shape, float) for shape in shapes]
        if not isinstance(expected := _or_error(text, operands), Exception):
            assert np.array_equal(opt_einsum.contract(text, *operands, backend="libnodes"), expected), text
    out = np.empty((4, 2))
    opt_einsum.contract("ij,jk,k->ki", A, B, B[0], out=out, backend="libnodes")
    assert np.array_equal(out, (A @ B * B[0]).T)


def _or_error(text, operands):
    try:
        return opt_einsum.contract(text, *operands)
    except ValueError as error:
        return error


def test_cotengra_takes_us_as_a_backend():
    cotengra = pytest.importorskip("cotengra")
    inputs, output, shapes, sizes = cotengra.utils.rand_equation(12, 3, n_out=2, n_hyper_in=1, n_hyper_out=1, seed=0)
    arrays = [np.random.default_rng(0).random(shape) for shape in shapes]
    tree = cotengra.array_contract_tree(inputs, output, sizes, optimize="greedy").slice(target_slices=2)
    for options in ({"backend": "libnodes"}, {"implementation": (einsum, libnodes.tensordot)}):
        assert np.allclose(tree.contract(arrays, **options), tree.contract(arrays))
    mantissa, exponent = tree.contract(arrays, backend="libnodes", strip_exponent=True)
    assert np.allclose(mantissa * 10**exponent, tree.contract(arrays))


def all_four(a, b, out, beta):
    einsum("ij,jk->ik", a, b, out=out, alpha=0.5, beta=beta)
    return libnodes.tensordot(libnodes.matmul(a, b), libnodes.transpose(out, copy=True), 1)


@pytest.mark.parametrize(("old", "beta"), [(1.0, 2.0), (np.nan, 0.0)])
def test_under_jit_the_functions_mean_the_same(old, beta):
    ours, theirs = np.full((2, 4), old), np.full((2, 4), old)
    assert np.array_equal(emulate(all_four, A, B, ours, beta), all_four(A, B, theirs, beta))
    assert np.array_equal(ours, theirs)


def test_under_jit_the_coefficients_are_those_of_the_node():
    def update(a, b, out):
        einsum("ij,jk->ik", a, b, out=out, alpha=0.5, beta=2)

    assert [row.node for row in explain(jit(update), A, B, np.ones((2, 4)))] == ["Einsum"]


def test_in_a_plain_program_the_functions_become_nodes():
    @dace.program
    def program(a: dace.float64[2, 3], b: dace.float64[3, 4], out: dace.float64[2, 4]):
        einsum("ij,jk->ik", a, b, out=out, alpha=0.5, beta=2)
        return libnodes.tensordot(libnodes.matmul(a, b), libnodes.transpose(out), 1)

    out = np.ones((2, 4))
    with change_default(blas, "pure"), change_default(primitives, "pure"):
        nodes = [type(node) for node, _ in program.to_sdfg().all_nodes_recursive()]
        assert (nodes.count(blas.Einsum), nodes.count(blas.MatMul)) == (2, 1)
        assert np.array_equal(program(A.copy(), B.copy(), out), A @ B @ (A @ B / 2 + 2).T)


def test_the_functions_are_imported_only_when_asked_for(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import sys, libnodes\nassert 'libnodes.eager' not in sys.modules\nlibnodes.einsum\n")
    run_python(script)
    assert "libnodes.eager" in sys.modules
