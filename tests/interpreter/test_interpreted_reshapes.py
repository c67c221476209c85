"""A reshape is a view exactly where NumPy's is, even if that is known only at run time."""

import itertools

import dace
import numpy as np
import pytest
from support.oracle import agree

from libnodes.interpreter.emulation import emulate, translation_of
from libnodes.ir.operations import Point, walk
from libnodes.planning.dtypes import ALL_TYPES

M, N = dace.symbol("M"), dace.symbol("N")
CALLS = [(np.arange(float(m * n)).reshape(m, n),) for m, n in [(1, 3), (3, 1), (2, 2), (2, 3), (3, 2), (1, 1), (0, 2)]]


def returned(a: dace.float64[M, N]):
    return a.T.reshape(-1), a[:, ::2].ravel(), np.ascontiguousarray(a.T), np.asfortranarray(a), a.T.reshape(a.shape)


def returned_with_its_temporary(a: dace.float64[M, N]):
    b = a + 1
    return b, b.T.ravel()[1:]


def written(a: dace.float64[M, N]):
    a[::2, ::-1].reshape(-1)[:1] = 9


def written_through_a_second_reshape(a: dace.float64[M, N]):
    a.T.reshape(a.shape).T.ravel()[:1] = 9


def read_after_a_write(a: dace.float64[M, N]):
    flat = a.T.ravel()
    a += 1
    return flat.sum()


def written_in_the_next_iteration(a: dace.float64[M, N]):
    flat, total = np.zeros(a.size), 0.0
    for _ in range(len(a) + 1):
        a += 1
        total += flat.sum()
        flat = a.T.reshape(-1)
    return total


def after_a_branch(a: dace.float64[M, N]):
    b = a.T if a.size > 3 else a[::-1]
    return b.reshape(a.shape), b.ravel()


def of_a_result_whose_order_a_loop_decides(a: dace.float64[M, N]):
    turns = 0
    while (turns := turns + 1) < len(a):
        a = a.T
    b = a + 1
    return b, b.reshape(-1)


def without_a_copy(a: dace.float64[M, N]):
    return np.reshape(a.T, -1, copy=False), np.array(a.T, order="C", copy=False)


def with_a_new_shape(a: dace.float64[M, N]):
    b = a.copy().T
    b.shape = (a.size,)
    return b


CASES = [returned, returned_with_its_temporary, written, written_through_a_second_reshape, read_after_a_write]
CASES += [written_in_the_next_iteration, after_a_branch, without_a_copy, with_a_new_shape]
CASES += [of_a_result_whose_order_a_loop_decides]


@pytest.mark.parametrize("function", CASES)
def test_a_reshape_shares_memory_where_numpy_does(function):
    agree(function, *CALLS, run=emulate)


def test_compiled_code_shares_memory_where_numpy_does():
    def several(a: dace.float64[M, N]):
        return written_in_the_next_iteration(a), written(a), returned(a)

    agree(several, *CALLS)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_every_shape_of_a_slice_whose_sizes_are_data(axes):
    shapes = [shape for shape in itertools.product([1, 2, 4, 8], repeat=3) if np.prod(shape) <= 8]
    pairs = [(old, new) for old in shapes for new in shapes if np.prod(old) == np.prod(new) and max(old) < 8]

    def marked(boxes, pairs):
        for box, ((i, j, k), (p, q, r)) in zip(boxes, pairs):
            view = box[:i, :j, :k].transpose(axes).reshape(p, q, r)
            view += np.arange(view.size).reshape(view.shape) + 1

    agree(marked, (np.zeros((len(pairs), 4, 4, 4)), np.array(pairs)), run=emulate)


def test_a_copy_is_used_where_the_program_cannot_notice():
    def steps(a: dace.float64[M, N], out: dace.float64[M, N]):
        for _ in range(len(a)):
            flat = (a + 1).T.reshape(-1)
            flat += 1
            out[:] = a.T.reshape(a.shape) + flat.sum()
        return (a * 2).T.ravel()

    translation, _ = translation_of(steps, np.ones((2, 3)), np.ones((2, 3)))
    assert not any(isinstance(operation, Point) for operation in walk(translation.program.body))


def part(a: dace.float64[M, N]):
    z = a + 1j
    z.T.imag.reshape(-1)[0] = 5
    return z


def read_only(a: dace.float64[M, N]):
    np.broadcast_to(a[0] + 1, a.shape).reshape(-1)[0] = 5


def in_order_a(a: dace.float64[M, N]):
    return a.T.reshape(2, -1, order="A") + 0


@pytest.mark.parametrize("function", [part, read_only, in_order_a])
def test_what_cannot_be_a_view_is_refused_only_for_the_sizes_that_need_one(function):
    agree(function, (np.arange(6.0).reshape(2, 3),), run=emulate)
    with pytest.raises(NotImplementedError, match=r"make a copy of the array first|write 'C' or 'F'"):
        emulate(function, np.ones((1, 4)))


def writes_its_view(a):
    a.view(np.uint32)[0] = 1


def writes_under_its_view(a):
    words = a.view(np.uint32)
    a[0] = 5
    return words + 1


@pytest.mark.parametrize("function", [writes_its_view, writes_under_its_view, lambda a: a.view(np.uint32)[1:]])
def test_a_view_of_another_width_is_refused_if_a_write_could_tell(function):
    with pytest.raises(NotImplementedError, match="copy that view"):
        emulate(function, np.ones(2))


def test_a_returned_view_of_an_argument_shares_its_memory():
    def function(a):
        words = a[1:].view(np.uint32)
        a[1] = 5
        return words, a.view(complex), a.view(np.int64).view(np.uint8)

    agree(function, (np.arange(4.0),), run=emulate)


@pytest.mark.parametrize("source", sorted(ALL_TYPES, key=str), ids=str)
def test_a_view_has_any_width(source):
    def function(a):
        return [a.view(dtype).view(np.uint8).copy() for dtype in ALL_TYPES], a.view(np.uint16) + 1

    data = np.random.default_rng(0).integers(0, 2 if source.kind == "b" else 120, (2, 32), np.uint8)
    agree(function, (data.view(source),), run=emulate)


def narrower(a: dace.float32[M, N]):
    return a.view(np.uint8) + 0


def wider(a: dace.float32[M, N]):
    return a.view(np.int64) + 0


@pytest.mark.parametrize("function", [narrower, wider, lambda a: (a + 1j).imag.view(np.int16) + 0])
def test_a_view_of_another_width_has_numpy_s_errors(function):
    a = np.arange(24, dtype=np.float32).reshape(4, 6)
    arrays = a, a.T, a[::-2, :4], a[:, ::2], a[:, ::6], a[:, :3].copy(), a[:0, ::3], a[:, :0]
    agree(function, *((x,) for x in arrays), run=emulate)


def test_a_view_of_a_part_or_a_number():
    agree(lambda z: z.imag.view(np.int64) + 0, (np.arange(3) * 1j,), (np.array(2j),), run=emulate)
    agree(lambda x: x.view(np.uint32), (np.float64(1),), (np.array(1.0),), run=emulate)
