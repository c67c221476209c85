"""Scans, reductions and selections through the emulator, at sizes that reach each path of the GPU's kernels."""

import math

import numpy as np
from libnodes_expansions.cub import CUB
from libnodes_expansions.cuda import CUDA
from libnodes_expansions.cuda.calls import routine

from libnodes.nodes.scan import UFUNCS
from libnodes.planning.dtypes import accumulator, identity
from libnodes.planning.steps import Strided
from libnodes.planning.subscripts import labels
from libnodes.planning.traversal import Reduction, Scanning, Selection
from libnodes.testing.cases import Array
from support.arrays import whole_numbers

#: Each takes a while to compile, so the tests share a few.
ROUTINES = {
    CUDA: [
        "scan<Sum<float32>, float32, false>",
        "scan<Sum<int64>, int8, true>",
        "scan<Max<complex128>, complex128, false>",
        "scan<Sum<float16>, float64, false>",
        "reduce<Sum<float32>, float32>",
        "reduce<Argmin<int64, float64>, float64>",
        "reduce<CountNonzero<int64>, int8>",
        "reduce<Mean<bfloat16>, bfloat16>",
        "count<int8>",
        "select<int8, bool>",
        "select<int32, bool>",
        "select<OwnOffsets, bool>",
        "select<OwnOffsets, Compared<float32, LessEqual, float64>>",
        "select<complex128, float32>",
        "scan_in_order<Sum<float32>, float32, false>",
        "scan_in_order<Prod<float64>, float64, true>",
    ],
    CUB: [
        "scan<Sum<float32>, float32, false>",
        "scan<Sum<int64>, int8, true>",
        "reduce<Sum<float32>, float32>",
        "reduce<Argmin<int64, float64>, float64>",
        "select<int32, bool>",
        "select<OwnOffsets, bool>",
        "select<OwnOffsets, Compared<float32, LessEqual, float64>>",
    ],
}


class Memory:
    """An operand in its own buffer. Unless it is a slice, it fills the buffer exactly."""

    def __init__(self, name, array, values=None):
        self.name, self.array = name, array
        self.flat = np.full(math.prod(array.whole(array.shape)), 77).astype(array.dtype)
        self.view = array.within(self.flat)
        if values is not None:
            self.view[...] = values

    def strided(self, names):
        size = self.flat.itemsize
        offset = (self.view.ctypes.data - self.flat.ctypes.data) // size if self.view.size else 0
        return Strided(self.name, self.flat.dtype, {x: s // size for x, s in zip(names, self.view.strides)}, offset)


class Checker:
    """Runs a traversal in both orders of threads, and compares all memory with NumPy's."""

    def __init__(self, emulator, environment):
        self.emulator, self.environment = emulator, environment

    def run(self, traversal, memories, name=None):
        name = f"{self.environment.namespace}::{name or routine(traversal)}"
        buffers = {memory.name: memory.flat for memory in memories}
        forward, backward = (self.emulator.run(name, traversal, buffers, reverse) for reverse in (False, True))
        assert all(forward[x].tobytes() == backward[x].tobytes() for x in buffers), "it depends on the order of threads"
        return forward

    def compare(self, found, memories):
        for memory in memories:
            wide = accumulator(memory.flat.dtype)
            parts = [np.real, np.imag] if wide.kind == "c" else [np.asarray]
            for part in parts:
                np.testing.assert_array_equal(part(found[memory.name].astype(wide)), part(memory.flat.astype(wide)))

    def scan(
        self,
        values,
        axis,
        operator="sum",
        dtype=None,
        exclusive=False,
        layout=None,
        out=None,
        in_place=False,
        in_order=False,
    ):
        dtype, names = np.dtype(dtype or values.dtype), labels(values.ndim)
        source = Memory("a", Array(values.shape, values.dtype, **layout or {}), values)
        output = source if in_place else Memory("c", Array(values.shape, dtype, **out or {}))
        inner = names if axis is None else names[axis]
        tensors = source.strided(names), output.strided(names)
        traversal = Scanning(dict(zip(names, values.shape)), inner, *tensors, operator, exclusive)
        name = routine(traversal).replace("scan", "scan_in_order") if in_order else None
        found = self.run(traversal, [source, output], name)
        terms = (values.ravel() if axis is None else values).astype(dtype).astype(accumulator(dtype))
        expected = UFUNCS[operator].accumulate(terms, axis or 0, terms.dtype)
        if exclusive:
            expected = np.roll(expected, 1, axis or 0)
            np.moveaxis(expected, axis or 0, 0)[:1] = identity(operator, terms.dtype)
        output.view[...] = expected.reshape(values.shape)
        self.compare(found, [source, output])

    def reduce(self, values, axes, reducer="sum", dtype=None, layout=None, out=None, compare=True, name=None):
        dtype, names = np.dtype(dtype or values.dtype), labels(values.ndim)
        inner, outer = ("".join(x for i, x in enumerate(names) if (i in axes) == wanted) for wanted in (True, False))
        extents = dict(zip(names, values.shape))
        source = Memory("a", Array(values.shape, values.dtype, **layout or {}), values)
        output = Memory("c", Array(tuple(extents[x] for x in outer), dtype, **out or {}))
        found = self.run(
            Reduction(extents, inner, source.strided(names), output.strided(outer), reducer), [source, output], name
        )
        if compare:
            rows = values.transpose([names.index(x) for x in outer + inner])
            rows = rows.reshape(output.view.size, math.prod(extents[x] for x in inner))
            rows = rows if reducer in ("argmax", "argmin", "count_nonzero") else rows.astype(dtype)
            output.view[...] = getattr(np, reducer)(rows.astype(accumulator(rows.dtype)), 1).reshape(output.view.shape)
            self.compare(found, [source, output])
        return found["c"]

    def select(self, values, mask, axis=0, capacity=None, counts=True, layout=None, out=None, most=None):
        """Without values, select the flat indices. With `most`, the mask is a comparison with that bound."""
        passes = mask != 0 if most is None else mask <= np.float64(most)
        given = np.arange(mask.size).reshape(mask.shape) if values is None else values
        names, before = labels(given.ndim), (slice(None),) * axis
        inner, kept = names[axis : axis + mask.ndim], given[(*before, passes)]
        capacity = kept.shape[axis] if capacity is None else capacity
        source = Memory("a", Array(given.shape, given.dtype, **(values is not None and layout) or {}), given)
        flags = Memory("mask", Array(mask.shape, mask.dtype, **(mask.ndim == given.ndim and layout) or {}), mask)
        output = Memory("c", Array((*kept.shape[:axis], capacity, *kept.shape[axis + 1 :]), given.dtype, **out or {}))
        count, bound = Memory("count", Array((), np.int64)), Memory("bound", Array(()), most)
        read, written = source.strided(names), output.strided(f"{names[:axis]}#{names[axis + mask.ndim :]}")
        read = Strided("", read.dtype, read.strides) if values is None else read
        traversal = Selection(
            *(dict(zip(names, given.shape)), inner, read, written.without("#"), flags.strided(inner)),
            *(written.strides["#"], capacity, count.strided("") if counts else None),
            *(() if most is None else ("<=", bound.strided(""))),
        )
        found = self.run(traversal, [source, flags, output, count, bound])
        start = (*before, slice(min(capacity, kept.shape[axis])))
        output.view[start] = kept[start]
        if counts:
            count.view[...] = np.count_nonzero(passes)
        self.compare(found, [source, flags, output, count, bound])


def layouts(rank):
    """Pairs of layouts for a source and an output."""
    backwards = {"steps": (-1, 2, -1)[:rank]}
    return [({"order": "F"}, {}), ({}, {"order": "F"}), (backwards, {"steps": (1,) * rank})]


def check_scans(check):
    long = [((75_000,), 0), ((2, 16_388), 1), ((9, 8_193), 1), ((1_200, 64), 0), ((5_000, 3), 0), ((2, 300, 67), 1)]
    short = [((130, 64), 1), ((3_000, 3), 1), ((3, 3_000), 0), ((20, 300), 0), ((9, 5, 100), 1), ((1,), 0), ((7, 1), 1)]
    for shape, axis in [*long, *short, ((0, 5), 1), ((0, 5), 0)]:
        check.scan(whole_numbers(shape, np.float32), axis)
    for shape, axis in [((20_000,), 0), ((300, 48), 0), ((40, 5), 1)]:
        check.scan(whole_numbers(shape, np.float32), axis, in_place=True)
        check.scan(whole_numbers(shape, np.int8, 127), axis, dtype=np.int64, exclusive=True)
    for layout, out in layouts(3):
        for axis in (0, 2, None):
            check.scan(whole_numbers((140, 3, 24), np.float32), axis, layout=layout, out=out)


def check_scans_in_order(check):
    """Check scans of numbers whose sums depend on the order."""
    random = np.random.default_rng(0)
    shapes = [((20_000,), 0), ((3, 8_193), 1), ((700, 33), 1), ((1_100, 19), 0), ((40, 5), 1), ((2, 600, 3), 1)]
    for shape, axis in [*shapes, ((0, 50), 1)]:
        check.scan(random.random(shape, np.float32), axis, in_order=True, in_place=len(shape) == 2)
    check.scan(0.5 + random.random((3, 4_100)), 1, "prod", exclusive=True, in_order=True)
    for layout, out in layouts(3):
        check.scan(random.random((140, 3, 24), np.float32), 0, layout=layout, out=out, in_order=True)


def check_reductions(check):
    long = [((70_001,), (0,)), ((3, 20_004), (1,)), ((3, 20_001), (1,)), ((700, 132), (0,)), ((9_000, 3), (0,))]
    short = [((200, 64), (1,)), ((900, 3), (1,)), ((3, 1_500), (0,)), ((5, 40, 12), (0, 2)), ((5, 70, 3), (1,))]
    for shape, axes in [*long, *short, ((6, 1), (1,)), ((0, 5), (1,))]:
        check.reduce(whole_numbers(shape, np.float32), axes)
        with_ties = whole_numbers(shape, np.float64, 300)
        check.reduce(with_ties, axes, "argmin", np.int64)
    check.reduce(np.zeros((0, 5), np.float32), (0,))
    with_nans = np.where(whole_numbers((40, 9, 33), np.int32, 40) == 0, np.nan, whole_numbers((40, 9, 33), np.float64))
    for layout, _ in layouts(3):
        for axes in ((0,), (0, 2), (0, 1, 2)):
            out = {"steps": (-2, 1)[: 3 - len(axes)]}
            check.reduce(whole_numbers((40, 9, 33), np.float32), axes, layout=layout, out=out)
            check.reduce(with_nans, axes, "argmin", np.int64, layout=layout, out=out)
    check.reduce(np.full(9_000, np.inf), (0,), "argmin", np.int64)

    tenths = np.full((2, 60_000), 0.1, np.float32)
    for values, axis in ((tenths, 1), (tenths.T, 0)):
        np.testing.assert_allclose(check.reduce(values, (axis,), compare=False), 60_000 * float(tenths[0, 0]), 3e-7)


def check_selections(check):
    def mask(*shape, density=0.5):
        return np.random.default_rng(shape).random(shape) < density

    def numbered(*shape):
        return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)

    for size, density in ((75_008, 0.5), (8_195, 0), (8_195, 1), (1, 1), (0, 1)):
        check.select(numbered(size), mask(size, density=density))
    for capacity in (0, 4_500, 12_000):
        check.select(numbered(10_000), mask(10_000), capacity=capacity, out={"steps": (-2,)})
    check.select(numbered(90), mask(90), counts=False)
    compared = np.random.default_rng(0).choice(np.float32([-1, 0.1, 0.05, 2, np.nan]), 4_101)
    for capacity in (None, 0):
        check.select(None, compared, capacity=capacity, most=0.1)
    for layout, _ in layouts(2):
        check.select(numbered(101, 90), mask(101, 90), layout=layout)
        check.select(None, mask(101, 90), layout=layout)
    for shape, axis, rank in [
        ((300, 16), 0, 1),
        ((7, 5_000), 1, 1),
        ((3, 4, 5, 7), 1, 2),
        ((9, 0), 0, 1),
        ((0, 4), 0, 1),
    ]:
        for capacity, counts in ((None, False), (0, True), (3, True), (400, True)):
            check.select(numbered(*shape), mask(*shape[axis : axis + rank]), axis, capacity, counts)
    for layout, out in layouts(3):
        check.select(numbered(6, 50, 8), mask(50), 1, layout=layout, out=out)
