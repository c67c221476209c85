"""Attention on a GPU, by our kernel and by cuDNN: on a GPU, in the emulator, and as far as a compiler can tell."""

import subprocess

import dace
import numpy as np
import pytest
from libnodes_expansions.cuda.generated.environments import NVRTC
from libnodes_expansions.cudnn import cuDNN
from support import attention_scores
from support.attention_scores import added, assert_attends, causal, drawn, full, spoiled, window
from support.places import ROOT
from support.processes import run_python

from libnodes import attention, change_default, explain, jit, used_environments
from libnodes.build import toolchain
from libnodes.extend import Installation

M, N = dace.symbol("M"), dace.symbol("N")
IMPORTS = """
import numpy as np, support.emulator.attention
from support.attention_scores import *
from libnodes import attention, explain, jit
from libnodes.testing import assert_conforms, attention_cases

attention.default_implementation = "emulated"

def check(function, operands, *others):
    assert [row.implementation for row in explain(function, **operands) if row.node == "Attention"] == ["emulated"]
    compiled = jit(function)
    for each in (operands, *others):
        assert_attends(function, compiled, each)
"""


def emulated(script, **variables):
    run_python("-c", f"{IMPORTS}\n{script}", PYTHONPATH=str(ROOT / "tests"), **variables)


def on_gpu(dtype, rows, keys, width=64, heads=(2, 2, 3)):
    shapes = (*heads, rows, width), *[(*heads[:-1], 1, keys, width)] * 2
    return [dace.data.Array(dtype, shape, storage=dace.StorageType.GPU_Global) for shape in shapes]


def for_any_lengths(function, dtype):
    """One binary serves all."""

    def annotated(q: dtype[2, 2, 3, M, 64], k: dtype[2, 2, 1, N, 64], v: dtype[2, 2, 1, N, 64]):
        return function(q, k, v)

    return jit(annotated)


@pytest.fixture
def hopper(monkeypatch):
    if toolchain.gpu_backend() != "cuda":
        pytest.skip("DaCe's GPU backend is not CUDA")
    monkeypatch.setattr(NVRTC, "devices", classmethod(lambda cls: {}))
    with dace.config.set_temporary("compiler", "cuda", "cuda_arch", value="90"):
        yield


@pytest.fixture
def with_cudnn(hopper, monkeypatch):
    monkeypatch.setattr(cuDNN, "find", classmethod(lambda cls: Installation("libcudnn.so.9", "9.19.0")))


def test_skipped_tiles_and_split_keys_in_the_emulator():
    emulated("""
operands = drawn(np, np.float16, 200, 200, 8, (1, 1, 1))
check(causal, operands, next(spoiled(operands)))
check(full, operands := drawn(np, np.float32, 1, 1400, 5, (1, 1, 3)))
assert_takes_huge_values(full, jit(full), operands)
""")


@pytest.mark.extended
def test_the_emulated_kernel_is_clean_under_the_sanitizers():
    names = ("libasan.so", "libstdc++.so")
    preloaded = [subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip() for name in names]
    script = """
support.emulator.generated.Emulator.flags += ['-fsanitize=address', '--param=asan-stack=0']
support.emulator.generated.Emulator.flags += ['-fno-sanitize-address-use-after-scope']
operands = drawn(np, np.float32, 400, 260, 4, (1, 1, 1))
check(window, operands, next(spoiled(operands)))
check(full, drawn(np, np.float64, 3, 70, 130, (1, 1, 2)))
assert_conforms("emulated", [x for x in attention_cases(["bfloat16"]) if "(mask)-bfloat16-3x45" in x.name])
"""
    emulated(script, LD_PRELOAD=" ".join(preloaded), ASAN_OPTIONS="detect_leaks=0")


@pytest.mark.extended
@pytest.mark.parametrize(("architecture", "dtype"), [("75", dace.float16), ("75", dace.float32), ("80", dace.float64)])
def test_the_kernel_compiles_for_older_gpus(hopper, architecture, dtype):
    with (
        change_default(attention, "CUDA"),
        dace.config.set_temporary("compiler", "cuda", "cuda_arch", value=architecture),
    ):
        sdfg, _ = jit(causal).graph_of_call(*on_gpu(dtype, 4096, 4096, 128, (16, 2, 3)))
        sdfg.expand_library_nodes()
        assert used_environments(sdfg) == {"NVRTC"}
        assert any(".cubin" in file.clean_code for file in sdfg.generate_code())


@pytest.mark.parametrize(
    ("operands", "name", "reason"),
    [
        ((dace.float16, 2048, 2048), "cuDNN", "quickest"),
        ((dace.float16, M, N), "cuDNN", "our own kernel for few rows"),
        ((dace.float16, 1, 65536), "cuDNN", "quickest"),
        ((dace.float16, 1, N), "CUDA", "few rows"),
        ((dace.float16, 128, 65536), "CUDA", "few rows"),
        ((dace.float32, 2048, 2048), "CUDA", "any type"),
        ((dace.float16, 16384, 16384, 512), "CUDA", "any type"),
        ((dace.float16, 512, 512, 512), None, None),
        ((dace.float32, 4, 4, 8, (10**5, 2, 1)), None, None),
    ],
)
def test_what_auto_chooses(with_cudnn, operands, name, reason):
    rows = [row for row in explain(full, *on_gpu(*operands)) if row.node == "Attention"]
    assert [(row.implementation, reason in row.reason) for row in rows] == [(name, True)] * bool(name)


def kernels_of(cupy, call):
    """The text of the CUDA graph that captures the call, and the graph."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        call()
        graph = stream.end_capture()
    return graph.debug_dot_str(1), graph


@pytest.mark.gpu
@pytest.mark.parametrize("function", [full, causal, added, window])
@pytest.mark.parametrize(("name", "dtype"), [("cuDNN", dace.float16), ("CUDA", dace.float32)])
def test_special_values_reach_what_they_reach_in_numpy(cupy, name, dtype, function):
    with change_default(attention, name, strict=True):
        assert name in [row.implementation for row in explain(function, *on_gpu(dtype, M, N))]
        compiled = for_any_lengths(function, dtype)
        for sizes in ((130, 1100), (500, 200)):
            assert_attends(function, compiled, drawn(cupy, dtype.type, *sizes))
        for sizes in ((1, 3000), (200, 200), (700, 700)):
            for each in (operands := drawn(cupy, dtype.type, *sizes), *spoiled(operands)):
                assert_attends(function, compiled, each)
            attention_scores.assert_takes_huge_values(function, compiled, operands)


@pytest.mark.gpu
def test_a_captured_call_of_cudnn_is_repaired_when_it_is_replayed(cupy):
    @jit
    def attend(q, k, v, out):
        out[:] = attention_scores.causal(q, k, v)

    def replayed(**given):
        for name, x in given.items():
            operands[name][...] = x
        graph.launch(cupy.cuda.Stream.null)
        return out

    first = drawn(cupy, np.float16, 700, 700)
    operands, out = {name: x.copy() for name, x in first.items()}, cupy.empty_like(first["q"])
    attend(**operands, out=out)
    text, graph = kernels_of(cupy, lambda: attend(**operands, out=out))
    assert "cudnn" in text
    assert_attends(causal, replayed, next(spoiled(first)))
    assert_attends(causal, replayed, first)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_length_of_65536_stores_no_scores(cupy, dtype):
    operands, compiled = drawn(cupy, dtype, 65536, 65536, heads=(1, 2, 1)), jit(causal)
    assert [row.node for row in explain(causal, **operands)] == ["Attention"]
    last_rows = operands | {"q": operands["q"][..., -1:, :]}
    assert_attends(full, lambda **_: compiled(**operands)[..., -1:, :], last_rows)
