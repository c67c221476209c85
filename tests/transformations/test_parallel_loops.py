"""Loops over `dace.map` under `jit`, compiled. tests/ir/test_schedules.py has the proofs of independence."""

import dace
import numpy as np
import pytest
from support.arrays import random
from support.graphs import M, N
from support.oracle import agree, assert_same

from libnodes import jit


def maps_of(function, *args):
    """The number of axes of each."""
    nodes = jit(function).to_sdfg(*args).all_nodes_recursive()
    return [len(node.map.params) for node, _ in nodes if isinstance(node, dace.nodes.MapEntry)]


def test_independent_iterations_become_maps(xp):
    def function(a: dace.float64[M, N], b: dace.float64[M, N], sums: dace.float64[M]):
        rows, columns = a.shape
        for i, j in dace.map[0:rows, 0:columns]:
            if a[i, j] < 0.3:
                continue
            b[i, j] = a[rows - 1 - i, j // 2] * j
        for i in dace.map[0:rows]:
            for j in dace.map[0:columns:2]:
                a[i, j] += 1
        for i in dace.map[0:rows]:
            total = 0.0
            for j in range(columns):
                if total > 3:
                    break
                total += a[i, j]
            sums[i] = total + (a[i] * 2) @ b[i - 1]

    assert maps_of(function) == [2, 2, 1]
    agree(function, *((random(m, n), np.zeros((m, n)), np.zeros(m)) for m, n in [(70, 9), (1, 1), (0, 3)]), xp=xp)


def test_dependent_iterations_run_in_order(xp):
    def function(a, at, counts):
        total = 0.0
        for i in dace.map[1 : len(a)]:
            a[i] += a[i - 1]
        for i in dace.map[0 : len(a)]:
            counts[at[i]] += 1
        for i in dace.map[0 : len(a)]:
            total += a[i]
        return total

    call = random(500), np.arange(500) % 3, np.zeros(3, int)
    assert maps_of(function, *call) == []
    agree(function, call, xp=xp)


def test_arguments_that_overlap_make_iterations_dependent():
    def shift(a, b):
        for i in dace.map[0 : len(a)]:
            a[i] = b[i] + 1

    memory = np.zeros(10_001)
    agree(shift, (memory[1:], np.ones(10_000)), (memory[1:], memory[:-1]))


def test_a_check_that_fails_in_a_map_raises_after_it(xp):
    def function(a, at, out):
        for i in dace.map[0 : len(at)]:
            out[i] = a[at[i]]
            if out[i] < 0:
                raise ValueError("it is negative")
        out[0] = -1

    compiled, a, out = jit(function), xp.array([1.0, 2, -3]), xp.zeros(4)
    assert maps_of(function, np.ones(3), np.zeros(4, int), np.zeros(4)) == [1]
    with pytest.raises(IndexError, match=r"loops\.py:\d+: index 7 is out of bounds"):
        compiled(a, xp.array([0, 1, 7, 0]), out)
    assert_same(out[:3], np.array([1.0, 2, 0]))
    with pytest.raises(ValueError, match="it is negative"):
        compiled(a, xp.array([0, 1, 2, 0]), out)
    compiled(a, xp.array([0, 1, -2, 0]), out)
    assert_same(out, np.array([-1.0, 2, 2, 1]))
