"""Branches, loops and failures, and the numbers and arrays whose form depends on them."""

import math

import numpy as np
from support.python_cases import case


@case
def test_annotations_are_not_evaluated(x, k):
    y: NoSuchType = x + k  # noqa: F821
    return y


@case
def test_loops_with_else(x, k):
    for i in range(len(x)):
        if x[i] < k:
            break
    else:
        i = None
    while k > 0:
        k -= 1
        if x[k] < 0:
            continue
        x[k] += 1
    else:
        k = "done"
    return i, k


@case
def test_unbound_on_one_path(x, k):
    for i in range(k):
        last = x[i]
    x[0] = 7
    return last


@case
def test_exception_with_a_value(x, k):
    x[0] = 1
    if k > 1:
        raise KeyError(f"{k} of {x[1]:.1f}")
    assert k > 0, ("k", k)


@case
def test_python_integers_of_any_origin(x, k):
    total = (k > 0).real
    for i in range(k):
        total += (3, 4, 5)[i]
    return total, (k, 2)[k > 1]


@case
def test_halving_on_the_branch_where_the_integer_is_not_negative(x, k):
    n = int(x[1]) % 7 - 6
    return n // 2 if n >= 0 else 1


@case
def test_results_that_overlap_after_a_loop(x, k):
    for _ in range(k):
        x = x * 2
    return x[1:], x[:-1], x[::-2], x[::-2]


@case
def test_many_results_whose_types_depend_on_the_path(x, k):
    return [x[i % 3] if x[i % 3] > i - 9 + k else (None, x) for i in range(24)]


@case
def test_conversion_of_one_of_two_constants(x, k):
    chosen = 2.5 if k > 0 else True
    return int(chosen), math.floor(chosen), np.float32(chosen)


@case
def test_ravel_of_what_may_be_contiguous(x, k):
    y = x if k > 0 else x[::2]
    flat = y.ravel()
    flat[0] = 9
    return flat


@case
def test_unsigned_indices_wrap(x, k):
    return x[np.arange(2, dtype=np.uint64) - np.uint64(2 * k)]


@case
def test_empty_mask(x, k):
    x[x[:0] > 0] += 1
    return x[np.zeros(k, bool)]
