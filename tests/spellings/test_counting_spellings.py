"""Counts, histograms, unique values, partitions and quantiles."""

import numpy as np
import pytest
from support.oracle import agree
from support.spelling_cases import SETTINGS, Setting, cases, check, check_refused

from libnodes.interpreter.emulation import emulate

LONGER = [Setting("float64", (2, 5, 9)), Setting("float32", (3, 4, 6), True), Setting("int16", (2, 6, 5), False, True)]
EDGES = np.array([0, 3, 7])
WITH_NAN = "c = a * 1.0; c[mask] = np.nan; "
METHODS = ["linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf", "hazen"]
METHODS += ["closest_observation", "interpolated_inverted_cdf", "weibull", "median_unbiased", "normal_unbiased"]


@cases("""
    np.bincount(abs(v)), np.bincount(abs(v), minlength=n), np.bincount(abs(u), None, 12), np.bincount(keep)
    np.bincount(v)
    np.bincount(at)
    np.bincount(at + 2, at * x), np.bincount([0, 3, n], [1, 2, 3]), np.bincount([], minlength=2)
    np.bincount(at + 2, at * 1j)
    np.bincount(at + 2, [1.0] * 7)
    np.bincount(at + 2, minlength=back)
    np.bincount(at + 2, minlength=None)
    np.bincount(mask)
    np.bincount(at.astype(np.uint64))
    np.bincount((at + 2).astype(np.uint64)), np.bincount(keep[keep]), np.bincount((at + 2).astype(np.int8) + 124)
    np.bincount(at + 2**62)
    np.bincount(at + 2**58)
""")
def test_bincount(case):
    check(case)


@cases("""
    np.histogram(a), np.histogram(t, n), np.histogram(z, 3), np.histogram(mask, 3), np.histogram([x, 2, 2.5], 1)
    np.histogram(a, 7, (-2, 3)), np.histogram(a, 3, [x, x]), np.histogram(a, 4, (np.float64(0.1), np.float32(5)))
    np.histogram(a, 3, (g.min(initial=0), 9)), np.histogram(a, 2, np.array([0, x]))
    np.histogram(a, 4, weights=b), np.histogram(a, 3, (0, 4), weights=g * 1j), np.histogram(a, 3, weights=mask)
    np.histogram(a, 5, density=True), np.histogram(a, [-9, 0, 1, 9], density=True, weights=g * g)
    np.histogram(a, [-3, 0, 0, 1, 4, 4]), np.histogram(a, [-np.inf, x, np.inf], weights=g), np.histogram(a, range(5))
    np.histogram(a, np.sort(v)), np.histogram(a, [1]), np.histogram(a, []), np.histogram(a, np.sort(at))
    np.histogram(a, v)
    np.histogram(a, back)
    np.histogram(a, x)
    np.histogram(a, s)
    np.histogram(a, 3, (x, 1))
    np.histogram(a, 3, (0, x * np.inf))
    np.histogram(a, 3, (0, 1, 2))
    np.histogram(a * np.inf)
    np.histogram(a, weights=t)
    np.histogram(a, 9, (1e16, 1e16 + 2))
    np.histogram(np.where(mask, np.nan, a), 4, (-3, 3)), np.histogram(np.where(mask, np.nan, a), [0, 1, 5])
    np.histogram_bin_edges(a, 6), np.histogram_bin_edges(a, [1, 2]), np.histogram_bin_edges(a * 0, n, None, b)
    np.histogram(a, "auto", weights=b)
    np.histogram(a, "best")
    np.histogram2d(v, w), np.histogram2d(v, w * 0.5, (2, n), [[-4, 4], [0, x]], weights=v)
    np.histogram2d(v, w, [-9, 0, 2, 9], density=True), np.histogram2d(v, w, [3, [0, 1, 9]])
    np.histogram2d(v, np.append(w, 1))
    np.histogramdd(a[:, [0, 1, 0]], (2, 3, n)), np.histogramdd([v, w], 3, [None, (0, 5)]), np.histogramdd(v, 2)
    np.histogramdd([v, w], [2, 3, 4])
    np.histogram2d(v, w, np.array([[0, 1, 5], [-2, 0, 2]])), np.histogram2d(v, w, np.array([2, 3]), np.eye(2)[[1, 1]])
""")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_histograms(case):
    check(case, [*LONGER, *SETTINGS[4:]], kinds="biuf")


@pytest.mark.parametrize("rule", ["auto", "fd", "doane", "scott", "rice", "sturges", "sqrt"])
def test_rules_for_the_number_of_bins(rule):
    check(f"np.histogram(t, {rule!r}), np.histogram_bin_edges(t, {rule!r}, (-1, 4))", [*LONGER, SETTINGS[4]])
    check(f"np.histogram(a * 0, {rule!r}), np.histogram(z, {rule!r})", LONGER[:1])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_values_on_and_beside_the_edges_have_the_bins_that_numpy_gives_them(dtype):
    edges = np.histogram_bin_edges(np.array([0.1, 7.3], dtype), 49)
    values = np.concatenate([edges, np.nextafter(edges, 9)[:-1], np.nextafter(edges, 0)[1:]])
    agree(lambda x: np.histogram(x, 49), (values,), run=emulate, tolerance=0)


def test_edges_ranks_and_quantiles_may_be_global_arrays():
    def summary(x):
        counts = np.histogram(x, EDGES), np.histogram2d(x, x, EDGES)
        return counts, np.percentile(x, EDGES), np.partition(x, EDGES)[EDGES]

    agree(summary, (np.arange(9.0)[::-1],), run=emulate)


@cases("""
    np.unique(a), np.unique(t // 1 if t.dtype.kind != "c" else t, True, True, True), np.unique(z, return_inverse=True)
    np.unique(mask, return_counts=True), np.unique(a.T > 0, return_index=True), np.unique([n, 2, 1], axis=0)
    np.unique(t > -2, True, True, True, axis=0), np.unique(mask, axis=1), np.unique(np.sign(t), axis=-1)
    np.unique(a, axis=2)
    r = np.unique_all(np.sign(a)); r, r.counts, np.unique_counts(v), np.unique_inverse(a), np.sort(np.unique_values(a))
    c = np.where(mask, np.nan, a); np.unique(c, True, True, True), np.unique(c, True, False, True, equal_nan=False)
    np.unique(np.where(mask, np.nan, a > 0), return_counts=True, axis=1), np.unique(a[a != 0])
""")
def test_unique(case):
    check(case, [*SETTINGS, LONGER[2]])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.int64, np.uint64])
def test_unique_of_many_integers_in_a_narrow_range_and_in_a_wide_one(dtype):
    steps = np.random.default_rng(0).integers(0, 2000, (50, 100))
    offsets = [steps, steps - 1000, steps * 9, steps + 2**31 - 700, 2**63 - 1 - steps, ~steps ^ (2**63 - 1)]
    offsets.append(steps << 53)
    calls = [(x.astype(dtype).T,) for x in offsets]
    agree(lambda x: (np.unique(x), np.unique(x, False, True, True), np.unique(x[x != x])), *calls, run=emulate)


@cases("""
    np.partition(v, 1)[1], np.partition(a, [-1, 0], 0)[[0, -1]], np.sort(np.partition(t, n, None)[:n])
    np.partition(a, at)[:, at], np.partition(a, (n, back))[:, n], np.partition(a, at[0])[:, 1]
    np.argpartition(g, 1)[:, 1], g.argpartition([0], axis=0)[0], np.argpartition(z, 0), np.argpartition(g, 1, None)[1]
    a.partition(1); a[:, 1] = a.min(initial=0); a.sort()
    np.partition(a, 5).shape, np.partition(a, at[:0]).shape
    np.partition(a, -6).shape
    np.partition(a, at + 4).shape
    np.partition(a, n + 3).shape
    np.partition(a, x)
    np.partition(a, keep)
    np.partition(a, [[0]])
    np.partition(z, 0)
    np.partition(a, 0, kind="quick")
""")
def test_partitions(case):
    check(case)


@cases("""
    np.median(a), np.median(a, 0), np.median(t, -1, keepdims=True), np.median(z), np.median([x, 2, 7]), np.median(mask)
    np.median(a, 1, keepdims=True), np.median(np.where(mask, np.nan, a), 0), np.median(np.where(mask, np.inf, a), 1)
    np.median(g, 0, g[0] * 0), np.median(g, None, None, False, True)
    np.median(a, 2)
    np.nanmedian(np.where(mask, np.nan, a)), np.nanmedian(np.where(mask, np.nan, a), 0), np.nanmedian(a, 1)
""")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_medians(case):
    check(case)


@cases("""
    np.quantile(a, 0.3), np.quantile(a, [0.9, 0, 1, 0.25], 0), np.percentile(t, x, -1), np.quantile(z, 0.5)
    np.quantile(a, 1), np.quantile(a, [0, 1], 1), np.quantile(a, np.float32(0.3)), np.percentile(a, n, keepdims=True)
    np.percentile(a, [[5, 50], [x, 9]], 1, keepdims=True), np.percentile(a, at + 2, 0), np.percentile(a, [x, 50])
    np.quantile(np.where(mask, np.nan, a), [0.1, 0.5], 0), np.quantile(np.where(mask, np.inf, a), [0.5, 1], 1)
    np.quantile(g, 0.5, 0, g[0] * 0)
    np.quantile(a, x)
    np.quantile(a, [0.5, np.nan])
    np.percentile(a, at)
    np.percentile(a, 101)
    np.quantile(a, 0.5, method="best")
    np.quantile(a, [[[0.5]]])
    np.quantile(mask, 0.5)
    np.quantile(a, 0.5, weights=g)
    np.nanquantile(np.where(mask, np.nan, a), 0.4, 0), np.nanpercentile(np.where(mask, np.nan, a), x)
""")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_quantiles(case):
    check(case)


@cases("""
    np.median(t, (0, 2)), np.median(t, (2, 1), keepdims=True), np.median(t, ()), np.nanmedian(t, [0, 1])
    np.quantile(t, [0.2, 0.6], (2, 0), keepdims=True), np.nanquantile(np.where(mask, np.nan, t), [0.2, 0.6], (0, 1))
    np.quantile(a, [0, 0.3, 1], 1, method="inverted_cdf", weights=abs(v) + 1)
    np.percentile(np.where(mask & keep, np.nan, a), 40, 0, method="inverted_cdf", weights=g * g)
    np.nanquantile(np.where(mask, np.nan, t), [0, 0.7], (1, 2), method="inverted_cdf", weights=abs(t) + 1)
    np.quantile(a, [0, 0.5, 1], method="inverted_cdf", weights=mask)
    np.quantile(a, 0.5, method="inverted_cdf", weights=g)
    np.quantile(a, 0.5, method="inverted_cdf", weights=g * 0)
""")
def test_several_axes_and_weights(case):
    check(case, LONGER)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_methods(method):
    check(f"[np.quantile(a, q, 1, method={method!r}) for q in (np.arange(21) / 20, 0.5, 1)]", LONGER)
    check(WITH_NAN + f"np.nanpercentile(c, np.arange(0, 101, 12.5, 'f4'), 1, method={method!r})", LONGER[:2])


@cases("""
    np.histogram(a + 1j)
    np.histogram(a, "stone")
""")
def test_refused(case):
    check_refused(case)
