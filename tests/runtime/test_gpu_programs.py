"""What jit makes of a program for a GPU: its kernels' launches, its copies and its waits."""

import re

import dace
import numpy as np
import pytest
from dace.codegen import codegen

from libnodes import blas, change_default, jit, primitives
from libnodes.build import kernels
from libnodes.build.entry_point import GPU_PREAMBLE, Slot, entry_point
from libnodes.build.settings import generating, settings
from libnodes.nodes.node import nodes_of
from libnodes.sdfg.sizes import widen_symbols
from libnodes.transformations.gpu_copies import narrow_copies_out, plan_strided_copies
from libnodes.transformations.rounding import order_deciding_scans

N, M = dace.symbol("N"), dace.symbol("M")


def elementwise(a: dace.float32[N, M, 8, M], b: dace.float32[N, 1, 8, 1], c: dace.float32[N, M, 8, M]):
    c[:] = a * a
    c[:] = c + b
    c[2:, 2:, ::3] = a[2:, 2:, ::3] * 2


def copies(a: dace.float64[N, 6], b: dace.float32[N, 6]):
    a[:, 0] = b[:, 1]
    for _ in range(3):
        if a[1, 2] > 0:
            a[1, 2] -= 1


def on_gpu(function):
    with change_default(blas, "auto"):
        sdfg = dace.program(function).to_sdfg(simplify=True)
    for array in sdfg.arrays.values():
        array.storage = array.storage if array.transient else dace.StorageType.GPU_Global
    sdfg.apply_gpu_transformations(simplify=False)
    return sdfg


def numbered(n, m):
    a = np.arange(n * m * 8 * m, dtype=np.float32).reshape(n, m, 8, m) % 1001
    return a, a[:, :1, :, :1].copy(), np.zeros_like(a)


def test_a_flattened_kernel_visits_each_point_once():
    """The kernel's blocks and threads run as loops on the host."""
    sdfg = on_gpu(elementwise)
    kernels.flatten_kernels(sdfg)
    entries = [node for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.MapEntry)]
    assert {len(entry.map.params) for entry in entries if entry.schedule in dace.dtypes.GPU_SCHEDULES} == {1}
    divisions = [str(entry.map.range).count("quotient") for entry in entries if len(entry.map.params) == 4]
    assert min(divisions) == 0 < max(divisions)
    for entry in entries:
        entry.schedule = dace.ScheduleType.Sequential
    for array in sdfg.arrays.values():
        array.storage = dace.StorageType.Default
    sdfg.append_global_code(GPU_PREAMBLE, "frame")
    compiled = sdfg.compile()
    for n, m in ((5, 7), (3, 4), (2, 2)):
        ours, numpys = numbered(n, m), numbered(n, m)
        compiled(*ours, N=n, M=m), elementwise(*numpys)
        np.testing.assert_array_equal(ours[2], numpys[2])


@pytest.mark.filterwarnings("ignore:No `gpu_block_size`")
def test_the_host_waits_only_for_the_element_that_it_needs():
    sdfg = on_gpu(copies)
    narrow_copies_out(sdfg), plan_strided_copies(sdfg)
    ((node, _),) = nodes_of(sdfg)
    node.implementation = "pure"
    with settings(), generating():
        sdfg.expand_library_nodes()
        widen_symbols(sdfg)
        frame, device, *_ = (file.clean_code for file in codegen.generate_code(sdfg))
        frame = entry_point(sdfg, frame, [Slot(name) for name in "abN"], on_stream=True)
    assert re.findall(r"Memcpy\w*\(\w+, \w+, (.*?),", frame) == ["1 * sizeof(double)"]
    waits = len(re.findall("Synchronize", frame)) - 2  # Opening and closing a state wait once each.
    assert waits == len(re.findall(r"DeviceToHost.*Synchronize", frame)) == 1
    assert "int64_t N" in device and "int N" not in device


@pytest.mark.filterwarnings("ignore:No `gpu_block_size`")
def test_a_symbol_may_have_the_name_of_a_variable_of_daces():
    count = dace.symbol("count")

    def running(a: dace.float32[count]):
        return np.cumsum(a)

    with settings(), change_default(primitives, "pure"):
        _, device, *_ = (file.clean_code for file in codegen.generate_code(on_gpu(running)))
    assert re.search(r"__dace_init_cuda\(.*\bcount\) {", device) and "int count;" not in device


@pytest.mark.gpu
def test_kernels_of_any_shape_give_numpys_numbers():
    import cupy

    def program(
        a: dace.float32[N, M, 8, M],
        b: dace.float32[N, 1, 8, 1],
        c: dace.float32[N, M, 8, M],
        d: dace.float64[N, 6],
        e: dace.float32[N, 6],
        z: dace.complex64[N],
    ):
        elementwise(a, b, c)
        copies(d, e)
        while np.max(d) > 1:
            d *= 0.5
        return np.sqrt(d * d - d * d), e * e - e, z.real, (1 + 2j) * z / (1 - 1j)

    compiled = jit(program)
    for n, m in ((70_000, 3), (5, 33)):
        d = np.random.default_rng(0).random((n, 6)) * 5
        numpys = (*numbered(n, m), d, d.astype(np.float32) + 1, np.arange(n, dtype=np.complex64))
        ours = [cupy.array(array) for array in numpys]
        *found, turned = compiled(*ours)
        *expected, rightly_turned = program(*numpys)
        cupy.testing.assert_allclose(turned, rightly_turned, rtol=1e-5)
        for pair in zip((*found, *ours), (*expected, *numpys)):
            cupy.testing.assert_array_equal(*pair)


@pytest.mark.gpu
def test_a_kernel_reaches_past_32_bits():
    import cupy

    def add(a: dace.int8[N, M], b: dace.int8[M]):
        a += b

    compiled = jit(add)
    for n, m in ((1, 2**31 + 5), (2**29 + 1, 5)):
        a = cupy.zeros((n, m), np.int8)
        compiled(a, cupy.ones(m, np.int8))
        assert a.min() == a.max() == 1


def nucleus(p):
    return p[np.cumsum(p, axis=-1) - p < 0.9].sum()


def bins(p):
    return (100 * p.cumsum(0)[::-1]).astype(np.int64)


def smooth(p):
    return np.cumsum(p, axis=-1) * (p > 0.5), np.cumsum(p > 0.5) > 2


@pytest.mark.parametrize(("function", "marks"), [(nucleus, [True]), (bins, [True]), (smooth, [False, False])])
def test_only_a_scan_that_decides_something_is_kept_in_order(function, marks):
    with change_default(blas, "auto"):
        sdfg = dace.program(function).to_sdfg(np.ones((4, 50), np.float32))
    order_deciding_scans(sdfg)
    assert [node.in_order for node, _ in nodes_of(sdfg) if isinstance(node, primitives.Scan)] == marks


def test_a_threshold_on_running_sums_selects_what_numpy_selects(xp):
    def select(p: dace.float32[N, M]):
        return p[np.cumsum(p, axis=-1) - p < 0.9]

    compiled = jit(select)
    for shape in ((200, 32_000), (3_000, 700), (1, 250_000), (50, 20)):
        p = np.random.default_rng(0).dirichlet(np.ones(shape[1]), shape[0]).astype(np.float32)
        assert xp.array_equal(compiled(xp.asarray(p)), xp.asarray(select(p)))


def test_work_that_is_ordered_through_a_view_shares_one_stream():
    def through_a_view(a: dace.float64[3, 4], q: dace.float64[4, 4], s: dace.float64[2, 6, 4]):
        a @= q
        rows = s[1, ::2]
        rows @= q.T

    def apart(a: dace.float64[3, 4], s: dace.float64[2, 6, 4]):
        a += 1
        s += 1

    def streams(function):
        with change_default(blas, "pure"), dace.config.set_temporary("compiler", "cuda", "backend", value="cuda"):
            sdfg = dace.program(function).to_sdfg()
            sdfg.apply_gpu_transformations()
            return {x for file in sdfg.generate_code() for x in re.findall(r"->streams\[(\d+)\]", file.code)}

    assert streams(through_a_view) == {"0"} and len(streams(apart)) > 1


def test_a_number_stays_on_the_gpu_until_the_host_needs_it():
    def normalised(x):
        x = x / np.sqrt(x @ x) * np.count_nonzero(x)
        return x[x > 0]

    sdfg = jit(normalised).to_sdfg(dace.data.Array(dace.float64, [N], storage=dace.StorageType.GPU_Global))
    outputs = [
        (node.name, state.sdfg.arrays[state.out_edges(node)[0].data.data].storage) for node, state in nodes_of(sdfg)
    ]
    assert [name for name, storage in outputs if storage is not dace.StorageType.GPU_Global] == ["count"]
