"""Programs and the caller's GPU stream, also in a captured graph."""

import dace
import numpy as np
import pytest
from support.arrays import random
from support.oracle import assert_same

from libnodes import blas, change_default, jit

pytestmark = pytest.mark.gpu


@jit
def with_temporaries(a, b, out):
    out[:] = np.einsum("ik,kj->ji", a[::-1], b) @ (b + 1)


def _reference(a, b):
    return (a[::-1] @ b).T @ (b + 1)


@pytest.mark.parametrize("external", [False, True])
def test_it_is_ordered_on_the_callers_stream_and_does_not_wait(external):
    """The producer cannot finish until the host lets it, which the host does only after the call has returned."""
    import cupy
    import cupyx

    hold = cupy.RawKernel(
        'extern "C" __global__ void hold(volatile int* go) {'
        "  long long start = clock64(); while (!*go && clock64() - start < 20000000000LL); }",
        "hold",
    )
    go, owner = cupyx.zeros_pinned(1, np.int32), cupy.cuda.Stream(non_blocking=True)
    a, b, out = cupy.zeros((64, 64)), cupy.asarray(random(64, 64)), cupy.zeros((64, 64))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.ExternalStream(owner.ptr) if external else owner:
        for is_held in (False, True):  # The first round loads the kernels, which may wait.
            go[0] = not is_held
            hold((1,), (1,), (np.intp(go.ctypes.data),))
            a += b
            with_temporaries(a, b, out)
            is_busy = not owner.done
            go[0] = 1
            owner.synchronize()
    assert is_busy
    assert_same(out, _reference(2 * b.get(), b.get()))


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_plain_program_waits_for_the_work_that_writes_its_arguments(library):
    module, on_gpu = pytest.importorskip(library), dace.float64[8, 8] @ dace.StorageType.GPU_Global

    @dace.program
    def square(a: on_gpu, out: on_gpu):
        out[:] = a @ a

    with change_default(blas, "cuBLAS"):
        compiled = square.compile()
    options = {"dtype": module.float64} | ({"device": "cuda"} if library == "torch" else {})
    a, out, large = (module.ones((n, n), **options) for n in (8, 8, 4096))
    for value in (2, 3, 4):
        for _ in range(10):  # These keep the stream busy for many milliseconds.
            large @ large
        a[:] = value
        compiled(a=a, out=out)
        assert float(out[0, 0]) == 8 * value**2


def test_capture_in_a_cuda_graph():
    import cupy

    a, b, out = cupy.zeros((64, 64)), cupy.asarray(random(64, 64)), cupy.zeros((64, 64))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with_temporaries(a, b, out)
        stream.begin_capture()
        with_temporaries(a, b, out)
        graph = stream.end_capture()
        for step in (1, 2):
            a += b
            graph.launch(stream)
            stream.synchronize()
            assert_same(out, _reference(step * b.get(), b.get()))


def test_a_captured_graph_leaves_out_the_check_of_indices():
    import cupy

    @jit
    def gather(a, at, out):
        out[:] = a[at]

    a, at, out = cupy.arange(1.0, 9.0), cupy.array([7, -2, 0]), cupy.zeros(3)
    with pytest.raises(IndexError, match="out of bounds"):
        gather(a, at + 1, out)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        gather(a, at, out)
        graph = stream.end_capture()
        at += 1
        graph.launch(stream)
        stream.synchronize()
    assert out.tolist() == [0, 8, 2]
