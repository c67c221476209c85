"""Under `jit` an index picks the elements that it picks in NumPy, or the call raises."""

import dace
import numpy as np
import pytest
from support.arrays import random
from support.oracle import agree

from libnodes import jit

N, M = dace.symbol("N"), dace.symbol("M")


def test_reads_through_arrays_and_lists(xp):
    def function(a, i, j, mask):
        return (
            a[i, :, j],
            a[None, 1, ::-2, [1, -2]],
            a.T[j[:, None], 1, [2, 0]],
            a[..., [[0, 1], [2, -1]]],
            a[[0]],
            a[mask, [1, -1]],
            a[np.ix_([2, 0], j)],
            np.take(a, [3, -1], axis=1),
        )

    indices = np.array([2, -1, 0, 2], np.int8), np.array([1, 1, -2, 0]), np.array([True, False, True])
    agree(function, (random(3, 4, 5), *indices), xp=xp)


def test_writes_through_arrays_lists_and_masks(xp):
    def function(a, order, repeats, mask):
        pairs, rows, block, masked = a.copy(), a.copy(), a.copy(), a.copy()
        counts, sums, narrow = np.zeros((4,), np.int64), np.zeros((4, 4)), np.zeros((4, 4), np.int32)
        pairs[np.arange(4), order] -= 1
        counts[repeats] += 1
        np.add.at(sums, (1, repeats), a[0])
        for k in range(2):
            rows[[k, -1]] = rows[[-1, k]]
        block[order[:2, None], [1, 2, 3]] *= a[0, :3]
        np.put_along_axis(block, order[:, None], 7, axis=1)
        masked[mask] = 0
        masked[:, mask] = a[0, :2]
        masked[1][masked[1] > 0] = -1
        narrow[:, 0] = a[0] * 10
        narrow[[1, 0, 3, 2], 1] = a[1] * 10
        a[order, ::-1] = a
        return pairs, rows, block, masked, counts, sums, narrow

    indices = np.array([1, -1, 0, 2]), np.array([1, -3, 3, 1]), np.array([True, False, False, True])
    agree(function, (random(4, 4), *indices), xp=xp)


def test_indices_and_slices_that_vary_at_run_time(xp):
    def function(x, at):
        wrapped, chunks = np.zeros_like(x), np.zeros_like(x)
        for i in range(6, -1, -1):
            wrapped[i - 1] = x[i - 2] - x[-i] + x[at[i]]
        for i in range(0, 7, 3):
            chunks[i : i + 3] = 2 * x[i : i + 3]
        return wrapped, chunks

    agree(function, (random(7), np.array([0, -1, 6, -7, 3, 3, -2])), xp=xp)


def test_an_index_out_of_bounds_raises_and_writes_nothing(xp):
    @jit
    def function(x: dace.float64[N], read: dace.int64[M], written: dace.int64[M], one: dace.int64[2]):
        x[written] = x[read] + x[one[0]]

    for indices in ([[0, 3], [0, 1], [0, 0]], [[0, 1], [0, -4], [0, 0]], [[0, 1], [0, 1], [3, 0]]):
        x = xp.ones(3)
        with pytest.raises(IndexError, match=r"test_indexing\.py:\d+: .* out of bounds"):
            function(x, *map(xp.array, indices))
        assert x.tolist() == [1, 1, 1]


def test_on_the_host_the_last_repeat_wins_and_an_unused_index_does_not_raise():
    def function(x, at, values):
        x[at] = values
        k = 0
        while k < 7 and x[k] < 100:
            k += 1
        for i in range(7):
            x[max(0, i - 1) : i + 2] += 1
        return (k,)

    agree(function, (random(7), np.arange(100_000) % 5, random(100_000)))


def test_a_slice_is_clipped_and_then_checked():
    def function(x: dace.float64[N], weights: dace.float64[3]):
        for i in range(0, len(x), 3):
            x[i : i + 3] *= weights

    agree(function, *((random(n), random(3)) for n in (6, 7, 8)))


def test_a_loop_that_stays_inside_gets_no_checks():
    @dace.program
    def function(a: dace.float64[N, N]):
        for i in range(1, N - 1):
            for j in range(i, 0, -1):
                a[i, j - 1] += a[N - 1 - i, j // 2] + a[i - 1, i - j]
            a[i, :i] = a[i + 1, 1 : i + 1]

    def checks(function):
        return "out of bounds" in str(jit(function).to_sdfg().to_json())

    def outside(a: dace.float64[N, N]):
        a[3, 3] = 0

    assert checks(outside) and not checks(function)


def test_what_numpy_refuses_is_refused():
    def fractions(a, i):
        a[i] += 0.5

    def unequal(a, i):
        a[i, i[:2]] = 0

    def too_long(a, i):
        a[i[:2], 0] = i

    def outside(a, i):
        a[[0, 3]] = 0

    kinds = TypeError, IndexError, ValueError, IndexError
    for function, kind in zip((fractions, unequal, too_long, outside), kinds):
        with pytest.raises(kind, match=r"test_indexing\.py:\d+: "):
            jit(function)(np.zeros((3, 3), int), np.arange(3))
