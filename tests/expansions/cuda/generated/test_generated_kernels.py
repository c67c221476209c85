"""Tests the generated GPU kernels on a GPU, in the emulator, and by compiling them."""

import re
import subprocess

import dace
import pytest
from support import kinds_of_kernel
from support.graphs import only_node
from support.kinds_of_kernel import KINDS, centred, squares
from support.marks import extended_after
from support.places import ROOT
from support.processes import run_python
from support.random_regions import differences, drawn, drawn_stencil

from libnodes import change_default, elementwise, explain, fusion, jit, primitives, used_environments
from libnodes.build import cache, toolchain
from libnodes.folding import FuseReductions
from libnodes.nodes.node import nodes_of

IMPORTS = (
    "import support.emulator.generated; from support.kinds_of_kernel import *; from support.random_regions import *"
)


def emulated(script, **variables):
    run_python("-c", f"{IMPORTS}\n{script}", PYTHONPATH=str(ROOT / "tests"), **variables)


def on_gpu(*shape):
    return dace.data.Array(dace.float32, shape, storage=dace.StorageType.GPU_Global)


@pytest.fixture
def cuda():
    if toolchain.gpu_backend() != "cuda":
        pytest.skip("DaCe's GPU backend is not CUDA")
    with (
        change_default(fusion, "CUDA"),
        change_default(elementwise, "CUDA"),
        dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"),
    ):
        yield


@pytest.mark.parametrize("first", extended_after(1, range(3)))
def test_each_kind_in_the_emulator(first):
    emulated(f"for name in [*KINDS][{first}::3]: check_kind(name)")


@pytest.mark.extended
def test_symbolic_sizes_and_long_sums_in_the_emulator():
    emulated("check_symbolic_sizes(); check_long_sums()")


@pytest.mark.extended
def test_random_regions_in_the_emulator_are_clean_under_the_sanitizers():
    names = ("libasan.so", "libstdc++.so")
    preloaded = [subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip() for name in names]
    flags = "['-fsanitize=address', '--param=asan-stack=0', '-fno-sanitize-address-use-after-scope']"
    script = f"support.emulator.generated.Emulator.flags += {flags}; assert differences(drawn, range(6)) == []"
    emulated(script, LD_PRELOAD=" ".join(preloaded), ASAN_OPTIONS="detect_leaks=0")


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(5))
def test_each_kind(cupy, first):
    for name in [*KINDS][first::5]:
        kinds_of_kernel.check_kind(name, cupy)


@pytest.mark.gpu
def test_symbolic_sizes_and_long_sums(cupy):
    kinds_of_kernel.check_symbolic_sizes(cupy)
    kinds_of_kernel.check_long_sums(cupy)


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(0, 30, 10))
def test_random_regions_and_stencils(cupy, first):
    assert differences(drawn, range(first, first + 10), cupy) == []
    assert differences(drawn_stencil, range(first, first + 2), cupy) == []


def test_a_broadcast_is_never_stored(cuda):
    (row,) = explain(lambda x, y: squares(x, y).argmin(axis=1), on_gpu(10**5, 3), on_gpu(10**5, 3))
    assert row.implementation == "CUDA" and row.scratch_bytes <= 16 << 20


@pytest.mark.parametrize(
    ("name", "nodes"), [("CUDA", ["Fused"]), ("CUB", ["Elementwise", "Reduce"]), ("pure", ["Elementwise", "Reduce"])]
)
def test_a_named_library_is_obeyed(cuda, name, nodes):
    with change_default(primitives, name):
        sdfg, _ = jit(lambda x: (x * x).sum(axis=1)).graph_of_call(on_gpu(50, 40))
    assert sorted(type(node).__name__ for node, _ in nodes_of(sdfg)) == nodes


def test_a_default_for_the_gpu_keeps_a_reduction_of_host_arrays_from_being_fused_for_the_host():
    with change_default(primitives, "CUDA"):
        sdfg, _ = jit(lambda x: (x * x).sum(axis=1)).graph_of_call(dace.float32[50, 40])
    assert sorted(type(node).__name__ for node, _ in nodes_of(sdfg)) == ["Elementwise", "Reduce"]


def test_an_expanded_graph_keeps_its_kernels_when_it_is_saved_and_nvrtc_builds_them(cuda, own_cache):
    sdfg = jit(lambda x: centred(x, 1)).to_sdfg(on_gpu(dace.symbol("n"), 40))
    FuseReductions().apply_pass(sdfg, {})
    assert isinstance(only_node(sdfg), fusion.Fused)
    sdfg.expand_library_nodes()
    sdfg.save("expanded.sdfg")
    sdfg = dace.SDFG.from_file("expanded.sdfg")
    assert used_environments(sdfg) == {"NVRTC"}
    code = "".join(file.clean_code for file in sdfg.generate_code())
    (name,), (module,) = set(re.findall(r'launch\("(\w+)"', code)), cache.folder().glob("*.cubin")
    assert "__global__" not in code and module.name in code and name.encode() in module.read_bytes()
