"""The nodes of `linalg` against NumPy: the matrix, the kernels' paths, the spellings and the failures."""

import itertools

import dace
import numpy as np
import pytest
from numpy.linalg import LinAlgError
from support.arrays import definite, noise
from support.backends import need, paired, targets
from support.graphs import graph_of, only_node
from support.oracle import assert_same

from libnodes import change_default, explain, jit, lift, linalg, tune, used_environments
from libnodes.reports.doctor import diagnose
from libnodes.testing import assert_conforms, linalg_cases

B, K, M, N = (dace.symbol(name) for name in "BKMN")
f64, c128 = dace.float64, dace.complex128
EXPANSIONS = linalg.expansions()


@pytest.fixture(params=paired(targets(EXPANSIONS)))
def solver(request):
    need(request.param[0], linalg)
    return request.param


@pytest.mark.long
def test_matrix(solver):
    """The step has no factor in common with the numbers of problems, layouts and types."""
    name, on_gpu = solver
    assert_conforms(name, linalg_cases()[list(EXPANSIONS).index(name) :: 101], gpu=on_gpu)


@jit
def every_node(a: f64[B, N, N], b: f64[K, N, M], s: f64[B, N, N], z: c128[B, N, N], h: c128[B, N, N]):
    return np.linalg.solve(a, b), np.linalg.cholesky(s), np.linalg.inv(z), np.linalg.cholesky(h, upper=True)


def operands(count, order, columns=2, sides=None):
    return {
        "a": noise(count, order, order),
        "b": noise(count if sides is None else sides, order, columns),
        "s": definite(count, order),
        "z": noise(count, order, order, dtype=complex),
        "h": definite(count, order, dtype=complex),
    }


@pytest.fixture
def run(solver):
    name, on_gpu = solver
    xp = pytest.importorskip("cupy") if on_gpu else np

    def call(arrays):
        with change_default(linalg, name, strict=True):
            return every_node(*map(xp.asarray, arrays.values()))

    return call


@pytest.mark.optimised
def test_sizes_that_take_each_path(run):
    """Full and ragged vectors, threads, the stack and the heap, empty axes, and batches that turn out to broadcast."""
    sizes = [(1, 1), (2, 2), (9, 1), (8, 3), (37, 6), (3001, 5), (21, 33), (5, 100), (1, 171), (1, 13), (0, 3), (3, 0)]
    for size in [*sizes, (3, 4, 0), (1, 3, 5000), (9, 4, 3, 1), (1, 4, 3, 9), (1, 50, 37, 2), (1, 20, 0), (1, 4, 3, 0)]:
        arrays = operands(*size)
        assert_same(run(arrays), every_node.f(**arrays), 1e-9)


@pytest.mark.gpu
def test_the_blocked_kernels_up_to_their_largest_order(cupy):
    """The last batch is too long for one piece of scratch memory."""
    solve = jit(lambda a, b: np.linalg.solve(a, b))
    with change_default(linalg, "CUDA", strict=True):
        for count, order, columns in [(1, 1024, 5), (3, 1001, 1), (300, 17, 40), (2300, 113, 2)]:
            a, b = cupy.asarray(noise(count, order, order)), cupy.asarray(noise(count, order, columns))
            x = solve(a, b)
            assert (abs(a @ x - b).max((1, 2)) <= 1e-13 * order * abs(x).max((1, 2))).all()
            a[-1, -1] = 0
            with pytest.raises(LinAlgError, match="Singular"):
                solve(a, b)


@pytest.mark.optimised
def test_extreme_values(run):
    for size, scale in itertools.product([(1, 4), (9, 4), (1, 21)], (1e-200, 1e200)):
        arrays = {name: array * scale for name, array in operands(*size).items()}
        assert_same(run(arrays), every_node.f(**arrays), 1e-9)
    for count in (1, 9):
        arrays = operands(count, 4)
        arrays["s"][-1, 2, 1] = arrays["b"][-1, 0, 0] = np.nan  # It spreads within its matrix, and raises nothing.
        arrays["s"][:, 0, 3] = arrays["h"][:, 3, 0] = np.nan  # The other triangle does not count,
        arrays["h"][:, 1, 1] += 5j  # nor does this.
        assert_same(run(arrays), every_node.f(**arrays), 1e-9)


def test_a_singular_or_indefinite_matrix_raises(run, solver):
    fuses = solver[0] in ("cuSOLVER", "MKL")  # A fused multiply-add leaves 2 - 6 * (1 / 3) above zero.
    faults = [
        ("a", [[1, 2], [4, 8] if fuses else [3, 6]]),
        ("a", np.arange(9).reshape(3, 3)),
        ("a", np.zeros((40, 40))),
        ("a", np.ones((50, 50))),
        ("s", np.diag(49.0 - np.arange(50))),
        ("z", [[1j, 2j], [2, 4]]),
        ("s", [[1, 2], [2, 1]]),
        ("s", np.ones((3, 3))),
        ("h", [[1, 2j], [0, 1]]),
    ]
    for (name, matrix), count in itertools.product(faults, (1, 11, 4001)):
        arrays = operands(min(count, 20_000 // len(matrix) ** 2), len(matrix))
        arrays[name][-1] = matrix
        message = "Singular matrix" if name in "az" else "not positive definite"
        with pytest.raises(LinAlgError, match=rf"test_linalg.py:\d+.*{message}"):
            run(arrays)
    with pytest.raises(LinAlgError, match="Singular"):
        run({**operands(1, 2, 0), "a": np.zeros((1, 2, 2))})
    with pytest.raises(ValueError, match="could not be broadcast"):
        run(operands(3, 2, 2, sides=2))
    assert_same(run(arrays := operands(11, 3)), every_node.f(**arrays), 1e-9)  # No failure lingers.


@pytest.mark.gpu
def test_auto_on_a_gpu_decides_at_run_time_and_takes_long_batches():
    import cupy

    for name, size in [("auto", (70_001, 6)), ("auto", (3, 40)), ("auto", (2, 200)), ("cuSOLVER", (70_001, 3))]:
        arrays = operands(*size)
        on_gpu = list(map(cupy.asarray, arrays.values()))
        with change_default(linalg, name):
            assert {row.implementation for row in explain(every_node, *on_gpu)} == {"cuSOLVER"}
            assert_same(every_node(*on_gpu), every_node.f(**arrays), 1e-7)


def test_spellings():
    @jit
    def spellings(a, v, b, whole, single, z, out):
        out[:, 1:7] = np.linalg.solve(a.mT, v)
        b[:] = np.linalg.solve(a, b)
        a[:] = np.linalg.solve(a[:, ::-1], a.mT)
        return (
            np.linalg.solve(whole, single),
            np.linalg.solve(a=single.T, b=z[0]),
            np.linalg.cholesky(z.conj(), upper=True),
            np.linalg.solve(whole[:1, :1], v[:1]),
            np.linalg.solve(whole, whole[:1].T),
        )

    whole, z = np.array([[1, 2, 0], [3, 1, 1], [0, 5, 2]], np.int8), definite(3, dtype=np.complex64)
    given = [noise(19, 6, 6), noise(12)[::2], noise(19, 6, 6) + 1, whole, noise(3, 3, dtype="f"), z, np.zeros((19, 8))]
    copies = [array.copy() for array in given]
    assert_same([*spellings(*given), *given], [*spellings.f(*copies), *copies], 1e-6)


@pytest.mark.parametrize("name", ["pure", "native"])
def test_inside_a_map_and_with_an_unused_result(name):
    @dace.program
    def each(a: f64[B, N, N], b: f64[B, N], s: f64[N, N]):
        np.linalg.cholesky(s)
        for i in dace.map[0:B]:
            b[i] = np.linalg.solve(a[i], b[i])

    a, b = noise(50, 5, 5), noise(50, 5)
    expected = np.linalg.solve(a, b[..., None])[..., 0]
    with change_default(linalg, name):
        each(a, b, np.eye(5))
        assert_same(b, expected, 1e-9)
        with pytest.raises(LinAlgError, match="positive definite"):
            each(a, b, -np.eye(5))
        a[31] = 0
        with pytest.raises(LinAlgError, match="Singular"):
            each(a, b, np.eye(5))


def solve(a, b):
    return np.linalg.solve(a, b)


def inv(a):
    return np.linalg.inv(a)


def cholesky(a):
    return np.linalg.cholesky(a)


@pytest.mark.parametrize(
    ("function", "shapes", "dtype"),
    [
        (inv, [(3,)], float),
        (inv, [(2, 3)], float),
        (inv, [(2, 2)], np.float16),
        (cholesky, [(4, 3, 1)], float),
        (solve, [(3,), (3,)], float),
        (solve, [(3, 3), (4,)], float),
        (solve, [(3, 3), (1, 3)], float),
        (solve, [(5, 3, 3), (5, 3)], float),
        (solve, [(2, 3, 3), (4, 3, 1)], float),
    ],
)
def test_bad_operands_raise_what_numpy_raises(function, shapes, dtype):
    arrays = [np.ones(shape, dtype) for shape in shapes]
    with pytest.raises((ValueError, TypeError)) as expected:
        function(*arrays)
    with pytest.raises(expected.type, match=r"test_linalg.py:\d+") as found:
        jit(function)(*arrays)
    assert found.type is expected.type


def test_a_node_by_hand():
    """The memlet of a row is a vector, and a matrix that turns out not to be square raises."""
    inputs = {"_a": ("a[1, 0:M, 0:N]", (2, M, N)), "_b": ("b[2, 0:N]", (3, N))}
    program = graph_of(linalg.Solve("solve"), inputs, {"_c": (N,)}).compile()
    a, b, c = noise(2, 4, 4), noise(3, 4), np.zeros(4)
    program(a=a, b=b, c=c, M=4, N=4)
    assert_same(c, np.linalg.solve(a[1], b[2]))
    with pytest.raises(LinAlgError, match="must be square, but have the sizes 3 and 4"):
        program(a=a, b=b, c=c, M=3, N=4)
    (row,) = explain(graph_of(linalg.Inv("inv"), {"_a": (2, 2)}, {"_c": (2, 2)}, dace.int32))
    assert "cannot hold a result of float64" in row.reason


def test_pure_checks_the_result_of_a_gpu_on_the_host():
    moved, expanded = (graph_of(linalg.Inv("inv"), {"_a": (B, N, N)}, {"_c": (B, N, N)}) for _ in range(2))
    moved.apply_gpu_transformations()
    with dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
        only_node(moved).implementation = "pure"
        host, device, *_ = (file.clean_code for file in moved.generate_code())
    assert "LinAlgError" in host and "__global__" in device and "libnodes::" not in device
    with change_default(linalg, "pure"):
        expanded.expand_library_nodes()
    with pytest.raises(ValueError, match="before expanding"):
        expanded.apply_gpu_transformations()


def test_daces_nodes_are_lifted_saved_and_loaded():
    @dace.program
    def theirs(a: f64[4, 4], b: f64[4]):
        return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.cholesky(a)

    sdfg = theirs.to_sdfg()
    (factor,) = (node for node, _ in sdfg.all_nodes_recursive() if type(node).__name__ == "Cholesky")
    factor.lower = False
    assert lift(sdfg) == 3
    stored = sdfg.to_json()
    assert "libnodes.linalg.Cholesky" in str(stored)
    a, b = definite(4), noise(4)
    expected = *theirs.f(a, b)[:2], np.linalg.cholesky(a, upper=True)
    assert_same(dace.SDFG.from_json(stored)(a=a, b=b), expected)


def test_auto_takes_native_for_small_matrices_and_lapack_for_large_ones():
    (small,), (large,) = explain(solve, np.ones((100, 6, 6)), np.ones(6)), explain(inv, np.ones((300, 300), complex))
    assert (small.node, small.implementation, small.flops) == ("Solve", "native", 100 * (144 + 72))
    assert large.implementation in ("MKL", "OpenBLAS") and "zgesv" in large.steps[0]
    if large.implementation == "OpenBLAS":
        assert [explain(inv, np.eye(n))[0].implementation for n in (300, 2100)] == ["native", "OpenBLAS"]
    assert "libnodes.linalg can run on" in diagnose()[0]


def test_lapack_can_leave_matrices_that_turn_out_small_to_native():
    sdfg = graph_of(linalg.Inv("inv"), {"_a": (9, N, N)}, {"_c": (9, N, N)}, c128)
    node = only_node(sdfg)
    node.implementation = "OpenBLAS"
    assert "native" not in str(explain(sdfg)[0].steps)
    node.implementation = "auto"
    assert "native" in str(explain(sdfg)[0].steps)
    assert used_environments(sdfg) in ({"OpenBLAS"}, {"IntelMKL"})
    program = sdfg.compile()
    for order in (3, 40):
        a, c = noise(9, order, order, dtype=complex), np.zeros((9, order, order), complex)
        program(a=a, c=c, N=order)
        assert_same(c, np.linalg.inv(a), 1e-9)


def test_the_tuner_gives_cholesky_a_definite_matrix():
    sdfg = graph_of(linalg.Cholesky("factor", upper=True), {"_a": (20, 5, 5)}, {"_c": (20, 5, 5)})
    (row,) = tune(sdfg, budget=0)
    assert row.timings and not any("wrong" in reason or "definite" in reason for reason in row.rejected.values())
