import dace
import numpy as np
import pytest
from programs import PROGRAMS, check

from libnodes import blas, change_default, explain


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, target):
    check(name, *target)


def test_rearranged_operands_are_not_copied():
    @dace.program
    def folded(a: dace.complex128[6, 4], s: dace.complex128[2, 5, 6], c: dace.complex128[2, 4, 5]):
        named = np.swapaxes(s, 1, 2)
        c[:] = a.conj().T @ np.moveaxis(named.mT, 1, 2)

    with change_default(blas, "OpenBLAS"):
        sdfg = folded.to_sdfg()
        (row,) = explain(sdfg)
    assert not [name for name, array in sdfg.arrays.items() if array.transient]
    assert (len(row.steps), row.scratch_bytes) == (1, 0)


def test_one_array_passed_as_input_and_output(target):
    name, gpu = target
    xp = pytest.importorskip("cupy") if gpu else np

    @dace.program
    def product(a, b, c):
        c[:] = a @ b

    a, b = np.random.default_rng(0).random((2, 150, 150))
    first, second, apart = xp.array(a), xp.array(b), xp.zeros((150, 150))
    with change_default(blas, name):
        product(first, second, apart)
        product(first, second, first)
    assert xp.allclose(apart, xp.asarray(a @ b)) and xp.allclose(first, apart)
