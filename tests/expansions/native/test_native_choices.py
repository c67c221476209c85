"""Which native kernel takes a product, and when `auto` leaves it to a BLAS."""

import dace
import numpy as np
import pytest
from support.backends import need

from libnodes import blas, change_default, explain, jit, used_environments

M, N, K = (dace.symbol(name) for name in "MNK")


def steps(subscripts, *shapes):
    def contract(a, b):
        return np.einsum(subscripts, a, b)

    with change_default(blas, "native"):
        (row,) = explain(contract, *(np.broadcast_to(0.0, shape).copy() for shape in shapes))
    return row


def test_a_pair_is_one_step_without_scratch():
    row = steps("aebf,fdec->dcba", (9, 10, 11, 12), (12, 13, 10, 14))
    assert row.steps == ["contract _a[aebf], _b[fdec] -> _c[dcba]: m=99 n=182 k=120"]
    assert row.scratch_bytes == 0


@pytest.mark.parametrize(
    ("subscripts", "shapes", "kind"),
    [
        ("bik,bkj->bij", [(99, 3, 5), (99, 5, 7)], "small"),
        ("bik,bjk->bji", [(99, 16, 5), (99, 7, 5)], "small"),
        ("bc,bc->b", [(99, 3), (99, 3)], "small"),
        ("ik,bkj->bij", [(3, 6), (99, 6, 6)], "small"),
        ("ikb,kjb->ijb", [(3, 5, 99), (5, 7, 99)], "contract"),
        ("bik,bkj->bij", [(9, 3, 50), (9, 50, 7)], "contract"),
    ],
)
def test_small_matrices_get_a_kernel_for_their_shape(subscripts, shapes, kind):
    assert steps(subscripts, *shapes).steps[0].split()[0] == kind


@pytest.fixture(params=["MKL", "OpenBLAS"])
def leader(request, monkeypatch):
    """The BLAS that ranks highest, on a CPU that it is made for."""
    kind = type(blas.expansions()[need(request.param)])
    monkeypatch.setattr(kind, "preference", lambda _: (99, "it leads"))
    monkeypatch.setattr(kind, "uses_all_lanes", lambda _: True)
    monkeypatch.setattr(kind, "packs_slowly", lambda _: False)
    return request.param


def chosen(function, *shapes):
    return [row.implementation for row in explain(function, *map(np.empty, shapes)) if row.node != "Elementwise"]


def test_auto_leaves_only_large_plain_gemms_to_a_blas(leader, monkeypatch):
    def plain(a, b):
        return a.T @ b

    def permuted(a, b):
        return np.einsum("akb,kc->bca", a, b)

    def then_a_map(a, b):
        return np.exp(a @ b)

    assert chosen(plain, (300, 400), (300, 500)) == [leader]
    assert chosen(plain, (3000, 40), (3000, 5000)) == ["native"]
    assert chosen(permuted, (30, 400, 30), (400, 500)) == ["native"]
    assert chosen(permuted, (32, 1100, 40), (1100, 1024)) == ["MKL" if leader == "MKL" else "native"]
    assert chosen(then_a_map, (300, 400), (400, 500)) == ["MKL" if leader == "MKL" else "native"]
    monkeypatch.setattr(type(blas.expansions()[leader]), "uses_all_lanes", lambda _: False)
    assert chosen(plain, (300, 400), (300, 500)) == ["native"]


def test_a_blas_that_packs_slowly_gets_only_gemms_with_three_long_sides(leader, monkeypatch):
    def plain(a, b):
        return a @ b

    assert chosen(plain, (100, 3000), (3000, 5000)) == [leader]
    monkeypatch.setattr(type(blas.expansions()[leader]), "packs_slowly", lambda _: True)
    assert chosen(plain, (100, 3000), (3000, 5000)) == ["native"]
    assert chosen(plain, (600, 700), (700, 800)) == [leader]


def test_auto_decides_at_run_time_where_sizes_are_symbolic(leader):
    def multiply(a: dace.float64[M, K], b: dace.float64[K, N]):
        return a @ b

    with change_default(blas, "auto"):
        sdfg = dace.program(multiply).to_sdfg()
    assert used_environments(sdfg) == {"native", blas.expansions()[leader].environments[0].__name__}
    assert "K >= 256" in explain(sdfg)[0].steps[0]
    compiled, rng = jit(multiply), np.random.default_rng(0)
    for size in (5, 300):
        a, b = rng.random((2, size, size))
        np.testing.assert_allclose(compiled(a, b), a @ b)
