"""The GPU's solvers and sorts without a GPU: their source runs under the emulator."""

import contextlib

import numpy as np
import pytest
from libnodes_expansions.cub import CUB
from libnodes_expansions.cuda import CUDA, solvers
from support.arrays import awkward, definite, noise
from support.emulator import Emulator
from support.traversals import Checker, Memory, layouts

from libnodes.planning.dtypes import accumulator
from libnodes.planning.subscripts import labels
from libnodes.planning.systems import Systems
from libnodes.planning.traversal import Sorting
from libnodes.testing.cases import Array

SOLVERS = ["solve, float64, float64, float64", "invert, complex128, complex128", "cholesky, complex64, complex64"]
SORTS = ["float32, false", "float32, true", "float16, true", "int64, false"]


def factorise(emulator, a, b=None, method="LU", layout=None, out=None, in_place=False):
    """Return whether the solver succeeded. If so, check all memory against NumPy, in both orders of threads."""
    names = labels(a.ndim)
    source = Memory("a", Array(a.shape, a.dtype, **layout or {}), a)
    sides = None if b is None else Memory("b", Array(b.shape, b.dtype, **layout or {}), b)
    shape = a.shape if b is None else (*a.shape[:-1], b.shape[-1])
    output = (sides or source) if in_place else Memory("c", Array(shape, a.dtype, **out or {}))
    memories, read = list(filter(None, [source, sides, output])), sides and sides.strided(names)
    if sides and len(b) == 1:
        read.strides[names[0]] = 0
    systems = Systems(dict(zip(names, shape)), names[-2:], source.strided(names), output.strided(names), method, read)
    buffers = {**{memory.name: memory.flat for memory in memories}, "succeeded": np.zeros(1, bool)}
    routine = f"{CUDA.namespace}::{solvers.routine(systems)}"
    forward, backward = (emulator.run(routine, systems, buffers, reverse) for reverse in (False, True))
    assert all(forward[x].tobytes() == backward[x].tobytes() for x in buffers), "it depends on the order of threads"
    if forward["succeeded"]:
        reference = np.linalg.cholesky if method == "Cholesky" else np.linalg.solve if sides else np.linalg.inv
        output.view[...] = expected = reference(a, b) if sides else reference(a)
        tolerance = np.finfo(a.dtype).eps ** 0.75 * np.nanmax(np.abs(expected), initial=0)
        for memory in memories:
            np.testing.assert_allclose(forward[memory.name], memory.flat, 0, tolerance)
    return forward["succeeded"][0]


def check_solvers(emulator):
    """Teams of each size, ragged blocks, and matrices that do not fit in shared memory."""
    for count, order in [(1, 1), (131, 2), (7, 6), (3, 20), (2, 54), (0, 3), (3, 0)]:
        assert factorise(emulator, noise(count, order, order), noise(count, order, 2))
        assert factorise(emulator, noise(count, min(order, 38), min(order, 38), dtype=complex))
        assert factorise(emulator, definite(count, order, dtype=np.complex64), method="Cholesky")
    for count, order, columns in [(3, 17, 1), (1, 32, 17), (2, 33, 0), (1, 130, 5)]:  # Whole and ragged panels.
        assert factorise(emulator, noise(count, order, order), noise(count, order, columns), layout={"order": "F"})
    wide = noise(2, 40, 40)
    assert factorise(emulator, 1e-303 * (wide + 40 * np.eye(40))[:, ::-1], 1e-303 * noise(1, 40, 2))
    wide[1, 37] = wide[1, 2] = np.eye(40)[0] * 64 + np.arange(40) % 3
    assert not factorise(emulator, wide, wide[..., :1])
    for sides in (noise(2, 3, 1900), noise(1, 3, 1), noise(2, 3, 0)):
        assert factorise(emulator, noise(2, 3, 3), sides)
    for layout, out in layouts(3):
        assert factorise(emulator, noise(9, 4, 4), noise(9, 4, 3), layout=layout, out=out)
    assert factorise(emulator, noise(2, 5, 4, 4), noise(2, 5, 4, 3), layout={"order": "F"}, in_place=True)
    assert factorise(emulator, 1e-200 * noise(5, 3, 3, dtype=complex), in_place=True)

    odd = definite(3, 4, dtype=np.complex64)
    # Cholesky must ignore the upper triangle and the imaginary part of the diagonal.
    odd[:, 0, 3], odd[:, 1, 1] = np.nan, odd[:, 1, 1] + 5j
    assert factorise(emulator, odd, method="Cholesky")
    assert factorise(emulator, np.array([[[np.nan, 1], [2, np.nan]], [[0, 1], [2, 1]]]), noise(2, 2, 1))
    for singular in ([[1, 2], [3, 6]], np.arange(9).reshape(3, 3)):
        a = noise(131, len(singular), len(singular))
        a[-1] = singular
        assert not factorise(emulator, a, a[..., :0])
    assert not factorise(emulator, np.array([[[1j, 2j], [2, 4]]]))
    assert not factorise(emulator, np.ones((1, 3, 3), np.complex64), method="Cholesky")


def sort(check, values, axis, indices, layout=None, out=None, in_place=False):
    names = labels(values.ndim)
    source = Memory("a", Array(values.shape, values.dtype, **layout or {}), values)
    output = (
        source if in_place else Memory("c", Array(values.shape, np.int64 if indices else values.dtype, **out or {}))
    )
    tensors = source.strided(names), output.strided(names)
    found = check.run(Sorting(dict(zip(names, values.shape)), names[axis], *tensors, indices), [source, output])
    order = np.argsort(values.astype(accumulator(values.dtype)), axis, stable=True)
    output.view[...] = order if indices else np.take_along_axis(values, order, axis)
    check.compare(found, [source, output])
    bits = f"u{output.flat.itemsize}"
    assert (np.sort(found[output.name].view(bits)) == np.sort(output.flat.view(bits))).all(), "a sign or a NaN changed"


def check_sorts(check):
    rng = np.random.default_rng(0)
    for shape, axis in [((1030, 1), 1), ((300, 3), 1), ((17, 40), 0), ((1, 4096), 1), ((1, 4097), 1), ((4097, 3), 0)]:
        for indices in (False, True):
            sort(check, awkward(rng, shape, np.float32), axis, indices)
    sort(check, awkward(rng, (5, 200), np.float16), 1, True)
    sort(check, np.zeros((0, 3), np.float16), 1, True)
    for shape in ((9, 16), (2, 4100)):
        sort(check, awkward(rng, shape, np.int64), 1, False, in_place=True)
    for layout, out in layouts(3):
        sort(check, awkward(rng, (6, 35), np.float32).reshape(6, 5, 7), 1, True, layout, out)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.extended
def test_the_routines_agree_with_numpy(tmp_path):
    names = [f"{CUDA.namespace}::factorise<Task::{x}>" for x in SOLVERS] + [
        f"{CUB.namespace}::sort<{x}>" for x in SORTS
    ]
    with contextlib.closing(Emulator(names, tmp_path)) as emulator:
        check_solvers(emulator)
        check_sorts(Checker(emulator, CUB))
