"""Programs for NVIDIA's GPUs are built without CMake, and with nvcc only for kernels. None is run here."""

import ctypes
import dataclasses
import os
import subprocess
import threading
import time
from pathlib import Path

import dace
import numpy as np
import pytest
from libnodes_expansions.cublas import cuBLAS
from libnodes_expansions.cuda import CUDA
from libnodes_expansions.shared.gpu import CudaRuntime
from support.graphs import graph_of

from libnodes import blas, change_default, jit, primitives
from libnodes.build import binaries, cuda_toolkit, toolchain
from libnodes.build.entry_point import Slot
from libnodes.build.settings import settings
from libnodes.eager import plans, requests
from libnodes.extend import Installation
from libnodes.runtime import specialisation

pytestmark = pytest.mark.filterwarnings("ignore:No `gpu_block_size`")


@pytest.fixture(autouse=True)
def _for_sm_90():
    if toolchain.gpu_backend() != "cuda" or not toolchain.nvcc():
        pytest.skip("needs nvcc")
    with dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"):
        yield


@pytest.fixture
def commands(monkeypatch):
    """A list of the commands that are started from now on, each as one string."""
    started, start = [], subprocess.Popen.__init__

    def noting(process, command, *args, **kwargs):
        started.append(command if isinstance(command, str) else " ".join(map(str, command)))
        start(process, command, *args, **kwargs)

    monkeypatch.setattr(subprocess.Popen, "__init__", noting)
    return started


def tools(commands):
    return {Path(command.split()[0]).name for command in commands} & {"cmake", "ninja", "nvcc"}


def on_gpu(node, inputs, output):
    sdfg = graph_of(node, inputs, output)
    for array in sdfg.arrays.values():
        array.storage = dace.StorageType.GPU_Global
    return sdfg


def scan(length):
    return on_gpu(primitives.Scan("scan", axis=0), {"_a": (length,)}, {"_c": (length,)})


def under_jit(sdfg):
    with settings():
        return binaries.binary_for(sdfg, [Slot(name, True) for name in sdfg.arglist()], True).path


def as_a_plain_program(sdfg):
    sdfg.compile(return_program_handle=False)
    (library,) = Path(sdfg.build_folder).absolute().rglob(f"lib{sdfg.name}.so")
    return library


def check_linkage(path):
    """A binary must share the process's CUDA runtime, whose current device and last error its caller sees too."""
    assert ctypes.CDLL(str(path), os.RTLD_NOW)["__dace_init_cuda"]
    assert b"libcudart.so" in path.read_bytes()


@pytest.mark.extended
@pytest.mark.parametrize("build", [under_jit, as_a_plain_program])
def test_a_program_of_nodes_needs_neither_cmake_nor_nvcc_once_its_routines_are_there(build, commands):
    with change_default(primitives, "CUDA", strict=True):
        under_jit(scan(7))
        commands.clear()
        check_linkage(build(scan(8 + time.time_ns() % 2**30)))  # No cache has it.
    assert any(" -c " in command for command in commands) and not tools(commands)


@pytest.mark.extended
@pytest.mark.parametrize("build", [under_jit, as_a_plain_program])
def test_daces_kernels_go_to_nvcc_without_cmake(build, commands, own_cache):
    with change_default(primitives, "pure"):
        library = build(on_gpu(primitives.Permute("permute"), {"_a": (3, 4)}, {"_c": (4, 3)}))
    check_linkage(library)
    assert tools(commands) == {"nvcc"} and b".nv_fatbin" in library.read_bytes()
    assert all(("-fmad=false" in x) == (build is under_jit) for x in commands if "-rdc=true" in x)


@pytest.mark.extended
def test_an_atomic_update_is_compiled_without_cub(commands, own_cache):
    sdfg = dace.SDFG("total")
    for name in "ab":
        sdfg.add_array(name, (900,), dace.float32, dace.StorageType.GPU_Global)
    ends = {"x": dace.Memlet("a[i]")}, "y = x", {"y": dace.Memlet("b[0]", wcr="lambda a, b: a + b")}
    sdfg.add_state().add_mapped_tasklet("add", {"i": "0:900"}, *ends, dace.ScheduleType.GPU_Device, external_edges=True)
    binary = under_jit(sdfg).read_bytes()
    assert tools(commands) == {"nvcc"} and b"EmptyKernel" not in binary  # CUB adds that to each file.


@pytest.mark.extended
def test_global_code_for_the_gpus_file_alone_is_not_lost():
    sdfg = scan(9)
    sdfg.append_global_code('extern "C" int only_there() { return 5; }', "cuda")
    with change_default(primitives, "CUDA", strict=True):
        assert ctypes.CDLL(str(as_a_plain_program(sdfg))).only_there() == 5


@pytest.mark.parametrize(("setting", "is_taken"), [("80, 90a", True), ("90-virtual", False), ("all", False)])
def test_architectures_in_cmakes_words_are_left_to_it(setting, is_taken):
    with dace.config.set_temporary("compiler", "cuda", "cuda_arch", value=setting):
        assert (cuda_toolkit.kernel_compiler(cuda_toolkit.toolkit(), []) is not None) == is_taken


def test_the_toolkit_is_found_behind_a_script_and_remembered(tmp_path, commands):
    direct, script = cuda_toolkit.toolkit(), tmp_path / "bin" / "nvcc"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec "{direct.nvcc}" "$@"\n')
    script.chmod(0o755)
    commands.clear()
    with dace.config.set_temporary("compiler", "cuda", "path", value=str(tmp_path)):
        found = [cuda_toolkit.toolkit() for _ in range(2)]
    assert found == [cuda_toolkit.Toolkit(str(script), direct.includes, direct.libraries)] * 2 and len(commands) == 1


@pytest.mark.extended
def test_a_warm_process_finds_a_binary_by_its_record(monkeypatch):
    """The record is used until the architecture, or a library that the binary uses, changes."""
    lowered, lower = [], specialisation.lower
    monkeypatch.setattr(specialisation, "lower", lambda *args: lowered.append(args) or lower(*args))
    monkeypatch.setattr(specialisation.Specialisation, "_device", lambda *_: 0)
    monkeypatch.setattr(specialisation.gpu, "cupy", object)
    monkeypatch.setattr(specialisation.gpu, "uploaded", lambda arrays, device: arrays)

    class Prepared(Exception):
        pass

    def stop(binary, *_, results, **__):
        raise Prepared(binary.path, [type(layout).__name__ for layout in results])

    def prepared():
        with change_default(primitives, "CUDA"), pytest.raises(Prepared) as raised:
            jit(lambda a, n: (np.cumsum(a), n * 0.5))(np.ones(11), 2.0)
        return raised.value.args

    monkeypatch.setattr(specialisation, "Call", stop)
    first, before = prepared(), len(lowered)
    assert first[1] == ["Allocation", "HostAllocation"]
    assert prepared() == first and len(lowered) == before
    monkeypatch.setattr(CUDA, "find", lambda: Installation("another"))
    assert prepared() == first and len(lowered) == before + 1
    monkeypatch.setattr(toolchain, "CUDA", dataclasses.replace(toolchain.CUDA, architectures=lambda: ["80"]))
    assert prepared()[0] != first[0]


def product(activation=None):
    node = blas.MatMul("product")
    node.activation = activation
    return on_gpu(node, {"_a": (3000, 4000), "_b": (4000, 5000)}, {"_c": (3000, 5000)})


def permute(dtype=dace.float64, **options):
    sdfg = on_gpu(blas.Einsum("permute", "ij->ji", **options), {"_x0": (3, 4)}, {"_y": (4, 3)})
    for array in sdfg.arrays.values():
        array.dtype = dtype
    return sdfg


@pytest.mark.parametrize(
    ("make", "name", "parts"),
    [
        (product, "cuBLAS", []),
        (product, "CUDA", ["float64"]),
        (permute, "cuBLAS", ["permute"]),
        (lambda: permute(dace.float16, alpha=2), "cuBLAS", ["float32", "permute"]),
        (lambda: permute(dace.int8, alpha=2), "CUDA", ["integers", "permute"]),
    ],
)
def test_a_program_waits_only_for_the_kernels_that_it_can_call(make, name, parts, monkeypatch):
    monkeypatch.setattr(cuBLAS, "is_present", lambda: True)
    sdfg = make()
    with change_default(blas, name, strict=True):
        sdfg.expand_library_nodes()
    assert list(CudaRuntime.sources(sdfg)) == ["device", *parts]


def test_the_libraries_of_all_environments_are_built_side_by_side(monkeypatch):
    both = threading.Barrier(2)

    def build(source):
        both.wait(timeout=60)
        return Path(source.title)

    monkeypatch.setattr(toolchain, "most_compilers", lambda: 2)
    monkeypatch.setattr(CudaRuntime, "builder", lambda: build)
    with change_default(primitives, "CUDA", strict=True):
        (sdfg := scan(7)).expand_library_nodes()
    assert "memory" in CudaRuntime.init_code(sdfg) and not both.broken


@pytest.mark.extended
def test_a_gemm_with_an_epilogue_needs_no_cmake(commands, monkeypatch):
    monkeypatch.setattr(cuBLAS, "find", lambda: Installation("/nowhere/libcublas.so"))
    with change_default(blas, "cuBLAS", strict=True):
        library = under_jit(sdfg := product(activation="relu"))
    check_linkage(library)
    assert "cmake" not in tools(commands)
    build = CudaRuntime.builder()
    sources = CudaRuntime.sources(sdfg) | cuBLAS.sources(sdfg)
    for name, function in [("device", "open_device"), ("float64", "float64"), ("lt", "open_lt")]:
        assert ctypes.CDLL(str(build(sources[name])), os.RTLD_NOW)[f"libnodes_{function}"]


@pytest.mark.extended
def test_the_runners_of_eager_calls_are_built_once_for_all_shapes(monkeypatch):
    """No library is opened before a runner's first call."""
    monkeypatch.setattr(cuBLAS, "find", lambda: Installation("/nowhere/libcublas.so.13"))
    monkeypatch.setattr(CudaRuntime, "devices", dict)

    def runner(name, text, *shapes):
        arrays = [np.empty(shape, np.float32) for shape in shapes]
        layouts = [part for x in arrays for part in (x.shape, x.strides, x.dtype)]
        with change_default(blas, name, strict=True):
            return plans.plan_call(requests.EINSUM, (text, None, "K", "safe", None), name, True, None, *layouts).runner

    own = runner("CUDA", "ij,jk", (3, 4), (4, 5))
    assert runner("CUDA", "bij,bjk->bik", (9000, 4, 4), (9000, 4, 4)) is own is runner("CUDA", "ii", (3, 3))
    library = runner("cuBLAS", "ij,jk", (3, 4), (4, 5))
    both = runner("auto", "bij,bjk,bkl,lm->bim", *[(9000, 4, 4)] * 2, (9000, 4, 4096), (4096, 4096))
    assert len({own, library, both}) == 3
