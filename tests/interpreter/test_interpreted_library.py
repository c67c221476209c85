"""The functions and objects of Python's standard library, and of other libraries."""

import argparse
import collections
import copy
import dataclasses
import enum
import itertools
import operator
import sys

import numpy as np
import pytest
import scipy.sparse
from support.oracle import agree

from libnodes import jit
from libnodes.interpreter.emulation import emulate


@dataclasses.dataclass(order=True)
class Point:
    x: float
    label: int = dataclasses.field(default=0, compare=False)


class Level(enum.IntEnum):
    HIGH = 2


class Wrapped:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __radd__(self, other):
        return Wrapped(other + self.value)


ORIGIN = Point(0.5)


def copies(a, x):
    first = {"a": a, "points": [Point(x), ORIGIN]}
    shallow, deep = copy.copy(first), copy.deepcopy([first, first])
    a += 1
    first["points"][0].x = 2
    return shallow, deep, copy.copy(a)


def counted(a, x):
    for count in itertools.count(1, 2):
        if count > a.sum():
            break
    return count, list(zip(a, itertools.repeat(x)))


def pairs_see_writes(a, x):
    for before, after in itertools.pairwise(a):
        a[-1] += before * after


def text_is_made_at_once(a, x):
    point, chosen = Point(x), a if x > 0 else a > 0
    text = f"{point} {chosen}"
    point.x = a[0] = 9
    return text


def defaulted(a, x):
    chosen = None if x > 0 else a
    if chosen is None:
        chosen = a * 2
    return np.exp(chosen)


def settled(a, x):
    last = None
    for step in range(9):
        a = a * x
        if step and np.allclose(a, last, atol=0.1):
            break
        last = a
    return step


CASES = [
    settled,
    copies,
    counted,
    pairs_see_writes,
    text_is_made_at_once,
    defaulted,
    lambda a, x: (list(itertools.accumulate(a)), list(itertools.accumulate(a, max, initial=x))),
    lambda a, x: (list(itertools.combinations(a, 2)), list(itertools.starmap(pow, [(x, 2)]))),
    lambda a, x: sum(itertools.takewhile(lambda value: value < 2, a)),
    lambda a, x: (list(np.ndenumerate(a)), np.fromfunction(lambda i, j: i + x * j, (2, 3))),
    lambda a, x: (dict.fromkeys("ab", a), sorted({"b": a, "a": x}.items()), operator.itemgetter(1, 0)(a)),
    lambda a, x: (max((a[1], 1), (x, 2), (x, 3)), [x] < [x, 0], (a[0], x) >= (x, 0)),
    lambda a, x: (Point(x, 1) == Point(0.5), Point(x) != ORIGIN, Point(x) < Point(a[1]), Point(x) == x),
    lambda a, x: Wrapped(x) != Wrapped(a[0]),
    lambda a, x: Wrapped(x) + Wrapped(x),
    lambda a, x: (Level.HIGH * x, sys.float_info.epsilon * a, sys.maxsize),
    lambda a, x: (np.asarray(a > 1, dtype=float), np.array(a.astype(int), float, copy=None)),
]


@pytest.mark.parametrize("function", CASES)
def test_the_function_does_what_python_does(function):
    agree(function, (np.array([0.5, 1.5, 3]), 0.5), run=emulate)


def test_the_attributes_of_a_librarys_object_are_read_at_each_call():
    matrix, options = scipy.sparse.csr_array(np.eye(2)), argparse.Namespace(factor=2.0)

    @jit
    def scale(given):
        given.data[:] *= options.factor
        return given.nnz, given.shape

    assert scale(matrix) == (2, (2, 2))
    options.factor = 3.0
    scale(matrix)
    assert matrix.data.tolist() == [6, 6]


@pytest.mark.parametrize("use", [len, list, lambda queue: queue[0], lambda queue: queue * 2, np.array])
def test_any_other_use_of_such_an_object_is_refused(use):
    with pytest.raises(NotImplementedError, match="only the attributes of a deque can be read"):
        emulate(lambda queue: use(queue), collections.deque([1]))


def test_a_deep_copy_of_arrays_that_may_be_identical_is_refused():
    with pytest.raises(NotImplementedError, match="deepcopy reaches an array twice"):
        emulate(lambda a, b: copy.deepcopy([a, b]), np.ones(2), np.ones(2))


def test_none_in_place_of_an_array_is_refused_when_it_happens():
    with pytest.raises(NotImplementedError, match="NumPy is given None"):
        emulate(lambda a, x: np.exp(a if x > 0 else None), np.ones(2), -1.0)
