"""A tasklet that Python can run is interpreted, and so is the `dace.program` around it."""

# ruff: noqa: F821, F841 (memlets define and use the connectors)

import dace
import numpy as np
import pytest
from support.oracle import agree

from libnodes import jit
from libnodes.interpreter.emulation import emulate
from libnodes.runtime.nesting import needs_dace

N = dace.symbol("N")


def stencil(a, at, out):
    halves = dace.define_local([len(a)], dace.float64)
    for i in dace.map[0 : len(a)]:
        with dace.tasklet:
            y >> halves[i]
            y = (x + left) / 2
            x << a[i]
            left << a[i - 1]
    for k in dace.unroll(range(2)):
        out[at[k]] += halves[k]


def conflicts(a, at, out):
    for i in dace.map[0 : len(at)]:
        with dace.tasklet():
            row << a(-1)[:]
            j << at[i]
            total >> out(1, lambda old, new: old + new)[0]
            largest >> out(-1, lambda old, new: max(old, new))[1]
            last >> out(-1)[2]
            total = row[j] % 2
            if j > 0:
                largest = row[j]
                last = j // -2


def own_variables(a, at, out):
    y = 5 if at[0] else 6
    if at[1]:
        out[1] = 1
    with dace.tasklet:
        x << a[0]
        y = x
        y >> out[0]
    return y


@pytest.mark.parametrize("function", [stencil, conflicts, own_variables])
def test_a_tasklet_does_what_python_does(function):
    agree(function, (np.array([-3.0, 2, 7]), np.array([2, -3, 1]), np.zeros(3)), run=emulate)
    assert not needs_dace(dace.program(function))


def test_a_program_with_a_tasklet_checks_its_indices_and_keeps_its_map():
    @dace.program
    def picked(a: dace.float64[N], k: dace.int64):
        out = dace.ndarray([N], dace.float64)
        for i in dace.map[0:N]:
            with dace.tasklet:
                x << a[i + k]
                y >> out[i]
                y = 2 * x
        return out, a[k - 1]

    compiled, a = jit(picked), np.arange(3.0)
    doubled, item = compiled(a, -1)
    assert doubled.tolist() == [4, 0, 2] and item == 1
    for k in (1, -3):
        with pytest.raises(IndexError):
            compiled(a, k)
    assert any(isinstance(node, dace.nodes.MapEntry) for node, _ in compiled.to_sdfg(a, 0).all_nodes_recursive())


def in_cpp(a):
    with dace.tasklet(dace.Language.CPP):
        y >> a[0]
        "y = 1;"


def without_an_index(a):
    with dace.tasklet:
        y >> a
        y = 1


def with_an_indexed_output(a):
    with dace.tasklet:
        y >> a[:]
        y[0] = 1


@pytest.mark.parametrize("function", [in_cpp, without_an_index, with_an_indexed_output])
def test_any_other_tasklet_is_left_to_dace(function):
    assert needs_dace(dace.program(function))
    with pytest.raises(NotImplementedError, match=r"make this function a dace\.program"):
        emulate(function, np.ones(1))
