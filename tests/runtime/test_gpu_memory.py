"""The GPU's memory is shared among programs, and with CuPy and PyTorch."""

import gc
import warnings

import dace
import numpy as np
import pytest
from support.graphs import N

from libnodes import blas, jit
from libnodes.runtime.binary import States
from libnodes.sdfg import process

gpu = pytest.mark.gpu


@gpu
def test_the_results_for_tensors_are_in_pytorchs_memory(torch, cupy):
    @jit
    def positive(x):
        return x[x > 0], x * 2

    x = torch.ones(1 << 20, device="cuda")
    positive(x)
    gc.collect()
    before, in_cupy = torch.cuda.memory_allocated(), cupy.get_default_memory_pool().used_bytes()
    with warnings.catch_warnings(action="error"), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        found = positive(x)
        assert torch.equal(found[0], x) and torch.equal(found[1], 2 * x)
    assert torch.cuda.memory_allocated() - before == 2 * x.nbytes
    assert cupy.get_default_memory_pool().used_bytes() == in_cupy
    assert positive(-x)[0].shape == (0,)


@gpu
def test_a_thousand_states_share_a_pool(cupy):
    """A pool for each state would exhaust the address space."""
    sdfg, on_gpu = dace.SDFG("many_states"), dace.StorageType.GPU_Global
    sdfg.add_array("a", (N,), dace.float64, on_gpu)
    sdfg.add_array("out", (1,), dace.float64, on_gpu)
    sdfg.arg_names, state = ["a", "out"], sdfg.add_state()
    node = blas.Einsum("sum", "i->", inputs={"_a": None}, outputs={"_c": None})
    state.add_edge(state.add_read("a"), None, node, "_a", sdfg.make_array_memlet("a"))
    state.add_edge(node, "_c", state.add_write("out"), None, sdfg.make_array_memlet("out"))
    node.implementation = "CUDA"
    function, a, out, held = jit(sdfg), cupy.ones(1 << 16), cupy.zeros(1), []
    earlier = [x for x in gc.get_objects() if type(x) is States]
    function(a, out)
    (states,) = (x for x in gc.get_objects() if type(x) is States and x not in earlier)
    for _ in range(1000):
        held.append(states.idle.pop())  # So the next call makes another.
        function(a, out)
    states.idle += held
    assert out[0] == a.size


@gpu
@pytest.mark.huge
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_memory_passes_between_us_and_another_library(library, cupy, torch):
    """This test fills the GPU, so it needs the GPU to itself."""

    @jit
    def greedy(x: dace.float64[N], out: dace.float64[1]):
        out[0] = np.cumsum(x)[-1]

    @jit
    def large(x: dace.float64[N]):
        return x + 1

    def theirs(count):
        return cupy.empty(count) if library == "cupy" else torch.empty(count, dtype=torch.float64, device="cuda")

    process.empty_caches()
    count = int(cupy.cuda.Device().mem_info[0] * 0.4) // 8
    x, out = cupy.ones(count), cupy.zeros(1)
    for _ in range(2):
        theirs(count)  # It stays in their cache.
        greedy(x, out)
        theirs(count)  # Nothing has waited for the GPU.
        assert float(large(x)[-1]) == 2
        assert float(large(torch.from_dlpack(x))[-1]) == 2 and out[0] == count
        torch.cuda.empty_cache()  # PyTorch caches the last result, and CuPy would not ask it to free that.
