"""Loops under `jit`, compiled. tests/ir/loops has the proofs of independence."""

import dace
import numpy as np
import pytest
from support.arrays import noise, random
from support.graphs import M, N
from support.marks import extended_after
from support.oracle import agree, assert_same

from libnodes import blas, change_default, explain, jit
from libnodes.bench.suites import loops


def maps_of(function, *args):
    """The number of axes of each map."""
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


@pytest.mark.parametrize("first", extended_after(1, range(4)))
def test_loops_over_ranges(xp, first):
    """They are large enough for each to be transformed as it would be for a user."""
    sizes = {1000: 300, 300: 80, 400: 90, 2000: 4500, 200_000: 5000, 130: 70, 100: 66, 264: 40}
    for function, shapes in [*loops._ROWS.values()][first::4]:
        agree(function, tuple(noise(*(sizes.get(n, n) for n in shape)) for shape in shapes), xp=xp)


def test_rows_of_a_sparse_matrix_and_the_first_bad_one(xp):
    def product(starts, columns, values, x):
        y = np.empty(len(starts) - 1)
        for i in range(len(y)):
            y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]] + x[starts[i] % 50]
        return y

    starts = np.cumsum(np.arange(3001) % 5)
    columns, values = np.arange(starts[-1]) % 99 - 49, random(starts[-1])
    (loop,) = explain(product, *map(xp.asarray, (starts, columns, values, random(50)))).loops
    assert loop.runs.startswith("on threads" if xp is np else "as a GPU kernel")
    agree(product, (starts, columns, values, random(50)), (starts, columns + 1, values, random(50)), xp=xp)


def test_symbolic_sizes_on_both_sides_of_what_one_block_takes(xp):
    def power_steps(x: dace.float32[N], scale: dace.float32[N]):
        count, size = 0, np.float32(2)
        while count < 200 and size > 0:
            size = np.abs(x * scale).max()
            x[:] = (x[::-1] * scale + x.mean()) / size
            count += 1
        return count, size

    calls = [(random(n, dtype="f4"), np.ones(n, "f4")) for n in (1, 70, 3000, 40_000)]
    agree(power_steps, *calls, xp=xp, tolerance=1e-3)


def test_an_argument_that_overlaps_itself_keeps_its_loops_in_order_at_any_size():
    def halve(a):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                a[i, j] = a[i, j] * 0.5 + i

    def annotated(a: dace.float64[M, N]):
        halve(a)

    def window(memory, rows, columns, step):
        return np.lib.stride_tricks.as_strided(memory, (rows, columns), (8 * step, 8))

    for compiled in jit(halve), jit(annotated):
        for sizes in (300, 200, 300), (310, 210, 320), (320, 220, 3), (330, 230, 5):
            ours, theirs = np.ones((2, 100_000))
            compiled(window(ours, *sizes))
            halve(window(theirs, *sizes))
            assert_same(ours, theirs)
        assert {loop.runs for loop in explain(compiled, window(ours, 340, 240, 7)).loops} == {"in order"}


def test_parallel_loops_that_count_down(xp):
    def count_down(a, first, stop):
        for i in dace.map[first:stop:-3]:
            if a[i, 0] > 0.2:
                a[i] += i
        for i in range(len(a) - 1, 0, -2):
            for j in range(i, -1, -1):
                a[i, j] *= j

    agree(count_down, *((random(400, 400), *ends) for ends in [(399, -1), (200, 7), (5, 4), (5, 5), (3, 9)]), xp=xp)


def test_explain_names_the_access_and_a_named_implementation_keeps_its_nodes():
    def function(a, b):
        for i in range(1, 200):
            for j in range(200):
                a[i, j] = a[i - 1] @ b[j]

    explanation = explain(function, random(200, 200), random(200, 200))
    outer, inner = explanation.loops
    line = function.__code__.co_firstlineno + 3
    assert outer.reason == f"line {line} writes a part of a that another iteration reads on line {line}"
    assert inner.runs == "as one more axis of its operations" and outer.reason in repr(explanation)
    with change_default(blas, "OpenBLAS"):
        named = explain(function, random(200, 200), random(200, 200))
    assert [row.shapes for row in named if row.implementation == "OpenBLAS"] == [[(200,), (200,), ()]]
