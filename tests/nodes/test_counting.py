"""Histogram, Partition and OrderStatistics, compiled: sizes and values that reach each path of the kernels."""

import dace
import numpy as np
import pytest
from support.arrays import awkward
from support.backends import need, paired, targets
from support.graphs import graph_of

from libnodes import change_default, explain, jit, primitives, tune
from libnodes.extend import Site
from libnodes.planning.dtypes import ALL_TYPES
from libnodes.testing import assert_conforms, primitive_cases

NODES = primitives.Histogram, primitives.Partition, primitives.OrderStatistics
TARGETS = targets(primitives.expansions(primitives.Histogram))
K, M, N = (dace.symbol(name) for name in "KMN")


@pytest.fixture(params=paired(TARGETS))
def run(request):
    name, on_gpu = request.param
    need(name, primitives)
    xp = pytest.importorskip("cupy") if on_gpu else np

    def call(compiled, *arrays):
        with change_default(primitives, name):
            return [x.get() if on_gpu else x for x in compiled(*map(xp.asarray, arrays))]

    call.is_quick = name != "pure"
    return call


@pytest.mark.parametrize(("name", "on_gpu"), TARGETS)
def test_matrix(name, on_gpu, every_cell):
    need(name, primitives)
    assert_conforms(name, primitive_cases(ALL_TYPES, NODES)[:: 1 if every_cell else 31], gpu=on_gpu)


def lines(rng, shape, dtype):
    """Special values, few distinct values, sorted values, and a period that would mislead an evenly spaced sample."""
    yield awkward(rng, shape, dtype)
    count = np.arange(np.prod(shape)).reshape(shape)
    yield from (x.astype(dtype) for x in (rng.integers(0, 3, shape), count, count % 128, rng.normal(0, 99, shape)))


def check_parted(parted, ordered, ranks):
    assert np.array_equal(parted[:, ranks], ordered[:, ranks], equal_nan=True)
    stretches = zip(np.split(parted, np.unique(ranks), 1), np.split(ordered, np.unique(ranks), 1))
    assert all(np.array_equal(np.sort(own), expected, equal_nan=True) for own, expected in stretches)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.int64, marks=pytest.mark.extended)])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.optimised
def test_ranks(run, dtype):
    def ranked(a: dace.dtype_to_typeclass(dtype)[M, N], ranks: dace.int64[K], qs: dace.float64[K]):
        lower = np.nanquantile(a, qs, 1, method="lower")
        return np.partition(a, ranks), np.argpartition(a, ranks), np.median(a, 1), lower

    rng, compiled = np.random.default_rng(0), jit(ranked)
    sizes = [(3, 1, 1), (3, 2, 2), (9, 33, 1), (9, 65, 3), (17, 1, 1), (37, 9, 2), (700, 27, 3)]
    sizes += [(70, 257, 1), (3, 5001, 4), (2, 5001, 40)]
    for count, length, many in sizes + [(1, 140_003, 2), (1, 140_003, 30), (2, 131_072, 5)] * run.is_quick:
        for turn, a in enumerate(lines(rng, (count, length), dtype)):
            ranks = np.resize([0, length - 1], many) if turn == 3 and many < 9 else rng.integers(0, length, many)
            values, positions, median, lower = run(compiled, a, ranks, ranks / length)
            order = np.argsort(a, stable=True)
            ordered = np.take_along_axis(a, order, 1)
            check_parted(values, ordered, ranks)
            check_parted(np.take_along_axis(a, positions, 1), ordered, ranks)
            assert (np.sort(positions) == np.arange(length)).all() and (positions == order)[:, ranks].all()
            np.testing.assert_array_equal(median, np.median(a, 1), strict=True)
            np.testing.assert_array_equal(lower, np.nanquantile(a, ranks / length, 1, method="lower"), strict=True)


@pytest.mark.optimised
def test_bins(run):
    def counted(n: dace.int64[N], x: dace.float32[N], w: dace.float64[N], edges: dace.float32[K]):
        return np.bincount(n), np.bincount(n, w), np.histogram(x, edges)[0], np.histogram(x, edges, weights=w)[0]

    rng, compiled = np.random.default_rng(0), jit(counted)
    for length, bins in [(1, 1), (700, 1), (1031, 7), (5000, 600), (90_001, 3), (90_001, 9000), (40_000, 70_000)]:
        even = np.linspace(0.1, 7.3, bins + 1, dtype=np.float32)
        for edges in (even, even**2, np.round(even), np.append(even[:-1], np.float32(np.inf))):
            near = np.concatenate([edges, np.nextafter(edges, -9), np.nextafter(edges, 99), [np.nan, -np.inf, -1e30]])
            x = np.where(np.arange(length) < length // 3, rng.choice(near, length), rng.uniform(0, 9, length))
            arrays = rng.integers(0, bins, length), x.astype(np.float32), rng.integers(-9, 9, length) / 4, edges
            for pair in zip(run(compiled, *arrays), counted(*arrays)):
                np.testing.assert_array_equal(*pair, strict=True)
    arrays = rng.integers(0, 5, 200_000), *rng.random((1, 200_000), np.float32), rng.random(200_000), even
    assert len({b"".join(x.tobytes() for x in run(compiled, *arrays)) for _ in range(3)}) == 1, "the sums do not repeat"
    for wrong, error in ((-1, ValueError), (2**63 - 1, ValueError), (2**58, MemoryError)):
        with pytest.raises(error):
            run(compiled, np.array([1, wrong]), np.ones(2, np.float32), np.ones(2), even)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_program_of_many_calls_at_sizes_that_only_the_run_can_tell():
    def statistics(a: dace.float32[M, N], n: dace.int16[N]):
        kept, rows = a[a > 0.2], np.zeros(len(a))
        for i in range(len(a)):
            rows[i] = np.median(a[i, ::-1]) + np.bincount(n, a[i], 3)[1]
        quantiles = np.percentile(a.T[::-1], [5, 50], 1), np.nanmedian(np.where(a > 0.5, np.nan, a), 0)
        return *np.histogram(kept, 49), *np.unique(n, False, True, True), np.median(kept), rows, *quantiles

    rng, compiled = np.random.default_rng(0), jit(statistics)
    for shape in [(1, 1), (40, 300), (2, 3), (3, 0)]:
        arrays = rng.random(shape, np.float32), rng.integers(0, 9, shape[1], np.int16)
        found, expected = compiled(*arrays), statistics(*arrays)
        np.testing.assert_array_equal(found[1], expected[1], strict=True)
        for pair in zip(found, expected, strict=True):
            np.testing.assert_allclose(*pair, 1e-6, strict=True)


def test_a_plain_program_is_saved_explained_and_tuned(tmp_path):
    @dace.program
    def summary(a: dace.float64[30, 200], n: dace.int64[N], out: dace.float64[5, 30]):
        out[0] = np.median(a, axis=1)
        out[1] = np.partition(a, 70)[:, 70]
        counts, edges = np.histogram(a, 30)
        out[2] = counts * edges[1:]
        out[3] = np.bincount(n).max() + np.unique(n).sum()
        for i in dace.map[0:30]:
            out[4, i] = np.quantile(a[i], 0.3)

    with change_default(primitives, "tuned"):
        summary.to_sdfg().save(str(tmp_path / "summary.sdfg"))
    sdfg, rng = dace.SDFG.from_file(str(tmp_path / "summary.sdfg")), np.random.default_rng(0)
    a, n, out = rng.random((30, 200)), rng.integers(0, 9, 50), np.zeros((5, 30))
    with change_default(primitives, "native"):
        report = str(explain(sdfg))
        sdfg(a=a, n=n, out=out, N=50)
    assert all(x in report for x in ("order statistics along", "partition along axis 1", "count between edges"))
    counts, edges = np.histogram(a, 30)
    rest = np.full(30, np.bincount(n).max() + np.unique(n).sum()), np.quantile(a, 0.3, 1)
    np.testing.assert_allclose(out, [np.median(a, 1), np.sort(a)[:, 70], counts * edges[1:], *rest])


@pytest.mark.extended
def test_the_tuner_accepts_each_right_result():
    @dace.program
    def summary(a: dace.float32[3, 500]):
        return np.argpartition(a, [70, 300]), np.histogram(a, [0.0, 0.5, 1.0])[0]

    with change_default(primitives, "auto"):
        rows = [row for row in tune(summary.to_sdfg(), budget=600) if row.node in ("Partition", "Histogram")]
    assert [{"native", "pure"} <= set(row.timings) for row in rows] == [True, True]


@pytest.mark.parametrize(
    ("output", "is_right"),
    [([1, 0, 2, np.nan, 3], True), ([0, 2, 1, 3, np.nan], False), ([0, 0, 2, 3, np.nan], False)],
)
def test_the_tuner_accepts_any_order_between_the_ranks_and_nothing_else(output, is_right):
    node = primitives.Partition("partition")
    sdfg = graph_of(node, {"_a": (5,), "_ranks": (1,)}, {"_c": (5,)})
    sdfg.arrays["ranks"].dtype = dace.int64
    given = {"_in_a": np.array([3, np.nan, 0, 2, 1]), "_in_ranks": np.array([2]), "_out_c": np.zeros(5)}
    found = given | {"_out_c": np.array(output, float)}
    assert node.accepts(Site(node, sdfg.start_block), given, found, {}) is is_right
