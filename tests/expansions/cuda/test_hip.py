"""HIP and rocBLAS without an AMD GPU: by hipcc, by the emulator, and against the mocks in support/rocm."""

import contextlib
import ctypes
import dataclasses
import os
import re
import sys
from pathlib import Path

import dace
import numpy as np
import pytest
from dace.codegen.common import get_gpu_backend
from libnodes_expansions.cuda import CUDA, HIP
from libnodes_expansions.shared.gpu import CudaRuntime, HipRuntime
from support import rocm, traversals
from support.arrays import whole_numbers
from support.contractions import check_random_contractions
from support.emulator import Emulator
from support.graphs import graph_of
from support.rocm import mock_cupy as cupy

from libnodes import (
    MissingLibraryError,
    blas,
    change_default,
    elementwise,
    explain,
    fusion,
    jit,
    matmul,
    primitives,
    transpose,
    used_environments,
)
from libnodes.build import binaries, cache, toolchain
from libnodes.build.entry_point import Slot
from libnodes.build.settings import settings
from libnodes.nodes.arrangement import Arrangement
from libnodes.planning.dtypes import ALL_TYPES, BFLOAT16, BLAS_TYPES, HALVES
from libnodes.reports.doctor import diagnose
from libnodes.runtime.binary import Binary
from libnodes.testing import Array, Case, assert_conforms, primitive_cases, product_cases

#: Together with one selection, these instantiate every template of a kernel or an operator.
ROUTINES = [
    "scan<Max<complex128>, complex128, false>",
    "scan<Prod<float16>, float64, true>",
    "scan_in_order<Sum<float32>, float32, false>",
    "reduce<Argmin<int64, float32>, float32>",
    "reduce<CountNonzero<int64>, int8>",
    "reduce<Mean<bfloat16>, bfloat16>",
    "count<int8>",
]


@contextlib.contextmanager
def backend(name):
    """DaCe keeps the first backend that it finds."""
    with (
        dace.config.set_temporary("compiler", "cuda", "backend", value=name),
        dace.config.set_temporary("compiler", "cuda", "hip_arch", value="gfx90a"),
    ):
        get_gpu_backend.cache_clear()
        try:
            yield
        finally:
            get_gpu_backend.cache_clear()


@pytest.fixture
def hip():
    with backend("hip"):
        if not HipRuntime.is_installed():
            (pytest.fail if os.environ.get("LIBNODES_TEST_HIP") else pytest.skip)(HipRuntime.not_found())
        yield


def on_gpu(node, inputs, output):
    sdfg = graph_of(node, inputs, output)
    for array in sdfg.arrays.values():
        array.storage = dace.StorageType.GPU_Global
    return sdfg


def product():
    return on_gpu(blas.MatMul("product"), {"_a": (3000, 4000), "_b": (4000, 5000)}, {"_c": (3000, 5000)})


def scan():
    return on_gpu(primitives.Scan("scan", axis=1), {"_a": (3, 4)}, {"_c": (3, 4)})


@pytest.mark.extended
def test_a_program_compiles_for_gfx90a_and_links(hip):
    sdfg = on_gpu(primitives.Select("select"), {"_a": (9,), "_mask": (9,)}, {"_c": (9,)})
    with change_default(primitives, "HIP", strict=True):
        sdfg.compile(return_program_handle=False)
    (program,) = Path(sdfg.build_folder).rglob(f"lib{sdfg.name}.so")
    assert b"libamdhip64" in program.read_bytes() and b"libcudart" not in program.read_bytes()
    assert ctypes.CDLL(str(program), os.RTLD_NOW)[f"__program_{sdfg.name}"]


@pytest.mark.extended
def test_generated_kernels_compile_for_gfx90a_and_their_program_links(hip, own_cache):
    def work(x, z):
        return np.cumsum(x * x, axis=1).argmax(axis=0), np.exp(z * x[0]).sum()

    arrays = [dace.data.Array(dace.float16, (2000, 50_000)), dace.data.Array(dace.complex64, (50_000,))]
    for array in arrays:
        array.storage = dace.StorageType.GPU_Global
    with change_default(fusion, "HIP"), change_default(elementwise, "HIP"):
        sdfg, _ = jit(work).graph_of_call(*arrays)
        assert "HipKernels" in used_environments(sdfg)
        sdfg.compile(return_program_handle=False)
    (program,), modules = Path(sdfg.build_folder).rglob(f"lib{sdfg.name}.so"), [*cache.folder().glob("*.cubin")]
    assert modules and all(b"gfx90a" in x.read_bytes() and x.name.encode() in program.read_bytes() for x in modules)


@pytest.mark.extended
def test_every_kernel_compiles_for_gfx90a(hip, thorough):
    if not thorough:
        pytest.skip("it takes most of a minute, so it needs --thorough")
    select, compiled = HIP.source("select<float64, float64>"), HipRuntime.builder()
    text = '#include "scan_in_order.cuh"\n#include "count.cuh"\n#include "decompose.cuh"\n'
    text += '#include "contract.cuh"\n#include "small.cuh"\n'
    text += "namespace libnodes::cuda { auto any = contract<float64>;"
    text += "auto few = small<complex64, Sides<2, 3, 4, 8, 4, 1, 0, 3, 1>>; }"
    text += "namespace libnodes::cuda { auto solver = factorise<Task::solve, complex64, float32, complex64>; }"
    text += '\n#include "sparse_product.cuh"\n'
    text += "namespace libnodes::cuda { auto by_rows = sparse_product<complex64, float32, int32, complex64>; }"
    text += "using namespace libnodes::dense; using Z = Complex<float>;"
    text += "auto svd = libnodes::cuda::decompose<Kernel<Svd<Basis::reduced>, 0, 0, Z, float, Z, Z>>;"
    text += f"namespace libnodes::cuda {{ void (*all[])(const Traversal&, const Queue&) = {{{', '.join(ROUTINES)}}}; }}"
    sources = *map(HipRuntime.source, ("permute", "complex64")), select, dataclasses.replace(select, text=text)
    paths = map(compiled, sources)
    binaries = [path.read_bytes() for path in paths]
    assert all(b"amdhsa--gfx90a" in binary for binary in binaries)
    sources = "".join(path.read_text() for folder in select.folders[1:] for path in folder.glob("*.cu*"))
    names = re.findall(r"__global__ void (?:__launch_bounds__\(.*?\))?\s*(\w+)", sources)
    names = [name for name in names if name not in ("contract_fragments", "contract_pipelined")]  # For NVIDIA's only.
    assert names and [name for name in names if f"{len(name)}{name}I".encode() not in b"".join(binaries)] == []


@pytest.mark.filterwarnings("ignore:No `gpu_block_size`", "ignore:Could not determine the number of GPU chiplets")
@pytest.mark.extended
def test_a_program_with_a_gpu_map_is_left_to_hipcc(hip, monkeypatch):
    monkeypatch.setattr(HipRuntime, "builder", lambda: lambda source: "")
    sdfg = on_gpu(primitives.Permute("permute"), {"_a": (3, 4)}, {"_c": (4, 3)})
    sdfg.add_state_after(sdfg.start_block).add_mapped_tasklet(
        "fill",
        {"i": "0:3"},
        {},
        "x = 1",
        {"x": dace.Memlet("c[0, i]")},
        dace.ScheduleType.GPU_Device,
        external_edges=True,
    )
    with change_default(primitives, "HIP", strict=True):
        host, device, *_ = sdfg.generate_code()
    assert device.target_type == "hip" and "__global__" in device.code
    assert "hipStream_t __dace_current_stream" in host.code and "open_kernels" in host.code


@pytest.mark.extended
def test_the_routines_agree_with_numpy_in_wavefronts_of_64(tmp_path):
    names = [*traversals.ROUTINES[CUDA][:2], *traversals.ROUTINES[CUDA][3:6], traversals.ROUTINES[CUDA][7]]
    names += traversals.ROUTINES[CUDA][10:13]
    with contextlib.closing(Emulator([f"{HIP.namespace}::{name}" for name in names], tmp_path, 64)) as emulator:
        checker = traversals.Checker(emulator, HIP)
        for check in (traversals.check_scans, traversals.check_reductions, traversals.check_selections):
            check(checker)
        # These test our own conversions. Rounded to float32 first, they would be ties and round the other way.
        ties = np.array([1 + 2.0**-11 + 2.0**-40, -1 - 3 * 2.0**-11 + 2.0**-40, 2.0**-25 + 2.0**-70, np.inf, np.nan])
        checker.scan(ties.reshape(-1, 1), 1, dtype=np.float16)
        checker.reduce(whole_numbers((300, 20), BFLOAT16), (0,), "mean")


@pytest.mark.extended
def test_products_and_permutes_on_mock_libraries(hip, tmp_path, monkeypatch):
    """One test, so that one worker builds the mocks."""
    emulated = rocm.install(tmp_path)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.setattr(HipRuntime, "builder", lambda: lambda source: emulated)
    found = blas.environments.rocBLAS.find()
    assert (found.path, found.version) == (str(tmp_path / "lib/librocblas.so"), "4.3.0")
    mock = ctypes.CDLL(found.path)
    state = {name: ctypes.c_int.in_dll(mock, name) for name in ("forced_status", "last_stream", "seen")}
    state["waits"] = ctypes.c_int.in_dll(ctypes.CDLL(str(tmp_path / "lib/libamdhip64.so")), "waits")

    types = [*HALVES, *BLAS_TYPES]
    cases = [case for turn, dtype in enumerate(types) for case in spread(product_cases([dtype])[turn:], 6)]
    assert_conforms("rocBLAS", [*cases, conjugated_case()], gpu=False)
    assert state["seen"].value == 0b1_111_111111, "a type, an operation or the batch was never called"
    permutes = [case for case in primitive_cases(ALL_TYPES) if isinstance(case.node(), primitives.Permute)]
    assert_conforms("HIP", spread(permutes, 8), gpu=False)

    monkeypatch.setattr(toolchain, "_AMD_DEVICES", devices(tmp_path, 0, 90010))
    with forgetting_the_gpu():
        check_jits_entry_point(state)
        check_eager_calls(state, monkeypatch)


def spread(cases, count):
    return cases[:: len(cases) // count + 1]


def conjugated_case():
    def make():
        node = blas.Einsum("adjoint", "ki,kj->ij")
        node.arrangements = {"_x0": dataclasses.replace(Arrangement.plain((5, 3)), conjugate=True)}
        return node

    a, b, c = (Array(shape, np.complex64) for shape in ((5, 3), (5, 4), (3, 4)))
    return Case("adjoint", make, {"_x0": a, "_x1": b}, {"_y": c}, lambda a, b, *_: a.conj().T @ b)


def check_jits_entry_point(state):
    """With a temporary, a sum that a wavefront shares, and a permute too large for one launch."""

    @dace.program
    def chain(a: dace.float64[3, 5, 700], b: dace.float64[5, 4], c: dace.float64[90, 7, 41], x: dace.float64[4, 3]):
        x[:] = np.einsum("ikj,kl->li", a, b)
        d = np.empty((41, 7, 90), np.float64)
        d[:] = np.einsum("ijk->kji", c)
        c[:] = np.einsum("kji,ll->ijk", d, b[:4])

    arrays = [whole_numbers(shape, np.float64) for shape in ((3, 5, 700), (5, 4), (90, 7, 41), (4, 3))]
    a, b, c, x = arrays
    expected = c * np.trace(b), np.einsum("ikj,kl->li", a, b)
    assert c.size > rocm.MOST_THREADS // 64
    with settings(), change_default(blas, "rocBLAS"):
        sdfg = chain.to_sdfg()
        for array in sdfg.arrays.values():
            array.storage = dace.StorageType.GPU_Global
        assert used_environments(sdfg) == {"rocBLAS"}
        slots = [Slot(name, is_address=True) for name in "abcx"]
        path = binaries.binary_for(sdfg, slots, on_stream=True).path
    assert b"hipMallocFromPoolAsync" in path.read_bytes()
    binary, pointers = Binary(path, slots), [array.ctypes.data for array in arrays]
    program, no_spans = binary.states(None).make(pointers), np.full(5, -1)
    binary.states(None).idle.append(program)
    state["waits"].value = 0

    def call(status):
        state["forced_status"].value = status
        return binary.call(binary.frame(program, 0, no_spans.ctypes.data, 1234, 0, 0, 0, *pointers))

    assert call(0) is None and state["last_stream"].value == 1234 and state["waits"].value == 0
    np.testing.assert_equal((c, x), expected)
    assert call(5).startswith(b"MemoryError") and b"_ex_64 failed: what the mock says" in call(6)


def check_eager_calls(state, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    state["forced_status"].value = 0
    with change_default(blas, "rocBLAS", strict=True):
        check_random_contractions(np.complex128, 100, cupy)
        check_random_contractions(np.float16, 30, cupy)
        state["waits"].value = 0  # Each runner has waited once, when it was opened.
        a = cupy.asarray(whole_numbers((5, 5), np.complex128))
        expected = np.asarray(a) @ np.asarray(a)
        np.testing.assert_equal(np.asarray(matmul(a, a, out=a)), expected)
        assert state["last_stream"].value == cupy.STREAM and state["waits"].value == 0
        with pytest.raises(TypeError, match="one device"):
            matmul(a, expected)
    np.testing.assert_equal(np.asarray(transpose(a, copy=True)), expected.T)


def devices(folder, *versions):
    for number, version in enumerate(versions):
        (folder / "nodes" / str(number)).mkdir(parents=True)
        (folder / "nodes" / str(number) / "properties").write_text(f"simd_count 4\ngfx_target_version {version}\n")
    return folder / "nodes"


@contextlib.contextmanager
def forgetting_the_gpu():
    toolchain.amd_gpu.cache_clear()
    try:
        yield
    finally:
        toolchain.amd_gpu.cache_clear()


@pytest.mark.parametrize(
    ("version", "name", "wavefront"), [(90010, "gfx90a", 64), (90402, "gfx942", 64), (110000, "gfx1100", 32)]
)
def test_the_architecture_is_the_gpus(version, name, wavefront, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "_AMD_DEVICES", devices(tmp_path, 0, version, 90008))
    with forgetting_the_gpu(), dace.config.set_temporary("compiler", "cuda", "hip_arch", value=""):
        flags = HipRuntime.flags(toolchain.amd_architectures())
    assert {f"--offload-arch={name}", f"-DLIBNODES_WAVEFRONT={wavefront}"} <= set(flags)


@pytest.mark.parametrize(
    ("name", "own", "others"),
    [("hip", ["rocBLAS", "HIP"], ["cuBLAS", "CUDA", "CUB"]), ("cuda", ["cuBLAS", "CUDA"], ["rocBLAS", "HIP"])],
)
def test_the_backend_decides_on_a_machine_that_has_both(name, own, others, monkeypatch):
    environments = {**vars(blas.environments), **vars(primitives.environments)}
    for environment in (CudaRuntime, HipRuntime, *(environments[x] for x in own + others)):
        monkeypatch.setattr(environment, "is_present", lambda: True)
        monkeypatch.setattr(environment, "devices", dict)
    with backend(name):
        assert [used_environments(product()), used_environments(scan())] == [{x} for x in own]
        for other in others:
            library, sdfg = (blas, product()) if "BLAS" in other else (primitives, scan())
            assert "DaCe's GPU backend" in next(iter(explain(sdfg))).rejected[other]
            with change_default(library, other), pytest.raises(MissingLibraryError, match=r"\w is for.*_backend="):
                sdfg.expand_library_nodes()
        expanded = scan()
        expanded.expand_library_nodes()
    with backend("cuda" if name == "hip" else "hip"), pytest.raises(MissingLibraryError, match="was expanded for"):
        expanded.generate_code()


def test_doctor_says_what_has_not_run():
    with backend("hip"):
        report, _ = diagnose()
    assert all(part in report for part in ("backend is hip", "never run on an AMD GPU", "never been called", "hipcc"))
