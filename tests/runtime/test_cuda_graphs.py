"""A captured call keeps alive all that its graph uses."""

import gc
import weakref

import dace
import numpy as np
import pytest
from support.functions import add_one_into, product

from libnodes import change_default, jit, linalg

gpu = pytest.mark.gpu


def captured(cupy, call):
    """The CUDA graph of a call that has run once, and its stream."""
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
def test_a_graph_keeps_the_state_and_the_hosts_values_and_then_releases_them(cupy):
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
    for _ in range(200):  # The driver releases them on its own thread.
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
def test_a_captured_complex_determinant_is_right_for_extreme_matrices(cupy):
    """Outside a capture the host waits to learn whether the matrix is too extreme for cuSOLVER."""
    a, out = cupy.eye(40, dtype=complex), cupy.zeros(1, complex)

    @jit
    def determinant(a, out):
        out[0] = np.linalg.det(a)

    with change_default(linalg, "cuSOLVER", strict=True):
        graph, stream = captured(cupy, lambda: determinant(a, out))
    with stream:
        a[0, 0], a[1, 1] = 1e250j, 2e-250
        graph.launch(stream)
        np.testing.assert_allclose(out.get(), 2j, atol=1e-12)


@gpu
def test_a_sparse_product_refuses_a_capture_and_works_afterwards(cupy):
    import cupyx.scipy.sparse

    a, x = cupyx.scipy.sparse.identity(50, format="csr"), cupy.arange(50.0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        product(a, x)
        stream.begin_capture()
        with pytest.raises(RuntimeError, match="no CUDA graph can capture it"):
            product(a, x)
        stream.end_capture()
        assert (product(a, x) == x).all()
