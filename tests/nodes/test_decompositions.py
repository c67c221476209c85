"""The decompositions of `linalg`, judged by residual and orthogonality; their failures; and their place in graphs."""

import dace
import numpy as np
import pytest
import scipy.linalg
import sympy
from libnodes_expansions import openblas
from numpy.linalg import LinAlgError
from support.arrays import definite, noise
from support.backends import need, paired, targets
from support.graphs import graph_of
from support.matrices import DET, EIGH, LU, QR, SVD, difficult, require_right
from support.oracle import agree, assert_same
from threadpoolctl import threadpool_info

from libnodes import change_default, explain, jit, linalg, tune

B, K, M, N = (dace.symbol(name) for name in "BKMN")
KINDS = [np.float64, pytest.param(np.complex128, marks=pytest.mark.extended)]


def every_node(dtype):
    kind = dace.dtype_to_typeclass(dtype)

    def decompose(a: kind[B, M, N], h: kind[K, N, N]):
        factors = scipy.linalg.lu_factor(a, check_finite=False)
        return np.linalg.eigh(h), np.linalg.svd(a), np.linalg.qr(a), factors, np.linalg.slogdet(h), np.linalg.det(h)

    return jit(decompose)


FUNCTIONS = {dtype: every_node(dtype) for dtype in (np.float64, np.complex128)}


@pytest.fixture(params=paired(targets(linalg.expansions(linalg.Eigh))))
def run(request):
    name, on_gpu = request.param
    need(name, linalg)
    xp = pytest.importorskip("cupy") if on_gpu else np

    def on_host(result):
        return type(result)(*map(on_host, result)) if hasattr(result, "_fields") else fetched(result)

    def fetched(x):
        return type(x)(map(on_host, x)) if isinstance(x, tuple | list) else x.get() if on_gpu else x

    def call(*arrays, function=None):
        with change_default(linalg, name, strict=True):
            return on_host((function or FUNCTIONS[arrays[0].dtype.type])(*map(xp.asarray, arrays)))

    return call


def check(run, a, h):
    (w, v), (u, s, vh), (q, r), (factors, pivots), *_ = run(a, h)
    require_right(EIGH, h, c=w, v=v)
    require_right(SVD, a, c=s, u=u, vh=vh)
    require_right(QR, a, c=r, q=q)
    require_right(LU, a, c=factors, pivots=pivots)


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", KINDS)
def test_difficult_matrices(run, dtype):
    for m, n in [(1, 1), (2, 2), (3, 3), (5, 1), (1, 4), (7, 4), (5, 9), (12, 12), (28, 27), (0, 3), (3, 0)]:
        a, h = difficult(m, n, dtype), difficult(n, n, dtype, hermitian=True)
        check(run, a, h)
        check(run, a[:1], h[:0])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", KINDS)
def test_difficult_matrices_of_the_sizes_at_which_cusolver_changes_its_routines(cupy, dtype):
    """Each matrix is also run alone, since one inexact polar decomposition sends its whole batch to gesvd."""

    def run(a, h):
        found = FUNCTIONS[dtype](cupy.asarray(a), cupy.asarray(h))
        return [[x.get() for x in factors] for factors in found[:4]]

    with change_default(linalg, need("cuSOLVER", linalg), strict=True):
        a, h = difficult(50, 50, dtype), difficult(50, 50, dtype, hermitian=True)
        for matrices in (a[:3], *a[:, None]):
            check(run, matrices, h[:0])
        check(run, difficult(48, 70, dtype)[:1], difficult(70, 70, dtype, hermitian=True))


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", KINDS)
def test_unique_results_are_numpys(run, dtype):
    """There are enough matrices for threads, and some determinants overflow or underflow part of the way."""
    for count, m, n in [(1003, 4, 4), (2, 9, 6), (1, 66, 70)]:
        a, h = noise(count, m, n, dtype=dtype), noise(count, n, n, dtype=dtype)
        if count > 4:
            h[:4] = [np.diag([1e200, -1e200, 1e-200, 1e-200]), np.ones((4, 4)), 1e100 * np.eye(4), 1e-100 * np.eye(4)]
        h[-1, :, 0] *= count == 1  # The first pivot is zero.
        with np.errstate(all="ignore"):
            eigh, svd, *others = run(a, h)
            expected = FUNCTIONS[dtype].f(a, h)
        assert_same((eigh.eigenvalues, svd.S), (expected[0].eigenvalues, expected[1].S), 1e-10)
        assert_same(others[:3], list(expected[2:5]), 1e-9)
        is_finite = np.isfinite(expected[5])
        assert not np.isfinite(others[3][~is_finite]).any()
        np.testing.assert_allclose(others[3][is_finite], expected[5][is_finite], 1e-9)


@pytest.mark.optimised
def test_numbers_that_are_not_finite(run):
    for order, count, bad in [(3, 1, np.nan), (3, 9, np.inf), (40, 2, np.nan), (40, 2, -np.inf)]:
        good = noise(count, order, order)
        (odd := good.copy())[-1, 2, 1] = bad
        with pytest.raises(LinAlgError, match=r"test_decompositions.py:\d+.*SVD did not converge"):
            run(odd, good)
        with pytest.raises(LinAlgError, match="Eigenvalues did not converge"):
            run(good, odd)
        assert_same(run(good, odd.mT)[0].eigenvalues, np.linalg.eigvalsh(good.mT), 1e-10)  # That triangle is not read.
    (a := noise(5, 2, 2))[3, 1, 0] = np.inf  # NumPy does not iterate on these, and gives NaN.
    (w, v), (_, s, _), *_ = run(a, a)
    assert_same((w, s), (np.linalg.eigvalsh(a), np.linalg.svdvals(a)), 1e-10)
    assert np.isnan(v).any((1, 2)).tolist() == [False, False, False, True, False]


@jit
def substitute(a: dace.complex128[B, N, N], pivots: dace.int32[B, N], b: dace.complex128[N, M]):
    return (
        scipy.linalg.solve_triangular(a, b, trans="C", check_finite=False),
        scipy.linalg.lu_solve((a, pivots), b, check_finite=False),
        scipy.linalg.lu_solve((a.mT, pivots), b, trans=1, check_finite=False),
    )


def test_substitutions(run):
    for count, order, columns in [(1, 1, 1), (9, 3, 2), (6, 7, 1), (2, 50, 1), (1, 50, 70)]:
        a, b = definite(count, order, dtype=complex), noise(order, columns, dtype=complex)
        a, pivots = a / order + np.eye(order), np.random.default_rng(0).integers(0, order, (count, order), np.int32)
        assert_same(run(a, pivots, b, function=substitute), substitute.f(a, pivots, b), 1e-10)
        for row in (-1, order):
            with pytest.raises(ValueError, match="a pivot names a row"):
                run(a, np.where(np.arange(order) == 0, np.int32(row), pivots), b, function=substitute)
        a[-1, -1, -1] = 0
        with pytest.raises(LinAlgError, match="singular matrix"):
            run(a, pivots, b, function=substitute)


@pytest.mark.optimised
@pytest.mark.extended
@pytest.mark.parametrize("dtype", [np.float64, np.complex64])
def test_known_sizes_do_not_depend_on_the_other_lanes(dtype):
    @jit
    def small(a: dace.dtype_to_typeclass(dtype)[B, 3, 3]):
        return *np.linalg.eigh(a), *np.linalg.svd(a), *np.linalg.qr(a), *scipy.linalg.lu_factor(a)

    a = np.concatenate([difficult(3, 3, dtype, hermitian) for hermitian in (False, True)])
    w, v, u, s, vh, q, r, factors, pivots = found = small(a)
    require_right(EIGH, a, c=w, v=v)
    require_right(SVD, a, c=s, u=u, vh=vh)
    require_right(QR, a, c=r, q=q)
    require_right(LU, a, c=factors, pivots=pivots)
    order = np.random.default_rng(0).permutation(len(a))
    assert all(np.array_equal(x[order], y) for x, y in zip(found, small(a[order])))


@pytest.mark.parametrize("order", [2, 3])
def test_cofactors_give_way_where_they_cancel_or_leave_the_range(order):
    """The exact determinants come from fractions. That of a matrix near rank one is far below its terms."""
    near = 1 + 1e-7 * noise(6, order, order)
    wide = np.diag([1e-170, 1e-170, 1e300][-order:]), np.diag([1e170, 1e170, 1e-300][-order:])
    a = np.concatenate([noise(9, order, order), near, wide, np.zeros((1, order, order))])
    exact = [float(sympy.Matrix(order, order, [*map(sympy.Rational, matrix.flat)]).det()) for matrix in a]
    np.testing.assert_allclose(determinants(a), exact, 1e-5)


@jit
def determinants(a: dace.float64[B, N, N]):
    return np.linalg.det(a)


def test_an_infinite_pivot_gives_an_infinite_determinant():
    def determinant(a):
        return np.linalg.det(a)

    a = np.array([[2, 1, 3], [1, 5, 2], [4, np.inf, 7]])  # The cofactor of the infinity is -1.
    assert jit(determinant)(np.stack([a, -a, np.eye(3)])).tolist() == [-np.inf, np.inf, 1]


def test_what_is_built_on_the_nodes():
    def built(a, b, empty):
        x, residuals, rank, _ = np.linalg.lstsq(a, b)
        fits = x, residuals, rank, np.linalg.pinv(a), np.linalg.cond(a[:3], 1), np.linalg.matrix_rank(a)
        return fits, np.linalg.det(empty[:, :0]), np.linalg.svd(empty).Vh, np.linalg.slogdet(a[:3]).sign

    a, b, empty = noise(6, 3), noise(6), np.zeros((0, 3))
    agree(built, (a, b, empty), (a * [1, 0, 1], b, empty), tolerance=1e-10)


@pytest.mark.parametrize("name", ["pure", "native"])
def test_a_failure_leaves_the_target_as_it_was(name):
    def assign(a, out):
        out[:] = np.linalg.eigvalsh(a)

    with change_default(linalg, name):
        agree(assign, (np.full((3, 3), np.nan), np.ones(3)), (definite(3), np.ones(3)), tolerance=1e-10)


@pytest.mark.extended
def test_a_lapack_with_narrow_integers(monkeypatch):
    """SciPy's wheels hold such a LAPACK."""
    builds = (openblas._inspect(x["filepath"]) for x in threadpool_info() if x["internal_api"] == "openblas")
    narrow = next((build for build in builds if build and not build.wide), None) or pytest.skip("there is none")
    monkeypatch.setattr(openblas, "_find", lambda: narrow)
    with change_default(linalg, "OpenBLAS", strict=True):
        function = every_node(np.complex128)
        check(function, difficult(30, 28, complex), difficult(28, 28, complex, hermitian=True))


@pytest.mark.filterwarnings("error:Performance warning")  # DaCe gives this warning for a callback.
@pytest.mark.parametrize("name", [pytest.param("pure", marks=pytest.mark.extended), "native"])
def test_plain_programs_and_maps(name):
    @dace.program
    def each(a: dace.float64[B, N, N], w: dace.float64[B, N], volumes: dace.float64[B]):
        for i in dace.map[0:B]:
            w[i] = np.linalg.eigh(a[i]).eigenvalues
            volumes[i] = np.linalg.det(a[i])
        factors = np.linalg.qr(a)
        u, _, vh = np.linalg.svd(a)
        return factors.Q @ factors.R, u @ vh, scipy.linalg.solve_triangular(a[0], a[1], lower=True)

    a, w, volumes = definite(30, 4), np.zeros((30, 4)), np.zeros(30)
    with change_default(linalg, name):
        found = each(a, w, volumes)
        expected = a, np.broadcast_to(np.eye(4), a.shape), scipy.linalg.solve_triangular(a[0], a[1], lower=True)
        assert_same((w, volumes, *found), (np.linalg.eigvalsh(a), np.linalg.det(a), *expected), 1e-10)
        a[17] = np.nan
        with pytest.raises(LinAlgError, match="Eigenvalues did not converge"):
            each(a, w, volumes)


@pytest.mark.extended
def test_a_node_is_saved_checked_and_tuned():
    sdfg = graph_of(linalg.Eigh("eigh", upper=True), {"_a": (20, 5, 5)}, {"_c": (20, 5)})
    stored = sdfg.to_json()
    assert "libnodes.linalg.Eigh" in str(stored)
    loaded = dace.SDFG.from_json(stored)
    (row,) = tune(loaded, budget=0)
    assert row.timings and not any("wrong" in reason for reason in row.rejected.values())
    a, c = noise(20, 5, 5), np.zeros((20, 5))
    loaded(a=a, c=c)
    assert_same(c, np.linalg.eigvalsh(a, "U"), 1e-10)
    (row,) = explain(graph_of(linalg.Svd("svd"), {"_a": (3, 2)}, {"_c": (2,)}, dace.complex64))
    assert "must have float32" in row.reason


def test_the_judge_finds_wrong_factors():
    a = definite(1, 4)
    (w, v), (u, s, vh), (q, r) = np.linalg.eigh(a), np.linalg.svd(a), np.linalg.qr(a)
    factors, pivots = scipy.linalg.lu_factor(a)
    right = {
        EIGH: {"c": w, "v": v},
        SVD: {"c": s, "u": u, "vh": vh},
        QR: {"c": r, "q": q},
        DET: {"c": np.linalg.det(a)},
    }
    for node, outputs in {**right, LU: {"c": factors, "pivots": pivots}}.items():
        require_right(node, a, **outputs)
        for name, output in outputs.items():
            for wrong in [output * 0 + 3] if name == "pivots" else [output * (1 + 1e-11), output * np.nan]:
                with pytest.raises(AssertionError):
                    require_right(node, a, **{**outputs, name: wrong})


def test_auto_takes_native_for_small_matrices_and_lapack_for_large_ones():
    def polar(a):
        return np.linalg.svd(a, full_matrices=False)

    (small,), (large,) = (explain(polar, np.ones(shape)) for shape in [(100, 50, 3), (300, 200)])
    assert (small.node, small.implementation) == ("Svd", "native")
    assert large.implementation in ("MKL", "OpenBLAS") and "dgesdd" in large.steps[0]


def test_a_product_joins_the_threads_of_a_large_decomposition():
    def polar(a):
        u, _, vh = np.linalg.svd(a, full_matrices=False)
        return u @ vh

    factors, product = explain(polar, np.ones((800, 600)))
    if factors.implementation == "OpenBLAS" and "widest vectors" not in product.reason:
        assert product.implementation == "OpenBLAS"
