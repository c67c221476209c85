"""Each fold where it applies, and where it must not."""

import dace
import numpy as np
import pytest
from support.folds import Matrix, Vector, counts, graph

from libnodes import change_default, explain, jit, primitives
from libnodes.folding import FoldChain, FoldCoefficients, FoldComparison, FoldCopy, FuseElementwise, fold
from libnodes.transformations.reuse import reuse_temporaries


def scaled(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = -(2 * (A @ B)) / 4


def gemm(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = 0.5 * (-A @ B) - 3 * C


def accumulated(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C -= 2 * (A @ B.T)


def biased(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = v - A @ B


def chain(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[0] = 2 * (A @ B.T).T @ B[::-1] @ v


def copied(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = (A @ B).T[::-1]


def scanned(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = np.cumsum(A, axis=0)[::-1].T


def read_again(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    t = A @ B
    C[:] = 2 * t
    v[:] = t @ v
    A[:] = t.T


def read_later(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    t = A @ B
    C[:] = 2 * t
    for _ in range(2):
        C += t


def overlapping_scaling(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    A[:] = 2 * (A @ B)


def overlapping_chain(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    A[:] = A @ B @ C


def overlapping_copy(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    A[:] = (A @ B).T


def overlapping_addend(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[1:] = A[1:] @ B + C[0]


def changed_between(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    t = A @ B
    A[:] = 1
    C[:] = t @ A


def zero(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = 0 * (A @ B)


def guarded_against_overflow(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = (A * 1e-200) @ B


def not_linear(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = (A @ B) * C + (B @ A + 1)


def narrowed(A: Matrix, B: Matrix, C: Matrix, v: Vector):
    C[:] = np.matmul(A, B, dtype=np.float32) @ B


FOLDED = [scaled, gemm, accumulated, biased, chain, copied, scanned]
KEPT = [read_again, read_later, overlapping_scaling, overlapping_chain, overlapping_copy, overlapping_addend]
KEPT += [changed_between, zero, guarded_against_overflow, not_linear]


@pytest.mark.parametrize("function", FOLDED)
def test_all_becomes_one_node(function):
    sdfg = graph(function)
    assert fold(sdfg) > 0
    sdfg.validate()
    assert counts(sdfg) == (1, 0)
    assert any(step.startswith("folded: ") for step in explain(dace.SDFG.from_json(sdfg.to_json()))[0].steps)


@pytest.mark.parametrize("function", KEPT)
def test_nothing_is_folded(function):
    assert fold(graph(function)) == 0


def selected(A: Matrix, v: Vector):
    v[0] = A[1:][0.5 >= A[:-1]].sum()  # noqa: SIM300


def mask_read_again(A: Matrix, v: Vector):
    mask = A > 0
    v[0] = A[mask].sum()
    v += mask[0]


def compared_changes(A: Matrix, v: Vector):
    mask = v > 0
    v[0] = -1
    A[0, 0] = v[mask].sum()


def compared_changes_in_a_loop(A: Matrix, v: Vector):
    mask = v > 0
    for _ in range(2):
        v[0] = -v[mask].sum()


def two_arrays(A: Matrix, v: Vector):
    v[0] = A[v < A].sum()


def test_a_comparison_is_folded_into_its_count_and_its_selection():
    sdfg = graph(selected)
    assert sdfg.apply_transformations_repeated(FoldComparison) == 1
    assert not any(array.dtype == dace.bool_ for array in sdfg.arrays.values())
    steps = [step for row in explain(dace.SDFG.from_json(sdfg.to_json())) for step in row.steps]
    assert steps.count("folded: the comparison <=") == 2


@pytest.mark.parametrize("function", [mask_read_again, compared_changes, compared_changes_in_a_loop, two_arrays])
def test_a_mask_is_kept(function):
    assert graph(function).apply_transformations_repeated(FoldComparison) == 0


@pytest.mark.parametrize(
    ("name", "xp"),
    [
        ("pure", "numpy"),
        ("native", "numpy"),
        *(pytest.param(x, "cupy", marks=pytest.mark.gpu) for x in ("CUDA", "CUB")),
    ],
    indirect=["xp"],
)
def test_folded_comparisons_are_numpys(name, xp):
    def program(x, rows, small, weak, strong):
        return x[x > 0.1], rows[weak >= x], np.flatnonzero(x != strong), small[small < 300]

    x = np.random.default_rng(0).choice(np.float32([-1, 0, 0.1, 0.2, np.nan, np.inf]), 70_001)
    arrays, numbers = (x, np.arange(140_002).reshape(-1, 2).copy(), np.uint8([0, 50, 255])), (0.1, np.float64(0.1))
    with change_default(primitives, name):
        rows = [row for row in explain(jit(program), *arrays, *numbers) if row.node != "Elementwise"]
        assert len(rows) == 8 and all("folded" in " ".join(row.steps) for row in rows)
        found = jit(program)(*map(xp.asarray, arrays), *numbers)
    for pair in zip(found, program(*arrays, *numbers), strict=True):
        xp.testing.assert_array_equal(*pair)


def test_a_rounded_intermediate_is_kept():
    sdfg = graph(narrowed)
    fold(sdfg)
    assert any(array.dtype == dace.float32 for array in sdfg.arrays.values())


@pytest.mark.parametrize(("kind", "function"), [(FoldCoefficients, scaled), (FoldChain, chain), (FoldCopy, copied)])
def test_a_script_applies_one_kind(kind, function):
    sdfg = graph(function)
    before = sum(counts(sdfg))
    applied = sdfg.apply_transformations_repeated(kind)
    assert 0 < applied == before - sum(counts(sdfg))


def test_a_chain_takes_the_cheap_order():
    (row,) = explain(jit(chain), N=1000)
    assert row.flops == 3 * 2 * 1000**2


@pytest.mark.optimised
def test_the_numbers_are_numpys():
    """All in one graph, each on arrays of its own."""
    whole, rng, arrays, expected = dace.SDFG("folded"), np.random.default_rng(0), {}, {}
    state = whole.add_state()
    for function in FOLDED:
        sdfg = graph(function)
        fold(sdfg)
        used = {node.data for node in sdfg.data_nodes()} & set("ABCv")
        nested = state.add_nested_sdfg(sdfg, dict.fromkeys(used), {"C": None}, {"N": 7})
        values = {name: rng.integers(-4, 5, (7,) * (1 + name.isupper())).astype(float) for name in "ABCv"}
        for name in set("ABCv") - used:
            sdfg.remove_data(name)
        for name in used:
            outer = whole.add_array(function.__name__ + name, values[name].shape, dace.float64)[0]
            state.add_edge(state.add_read(outer), None, nested, name, dace.Memlet(outer))
            arrays[outer], expected[outer] = values[name].copy(), values[name]
            if name == "C":
                state.add_edge(nested, name, state.add_write(outer), None, dace.Memlet(outer))
        function(**values)
    whole(**arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, expected[name], name)


@pytest.mark.optimised
def test_jit_folds_and_fuses_unless_the_arguments_overlap(xp):
    def update(A: Matrix, B: Matrix, C: Matrix, v: Vector):
        C[:] = 2 * (A @ B) - C
        v[1:] = np.exp(v[:-1] / 8) * 2 + 1
        return np.tanh(A @ B @ v + 1) * v

    fast, rng = jit(update), np.random.default_rng(0)
    for pattern in ("abcv", "abav"):
        given = {name: rng.standard_normal((300,) * (1 + (name != "v"))) / 9 for name in pattern}
        copies = {name: xp.array(array) for name, array in given.items()}
        xp.testing.assert_allclose(fast(*map(copies.get, pattern)), update(*map(given.get, pattern)), atol=1e-12)
        for name in given:
            xp.testing.assert_allclose(copies[name], given[name], atol=1e-12)


@pytest.mark.optimised
def test_temporaries_are_reused_only_where_each_element_is_read_once():
    def program(A: Matrix, B: Matrix):
        summed = A @ B + B @ A + A @ A
        shifted = A @ B
        return np.abs(summed) * B, (B @ B) * A + 1, shifted[::-1] * 2 + A, (A @ A).T * B, (A @ B)[0] * A

    sdfg = graph(program)
    fold(sdfg), FuseElementwise().apply_pass(sdfg, {})
    before = len(sdfg.arrays)
    reuse_temporaries(sdfg)
    assert before - len(sdfg.arrays) >= 4
    A, B = np.random.default_rng(0).integers(-4, 5, (2, 50, 50)).astype(float)
    for pair in zip(jit(program)(A, B), program(A, B)):
        np.testing.assert_array_equal(*pair)


@pytest.mark.optimised
def test_exp_is_within_two_units_in_the_last_place():
    def both(single, double, turning):
        return np.exp(single), np.exp(double), np.exp(turning)

    special = [0, -0.0, np.nan, np.inf, -np.inf, 1e30, -1e30, 1e-30]
    single, double = (np.append(np.linspace(-end, end, 200_001), special) for end in (110, 760))
    single, turning = single.astype(np.float32), np.array([1j, 2 - 3j])
    *found, turned = jit(both)(single, double, turning)
    np.testing.assert_allclose(turned, np.exp(turning))
    for got, x in zip(found, (single, double)):
        with np.errstate(over="ignore", under="ignore"):
            right = np.exp(x.astype(np.longdouble)).astype(x.dtype)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(x))
        np.testing.assert_array_max_ulp(got[~np.isnan(x)], right[~np.isnan(x)], 2)


@pytest.mark.optimised
def test_fused_arithmetic_is_numpys():
    def program(x, y, A, B, v, u, z):
        A -= A[0]
        A += v * 2
        B /= v[None, :] + 5
        B[1:] *= B[0] + 1
        biased = A @ A
        biased += v
        return np.sqrt(x * x - y * y), biased, -u * 1.5, np.negative(u), (1 + 2j) * z / (1 - 1j)

    def arguments():
        x, A = np.random.default_rng(0).random(99), np.arange(9.0).reshape(3, 3)
        return x, x.copy(), A, np.arange(12.0).reshape(4, 3), A[1] - 1, np.uint8([0, 7, 200]), np.complex64([1, 2j])

    ours, numpys = arguments(), arguments()
    for pair in zip((*jit(program)(*ours), *ours), (*program(*numpys), *numpys)):
        np.testing.assert_allclose(*pair, rtol=1e-6, strict=True)


def test_what_is_left_unfolded_is_numpys():
    def program(x, y, u, i, n, A, H):
        for k in range(1, 4):
            H[1, :k, :k] = np.maximum(A[:k] @ A[:, :k], 0)
        return np.maximum(x, 0), np.minimum(x, y), np.clip(x, 0, 1), np.clip(x, y, 1), u[u > -1], u[u > n], i < u

    x, y = np.float32([1, np.nan, -2]), np.float32([np.nan, 0, 3])
    arguments = x, y, np.uint64([0, 2**53 + 1, 2**64 - 1]), np.int64([-1, 2**53, -1]), -1, np.arange(9.0).reshape(3, 3)
    ours, numpys = np.zeros((2, 2, 4, 4))
    for pair in zip((*jit(program)(*arguments, ours), ours), (*program(*arguments, numpys), numpys), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
