"""The eager functions give NumPy's values, types and exceptions."""

import warnings

import numpy as np
import pytest
from support.backends import need
from support.contractions import assert_same, check_random_contractions, random_subscripts, scattered

import libnodes
from libnodes import blas, change_default, primitives
from libnodes.planning.dtypes import ALL_TYPES, BLAS_TYPES

A, B, V = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4), np.arange(3.0)
CUBE = np.arange(27.0).reshape(3, 3, 3)
USUAL = [("native", "float64"), ("native", "complex128"), ("OpenBLAS", "float64"), ("pure", "float64")]
FURTHER = [*(("native", x.name) for x in ALL_TYPES), *(("OpenBLAS", x.name) for x in BLAS_TYPES)]
FURTHER += [("MKL", "complex64"), ("pure", "bool"), ("pure", "int8"), ("pure", "float16")]


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def agree(name, *args, **kwargs):
    """Compare an eager function with NumPy's. Each side gets its own copy of `out`."""
    sides = []
    for module in (np, libnodes):
        own = {key: x.copy() if key == "out" and hasattr(x, "copy") else x for key, x in kwargs.items()}
        sides.append(found := outcome(getattr(module, name), *args, **own))
        assert isinstance(found, Exception) or own.get("out") is None or found is own["out"]
    expected, found = sides
    if isinstance(expected, Exception):
        assert isinstance(found, type(expected)), (found, expected)
    else:
        assert not isinstance(found, Exception), found
        assert_same(found, expected)


@pytest.mark.parametrize(
    ("name", "dtype"), [*USUAL, *(pytest.param(*x, marks=pytest.mark.extended) for x in FURTHER if x not in USUAL)]
)
def test_random_contractions(name, dtype):
    with change_default(blas, need(name), strict=True):
        check_random_contractions(dtype, 400)


@pytest.mark.parametrize("name", ["auto", "OpenBLAS"])
def test_contractions_that_fill_tiles_and_threads(name):
    rng = np.random.default_rng(2)
    with change_default(blas, name, strict=True):
        for _ in range(60):
            text, shapes = random_subscripts(rng, 3, extents=(1, 3, 7, 8, 9, 17))
            operands = [scattered(rng, shape, float) for shape in shapes]
            if sum(x.size for x in operands) < 20_000:
                assert np.array_equal(libnodes.einsum(text, *operands), np.einsum(text, *operands, optimize=True)), text


@pytest.mark.parametrize(
    ("args", "options"),
    [
        ((A, [0, 1], B, [1, 2]), {}),
        ((A, [0, 1], B, [1, 2], [2, 0]), {}),
        ((CUBE, [..., 30], V, [30], [...]), {}),
        ((CUBE, [0, 0, 1]), {}),
        ((b"ij,jk", A, B), {}),
        ((" i j , j k -> k i ", A, B), {}),
        (("i,i", [1.0, 2], (3, 4)), {}),
        ((",i", 2, V), {}),
        ((",", 2.0, np.float64(3)), {}),
        (("", 3.0), {}),
        (("ij,jk", A.astype("f4"), B.astype("i8")), {}),
        (("ij,jk", A.astype(">f8"), B), {}),
        (("ij,jk", A, 1j * B), {}),
        (("ij,jk", A > 1, B), {}),
        (("ij,jk", A, B), {"dtype": complex}),
        (("ij,jk", A, B), {"dtype": "f4"}),
        (("ij,jk", A, B), {"dtype": complex, "casting": "no"}),
        (("ij,jk", A, B), {"casting": "never"}),
        (("ij,jk", A, B), {"order": "Z"}),
        (("ij,jk", A, B), {"out": np.zeros((2, 4), complex)}),
        (("ij,jk", A, B), {"out": np.zeros((2, 4), "f4")}),
        (("ij,jk", A, B), {"out": np.zeros((2, 4), "f4"), "casting": "same_kind"}),
        (("ij,jk", A, B), {"out": np.zeros((2, 4), ">f8")}),
        (("ij,jk", A, B), {"out": np.zeros((2, 5))}),
        (("ij,jk", A, B), {"out": np.zeros((1, 2, 4))}),
        (("ij,jk", A[:1], B), {"out": np.zeros((5, 4))}),
        (("ij,jk", A, B), {"out": [0]}),
        (("i,i", V, V), {"out": np.zeros(())}),
        (("ij->ji", A), {"out": np.zeros((3, 2))}),
        *((("ij,jk,k", A, B, B[0]), {"optimize": x}) for x in (True, "greedy", ("optimal", 9), "none", 1.5)),
        (("ij,jk,k", A, B, B[0]), {"optimize": ["einsum_path", (0, 1), (0, 1)]}),
        (("ij,jk", A, B), {"unknown": 1}),
        *(((text, A, B), {}) for text in ("ij,kj", "ij", "i,jk", "ij,jk->l", "ij,jk->ii", "i1,1k", "..i,ik", "ii,jk")),
        *(((text, A, B), {}) for text in ("...j,jk->k", "ij,jk->i->k", "ij,jk,kl", "ij,jk-i")),
        (("ii", A[:1]), {}),
        (("ii->i", A[:1]), {}),
        (("i", A), {}),
        (("ij",), {}),
        ((), {}),
        ((A, [0, 52]), {}),
        ((A, [0, "j"]), {}),
    ],
)
def test_einsum(args, options):
    agree("einsum", *args, **options)


@pytest.mark.parametrize(
    "args",
    [
        *((A, B, axes) for axes in (1, 0, -1, 2, 3, (1, 0), ([1], [0]), ([-1], [-2]), ([], []), np.int64(1))),
        *((A, B, axes) for axes in ((0, 0), ([1], [0, 1]), ([2], [0]), (1, 0, 0), np.array([[1], [0]]), 1.0)),
        *((CUBE, CUBE, axes) for axes in (2, 3, ([0, 2], [1, 0]), ([0, 0], [1, 2]))),
        (A[:, :1], B, 1),
        (2.0, V, 0),
        (A[:, :0], B[:0], 1),
    ],
)
def test_tensordot(args):
    agree("tensordot", *args)


@pytest.mark.parametrize(
    ("args", "options"),
    [
        *(((a, b), {}) for a in (A, V, CUBE, 2.0, A[:, :1], CUBE[:2, None], A[:0]) for b in (B, V, CUBE, CUBE[:2])),
        ((A, B), {"out": np.zeros((2, 4), "f4")}),
        ((A, B), {"out": np.zeros((2, 4), int)}),
        ((A, B), {"out": np.zeros((5, 2, 4))}),
        ((A, B), {"out": np.zeros((2, 5))}),
        ((A[:1], B), {"out": np.zeros((2, 4))}),
        ((CUBE, B), {"out": np.zeros((3, 4))}),
        ((V, V), {"out": np.zeros(())}),
        ((A, B), {"dtype": int}),
        ((A, B), {"dtype": complex, "subok": False}),
        ((CUBE, B), {"axes": [(2, 0), (0, 1), (1, 0)]}),
        ((CUBE, V), {"axes": [(2, 0), 0, 0]}),
        ((CUBE, B), {"axes": [(2, 0), (0, 1), (1, 0)], "out": np.zeros((4, 3, 3))}),
        ((CUBE, B), {"axes": [(2,), (0, 1), (1, 0)]}),
        ((A.astype(str), B), {}),
    ],
)
def test_matmul(args, options):
    if getattr(args[0], "dtype", A.dtype).kind == "U":
        with pytest.raises(TypeError):
            libnodes.matmul(*args)
    else:
        agree("matmul", *args, **options)


@pytest.mark.parametrize("axes", [None, (2, 0, 1), [-1, 1, 0], np.array([1, 0, 2]), (0, 1), (0, 1, 1), (0, 1, 3), 0])
def test_transpose(axes):
    x = scattered(np.random.default_rng(0), (9, 4, 11), float)
    agree("transpose", x, axes)
    if isinstance(expected := outcome(np.transpose, x, axes), Exception):
        with pytest.raises(type(expected)):
            libnodes.transpose(x, axes, copy=True)
        return
    assert np.shares_memory(libnodes.transpose(x, axes), x)
    with change_default(primitives, "native", strict=True):
        copy, out = libnodes.transpose(x, axes, copy=True), np.empty(expected.shape)
        assert copy.flags.c_contiguous and not np.shares_memory(copy, x) and libnodes.transpose(x, axes, out=out) is out
    assert_same(copy, expected)
    assert_same(out, expected)


def test_an_einsum_that_sums_nothing_is_a_view():
    x = np.zeros((3, 2, 3))
    libnodes.einsum("iji->ji", x)[1] = 1
    assert np.array_equal(np.argwhere(x), [[0, 1, 0], [1, 1, 1], [2, 1, 2]])
    assert not libnodes.einsum("ii->i", np.broadcast_to(1.0, (2, 2))).flags.writeable
    assert not np.shares_memory(libnodes.einsum("ijk->kji", x, alpha=2), x)


@pytest.mark.parametrize("order", "CFA")
@pytest.mark.parametrize("layouts", ["CC", "CF", "FF"])
def test_the_order_of_a_new_result(order, layouts):
    a, b = (np.asarray(x, order=layout) for x, layout in zip((A, B), layouts))
    assert libnodes.einsum("ij,jk", a, b, order=order).strides == np.einsum("ij,jk", a, b, order=order).strides
    assert libnodes.matmul(a, b, order=order).strides == np.matmul(a, b, order=order).strides
    assert np.array_equal(libnodes.matmul(a, b, order=order), A @ B)


def test_out_may_overlap_an_input():
    for view in (lambda x: x[:40], lambda x: x[:40].T, lambda x: x[20:][::-1]):
        x = np.random.default_rng(0).integers(-3, 4, (60, 40)).astype(float)
        expected = 2 * x[:40] @ x[:40] - view(x)
        libnodes.einsum("ij,jk", x[:40], x[:40], out=view(x), alpha=2, beta=-1)
        assert np.array_equal(view(x), expected)
    x = x[:40].copy()
    expected = x @ x
    assert np.array_equal(libnodes.matmul(x, x, out=x), expected)
    assert np.array_equal(libnodes.transpose(x, out=x), expected.T)


def test_misaligned_arrays_and_fields_of_records():
    odd = np.zeros(1 + 8 * 18, np.uint8)[1:].view(float).reshape(2, 3, 3)
    field = np.zeros((3, 3), np.dtype([("x", float), ("z", complex)], align=True))["z"]
    odd[0], field[...] = CUBE[1], CUBE[2] * 1j
    assert np.array_equal(libnodes.matmul(odd[0], field), CUBE[1] @ CUBE[2] * 1j)
    assert np.array_equal(libnodes.matmul(CUBE[0], CUBE[1], out=odd[1]), CUBE[0] @ CUBE[1])
    assert np.array_equal(libnodes.matmul(CUBE[0] + 0j, CUBE[1] + 0j, out=field), CUBE[0] @ CUBE[1])


def test_a_converted_operand_stays_broadcast():
    huge = np.broadcast_to(np.float32(1), (2**40, 3))
    assert libnodes.einsum("ij,k->ik", huge, V[:0]).shape == (2**40, 0)


def test_coefficients():
    for out in (np.full((2, 4), np.nan), np.full((2, 4), np.nan, ">f8")):
        assert np.array_equal(libnodes.einsum("ij,jk", A, B, out=out, alpha=np.float32(0.5), beta=0.0), A @ B / 2)
    out = np.ones((2, 4), complex)
    assert np.array_equal(libnodes.einsum("ij,jk", A, B, out=out, alpha=1j, beta=2 - 1j), 1j * A @ B + 2 - 1j)
    assert np.array_equal(libnodes.einsum("ij,jk", A[:, :0], B[:0], out=np.ones((2, 4)), beta=3), np.full((2, 4), 3))
    with pytest.raises(ValueError):
        libnodes.einsum("ij,jk", A, B, beta=1)
    for alpha in (1j, "2", V):
        with pytest.raises(TypeError):
            libnodes.einsum("ij,jk", A, B, alpha=alpha)


def test_special_values_spread_without_a_warning():
    with warnings.catch_warnings(action="error"):
        agree("einsum", "ij,jk", np.where(A == 4, np.inf, A), B)


def test_what_is_refused():
    with pytest.raises(ValueError, match="read-only"):
        libnodes.matmul(A, B, out=np.broadcast_to(0.0, (2, 4)))
    with pytest.raises(ValueError):
        libnodes.einsum("iñ,ñk", A, B)
    for odd in (A.astype(object), A.astype(np.longdouble), np.ma.masked_array(A)):
        with pytest.raises(TypeError):
            libnodes.matmul(odd, B)
    with pytest.raises(MemoryError):
        libnodes.einsum("i,j", *[np.broadcast_to(1.0, 2**28)] * 2)
