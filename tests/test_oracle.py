"""The oracle must reject what is wrong, for every other test relies on it."""

import collections
import dataclasses

import numpy as np
import pytest
from support.oracle import agree, assert_same, copied

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    a: object


class Plain:
    def __init__(self, a):
        self.a = a


THIRDS = np.arange(1, 4) / 3
DIFFERENT = [
    (2**40 + 1000, 2**40),
    (np.array([2**62 + 1]), np.array([2**62])),
    (THIRDS.astype(np.float32).astype(np.float64), THIRDS),
    (THIRDS.astype(np.float16).astype(np.float32), THIRDS.astype(np.float32)),
    (THIRDS * 1e-30, THIRDS * 2e-30),
    (THIRDS.astype(np.float32), THIRDS),
    (THIRDS[None], THIRDS),
    (THIRDS + 1e-6j, THIRDS + 0j),
    (np.array([np.nan, 1]), np.array([1, np.nan])),
    (np.array([np.inf]), np.array([-np.inf])),
    (np.array([1e308]), np.array([np.inf])),
    *[(anything, None) for anything in (0, (), np.zeros(0), np.array(None), False)],
    (None, 0),
    (1, True),
    (1.0, 1),
    (np.float64(1), 1.0),
    (1.0, np.float64(1)),
    (np.array(1.0), np.float64(1)),
    (np.float64(1), np.array(1.0)),
    ([1], (1,)),
    ((1, 2), Pair(1, 2)),
    ([1], [1, 2]),
    ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    (Record(1), Plain(1)),
    (Plain([1]), Plain([2])),
    ("a", "b"),
]


@pytest.mark.parametrize(("got", "expected"), DIFFERENT)
def test_a_difference_is_rejected(got, expected):
    assert_same(copied(expected), expected)
    with pytest.raises(AssertionError):
        assert_same(got, expected)


def test_rounding_is_accepted_and_a_tolerance_widens_it():
    assert_same(np.array([1 + 1e-15, 1e-17]), np.array([1.0, 0.0]))
    assert_same([THIRDS + 1e-7], [THIRDS], tolerance=1e-6)


def test_copies_keep_strides_overlap_and_identity():
    base = np.arange(12.0).reshape(3, 4)
    a, record, again, column = copied((base, Record(base[::-1, ::2]), base, base[:, 1]))
    assert a is again and not np.shares_memory(a, base) and record.a.strides == (-32, 16)
    a[...] = -1
    assert (record.a == -1).all() and (column == -1).all()


def _writes_then_fails(x):
    x[0] = 5
    raise ValueError


def _fails(x):
    raise ValueError


@pytest.mark.parametrize(
    ("function", "other"),
    [
        (lambda x: x[1:], lambda x: x[1:].copy()),
        (lambda x: (x + 1, x + 1), lambda x: (x + 1,) * 2),
        (lambda x: ([], []), lambda x: ([],) * 2),
        (lambda x: x.fill(1), lambda x: None),
        (_writes_then_fails, _fails),
        (_fails, lambda x: None),
    ],
)
def test_agree_sees_sharing_writes_and_exceptions(function, other):
    agree(function, (np.zeros(3),), run=lambda f, x: f(x))
    with pytest.raises(AssertionError):
        agree(function, (np.zeros(3),), run=lambda _, x: other(x))


@pytest.mark.parametrize("function", [_fails, lambda x: x])
def test_agree_passes_on_an_exception_that_python_does_not_raise(function):
    with pytest.raises(IndexError):
        agree(function, (np.zeros(3),), run=lambda _, x: x[3])
