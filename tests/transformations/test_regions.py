"""What jit merges around reductions, gathers and stencils, what it must leave alone, and the answers either way."""

import math
import subprocess

import dace
import numpy as np
import pytest
from support.oracle import assert_same
from support.processes import run_python
from support.random_regions import differences, drawn, drawn_stencil

from libnodes import blas, change_default, elementwise, explain, fusion, jit, primitives
from libnodes.folding import FuseReductions
from libnodes.nodes.node import nodes_of

rng = np.random.default_rng(0)


def whole(*shape):
    return rng.integers(-4, 5, shape).astype(float)


def softmax(x, axis=-1):
    raised = np.exp(x - x.max(axis, keepdims=True))
    return raised / raised.sum(axis, keepdims=True)


def squares(x, y):
    return ((x[:, None] - y) ** 2).sum(axis=2)


def standardise(x):
    x[...] = (x - x.mean(axis=0)) / x.std(axis=0)


def smooth(u):
    return u[:-2] + 2 * u[1:-1] + u[2:]


def smooth_in_place(u):
    u[2:-2] = smooth(smooth(u))


def label_scores(x, labels):
    shifted = x - x.max(axis=1, keepdims=True)
    return (shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))[np.arange(len(x)), labels]


def used_later(x):
    total = (x * x).sum(axis=1, keepdims=True)
    return x / total + np.sort(total, axis=0)


A, B, LONG = whole(50, 40), whole(30, 40), whole(200_000)


@pytest.mark.parametrize(
    ("function", "arguments", "nodes"),
    [
        (softmax, [A], ["Fused"]),
        (softmax, [A, 0], ["Fused"]),
        (standardise, [A], ["Fused"]),
        (lambda x, y: squares(x, y).argmin(axis=1), [A, B], ["Fused"]),
        (lambda x, y: np.exp(-squares(x, y)) @ y[:, 0], [A, B], ["Fused"]),
        (lambda x: (x.min(), x.max(), (x * x).sum()), [A], ["Fused"]),
        (lambda x: (x.sum(axis=0), x.max(axis=1)), [A], ["Fused"]),
        (lambda u: smooth(smooth(u)), [LONG], ["Elementwise"]),
        (lambda x: np.cumsum(x * x, axis=1) / 2, [A], ["Fused"]),
        # These must not be one node.
        (lambda x: np.cumsum(x * x), [LONG], ["Elementwise", "Scan"]),
        (lambda x: x.sum(axis=1), [A], ["Reduce"]),
        (lambda x: x - x.mean(), [A], ["Elementwise", "Reduce"]),
        (lambda x, y: np.exp(-squares(x, y)) @ y, [A, B], ["Fused", "MatMul"]),
        (lambda x, v: np.tanh(x @ v), [A, A[0]], ["Elementwise", "MatMul"]),
        (lambda x, v: (x * np.exp(v)).sum(axis=1), [A, A[0]], ["Elementwise", "Fused"]),
        (lambda x: (x + 1).prod(axis=1), [A], ["Elementwise", "Reduce"]),
        (lambda x: (n := (x * x).sum(axis=1))[:, None] + n, [A], ["Elementwise", "Fused"]),
        (used_later, [A], ["Elementwise", "Fused", "Sort"]),
        (lambda u: smooth(np.sin(np.tan(u) + np.exp(u)) * np.log(u) ** np.cos(u)), [LONG], ["Elementwise"] * 2),
        (lambda u: smooth(smooth(u)), [LONG[:100]], ["Elementwise"] * 2),
        (smooth_in_place, [LONG], ["Elementwise"] * 2),
    ],
)
def test_the_nodes_that_are_left(function, arguments, nodes):
    assert sorted(row.node for row in explain(function, *arguments)) == nodes


def test_a_broadcast_is_never_stored():
    (row,) = explain(lambda x, y: squares(x, y).argmin(axis=1), dace.float64[10**5, 3], dace.float64[10**5, 3])
    assert row.scratch_bytes < 64 << 10


def test_few_gathered_elements_need_no_array_of_all():
    x, labels = whole(50, 40), rng.integers(-40, 40, 50)
    sdfg, _ = (compiled := jit(label_scores)).graph_of_call(x, labels)
    assert max(array.total_size for array in sdfg.arrays.values() if array.transient) == 50
    assert_same(compiled(x, labels), label_scores(x, labels))
    with pytest.raises(IndexError):
        compiled(x, labels + 80)


@pytest.mark.parametrize(
    ("library", "name", "function", "nodes", "reason"),
    [
        (primitives, "pure", lambda x: (x * x).sum(), ["Elementwise", "Reduce"], "pure was asked for"),
        (elementwise, "pure", lambda x: (x * x).sum(), ["Elementwise", "Reduce"], "pure was asked for"),
        (blas, "native", lambda x: np.exp(x) @ x[0], ["Elementwise", "MatMul"], None),
        (primitives, "native", lambda x: (x * x).sum(), ["Fused"], None),
        (primitives, "auto", lambda x: x - x.mean(), ["Elementwise", "Reduce"], "a whole reduction must end"),
    ],
)
def test_a_named_library_is_obeyed_and_explain_says_why(library, name, function, nodes, reason):
    with change_default(library, name):
        rows = explain(function, A)
    assert sorted(row.node for row in rows) == nodes
    assert [reason in step for row in rows for step in row.steps if "not fused" in step] == [True] * bool(reason)


def test_a_script_pins_a_reduction_of_the_graph_and_fuses_the_rest():
    sdfg = jit(softmax).to_sdfg(A)
    next(node for node, _ in nodes_of(sdfg) if getattr(node, "reducer", None) == "max").implementation = "pure"
    assert FuseReductions().apply_pass(sdfg, {}) == 2
    assert sorted((row.node, row.implementation) for row in explain(sdfg)) == [("Fused", "native"), ("Reduce", "pure")]
    assert_same(sdfg(A), softmax(A))


def test_the_maps_of_a_plain_program_fuse():
    @dace.program
    def norms(x: dace.float64[50, 40]):
        return np.sum(x * x + 1, axis=1) / 10

    with change_default(primitives, "auto"):
        sdfg = norms.to_sdfg()
    FuseReductions().apply_pass(sdfg, {})
    assert [row.node for row in explain(sdfg)] == ["Fused"]
    assert np.array_equal(sdfg(A), np.sum(A * A + 1, axis=1) / 10)


def test_tuned_tries_the_variants():
    with change_default(fusion, "tuned"):
        (row,) = explain(softmax, A)
    assert {"native", "pure"} <= row.timings.keys()


def specials(x):
    reductions = (np.max, np.min, np.argmax, np.argmin, np.sum, np.mean)
    return [reduce(-x, axis=axis) for axis in (0, 1) for reduce in reductions]


@pytest.mark.optimised
def test_ties_nan_and_infinities_follow_numpy():
    x = whole(700, 90).astype("f4")
    x[[3, 5, 650, 651, 20], [7, 7, 9, 9, 11]] = np.nan, np.nan, np.inf, -np.inf, np.inf
    x[:, 20], x[40] = np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_same(jit(specials)(x), specials(x))


@pytest.mark.optimised
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_sums_are_as_accurate_as_pairwise_ones(dtype):
    x, y = np.full((100_000, 3), 0.1, dtype), np.zeros((200, 3), dtype)
    along, across = jit(lambda x, y: ((x + y[0]).sum(), (x - y[:, None]).max(axis=2).sum(axis=1)))(x, y)
    for got, terms in ((along, x.ravel()), *((total, x[:, 0]) for total in across[[0, -1]])):
        assert abs(float(got) / math.fsum(terms) - 1) <= 2 * np.finfo(dtype).eps


def test_symbolic_sizes_may_be_zero_or_one():
    n, m = dace.symbol("n"), dace.symbol("m")

    def totals(x: dace.float64[n, m]):
        return (x * x).sum(axis=0), (x + 1).sum(), x - (2 * x).sum(axis=1, keepdims=True)

    compiled = jit(totals)
    for shape in [(0, 3), (3, 0), (1, 1), (70, 1100)]:
        assert_same(compiled(x := whole(*shape)), totals(x))


@pytest.mark.parametrize("name", ["native", "pure"])
@pytest.mark.parametrize("first", [0, *(pytest.param(x, marks=pytest.mark.extended) for x in (100, 200))])
def test_random_regions(name, first):
    with change_default(fusion, name):
        assert differences(drawn, range(first, first + (12 if name == "native" else 5))) == []


def test_random_stencils():
    assert differences(drawn_stencil, range(8)) == []


@pytest.mark.extended
@pytest.mark.optimised
def test_the_loop_nests_are_clean_under_the_sanitizers(request):
    names = ("libasan.so", "libstdc++.so")
    preloaded = [subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip() for name in names]
    script = "from support.random_regions import *; assert differences(drawn, range(300, 312)) == []"
    run_python(
        *("-c", script),
        PYTHONPATH=str(request.config.rootpath / "tests"),
        LD_PRELOAD=" ".join(preloaded),
        ASAN_OPTIONS="detect_leaks=0",
        DACE_compiler_build_type="None",
        DACE_compiler_cpu_args="-march=native -O1 -fsanitize=address,undefined -fno-sanitize-recover=all",
    )


@pytest.mark.parametrize("name", ["auto", "pure"])
def test_a_scan_starts_with_its_first_element(name):
    def scans(zeros, z):
        return [scan(x, axis) for scan, y in ((np.cumsum, zeros), (np.cumprod, z)) for x in (y, -y) for axis in (0, 1)]

    zeros, z = np.zeros((20, 20)), np.full((20, 20), 1 + 1j)
    z[0, 0], zeros[10:] = complex(1, -np.inf), -0.0
    with change_default(primitives, name), np.errstate(invalid="ignore"):
        for got, wanted in zip(jit(scans)(zeros, z), scans(zeros, z)):
            assert np.array_equal(got.view(float), wanted.view(float), equal_nan=True)
            assert got.dtype.kind == "c" or np.array_equal(np.signbit(got), np.signbit(wanted))
