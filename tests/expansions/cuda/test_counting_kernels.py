"""The GPU's histograms and order statistics without a GPU: their source runs under the emulator, and builds."""

import contextlib

import dace
import numpy as np
import pytest
from libnodes_expansions.cub import CUB, counting_routine
from support.arrays import awkward, whole_numbers
from support.emulator import Emulator
from support.graphs import graph_of
from support.traversals import Checker, Memory, layouts

from libnodes import change_default, primitives
from libnodes.ir.meanings.counting import histogram, order_statistics
from libnodes.planning.subscripts import labels
from libnodes.planning.traversal import Binning, PartialSorting
from libnodes.testing.cases import Array

ROUTINES = ["histogram<int64, int32, void, void>", "histogram<int64, float16, int8, float32>"]
ROUTINES += ["histogram<float64, int32, float32, void>", "histogram<complex128, float64, complex64, float64>"]
ROUTINES += ["order_statistics<float32>"]


def stored(name, values, layout=None):
    return None if values is None else Memory(name, Array(values.shape, values.dtype, **layout or {}), values)


def resized(shape, axis, length):
    return (*shape[:axis], length, *shape[axis + 1 :])


def count(check, values, axis, bins, weights=None, edges=None, layout=None, out=None):
    names, kind = labels(values.ndim), "i" if weights is None else weights.dtype.kind
    inputs = [stored("a", values, layout), stored("w", weights, out), stored("e", edges, {"steps": (-2,)})]
    dtype = {"i": np.int64, "f": np.float64, "c": np.complex128}[kind]
    output = Memory("c", Array(resized(values.shape, axis, bins), dtype, **out or {}))
    source, *others = (x and x.strided(own) for x, own in zip(inputs, (names, names, "#")))
    target = output.strided(names.replace(names[axis], "#"))
    binning = Binning(dict(zip(names, values.shape)), names[axis], source, target, bins, *others)
    found = check.run(binning, memories := [*filter(None, inputs), output], counting_routine(binning))
    output.view[...] = histogram(output.view, *(x.view for x in memories[:-1]), axis=axis, has_edges=edges is not None)
    check.compare(found, memories)


def pick(check, values, axis, ranks, layout=None, out=None):
    names, many = labels(values.ndim), ranks.shape[axis if ranks.ndim > 1 else 0]
    across = names.replace(names[axis], "#")
    output = Memory("c", Array(resized(values.shape, axis, many), values.dtype, **out or {}))
    source, given = stored("a", values, layout), stored("r", ranks)
    tensors = source.strided(names), output.strided(across), False, given.strided(across if ranks.ndim > 1 else "#")
    ranking = PartialSorting(dict(zip(names, values.shape)), names[axis], *tensors, many, True)
    found = check.run(ranking, [source, given, output], counting_routine(ranking))
    output.view[...] = order_statistics(output.view, values, ranks, axis)
    check.compare(found, [source, given, output])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.extended
def test_the_routines_agree_with_numpy(tmp_path):
    rng = np.random.default_rng(0)
    with contextlib.closing(Emulator([f"{CUB.namespace}::{x}" for x in ROUTINES], tmp_path)) as emulator:
        check = Checker(emulator, CUB)
        for shape, bins in [((1, 1), 1), ((2, 8193), 7), ((1, 9000), 4097), ((3, 0), 4), ((0, 3), 4), ((2, 3), 0)]:
            numbers = rng.integers(-2, bins + 2, shape, np.int32)
            count(check, numbers, 1, bins)
            count(check, numbers, 1, bins, whole_numbers(shape, np.float32))
        edges = np.array([-3, -1, -1, 0.5, 2, 3])
        for layout, out in layouts(3):
            values = np.where(rng.random((4, 30, 3)) < 0.1, np.nan, whole_numbers((4, 30, 3), np.float64))
            weights = whole_numbers(values.shape, np.int8)
            count(check, values.astype(np.float16), 1, 5, weights, edges.astype(np.float32), layout, out)
            count(check, values, 1, 5, (weights * (1 + 2j)).astype(np.complex64), edges, layout, out)
            pick(check, values.astype(np.float32), 1, rng.integers(-2, 33, (4, 5, 3)), layout, out)
        for shape in [(300, 1), (2, 4100), (3, 0), (0, 3)]:
            pick(check, awkward(rng, shape, np.float32), 1, np.array([2050, -1, 0, 9999]))


@pytest.mark.extended
def test_a_program_with_a_histogram_builds():
    if not CUB.is_installed():
        pytest.skip(CUB.not_found())
    n, node = dace.symbol("n"), primitives.Histogram("histogram", has_edges=True)
    sdfg = graph_of(node, {"_a": (n,), "_weights": (n,), "_edges": (10,)}, {"_c": (9,)}, dace.float64)
    for array in sdfg.arrays.values():
        array.storage = dace.StorageType.GPU_Global
    with change_default(primitives, "CUB"), dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"):
        sdfg.expand_library_nodes()
        sdfg.compile(return_program_handle=False)
    assert list(CUB.sources(sdfg)) == ["histogram<float64, float64, float64, float64>"]
