"""NumPy's scans, reductions and selections as users write them."""

import dace
import numpy as np
import pytest
from support.arrays import mask, numbers
from support.oracle import agree, assert_same

from libnodes import blas, change_default, explain, jit, primitives, used_environments

M, N = dace.symbol("M"), dace.symbol("N")
f64 = dace.float64


@pytest.fixture(params=["auto", "pure"])
def either(request):
    with change_default(primitives, request.param):
        yield request.param


@pytest.fixture
def auto_or_ir(either, on_ir):
    """The conformance matrix already compiles `pure` for each node, so these tests use the ir in its place."""
    return on_ir if either == "pure" else None


def test_scans(xp, auto_or_ir):
    def scans(a, small, flags):
        return (
            a.cumsum(),
            a.T.cumprod(axis=0),
            np.cumsum(a[::-1, ::2]),
            np.cumsum(small, 0),
            np.cumsum(small, axis=-1, dtype=np.int8),
            np.cumsum(a / 4, axis=1, dtype=np.int32),
            np.cumulative_sum(a, axis=1, include_initial=True),
            np.cumulative_prod(a[0], include_initial=True),
            np.maximum.accumulate(a, axis=1),
            np.minimum.accumulate(small),
            np.multiply.accumulate(flags),
            np.logical_or.accumulate(a, axis=1),
        )

    agree(scans, (numbers(3, 5), numbers(4, 70, dtype=np.uint8), mask(6)), xp=xp, run=auto_or_ir)


def test_scans_into_given_arrays(xp, either):
    def into(a, b, c, d, wide, narrow):
        np.cumsum(a, axis=1, out=a)
        b[:] = np.cumsum(b.T, axis=1)
        c[1:] = np.cumsum(c[:-1])
        d[::-1] += d.cumsum()
        np.cumsum(narrow, out=wide)
        np.cumsum(c / 4, out=narrow)

    agree(into, (numbers(3, 5), numbers(4, 4), numbers(9), numbers(9), numbers(9), numbers(9, dtype=np.int8)), xp=xp)


def test_reductions(xp, auto_or_ir):
    def reductions(a, small, z):
        return (
            a.sum(axis=(0, -1), keepdims=True),
            a.sum(axis=()),
            a.prod(1),
            small.mean(),
            np.mean(a.T, axis=0, dtype=np.float32),
            small.sum(dtype=np.uint8),
            np.amax(small, 0),
            a.min(keepdims=True),
            np.argmin(a.T),
            small.argmax(axis=1, keepdims=True),
            (a > 4).any(axis=2),
            np.all(a, axis=(0, 1)),
            np.count_nonzero(a, axis=1),
            np.max(a, axis=1, initial=3),
            np.sum(small, initial=7),
            np.add.reduce(a),
            np.logical_and.reduce(small, 1),
            z.max(axis=0),
            z.conj().sum(),
            np.argmin(z, axis=1),
            np.sum(a[0, 0, 0]),
        )

    z = numbers(3, 9) // 3 + 1j * numbers(3, 9, seed=2)
    agree(reductions, (numbers(2, 3, 4), numbers(4, 70, dtype=np.uint8), z), xp=xp, run=auto_or_ir)


def test_nan_infinity_ties_and_empty_input(xp, either):
    def extremes(a: f64[M, N]):
        return a.max(1), a.min(1), a.argmax(1), a.argmin(1), a.sum(1), a.mean(0), np.maximum.accumulate(a, axis=1)

    special = np.array([[1, np.nan, 9, np.nan], [-np.inf] * 4, [np.inf, 1, np.inf, 0], [np.inf, -np.inf, 2, 2]])
    agree(extremes, (special,), (np.tile(special, (5, 20)),), (np.zeros((0, 3)),), (np.ones((1, 1)),), xp=xp)
    with pytest.raises(ValueError, match=r"test_primitive_spellings.py:\d+.*zero-size"):
        jit(extremes)(xp.zeros((3, 0)))


def test_fixed_empty_input(either):
    def empty(a, m):
        return a.sum(0), a.prod(), a.all(0), a.max(1), a.cumsum(0), a.max(0, initial=2), a[m], np.flatnonzero(m)

    agree(empty, (np.zeros((0, 3)), np.zeros(0, bool)))


def test_selections(xp, auto_or_ir):
    def selections(a, full, rows, columns):
        return (
            a[full],
            a[rows],
            a[:, columns],
            a[..., full[0, 0]],
            a[full[:, :, 0]],
            a.T[full.T],
            a[0, :, full[1, 1]],
            a[rows, ::-1, 1],
            a[a > 9],
            np.extract(a - 1, a),
            np.compress(columns, a, axis=1),
            a.compress(rows),
            np.compress([False, True], a, axis=2),
            np.flatnonzero(a),
        )

    agree(
        selections,
        (numbers(2, 3, 4), mask(2, 3, 4), np.array([False, True]), np.array([True, False, True])),
        xp=xp,
        run=auto_or_ir,
    )


def test_selections_at_symbolic_sizes_and_of_one_element(xp):
    def positive(a: f64[M, N]):
        return a[a > 0], a[a[:, 0] > 0]

    agree(positive, *[(numbers(*shape, seed=4),) for shape in [(5, 7), (1, 1), (0, 3), (300, 400)]], xp=xp)

    def single(a, m):
        return a[m]

    agree(single, (np.ones(1), np.array([True])), (np.ones(1), np.array([False])), xp=xp)


def test_nonzero_is_a_tuple(xp, on_ir):
    def returned(a):
        return np.nonzero(a)

    def used(a, v):
        rows, columns = a.nonzero()
        found = np.where(v > 0)
        return rows * 10 + columns, np.nonzero(v)[0], found[0] + 1, np.where(a > 1)[-1]

    agree(returned, (numbers(3, 4, 2),), (numbers(9),), xp=xp, run=on_ir)
    agree(used, (numbers(3, 4), numbers(9)), xp=xp, run=on_ir)


def test_a_selection_is_an_array_like_any_other(xp, on_ir):
    def further(a, b, w):
        m = a > 0
        picked = a[m]
        again = picked[picked > 2]
        return (
            np.sqrt(picked) * b[m] + b[a > 0],
            np.where(again > 3, again, 0.0).cumsum(),
            a[m[:, 0]] @ w,
            picked @ picked,
            picked[1:] - picked[:-1],
            np.outer(again, picked),
            picked.shape[0] + len(again),
            picked[0],
        )

    agree(
        further,
        *[(numbers(5, 4, seed=seed), numbers(5, 4, seed=9), numbers(4, 2)) for seed in (0, 1)],
        xp=xp,
        run=on_ir,
    )


def test_slices_of_a_selection_are_clipped(xp):
    def sliced(a):
        x = a[a > 0]
        y = x * 1
        y[:2] = 7
        return x[:3] * 1, x[-2:] * 1, x[:3].sum(), (x[1:] - x[:-1]).sum(), x[1:-1] * 1, x[2::-1] * 1, x[::-2] * 1, y

    agree(sliced, *[(np.arange(5.0) - fewer,) for fewer in (4, 3, 2, -1)], xp=xp)


def test_an_index_or_a_shape_that_is_refused_at_run_time():
    def reach(a: f64[N], way):
        x = a[a > 0]
        if way > 2.5:
            x[3] = 7
        elif way > 1.5:
            a[0] = x[-1]
        elif way > 0.5:
            a[0] = x.reshape(-1, 2).sum()
        else:
            a[0] = (a[:3] * 2).sum() + a[3]

    compiled = jit(reach)
    for values, way, error in [([1, 1], 3, IndexError), ([0], 2, IndexError), ([1, 1, 1], 1, ValueError)]:
        with pytest.raises(error, match=r"out of bounds|cannot reshape"):
            compiled(np.array(values, float), float(way))
    for size in (2, 3):
        with pytest.raises(IndexError, match=f"out of bounds for axis 0 with size {size}"):
            compiled(np.ones(size), 0.0)
    compiled(a := np.ones(4), 0.0)
    assert a[0] == 7


def test_assignments_of_what_was_selected(xp, on_ir):
    def assigned(a, b, c, out):
        m = a > 0
        b[m] = a[m] * 2
        c[m[:, 0]] += a[m[:, 0]]
        out[:] = a[0][a[0] > -9]
        a[a < 0] = 0

    agree(assigned, (numbers(5, 4), numbers(5, 4, seed=2), numbers(5, 4, seed=3), np.zeros(4)), xp=xp, run=on_ir)


def test_in_loops_and_branches(xp):
    def trimmed(a):
        total, limit = 0.0, 5.0
        for step in range(6):
            kept = a[a < limit - step]
            if kept.shape[0] > 0:
                total += kept.max() + np.sum(kept * kept)
        while np.max(a) > 1:
            a /= 2
        return total

    agree(trimmed, (numbers(3000),), xp=xp)


def test_inside_maps(either):
    @dace.program
    def rows(a: f64[M, N], out: f64[M, N], picked: f64[M]):
        for i in dace.map[0:M]:
            out[i] = np.cumsum(a[i]) / np.max(a[i])
            picked[i] = np.sum(a[i][a[i] > 0])

    a, out, picked = numbers(40, 50), np.zeros((40, 50)), np.zeros(40)
    rows(a, out, picked)
    assert_same((out, picked), (a.cumsum(1) / a.max(1)[:, None], np.maximum(a, 0).sum(1)))


def test_a_returned_selection_owns_just_its_memory():
    def few(a):
        return a[a > 0]

    a = np.zeros(100_000)
    a[::10_000] = 1
    result = jit(few)(a)
    assert result.shape == (10,) and result.base is None and result.flags.owndata


def test_only_jit_returns_a_selection():
    def few(a):
        return a[a > 0]

    with change_default(primitives, "auto"), pytest.raises(TypeError, match=r"spellings.py:\d+.*jit"):
        dace.program(few)(numbers(5))
    assert [row.name for row in explain(few, numbers(5)) if row.node == "Select"] == ["count", "select"]


def wrong_mask(a, m):
    return a[m]


def wrong_mask_at_run_time(a: f64[M], m: dace.bool_[N]):
    return a[m]


def wrong_axis(a, m):
    return np.cumsum(a, axis=1)


def nothing_to_compare(a, m):
    return np.argmax(a[:0])


def unequal_lengths(a, m):
    return a[a > 0] + a[a > 2]


def long_condition(a, m):
    return np.compress(m, a[:2])


def wrong_out(a, m):
    np.cumsum(a, out=a[1:])


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (wrong_mask, IndexError),
        (wrong_mask_at_run_time, IndexError),
        (wrong_axis, np.exceptions.AxisError),
        (nothing_to_compare, ValueError),
        (unequal_lengths, ValueError),
        (long_condition, IndexError),
        (wrong_out, ValueError),
    ],
)
def test_errors_are_of_numpys_kind_and_name_the_line(function, error):
    arguments = np.arange(6.0), np.ones(4, bool)
    with pytest.raises(error):
        function(*arguments)
    with pytest.raises(error, match=rf"spellings.py:{function.__code__.co_firstlineno + 1}"):
        jit(function)(*arguments)


def test_a_scan_into_its_target_is_one_node_and_no_temporary():
    @dace.program
    def scan(a: dace.int32[M, N], c: dace.int64[N, M]):
        c[:] = np.cumsum(a.T, axis=1)

    with change_default(primitives, "native"):
        sdfg = scan.to_sdfg()
    (row,) = explain(sdfg)
    assert (row.node, row.implementation, row.scratch_bytes) == ("Scan", "native", 0)
    assert not [name for name, array in sdfg.arrays.items() if array.transient]
    assert used_environments(sdfg) == {"native"}


def test_each_library_has_its_own_default():
    @dace.program
    def both(a: f64[5, 5]):
        return np.cumsum(a @ a, axis=0).T.copy()

    with change_default(blas, "OpenBLAS"), change_default(primitives, "pure"):
        sdfg = both.to_sdfg()
    assert {(row.node, row.implementation) for row in explain(sdfg)} == {
        ("MatMul", "OpenBLAS"),
        ("Scan", "pure"),
        ("Permute", "pure"),
    }
    assert_same(dace.SDFG.from_json(sdfg.to_json())(a=numbers(5, 5)), both.f(numbers(5, 5)))
