"""Beside PyTorch, JAX, CuPy and OpenBLAS, nothing is corrupted and nothing crashes."""

import collections
import dataclasses
import gc
import os
import subprocess
import sys
import warnings
import weakref
from pathlib import Path

import dace
import numpy as np
import pytest
from graphs import N

from libnodes import blas, jit
from libnodes.build import toolchain
from libnodes.runtime.binary import States
from libnodes.sdfg import process

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
gpu = pytest.mark.gpu


@jit
def product(a, b):
    return a @ b


@jit
def scale(x):
    x *= 10


@jit
def add_one_into(x, out):
    out[:] = x + 1


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def device(request):
    return request.param


def run_python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


# PyTorch


def test_autograd_notices_a_write_and_only_a_write(torch, device):
    w, x, out = torch.ones(3, requires_grad=True, device=device), *torch.ones(2, 3, device=device).unbind()
    x = x.clone()
    for _ in range(3):  # Later calls take quicker paths.
        loss = (w * x).sum()
        add_one_into(x, out)
        loss.backward(retain_graph=True)
        scale(x.detach())
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
    assert x.tolist() == [1000] * 3


def test_a_write_counts_when_the_call_then_fails(torch):
    @jit
    def fails(x, at):
        x[0] = 5
        x[at] = 1

    x = torch.zeros(3)
    with pytest.raises(IndexError):
        fails(x, torch.tensor([7]))
    assert x._version > 0


def test_a_global_tensor(torch):
    total = torch.zeros(3, dtype=torch.float64)

    @jit
    def accumulate(x):
        total[:] = total + x

    accumulate(np.ones(3))
    assert total.tolist() == [1] * 3 and total._version > 0
    total.requires_grad_()
    with pytest.raises(TypeError, match="gradient"):
        accumulate(np.ones(3))


@pytest.mark.filterwarnings("ignore")
def test_what_pytorch_would_have_to_follow_is_refused(torch):
    x, forward = torch.ones(2, 2), torch.autograd.forward_ad

    def square(x):
        return product(x, x).sum()

    square(x)
    with forward.dual_level():
        assert square(x) == 8
        with pytest.raises(TypeError, match="dual tensor"):
            square(forward.make_dual(x, x))
    for transform in (torch.func.grad, torch.func.jacfwd, torch.func.functionalize, torch.vmap):
        with pytest.raises(TypeError, match=r"torch\.func"):
            transform(square)(x)
    with pytest.raises(NotImplementedError, match=r"torch\.jit\.trace"):
        torch.jit.trace(square, x)
    with pytest.raises(NotImplementedError, match="make_fx"):
        torch.fx.experimental.proxy_tensor.make_fx(square)(x)
    with pytest.raises(TypeError, match="FakeTensor"):
        square(torch._subclasses.FakeTensorMode().from_tensor(x))
    for odd, fault in ((x.to_sparse(), "sparse"), (x.to("meta"), "meta"), (x.to(torch.float8_e5m2), "float8")):
        with pytest.raises(TypeError, match=fault):
            square(odd)


@pytest.mark.filterwarnings("ignore")
def test_under_torch_compile(torch):
    def step(x):
        y = x + 1
        scale(y)
        return product(y, y) - 1

    compiled = torch.compile(step, backend="eager")
    for value in (0.0, 1.0):
        assert compiled(torch.full((2, 2), value))[0, 0] == 200 * (value + 1) ** 2 - 1


def test_an_inference_tensor_is_written_only_in_inference_mode(torch):
    with torch.inference_mode():
        x = torch.ones(3)
        scale(x)
    with pytest.raises(ValueError, match="inference tensor"):
        scale(x)
    assert product(x, x) == 300


def test_views_of_one_tensor_overlap(torch, device):
    x = torch.zeros(1 << 20, device=device)
    add_one_into(x[:-1], x[1:])
    assert x[0] == 0 and (x[1:] == 1).all()
    assert product(x[:0], x[:0]) == 0


def test_results_in_containers_become_tensors(torch):
    pair, record = collections.namedtuple("pair", "a b"), dataclasses.make_dataclass("record", ["a"], frozen=True)
    found = jit(lambda x: {"x": [pair(x + 1, "text"), record(x.sum())]})(torch.ones(2))
    first, second = found["x"]
    assert torch.is_tensor(first.a) and first.b == "text" and torch.is_tensor(second.a)


# DLPack


def test_a_tensor_is_written_whatever_its_dlpack(torch, monkeypatch):
    export = torch.Tensor.__dlpack__
    monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda self, stream=None: export(self, stream=stream))
    scale(x := torch.ones(3))
    assert x.tolist() == [10] * 3


class Versioned:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Versioned):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def test_an_unversioned_array_is_written_only_if_its_interface_allows_it(xp):
    name = "__array_interface__" if xp is np else "__cuda_array_interface__"
    x = Unversioned(xp.ones(6)[::2])
    assert product(x, x) == 3
    with pytest.raises(ValueError, match="read-only"):
        scale(x)
    interface = getattr(x.array, name)
    setattr(x, name, {**interface, "data": (interface["data"][0], True)})
    with pytest.raises(ValueError, match="read-only"):
        scale(x)
    setattr(x, name, interface)
    scale(x)
    scale(Versioned(x.array))
    assert x.array.tolist() == [100] * 3


def test_a_numpy_that_makes_all_of_dlpack_read_only(monkeypatch):
    convert = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda x: np.broadcast_to(convert(x), x.array.shape))
    scale(x := Versioned(np.ones(3)))
    x.array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        scale(x)
    assert x.array.tolist() == [10] * 3


def test_an_array_of_jax_is_not_written(device):
    jax = pytest.importorskip("jax")
    x = jax.device_put(np.ones(1024, np.float32), jax.devices(device)[0])
    with pytest.raises(ValueError, match="x is read-only"):
        scale(x)
    assert float(product(x, x)) == 1024


# CUDA graphs


def captured(cupy, call):
    """The graph of a call that has run once, and the stream."""
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        call()
        stream.begin_capture()
        call()
        return stream.end_capture(), stream


def assert_replay_is_harmless(cupy, graph, stream):
    gc.collect()
    with stream:
        bystanders = [cupy.full((512, 512), 7.0) for _ in range(8)]
        graph.launch(stream)
        assert all((bystander == 7).all() for bystander in bystanders)


@gpu
def test_a_graph_keeps_copies_results_and_arguments(cupy):
    x, out = cupy.ones((512, 1024))[:, ::2], cupy.zeros((512, 1024))[:, ::2]

    def calls():
        add_one_into(x, out)
        product(x, x)
        add_one_into(x, cupy.empty((512, 512)))

    graph, stream = captured(cupy, calls)
    with stream:
        x += 1
    assert_replay_is_harmless(cupy, graph, stream)
    assert (out == 3).all()


@gpu
def test_a_graph_keeps_the_state_and_the_hosts_values_and_then_lets_go(cupy):
    def sdfg():
        made, on_gpu = dace.SDFG("uploads"), dace.StorageType.GPU_Global
        made.add_array("out", (1,), dace.float64, on_gpu)
        made.add_scalar("value", dace.float64)
        made.add_array("kept", (2,), dace.float64, on_gpu, transient=True, lifetime=dace.AllocationLifetime.Persistent)
        made.arg_names, state = ["out", "value"], made.add_state()
        kept = state.add_access("kept")
        state.add_nedge(state.add_read("value"), kept, dace.Memlet("kept[0]"))
        state.add_nedge(kept, state.add_write("out"), dace.Memlet("kept[0]"))
        return made

    functions, out = [jit(sdfg())], cupy.zeros(1)
    graph, stream = captured(cupy, lambda: functions[0](out, 3.0))
    functions.pop()(out, 4.0)
    cupy.cuda.Device().synchronize()
    assert_replay_is_harmless(cupy, graph, stream)
    assert out[0] == 3
    alive = weakref.ref(out)
    out = graph = None
    for _ in range(200):  # The driver lets go on a thread of its own.
        cupy.cuda.Device().synchronize()
        gc.collect()
        if alive() is None:
            break
    assert alive() is None


@gpu
def test_a_function_that_is_dropped_during_a_capture_does_not_spoil_it(cupy):
    a = cupy.ones((512, 512))
    functions = [jit(product.f), jit(product.f)]
    for function in functions:
        function(a, a)
    del function
    graph, stream = captured(cupy, lambda: (functions.pop(), gc.collect(), product(a, a)))
    assert_replay_is_harmless(cupy, graph, stream)


@gpu
@pytest.mark.parametrize("is_first", [False, True])
def test_pytorch_captures_results_copies_and_scratch(torch, is_first):
    @jit
    def layer(x, w, b):
        return np.tanh(x) @ w + b, np.cumsum(x), (x * x).sum()

    x, w, b = torch.rand(512, 1024, device="cuda")[:, ::2], torch.rand(512, 512, device="cuda"), torch.ones(512).cuda()
    layer(x, w, b)
    layer, graph = jit(layer.f) if is_first else layer, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = layer(x, w, b)
    del layer
    gc.collect()
    for _ in range(2):
        x += 1
        graph.replay()
        for ours, theirs in zip(found, (x.tanh() @ w + b, x.flatten().cumsum(0), (x * x).sum())):
            torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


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


# The GPU's memory


@gpu
def test_a_thousand_states_share_a_pool(cupy):
    """A pool for each would use up the address space."""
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
    """It fills the GPU, so it must have that to itself."""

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
        torch.cuda.empty_cache()  # It has the last result, and CuPy would not ask it.


def test_two_gpus_on_a_stand_in(tmp_path):
    """No machine of ours has two, so the runtime and CuPy are stand-ins. The binaries are real."""
    if toolchain.gpu_backend() != "cuda" or not (nvcc := toolchain.nvcc()):
        pytest.skip("needs nvcc")
    folder, library = Path(__file__).with_name("two_gpus"), tmp_path / "runtime.so"
    options = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", "--no-device-link"]
    subprocess.run([nvcc, *options, folder / "runtime.cpp", "-o", library], check=True)
    run_python(folder / "calls.py", library, DACE_compiler_cuda_cuda_arch="80")
