"""An assignment under a mask, of values that were selected by the same mask."""

import numpy as np
import pytest
from support.arrays import noise
from support.oracle import agree

from libnodes.interpreter.emulation import emulate, translation_of
from libnodes.ir.operations import Routine, walk
from libnodes.ir.passes import prepared


def one_mask(a, b):
    m = a > 0
    a[m] = a[m] ** 2 + b[m] * b[0, 0]


def the_same_test_twice(a, b):
    a[a > 0] = 1 / a[a > 0]


def in_place(a, b):
    m = b > 0
    a[m] += a.T[m]


def two_counts(a, b):
    a[b > 0] += a.T[b > 0]


def twice_in_place(a, b):
    values = a[m := b > 0]
    values *= values
    values -= b[m]
    a[m] = values


def an_update_between(a, b):
    values = a[m := b > 0]
    doubled = values * 2
    values += 1
    a[m] = doubled + values


def another_mask(a, b):
    a[a > 0] = b[a.T > 0]


def a_write_between(a, b):
    values = b[m := a > 0]
    b[:] = 0
    a[m] = values


def a_mask_that_changes(a, b):
    values = b[m := a > 0]
    m[:] = m[::-1]
    a[m] = values


def values_in_reverse(a, b):
    a[a > 0] = b[a > 0][::-1]


def positions(a, b):
    values = b[m := a > 0]
    a[m] = values + np.arange(len(values))


def whole_rows(a, b):
    a[m] = b[m := a[:, 0] > 0] * 2


FUSED = [one_mask, the_same_test_twice, in_place, twice_in_place]


@pytest.mark.parametrize(
    "function",
    [
        *FUSED,
        two_counts,
        an_update_between,
        another_mask,
        a_write_between,
        a_mask_that_changes,
        values_in_reverse,
        positions,
        whole_rows,
    ],
)
def test_a_masked_update_is_one_pass_only_where_that_is_equivalent(function):
    a, b = noise(5, 5), noise(5, 6)[:, 1:]
    routines = [x for x in walk(prepared(translation_of(function, a, b)[0].program).body) if isinstance(x, Routine)]
    assert (not routines) == (function in FUSED)
    agree(function, (a, b), (a, a), (-abs(a), b), run=emulate)
