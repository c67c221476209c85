"""Many threads at once neither crash OpenBLAS nor abort when memory runs out."""

from pathlib import Path

import dace
import numpy as np
import pytest
from support.processes import bytes_in_use, run_python

from libnodes import blas, change_default, jit

gpu = pytest.mark.gpu
LONG = dace.symbol("LONG", dace.int64)


def run_script(text, **variables):
    Path("script.py").write_text(text)
    return run_python("script.py", **variables)


CROWD = """
import concurrent.futures, threading
import dace, numpy as np, threadpoolctl
from libnodes import blas, change_default, jit, linalg

@jit
def solve(a, b):
    return np.linalg.solve(a, b)

@jit
def multiply(a, b):
    return a @ b

@dace.program
def in_map(a: dace.float64[512, 300, 300], out: dace.float64[512, 300, 300]):
    for i in dace.map[0:512]:
        out[i] = a[i] @ a[i]

def in_thread(_):
    threadpoolctl.threadpool_limits(1, "openmp")
    start.wait()
    return multiply(c, c)[0, 0] == 700

blas.default_implementation = linalg.default_implementation = "OpenBLAS"
threadpoolctl.threadpool_limits(1, "blas")
a, b = np.random.rand(8192, 60, 60) + 60 * np.eye(60), np.ones((8192, 60, 100))
assert np.allclose(a[-1] @ solve(a, b)[-1], 1)
a = np.ones((8192, 32, 32), complex)
assert (multiply(a, a) == 32).all()
a, out = np.ones((512, 300, 300)), np.zeros((512, 300, 300))
in_map(a, out)
assert (out == 300).all()
c, start = np.ones((700, 700)), threading.Barrier(200)
multiply(c, c)
with concurrent.futures.ThreadPoolExecutor(200) as pool:
    assert all(pool.map(in_thread, range(200)))
"""


@pytest.mark.extended
def test_more_threads_than_openblas_has_buffers():
    assert "BLAS" not in run_script(CROWD, OMP_NUM_THREADS="256")


@pytest.mark.parametrize("wrap", [jit, dace.program])
def test_no_memory_for_a_temporary_in_a_parallel_map(wrap):
    @wrap
    def program(a: dace.float64[8], out: dace.float64[8]):
        for i in dace.map[0:8]:
            small = np.zeros((5 << 20,))
            small[i] = a[i]
            large = np.zeros((LONG,))
            large[0] = small @ small
            out[i] = large @ large + small[i]
        out[0] = -1

    a, out = np.arange(8.0), np.zeros(8)
    with change_default(blas, "OpenBLAS"):
        call = program if wrap is jit else program.to_sdfg().compile()
        call(a=a, out=out, LONG=2)
        before, out[:] = bytes_in_use(np), 0
        with pytest.raises(MemoryError, match="parallel map"):
            call(a=a, out=out, LONG=1 << 50)
        assert out[0] == 0 and bytes_in_use(np) - before < 5 << 20
        call(a=a, out=out, LONG=2)
    assert out[1:].tolist() == (a**4 + a)[1:].tolist()


@gpu
@pytest.mark.parametrize("is_jitted", [True, False])
def test_no_memory_on_the_gpu_in_a_parallel_map(is_jitted, cupy):
    on_gpu, sdfg = dace.StorageType.GPU_Global, dace.SDFG("gpu_temporaries")
    sdfg.add_array("a", (8, 4), dace.float64, on_gpu)
    sdfg.add_array("out", (8,), dace.float64, on_gpu)
    sdfg.add_array("t", (LONG,), dace.float64, on_gpu, transient=True)
    sdfg.arg_names, state = ["a", "out"], sdfg.add_state()
    entry, exit_ = state.add_map("rows", {"i": "0:8"}, dace.ScheduleType.CPU_Multicore)
    temporary, node = state.add_access("t"), blas.Einsum("sum", "i->", inputs={"_a": None}, outputs={"_c": None})
    state.add_memlet_path(state.add_read("a"), entry, temporary, memlet=dace.Memlet("a[i, 0:4]", other_subset="0:4"))
    state.add_edge(temporary, None, node, "_a", dace.Memlet("t[0:4]"))
    state.add_memlet_path(node, exit_, state.add_write("out"), src_conn="_c", memlet=dace.Memlet("out[i]"))
    node.implementation, node.schedule = "CUDA", dace.ScheduleType.GPU_Device
    call, a, out = jit(sdfg) if is_jitted else sdfg.compile(), cupy.ones((8, 4)), cupy.zeros(8)
    with pytest.raises(MemoryError):
        call(a=a, out=out, LONG=1 << 40)
    call(a=a, out=out, LONG=4)
    assert (out == 4).all()
