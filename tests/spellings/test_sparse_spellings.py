"""Sparse matrices mean under jit what they mean in SciPy. These tests run on the ir."""

import copy
import dataclasses
import itertools

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import csc_array, csc_matrix, csr_array, csr_matrix
from support.oracle import agree
from support.sparse_matrices import FAULTS, numbers, untidy
from support.spelling_cases import cases, function_of

import libnodes
from libnodes.interpreter.emulation import emulate, translation_of
from libnodes.ir.operations import Compute, Routine, walk
from libnodes.ir.passes import prepared
from libnodes.ir.patterns import with_fixed_patterns

SETTINGS = [
    (csr_array, (5, 4), "float64", "float64", "int32"),
    (csc_matrix, (4, 6), "complex64", "float64", "int64"),
    (csr_matrix, (3, 3), "int8", "uint8", "int32"),
    (csc_array, (1, 3), "bool", "bool", "int64"),
    (csr_matrix, (0, 3), "float32", "float16", "int32"),
    (csr_array, (3, 0), "int64", "complex64", "int32"),
]
GLOBAL = untidy((5, 5))


def function(case):
    made = function_of(case, "AxyXY")
    made.__globals__.update(sparse=scipy.sparse, copy=copy)
    return made


def arguments(kind, shape, dtype, other, index):
    rows, columns = shape
    dense = (numbers(x, other) for x in (columns, rows, (columns, 3), (2, rows)))
    matrix = untidy(shape, kind, dtype, index)
    return matrix, *dense


@cases("""
    A @ x, A @ X, y @ A, Y @ A, A.dot(x), A.dot(other=X)
    A.T @ y, A.transpose() @ Y.T, x @ A.T, X.T @ A.transpose((1, 0), copy=True), A.T.T @ x
    A.conj() @ x, A.conj().T @ y, y @ A.conjugate(copy=False), A.T.conj().dot(y)
    A @ X[:, :1], A @ X[:, :0], A @ X[::-1, ::2], A @ x.real, A @ ([1] * len(x))
    A.diagonal(), A.diagonal(1), A.diagonal(k=-2), A.diagonal(9), A.T.diagonal(1), A.diagonal(-9)
    A.shape, A.T.shape, A.dtype, A.nnz, A.size, A.ndim, A.format, A.T.format, A.data, A.indices, A.indptr
    2 * A @ x, (A * np.float32(0.5)) @ X, y @ A.dot(3), A.copy() @ x, copy.deepcopy(A) @ x
    A, A.T, [A.conj()]
    isinstance(A, sparse.sparray), type(A.T).__name__, sparse.issparse(A), sparse.issparse(x)
    hasattr(A, "getH"), hasattr(A, "indptr"), A is None
    A.data *= A.data; A @ x
    B = A.conj(); A.data[:] = 0; A.indices[:] = 0; B @ x, A.T @ y
    B = A.T; B.data[:] = 1; A @ x
    x[:] = y @ A; y[:] = A @ x
    type(A)((A.data * A.data, A.indices, A.indptr), shape=A.shape) @ x
    sparse.csc_array((A.data, A.indices, A.indptr), (9, len(A.indptr) - 1), complex, copy=True).diagonal()
    type(A)((A.data[1:], A.indices, A.indptr[1:]), shape=A.shape)
    A @ np.ones(7)
    np.ones((2, 7)) @ A
    A @ 2.0
    A @ X[None]
    A.transpose((0, 1))
    A.diagonal(1, 2)
    A.no_such_thing
    A.getH() @ y
""")
def test_an_operation_does_what_scipy_does(case):
    for setting in SETTINGS:
        agree(function(case), arguments(*setting), run=emulate)


@pytest.mark.parametrize("kind", [csr_matrix, csc_matrix])
def test_the_star_of_a_matrix_is_its_product(kind):
    agree(function("A * x, y * A, A * X, Y * -A"), arguments(kind, (5, 4), "f4", "i2", "int32"), run=emulate)


def test_types_are_promoted_as_in_scipy():
    types = ["bool", "int8", "uint8", "int32", "uint64", "float32", "complex64"]
    for dtype, other in itertools.product(types, [*types, "float16", "float64"]):
        agree(lambda a, x: a @ x, (untidy((3, 4), dtype=dtype), numbers(4, other)), run=emulate)


@pytest.mark.parametrize(
    ("case", "advice"),
    [
        ("A @ A.T", "two sparse matrices.*dense operand first"),
        ("A + X", "operator add.*dense operand first"),
        ("A * x", "elementwise, and its product is `@`"),
        ("A / 2", r"A \* \(1 / x\)"),
        ("A *= 2", r"A.data \*= x"),
        ("y @= A", "assign the product"),
        ("A.toarray()", r"csr_array.toarray; write `A @ np.eye"),
        ("A.sum(1)", "vector of ones"),
        ("A.tocsc()", "take CSR and CSC alike"),
        ("A.sort_indices()", "before the call"),
        ("A[0]", "this use of a sparse matrix"),
        ("A[0, 0] = 1", "this use of a sparse matrix"),
        ("len(A)", "this use of a sparse matrix"),
        ("[row for row in A]", "this use of a sparse matrix"),
        ("np.dot(A, x)", "write its products with `@`"),
        ("y.dot(A)", "write its products with `@`"),
        ("A.data = A.data + 1", r"A.data\[:\] = "),
        ("A is A.T", "the same matrix"),
        ("sparse.csr_array(X)", r"only csr_array\(\(data, indices, indptr\)"),
        ("A.diagonal(int(x[0]))", "diagonal must be known"),
    ],
)
def test_any_other_operation_is_refused_with_advice(case, advice):
    with pytest.raises(NotImplementedError, match=advice):
        emulate(function(case), *arguments(*SETTINGS[0]))


class Derived(csr_array):
    pass


@pytest.mark.parametrize("matrix", [GLOBAL.tocoo(), GLOBAL.todia(), GLOBAL.tolil(), GLOBAL.tobsr(), Derived(GLOBAL)])
@pytest.mark.parametrize("use", [lambda a, x: a @ x, lambda a, x: x @ a, lambda a, x: a.T @ x, lambda a, x: a.dot(x)])
def test_any_other_format_is_refused_with_advice(matrix, use):
    with pytest.raises(NotImplementedError, match=r"before the call, as `.tocsr\(\)` does"):
        emulate(use, matrix, numbers(5))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_matrix_is_a_value_error_even_if_the_result_is_unused(fault):
    FAULTS[fault](matrix := untidy((9, 9)))
    for case in ("A @ x; 0", "A.T @ X[:, :0]", "A.diagonal(20)"):
        with pytest.raises(ValueError, match="malformed"):
            emulate(function(case), matrix, *arguments(csr_array, (9, 9), "f8", "f8", "int32")[1:])


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("data", lambda x: x[:-1]),
        ("indices", lambda x: x[:-1]),
        ("indptr", lambda x: x[:-1]),
        ("indices", lambda x: x.astype(float)),
        ("data", lambda x: x[:, None]),
        ("indptr", list),
        ("_shape", lambda _: (6, 5)),
    ],
)
def test_arrays_that_disagree_are_a_value_error(part, change):
    matrix = GLOBAL.copy()
    setattr(matrix, part, change(getattr(matrix, part)))
    with pytest.raises(ValueError, match="argument a is a malformed sparse matrix"):
        emulate(lambda a, x: a @ x, matrix, numbers(5))
    with pytest.raises(ValueError, match="a global is a malformed sparse matrix"):
        emulate(lambda x: matrix @ x, numbers(5))


def test_indices_of_other_types_are_widened():
    odd = GLOBAL.copy()
    odd.indices, odd.indptr = odd.indices.astype(np.uint8), odd.indptr.astype(np.uint32)
    np.testing.assert_array_equal(emulate(lambda a, x: a @ x, odd, numbers(5)), GLOBAL @ numbers(5))


@dataclasses.dataclass
class Level:
    operator: object
    smoothed: object = None


def in_containers(levels, named, x):
    for level in levels:
        level.smoothed = x = level.operator @ x / named["diagonal"].diagonal().size
    return x, levels[0].operator


def chosen_by_the_data(a, b, x):
    for _ in range(3):
        a, b = (b, a) if x[0] > 0 else (a.T, b)
        x = a @ x
    return x, a.shape, a.format


def through_a_callback(a, x):
    return libnodes.callback(lambda matrix, y: matrix.toarray() @ y, a.T, x, like=x)


def test_matrices_go_wherever_arrays_do():
    other, x = untidy((5, 5), csc_matrix, np.float32, longest=3), numbers(5)
    agree(in_containers, ([Level(GLOBAL), Level(other)], {"diagonal": other}, x), run=emulate)
    agree(chosen_by_the_data, *((GLOBAL, b, y) for b in (other, GLOBAL * 2) for y in (x, -x)), run=emulate)
    agree(through_a_callback, (GLOBAL, x), run=emulate)
    agree(lambda x: (GLOBAL @ x, GLOBAL.T.diagonal(1), GLOBAL.data.sum()), (x,), run=emulate)
    level = Level(other)
    assert emulate(in_containers, [level], {"diagonal": other}, x)[1] is level.operator is other
    assert emulate(lambda: GLOBAL) is GLOBAL


@pytest.mark.parametrize(
    ("case", "is_fixed", "conjugate", "copies"),
    [
        ("A.conj().T @ y", True, True, 0),
        ("A.conj().conj().copy() @ x", True, False, 0),
        ("B = A.conj(); A.data[0] = 1; B @ x", True, False, 1),
        ("B = A.conj(); B.indices[0] = 1; B @ x", False, True, 1),
        ("A.indptr[1] = 0; A @ x", False, False, 0),
        ("print(x); A @ x", False, False, 0),
    ],
)
def test_a_pattern_is_fixed_only_if_nothing_can_write_it(case, is_fixed, conjugate, copies):
    translation, _ = translation_of(function(case), *arguments(*SETTINGS[1]))
    operations = list(walk(with_fixed_patterns(prepared(translation.program), ()).body))
    (product,) = (x.properties for x in operations if isinstance(x, Routine))
    assert (product.get("has_fixed_pattern", False), product.get("conjugate", False)) == (is_fixed, conjugate)
    assert sum(isinstance(x, Compute) and x.target.ndim for x in operations) == copies


def test_a_pattern_that_overlaps_a_written_argument_is_not_fixed():
    translation, _ = translation_of(function("y[0] = 1; A @ x"), *arguments(*SETTINGS[0]))
    overlapping = [x for x in translation.program.arguments if x.name in ("y", "A_indices")]
    program = with_fixed_patterns(prepared(translation.program), overlapping)
    assert [x.properties["has_fixed_pattern"] for x in walk(program.body) if isinstance(x, Routine)] == [False]
