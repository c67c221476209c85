"""A function that meets many shapes is compiled for few, and a new process finds its binaries."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from support.oracle import assert_same

import libnodes
from libnodes import RebuildWarning, blas, change_default, jit
from libnodes.runtime import prepared_graphs

rng = np.random.default_rng(0)


def whole(*shape):
    return rng.integers(-4, 5, shape).astype(float)


@pytest.fixture
def binaries(monkeypatch):
    """The graphs for which binaries have been made or found."""
    made, binary_for = [], prepared_graphs.binary_for
    monkeypatch.setattr("libnodes.runtime.records.CacheRecord.recall", lambda self: None)
    monkeypatch.setattr(prepared_graphs, "binary_for", lambda sdfg, *rest: made.append(sdfg) or binary_for(sdfg, *rest))
    return made


def check(function, calls):
    compiled = jit(function)
    for arguments in calls:
        assert_same(compiled(*arguments), function(*arguments))
    return compiled


def layer(x, weights, bias):
    return np.maximum(x @ weights + bias, 0).sum(axis=0) - x.shape[0]


def test_the_extents_that_change_become_symbols_and_the_others_stay(binaries):
    compiled = check(layer, [(whole(n, 3), whole(3, 40), whole(40)) for n in range(20, 0, -1)])
    assert len(binaries) == 3  # For 20, for any size, and for 1, which broadcasts.
    sdfg, symbols = compiled.graph_of_call(whole(77, 3), whole(3, 40), whole(40))
    assert list(symbols.values()) == [77]
    assert sdfg.arrays["argument_weights"].shape == (3, 40)


def test_extents_that_change_one_after_another_cost_three_builds(binaries):
    sizes = [(20, 20, 20), (21, 21, 21), (30, 21, 21), (30, 40, 21), (30, 40, 50), (2, 3, 4), (9, 9, 9)]
    compiled = check(layer, [(whole(m, k), whole(k, n), whole(n)) for m, k, n in sizes])
    assert len(binaries) == 3
    assert sorted(compiled.graph_of_call(whole(5, 6), whole(6, 7), whole(7))[1].values()) == [5, 6, 7]


def test_shapes_that_do_not_fit_raise_and_are_not_recorded(binaries):
    compiled = check(lambda a, b: a + b, [(whole(n), whole(n)) for n in (5, 6)])
    with pytest.raises(ValueError, match=r"shapes \(7,\) \(8,\)"):
        compiled(whole(7), whole(8))
    assert_same(compiled(np.ones(9), np.ones(9)), np.full(9, 2.0))
    assert len(binaries) == 2
    assert_same(compiled(np.ones(9), np.ones(1)), np.full(9, 2.0))


@pytest.mark.parametrize("view", [np.transpose, lambda a: a[::-1, 1::2]], ids=["columns first", "gaps"])
def test_other_layouts_are_served_too(binaries, view):
    check(lambda a: a * np.arange(a.shape[1]), [(view(whole(n, n + 3)),) for n in range(4, 12)])
    assert len(binaries) == 2


def test_writes_and_checks_follow_the_sizes(binaries):
    def shift(a, by):
        for i in range(len(a) - 1):
            a[i] = a[i + by]

    compiled = jit(shift)
    for n in (4, 5, 6, 2):
        compiled(a := np.arange(n), 1)
        assert a.tolist() == [*range(1, n), n - 1]
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        compiled(a := np.arange(7), 2)
    assert (a.tolist(), len(binaries)) == ([2, 3, 4, 5, 6, 5, 6], 2)


def test_an_extent_that_must_be_known_stays_fixed_alone(binaries):
    def columns(a):
        return tuple(a[:, j] * j for j in range(a.shape[1]))

    check(columns, [(whole(n, k),) for n, k in [(5, 2), (6, 3), (7, 3), (8, 3), (9, 2), (10, 2)]])
    assert len(binaries) == 3


def test_a_branch_that_other_sizes_would_take_is_no_obstacle():
    def small_only(a):
        return a + 1 if len(a) < 10 else np.unwrap(a).tobytes()

    check(small_only, [(whole(n),) for n in (3, 4)])


def test_one_warning_names_the_argument_that_causes_builds(monkeypatch):
    monkeypatch.setattr("libnodes.runtime.rebuilds._TOLERATED", 2)
    compiled = jit(lambda a, label: a + len(label))
    with pytest.warns(RebuildWarning, match="argument label has another value") as caught:
        for label in "abcde":
            compiled(np.ones(2), label)
    assert [warning.filename for warning in caught] == [__file__]


def test_one_warning_names_the_global_that_causes_builds(monkeypatch):
    monkeypatch.setattr("libnodes.runtime.rebuilds._TOLERATED", 2)
    compiled = jit(lambda a: a + len(LABEL))  # noqa: F821
    with pytest.warns(RebuildWarning, match="LABEL has changed; pass it as an argument"):
        for label in "abcd":
            monkeypatch.setitem(globals(), "LABEL", label)
            compiled(np.ones(2))


def checked(a, i):
    noted = libnodes.callback(np.median, a, like=np.float64(0))
    return (a @ a.T)[i] + noted, a[a > 1]


def test_a_known_program_needs_no_graph(monkeypatch):
    a = np.arange(6.0).reshape(2, 3)
    check(checked, [(a, 0)])
    monkeypatch.setattr("libnodes.runtime.specialisation.lower", None)
    compiled = check(checked, [(a, 1)])
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        compiled(a, 2)
    with change_default(blas, "pure"), pytest.raises(TypeError, match="not callable"):
        compiled(a, 0)


def test_programs_that_differ_in_a_constant_or_a_view_are_told_apart():
    for function in (lambda a: a[1:] * 0.0, lambda a: a[1:] * -0.0, lambda a: a[:-1] * -0.0):
        a = np.array([-1.0, 2.0, 3.0])
        assert jit(function)(a).tobytes() == function(a).tobytes()


def test_a_known_program_warns_of_its_fallback_again():
    for _ in range(2):
        with change_default(blas, "OpenBLAS"), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jit(lambda a: a @ a)(np.eye(2, dtype=np.int8))
        assert [warning.category for warning in caught] == [libnodes.FallbackWarning]


SCRIPT = """
import sys, numpy as np, libnodes
if sys.argv[1] == "warm":
    libnodes.runtime.specialisation.lower = None
f = libnodes.jit(lambda a, b: [np.sort(a[i] + b).sum() for i in (0, 1)])
print(*(x for n in (3, 4, 5) for x in f(np.ones((2, n)), np.ones(n))))
"""


def test_another_process_finds_the_records(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    for seed, mode in enumerate(["cold", "warm"]):
        monkeypatch.setenv("PYTHONHASHSEED", str(seed))
        printed = subprocess.run([sys.executable, "script.py", mode], capture_output=True, text=True)
        assert printed.stdout.split() == ["6.0", "6.0", "8.0", "8.0", "10.0", "10.0"], printed.stderr


def test_repeated_calls_tell_tuples_apart():
    def combine(first, *rest):
        return sum((np.sum(item) * len(rest) for item in rest), first[0] * len(first))

    a, b = whole(3), whole(3)
    calls = [((a, b), a), ((a,), b, a), ((a, 2), 3.0), ((b, "text"), 4.0), ((b, a), b)]
    check(combine, calls * 2)


def test_a_repeated_call_sees_an_overlap_inside_a_tuple():
    def shift(pair):
        pair[0][:] = pair[1] + 1

    compiled, a = jit(shift), np.arange(4.0)
    for source in (np.zeros(3), np.ones(3), a[:3]):
        compiled((a[1:], source))
    assert a.tolist() == [0, 1, 3, 3]


@pytest.mark.parametrize("function", [lambda x: x / len(x) ** 4, lambda x: x / 2 ** len(x)])
def test_arithmetic_on_a_size_does_not_overflow_because_of_earlier_calls(function):
    check(function, [(whole(n),) for n in (10, 12, 70, 900)])
    check(lambda x: x / len(x) ** 4, [(whole(n),) for n in (10, 12, 70_001)])


def test_a_cube_of_a_size_needs_no_build_for_each(binaries):
    check(lambda x: x / len(x) ** 3, [(whole(n),) for n in (10, 12, 70, 900)])
    assert len(binaries) == 2


def test_a_transform_needs_no_build_for_each_length(binaries):
    check(lambda x: np.fft.irfft(np.fft.rfft(x), len(x)), [(whole(n),) for n in (8, 12, 67, 900)])
    assert len(binaries) == 2
    check(lambda x, n: np.fft.fft(x, n), [(whole(9), n) for n in (8, 12, 67, 900)])
    assert len(binaries) == 3


def test_a_large_call_with_short_rows_is_planned_for_them(binaries):
    shapes = [(100, 100), (200, 300), (10, 3), (70_000, 3), (50_000, 5), (400, 400)]
    check(lambda x: x - x.max(axis=1, keepdims=True), [(whole(*shape),) for shape in shapes])
    assert len(binaries) == 3


@pytest.mark.parametrize("shared", [8, 18])
def test_attention_with_shared_heads_stays_folded_when_its_lengths_become_symbols(shared):
    def grouped(q, k, v):
        k, v = (np.repeat(x, len(q) // len(x), axis=0) for x in (k, v))
        terms = np.exp(q @ k.mT / 16)
        return terms / terms.sum(-1, keepdims=True) @ v

    def arguments(rows, keys, heads=shared * 3):
        return whole(heads, rows, 8), whole(shared, keys, 8), whole(shared, keys, 8)

    compiled = check(grouped, [arguments(30, 30), arguments(1, 31)])
    assert [row.node for row in libnodes.explain(compiled, *arguments(50, 70))] == ["Attention"]
    assert sorted(compiled.graph_of_call(*arguments(50, 70))[1].values()) == [50, 70]
    assert shared * 4 in compiled.graph_of_call(*arguments(50, 70, shared * 4))[1].values()
