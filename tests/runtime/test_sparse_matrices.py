"""Sparse matrices as arguments and globals of compiled functions."""

import concurrent.futures
import itertools

import dace
import numpy as np
import pytest
import scipy.sparse
from support.backends import need
from support.oracle import agree, assert_same
from support.sparse_matrices import FAULTS, large, numbers, untidy

from libnodes import change_default, explain, jit, sparse
from libnodes.runtime.binary import Binary

TARGETS = [
    pytest.param(("native", False), id="native"),
    *(pytest.param((name, False), id=name, marks=pytest.mark.extended) for name in ("MKL", "pure")),
    *(pytest.param((name, True), id=f"{name}-gpu", marks=pytest.mark.gpu) for name in ("pure", "CUDA", "cuSPARSE")),
]


@pytest.fixture(params=TARGETS)
def placed(request):
    """Sets the default, and returns a function that copies a matrix or an array to the target's device."""
    name, on_gpu = request.param

    def place(x):
        if not on_gpu:
            return x.copy()
        import cupy
        import cupyx.scipy.sparse

        if not scipy.sparse.issparse(x):
            return cupy.asarray(x)
        matrix = getattr(cupyx.scipy.sparse, f"{x.format}_matrix")(x.shape, dtype=x.dtype)
        matrix.data, matrix.indices, matrix.indptr = map(cupy.asarray, (x.data, x.indices, x.indptr))
        return matrix

    with change_default(sparse, need(name, sparse)):
        yield place


@pytest.fixture
def builds(monkeypatch):
    """The binaries that have been loaded."""
    paths, load = set(), Binary.__init__
    monkeypatch.setattr(Binary, "__init__", lambda self, path, slots: paths.add(path) or load(self, path, slots))
    return paths


def one_of(a, x, choice):
    return x @ a if choice == 1 else a @ x if choice else (a.T @ x[:, None].repeat(2, 1))[:, 0]


def products(a, x, wide):
    return a @ x, a.T @ x, a @ wide, wide.T @ a


@pytest.mark.optimised
def test_large_products_are_right_and_repeat(placed):
    compiled, x, wide = jit(products), numbers(40_000), numbers((40_000, 7))
    matrices = [large(pattern) for pattern in ("banded", "power-law", "periodic", "falling", "power-law")]
    for matrix in matrices[:2]:
        matrix.sum_duplicates()  # cuSPARSE needs a canonical matrix.
    for matrix in matrices:
        assert_same(compiled(*map(placed, (matrix, x, wide))), products(matrix, x, wide), 0)
        rounding = [*map(placed, (matrix / 7, x / 3, wide / 3))]
        # CUDA adds the columns of CSC atomically, and cuSPARSE's sums of long rows change from run to run.
        kept = {"CUDA": slice(0, 4, 2), "cuSPARSE": slice(0)}.get(sparse.default_implementation, slice(4))
        first, *others = ([y.tobytes() for y in compiled(*rounding)[kept]] for _ in range(4))
        assert others == [first] * 3


def test_each_fault_is_a_value_error_and_the_next_call_works(placed, thorough):
    compiled, x = jit(one_of), numbers(40_000)
    for pattern, index in itertools.product(("banded", "power-law"), (np.int64, np.int32)[: 1 + thorough]):
        sound = large(pattern)
        sound.indices, sound.indptr = sound.indices.astype(index), sound.indptr.astype(index)
        for (fault, spoil), choice in itertools.product(FAULTS.items(), range(3)):
            matrix = placed(sound)
            assert (compiled(matrix, placed(x), choice) == placed(one_of(sound, x, choice))).all()
            spoil(matrix)
            with pytest.raises(ValueError, match="malformed"):
                compiled(matrix, placed(x), choice)
                pytest.fail(fault)


def changing(a, x, bad):
    """A library may cache a pattern during a run, but not the values, and not a pattern that is written."""
    for turn in range(3):
        x[:] = a.conj() @ x
        a.data *= 2
        if bad is not None and turn == 1:
            a.indices[0] = bad
    return x


def test_a_product_sees_what_the_function_writes(placed):
    matrix, x, compiled = untidy((6, 6), dtype=np.float32), numbers(6, np.float32), jit(changing)
    assert_same(compiled(placed(matrix), placed(x), None), changing(matrix.copy(), x.copy(), None))
    assert_same(compiled(placed(matrix), placed(x), 5), changing(matrix.copy(), x.copy(), 5))
    with pytest.raises(ValueError, match="malformed"):
        compiled(placed(matrix), written := placed(x), 6)
    assert_same(written, 2 * matrix @ (matrix @ x))


@pytest.mark.filterwarnings("ignore::libnodes.FallbackWarning")
def test_mixed_types_empty_axes_and_special_values(placed):
    def mixed(a, z, x, none, flat):
        return (
            a @ z,
            z[::-1] @ a.conj().T,
            a @ x,
            a @ x[:, None][:, :0],
            a.diagonal(1),
            none @ x,
            none.T @ x[:0],
            x @ flat,
        )

    matrix, x = untidy((5, 6), scipy.sparse.csc_matrix, np.complex64), numbers(6, np.float32)
    matrix.data[0], x[1] = np.inf, np.nan
    given = matrix, numbers(6, np.complex128), x, untidy((0, 6)), untidy((6, 0))
    assert_same(jit(mixed)(*map(placed, given)), mixed(*given))


def conjugate_gradients(a, b):
    x, residual = np.zeros_like(b), b.copy()
    direction, size = residual / a.diagonal(), residual @ (residual / a.diagonal())
    while size > 1e-28:
        step = size / (direction @ (image := a @ direction))
        x += step * direction
        residual -= step * image
        size, old = residual @ (scaled := residual / a.diagonal()), size
        direction = scaled + size / old * direction
    return x


@pytest.mark.extended
@pytest.mark.filterwarnings("ignore::libnodes.FallbackWarning")
def test_an_iterative_solver(xp):
    matrix = scipy.sparse.diags([-1.0, 2.5, -1.0], [-1, 0, 1], (20, 20), "csr")
    agree(conjugate_gradients, (matrix, numbers(20)), xp=xp, tolerance=1e-9)


def product(a, x):
    return a @ x


def test_neither_the_number_of_entries_nor_a_third_shape_builds_again(builds):
    compiled = jit(product)
    for longest in (7, 0, 1, 30):
        matrix = untidy((20, 30), longest=longest)
        assert_same(compiled(matrix, numbers(30)), matrix @ numbers(30))
    assert len(builds) == 1
    for shape in ((21, 32), (40, 25), (99, 99), (3, 50)):
        assert_same(compiled(untidy(shape), numbers(shape[1])), untidy(shape) @ numbers(shape[1]))
    assert len(builds) == 2


def test_a_repeated_call_sees_each_change_of_the_matrix():
    compiled, matrix, x = jit(product), untidy((20, 30)), numbers(30)
    other = untidy((20, 30), scipy.sparse.csr_matrix, longest=2)
    for _ in range(2):
        assert_same(compiled(matrix, x), matrix @ x)
    matrix.data = matrix.data * 2
    assert_same(compiled(matrix, x), matrix @ x)
    matrix.data, matrix.indices, matrix.indptr = other.data, other.indices, other.indptr
    for given in (matrix, other, matrix):
        assert_same(compiled(given, x), other @ x)
    matrix.resize(20, 31)
    with pytest.raises(ValueError, match="dimension mismatch"):
        compiled(matrix, x)
    other.data = other.data[:-1]
    with pytest.raises(ValueError, match="malformed"):
        compiled(other, x)


def test_a_matrix_that_is_returned_is_the_callers_own():
    compiled, matrices = jit(lambda a, factor: (a, a.shape[0] * factor)), [untidy((3, 3)) for _ in range(3)]
    assert all(compiled(matrix, 2.0)[0] is matrix for matrix in matrices)


def test_a_global_is_read_at_each_call_and_another_one_shares_its_binary(builds):
    matrix, x = untidy((20, 30)), numbers(30)
    compiled = jit(lambda x: matrix @ x)
    assert_same(compiled(x), matrix @ x)
    matrix.data[:] *= 3
    assert_same(compiled(x), matrix @ x)
    matrix.data = matrix.data + 1
    assert_same(compiled(x), matrix @ x)
    matrix = untidy((20, 30), longest=2)
    assert_same(compiled(x), matrix @ x)
    assert len(builds) == 1


def test_threads_call_one_function_with_their_own_matrices(mkl):
    compiled, x = jit(product), numbers(30)

    def work(longest):
        matrix = untidy((20, 30), longest=longest)
        with change_default(sparse, mkl):
            return all((compiled(matrix, x) == matrix @ x).all() for _ in range(200))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 9)))


@jit
def by_arrays(data, indices, indptr, x):
    return scipy.sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, len(x))) @ x


def test_a_plain_program_multiplies_through_a_jit_function():
    rows, columns, entries = (dace.symbol(name) for name in ("rows", "columns", "entries"))

    @dace.program
    def plain(
        data: dace.float64[entries],
        indices: dace.int32[entries],
        indptr: dace.int32[rows + 1],
        x: dace.float64[columns],
    ):
        return 2 * by_arrays(data, indices, indptr, x)

    matrix, x = untidy((4, 5)), numbers(5)
    assert_same(plain(matrix.data.copy(), matrix.indices, matrix.indptr, x, rows=4), 2 * matrix @ x)


def test_explain_gives_the_reason_and_the_steps(mkl):
    (row,) = explain(jit(product), untidy((4, 5)), numbers(5))
    assert (row.node, row.implementation) == ("SparseMatMul", "native")
    with change_default(sparse, mkl):
        assert "once in a run" in str(explain(jit(product), untidy((4, 5)), numbers(5)))
