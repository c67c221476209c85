"""Reductions, scans, norms and averages."""

from support.spelling_cases import SETTINGS, Setting, cases, check, check_refused, function_of, operand

from libnodes.interpreter.emulation import emulate

WITH_NAN = "c = a * 1.0; c[mask] = np.nan; "


@cases("""
    a.sum(), a.sum(0), np.sum(t, (0, -1), keepdims=True), np.sum(z), np.sum(x)
    np.sum(a, 1, initial=n), np.prod(a, 0, initial=2), np.sum(a, where=mask), np.prod(a, 1, where=keep)
    np.sum(a, 0, np.complex128), np.sum(mask, 0), np.sum(mask, dtype=bool)
    np.sum(a, 0, out=v)
    np.sum(a, 1, out=v)
    np.sum(a, 2)
    np.sum(a, (0, 0))
    np.sum(a, where=g)
    a.max(), np.min(a, 1, keepdims=True)
    np.max(a, 0, initial=1), np.min(a, initial=n, where=mask)
    np.max(a, where=mask)
    np.argmax(a), a.argmin(0, keepdims=True)
    np.any(a, 0), a.all(), np.all(a, 1, where=keep), np.count_nonzero(a, 1), np.count_nonzero(mask)
    a.mean(), np.mean(t, (0, 2)), np.mean(a, 1, where=mask), np.mean(a, 0, keepdims=True)
    np.cumsum(a), a.cumprod(1), np.cumsum(z), np.cumsum(mask, 0)
    np.cumulative_sum(a, axis=1, include_initial=True), np.cumulative_prod(v, include_initial=True)
    np.cumulative_sum(a)
    np.add.reduce(a), np.subtract.reduce(t, 1), np.logical_xor.reduce(mask, None)
    np.subtract.reduce(a, (0, 1))
    np.subtract.reduce(a, 1, initial=3, where=mask, keepdims=True)
    np.bitwise_and.reduce(a, 1), np.bitwise_or.reduce(a, (0, 1))
    np.hypot.reduce(a, 1)
    np.maximum.accumulate(a, 1), np.subtract.accumulate(a), np.logical_or.accumulate(mask)
    np.add.accumulate(z)
    np.add.outer(u, v), np.multiply.outer(a, x)
    np.add.reduceat(v, [0, 1, 1]), np.maximum.reduceat(a, [1, 0], 1)
    np.add.reduceat(v, at)
    np.ptp(a), np.ptp(a, 0, keepdims=True)
""")
def test_reductions(case):
    check(case)


@cases("""
    np.linalg.norm(v), np.linalg.norm(a), np.linalg.norm(t), np.linalg.norm(z), np.linalg.norm(t, keepdims=True)
    [np.linalg.norm(a, order, 1) for order in (0, 1, 2, 3, -1, 0.5, np.inf)]
    np.linalg.norm(v, -np.inf, keepdims=True)
    [np.linalg.norm(t, order, (2, 0)) for order in ("fro", 1, np.inf)]
    np.linalg.norm(a, -1), np.linalg.norm(a, -np.inf, keepdims=True)
    np.linalg.norm(v, x), np.linalg.norm([x, 1.0])
    np.linalg.norm(t, 1)
    np.linalg.norm(a, 3)
    np.linalg.norm(v, "fro")
    np.linalg.norm(a, axis=(0, -2))
    np.linalg.vector_norm(t), np.linalg.vector_norm(t, axis=(0, 2), ord=1, keepdims=True)
    np.linalg.matrix_norm(t), np.linalg.matrix_norm(a, ord=1)
    a.var(), np.std(a, 0), np.var(t, (0, 2), keepdims=True), np.std(z), np.var([x, 2, 5])
    np.var(a, 1, ddof=1), a.std(0, ddof=n), np.var(v, ddof=9), np.std(v, correction=1)
    np.var(a, [0])
    np.var(a, ddof=1, correction=1)
    np.var(a, 1, where=mask), np.std(a, 0, mean=a.mean(0, keepdims=True))
    np.std(g, 0, np.float32), np.var(g, 0, out=g[0])
    np.average(a), np.average(a, 0, keepdims=True), np.average(a, weights=g * g)
    np.average(a, 0, abs(u) + 1), np.average(t, (2, 1), g.T**2, returned=True)
    np.average(a, 1, returned=True)
    np.average(v, weights=0 * v)
    np.average(a, weights=v)
    np.average(a, 0, weights=v)
""")
def test_norms_and_averages(case):
    check(case)


@cases("""
    np.cov(a), np.cov(a, bias=True), np.cov(a, ddof=0), np.cov(a, b)
    np.cov(v), np.cov(v, w), np.cov(v, w, rowvar=False), np.cov(a, rowvar=False)
    np.cov(a, u, rowvar=False), np.cov(g, dtype=np.float32)
    np.cov(t)
    np.cov(a, ddof=0.5)
    np.corrcoef(a), np.corrcoef(v, w), np.corrcoef(v), np.corrcoef(s, rowvar=False)
""")
def test_covariances(case):
    check(case, SETTINGS[:4])


@cases("""
    np.nansum(c), np.nanprod(c, 0), np.nancumsum(c, 1), np.nansum(a, 1, keepdims=True)
    np.nanmean(c), np.nanmean(c, 0), np.nanmean(a, 1), np.nanmean(c, 1, where=keep)
    np.nanmean(c, dtype=int)
    np.nanvar(c), np.nanstd(c, 0), np.nanvar(c, 1, ddof=2), np.nanstd(a)
    np.nanvar(c, 0, mean=np.nanmean(c, 0, keepdims=True)), np.nanstd(c, correction=1, where=keep)
    np.nanmax(c), np.nanmin(c, 0), np.nanmax(a, 1, keepdims=True)
    np.nanmax(c, 0, initial=1), np.nanmin(c, 1, initial=x, where=keep)
    np.nanargmax(c), np.nanargmin(a, 1)
    np.nanargmin(c, 0)
    np.nanargmax(c * np.nan)
""")
def test_skipping_nan(case):
    check(WITH_NAN + case, kinds="biuf")


@cases("""
    np.var(np.tile(v, 3000) * 40).dtype == np.float16 and np.isfinite(np.var(np.tile(v, 3000) * 40))
    np.isfinite(np.linalg.norm(v * 1000))
    np.isfinite(np.average(np.tile(abs(v), 9000), weights=np.tile(abs(w), 9000)))
""")
def test_halves_accumulate_in_float32(case):

    assert emulate(function_of(case, "vw"), *(operand(name, Setting("float16")) for name in "vw"))


@cases("""
    np.var(a, dtype=int)
    np.cov(a, fweights=v)
    np.nanmax(a + 1j)
""")
def test_refused_statistics(case):
    check_refused(case)
