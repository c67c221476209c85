"""Comprehensions, generators and iterators, which read their sources as late as Python's do."""

import itertools

import dace
import numpy as np
import pytest
from support.python_cases import case

from libnodes.interpreter.emulation import emulate

N = dace.symbol("N")


class Lazy:
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return (y for y in self.data)


@case
def test_comprehensions(x, k):
    pairs = {(i, j): x[i] * x[j] for i in range(3) for j in range(i) if i + j != 2}
    return pairs, {i % 2 for i in range(4)}, frozenset([1]), [y := x[i] + k for i in range(2)], y


@case
def test_itertools_and_slices(x, k):
    middle, total = slice(k, None), 0
    for i, j in itertools.product(range(2), range(k)):
        total += i * j
    for (i,) in np.ndindex(x.shape):
        total += i
    return x[middle], x[np.s_[::2]], total, list(itertools.pairwise([x, k, 1])), middle


@case
def test_list_that_changes_under_its_loop(x, k):
    items = [1, 2, 3]
    seen = 0
    for item in items:
        if k > 0:
            items[-1] = 10
        seen += item
    return seen


@case
def test_enumerate_and_zip_take_from_a_generator_late(x, k):
    for i, y in enumerate((x[j] for j in range(2)), 1):
        x[i] += y
    for i, y, z in zip(range(1, k + 1), (x[j] for j in range(3)), [1, 2, 3]):
        x[i] += y * z


@case
def test_strict_zip(x, k):
    for i, y in zip(range(k), (y for y in x[1:]), strict=True):
        x[i] = y


@case
def test_zip_of_a_list_and_an_array_of_any_length(x: dace.float64[N], k):
    return sum(y * w for y, w in zip(x[k:], [1, 2.0]))


@case
def test_zip_of_an_iterator_and_one_of_two_types(x, k):
    return sum(y * z for y, z in zip(x if k > 0 else x > 0, reversed(x)))


@case
def test_iterator_over_a_list_whose_name_is_rebound(x, k):
    items = [1, 2]
    pairs = zip(items, x)
    if k > 1:
        items = [3, 4]
    items[0] = 7
    return [a * b for a, b in pairs]


@case
def test_generator_whose_scope_has_ended(x, k):
    def counted():
        count = 0
        return (count := count + 1 for _ in range(3))

    items = counted()
    return sum(items) if k else max(items)


@case
def test_lazy_iterables(x, k):
    for y in itertools.chain(Lazy(x), itertools.chain.from_iterable([x])):
        x[-1] += y
    return next((i for i in range(3) if x[i] > 2 * k), None), next(y for y in x if y < k - 3)


@case
def test_ranges_as_sequences(x, k):
    plain, stepped = range(k, 5), range(0, 9, int(x[0]) + k)
    return plain[-1], len(stepped), sum(stepped), stepped[k], next(reversed(stepped)), bool(stepped)


@case
def test_islice_and_zip_longest_see_later_writes(x, k):
    items, total = [1, 2, 3, 4], 0
    for item in itertools.islice(items, 1, None, 2):
        items[-1] = 10
        total += item
    for a, b in itertools.zip_longest(items, x, fillvalue=k):
        items[2] = x[-1] = 7
        total += a * b
    for a, b in itertools.zip_longest(x[k:], x, fillvalue=0.5):
        x[-1] += a * b
    for item in itertools.islice(x, k, 3):
        x[-1] += item
    return total


@case
def test_islice_takes_no_more_from_a_generator_than_it_needs(x, k):
    for y in itertools.islice((x[i] for i in itertools.count()), k, 3, 2):
        x[-1] += y
    return list(itertools.islice((y for y in x), 2)), sum(itertools.islice(itertools.count(), 1, 2 * k))


@case
def test_islice_takes_no_negative_index(x, k):
    return sum(itertools.islice(x, k - 1))


@case
def test_a_product_reads_its_operands_at_once(x: dace.float64[N], k):
    n, total = int(x[0]) + k, 0
    for i, j, y in itertools.product(reversed(range(n)), range(0, 4, n), x):
        x[-1] += 1
        total += i * j + y
    for (i, row), y in itertools.product(enumerate(x[:, None]), (y for y in x if y > k)):
        row += i + y
    return total


def test_a_change_that_an_iterator_would_miss_is_refused():
    def appended_before():
        items = [1]
        first = itertools.islice(items, 2)
        items.append(2)
        return list(first)

    def key_added():
        table = {1: 1}
        for _ in enumerate(table):
            table[2] = 2

    def selector_changed():
        chosen = [True, False]
        for _ in itertools.compress("ab", chosen):
            chosen[1] = True

    for function in (appended_before, key_added, selector_changed):
        with pytest.raises(NotImplementedError, match="a copy"):
            emulate(function)
