"""The decompositions of `np.linalg` and `scipy.linalg`, and what is built on them, on the ir."""

import pytest
from support.spelling_cases import SETTINGS, Setting, cases, check, check_refused

TALL = [Setting("complex128", (2, 5, 3)), Setting("float64", (2, 4, 3), is_symbolic=True)]
pytestmark = pytest.mark.filterwarnings("ignore")


@cases("""
    np.linalg.eigh(s)
    r = np.linalg.eigh(s, UPLO="u"); r.eigenvalues, r.eigenvectors
    np.linalg.eigvalsh(t[:, :1, :1]), np.linalg.eigvalsh(s, "U")
    np.linalg.eigh(a)
    np.linalg.eigh(s, "X")
    np.linalg.eigvalsh(v)
    np.linalg.svd(t), np.linalg.svd(a.T, full_matrices=False).Vh
    np.linalg.svd(a, compute_uv=False), np.linalg.svdvals(t)
    np.linalg.svd(s, hermitian=True), np.linalg.svd(s, compute_uv=False, hermitian=True)
    np.linalg.svd(a.astype(np.float16))
    np.linalg.svd(a * np.nan)
    np.linalg.qr(t).Q, np.linalg.qr(a, "complete"), np.linalg.qr(a, mode="r"), np.linalg.qr(t, "raw")
    np.linalg.qr(a, "thin")
    np.linalg.det(s), np.linalg.det(t[:, :1, :1]), np.linalg.det(s > 0)
    r = np.linalg.slogdet(s); r, r.sign, r.logabsdet, np.linalg.slogdet(0 * s[None])
    np.linalg.det(a)
    np.linalg.pinv(t), np.linalg.pinv(a, 0.3), np.linalg.pinv(s, hermitian=True), np.linalg.pinv(a, rtol=x / 9)
    np.linalg.pinv(t, rcond=abs(at) / 5)
    np.linalg.pinv(g, rtol=None)
    np.linalg.pinv(a, 1, rtol=1)
    np.linalg.lstsq(a, u), np.linalg.lstsq(a, b), np.linalg.lstsq(a, g[:, :1], rcond=0.4)
    np.linalg.lstsq(a * (np.arange(a.shape[1]) > 0), u), np.linalg.lstsq(a, u, rcond=-1), np.linalg.lstsq(a, b[:, :0])
    np.linalg.lstsq(a, v)
    np.linalg.lstsq(t, u)
    np.linalg.matrix_rank(t), np.linalg.matrix_rank(a, 4.0), np.linalg.matrix_rank(t, rtol=abs(at) / 4)
    np.linalg.matrix_rank(v), np.linalg.matrix_rank(0 * v), np.linalg.matrix_rank(s, hermitian=True)
    np.linalg.matrix_rank(np.outer(u, v))
    np.linalg.cond(t), np.linalg.cond(a, -2), np.linalg.cond(0 * a)
    [np.linalg.cond(s, p) for p in (1, -1, np.inf, "fro", "nuc")]
    [np.linalg.cond(s * (np.arange(len(s)) > 0), p) for p in (1, -1, "fro")]
    np.linalg.cond(s * np.nan, 1)
    np.linalg.cond(a, 1)
    [np.linalg.matrix_power(s, k) for k in (0, 1, 2, 3, 6, -1, -2)]
    np.linalg.matrix_power(s, n), np.linalg.matrix_power(t[:, :1, :1], 0)
    np.linalg.matrix_power(s, 1.0)
    np.linalg.matrix_power(a, 2)
    np.linalg.norm(a, 2), np.linalg.norm(a, "nuc"), np.linalg.norm(t, "nuc", (2, 0), True)
    np.linalg.norm(t, -2, (1, 0)), np.linalg.matrix_norm(t, ord=2, keepdims=True)
""")
def test_numpy(case):
    check(case, [*SETTINGS, *TALL], tolerance=2e-4)


@cases("""
    [sl.solve_triangular(s, a.T, k, lower) for k in (0, "T", 2) for lower in (False, True)]
    sl.solve_triangular(s, v, unit_diagonal=True), sl.solve_triangular(np.stack([s, s.T]), g.T)
    sl.solve_triangular(0 * s, v)
    sl.solve_triangular(s, v * np.inf)
    sl.solve_triangular(a, u)
    sl.solve_triangular(s, u)
    p = s @ s.T.conj(); sl.cho_factor(p), sl.cho_solve(sl.cho_factor(p, lower=True), v), sl.cholesky(p)
    p = s @ s.T.conj(); sl.cho_solve(sl.cho_factor(np.stack([p, 2 * p])), v), sl.cho_solve((s, False), a.T)
    sl.cho_factor(-s @ s.T.conj())
    sl.lu_factor(a), sl.lu_factor(t.mT), sl.lu_factor(0 * s)
    [sl.lu_solve(sl.lu_factor(s), v, k) for k in (0, 1, 2)], sl.lu_solve(sl.lu_factor(s), g.T)
    sl.solve(s, v), sl.solve(s.real, a.T.real, transposed=True), sl.inv(s), sl.det(s)
    sl.solve(s, v, assume_a="sym"), sl.solve(np.tril(s @ s.T.conj()), v, lower=True, assume_a="pos")
    sl.inv(s * np.nan)
    sl.eigvalsh(s), sl.eigh(s, lower=False, eigvals_only=True), abs(sl.eigh(s, subset_by_index=(1, 1))[1])
    y, q = sl.eigh(s, s @ s.T.conj() + np.eye(len(s), dtype=s.dtype), lower=False); y, abs(q)
    sl.eigh(s, subset_by_index=(0, 9))
    p = np.stack([s, s.T])[:, :1, :1]; sl.eigh(p), sl.svd(abs(p)), sl.qr(p), sl.det(p), sl.inv(abs(p) + 1)
    sl.svdvals(a), [abs(y) for y in sl.svd(a, full_matrices=False)]
    sl.qr(a), sl.qr(a, mode="economic"), sl.qr(a, mode="r"), sl.qr(a, mode="raw")
""")
def test_scipy(case):
    check(case, [*SETTINGS[:4], *TALL], tolerance=2e-3)


@cases("""
    np.linalg.qr(a, "economic")
    sl.qr(a, pivoting=True)
    sl.eigh(s, subset_by_value=(0, 1))
    sl.eigh(s, np.eye(4), type=2)
    sl.solve(s, v, assume_a="tridiagonal")
""")
def test_refusals(case):
    check_refused(case)
