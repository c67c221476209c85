"""Products, solvers, differences and convolutions."""

from support.spelling_cases import SETTINGS, cases, check, check_refused


@cases("""
    a @ s, v @ w, t @ v, u @ t, np.matmul(a, s, out=b), np.dot(t, s), a.dot(x), np.inner(a, b)
    a @ b
    np.matmul(4, v * 1j, out=w)
    a @= s
    np.matvec(t, v), np.vecmat(u, t), np.vecdot(a, b), np.vecdot(a, b, axis=0), np.vdot(a, b), np.vdot(a.T, b)
    np.einsum("ij,kj->ik", a, b), np.einsum("ii", s), np.einsum("ii->i", s), np.einsum(a, [0, 1], v, [1])
    np.einsum("ij,jk,k", a, s, v, optimize=True), np.einsum("...j->j...", t), np.einsum("ij->j", a, out=v)
    np.tensordot(t, a), np.tensordot(a, b, (0, 0)), np.tensordot(a, b), np.outer(a, v), np.kron(a, v)
    np.trace(a), np.trace(t, 1, 1, 2), np.linalg.trace(t), np.linalg.multi_dot([u, a, s]), a.conj(), x.conjugate()
    np.linalg.solve(s, v), np.linalg.solve(s, t.mT), np.linalg.inv(s)
    np.linalg.inv(a)
    np.linalg.cholesky(s @ s.conj().T + np.eye(len(s)), upper=True)
    np.diff(a), np.diff(t, 2, 1), np.diff(v, 9), np.diff(mask), np.diff(a, 0), np.diff(a, prepend=0, append=b)
    np.diff(z)
    np.diff(v, back)
    np.ediff1d(a), np.ediff1d(v, w, v[:1])
    np.ediff1d(at, to_end=x)
    np.trapezoid(a), np.trapezoid(a, u, axis=0), np.trapezoid(a, b), np.trapezoid(v, dx=x)
    np.gradient(v), np.gradient(a, x), np.gradient(t, n, 3.0, axis=(2, 1))
    np.gradient(v, edge_order=2)
    np.gradient(a, 1, 2, 3)
    np.gradient(v, u)
    [np.convolve(v, u, mode) for mode in ("full", "same", "valid")], np.convolve(u, v, "same"), np.convolve(v, x)
    [np.correlate(p, q, mode) for mode in ("full", "same", "valid") for p, q in ((u, v), (v, u))]
    np.correlate(v[:2], v, "same"), np.correlate(v, v[:2], "same"), np.convolve(v[:2], v, "same")
    np.convolve(a, v)
    np.convolve(v, u, 2), np.correlate(v, u, 0), np.correlate(v, u, 1)
    np.correlate(v[keep], u, "same"), np.convolve(u, v[keep], "valid")
    np.polyval(v, a), np.polyval([1, n, 3], x), np.polyval(a, v), np.polyval(np.ones(40), v / 9)
""")
def test_algebra(case):
    check(case)


@cases("""
    np.cross(a[:, :3], [1, n, 3]), np.linalg.cross(a[:, :3], b[:, :3])
    np.cross(a, b, axis=0), np.cross(t, u, axisa=1, axisc=0)
    np.cross(a, b)
""")
def test_cross_products(case):
    check(case, [*SETTINGS[:2], *SETTINGS[3:]])


@cases("""
    np.cross(v[:2], w[:2])
    np.linalg.eig(s)
""")
def test_refused_algebra(case):
    check_refused(case, SETTINGS[0])
