"""Time `jit` functions under NVIDIA's nvbench, on its stream, and beside it with libnodes' own timer.

pip install "cuda-bench[cu13]" cupy-cuda13x
python samples/nvbench_jit.py
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from libnodes import jit
from libnodes.bench import DeviceTimer

try:
    import cupy

    cupy.cuda.runtime.getDeviceCount()
except (ImportError, RuntimeError) as error:
    print(f"A GPU with CuPy was not found: {error}", file=sys.stderr)
    sys.exit(3)
try:
    import cuda.bench as nvbench
except ImportError:
    print('nvbench was not found: pip install "cuda-bench[cu13]"', file=sys.stderr)
    sys.exit(3)


@jit
def product(a, b, out):
    np.einsum("ik,kj->ij", a, b, out=out)


@jit
def batch(a, b, out):
    np.einsum("bik,bkj->bij", a, b, out=out)


@jit
def contraction(a, b, out):
    np.einsum("kia,jk->aji", a, b, out=out)


#: The function, the shapes of its operands, and how CuPy does the same.
KERNELS = {
    "product": (product, (2048, 2048), (2048, 2048), "ik,kj->ij"),
    "batch": (batch, (100_000, 8, 8), (100_000, 8, 8), "bik,bkj->bij"),
    "contraction": (contraction, (160, 160, 160), (160, 160), "kia,jk->aji"),
}
our_seconds = {}


def kernel(state):
    name = state.get_string("Kernel")
    function, *shapes, subscripts = KERNELS[name]
    with cupy.cuda.Stream.from_external(state.get_stream()) as stream:
        a, b = (cupy.random.rand(*shape) for shape in shapes)
        expected = cupy.einsum(subscripts, a, b)
        out = cupy.full(expected.shape, np.nan)

        def run():
            function(a, b, out)  # On CuPy's current stream, which is now nvbench's.

        run()  # Compile now, and not while nvbench blocks the stream.
        assert cupy.allclose(out, expected)
        state.exec(lambda launch: run(), batched=False)

        timer, samples = DeviceTimer(stream), []
        for _ in range(300):
            timer.flush()
            samples.append(timer.time(run))
        our_seconds[name] = statistics.median(samples)


def main():
    nvbench.register(kernel).add_string_axis("Kernel", list(KERNELS))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "nvbench.json")
        nvbench.run_all_benchmarks([sys.argv[0], "--devices", "0", "--timeout", "3", "--json", str(path)])
        states = json.loads(path.read_text())["benchmarks"][0]["states"]
    if failed := KERNELS.keys() - our_seconds.keys():
        sys.exit(f"{', '.join(sorted(failed))} did not run")
    for state in states:
        name = state["axis_values"][0]["value"]
        (median,) = (summary for summary in state["summaries"] if summary["tag"] == "nv/cold/time/gpu/median")
        theirs, ours = float(median["data"][0]["value"]), our_seconds[name]
        print(f"{name:12} nvbench {theirs * 1e6:8.1f} us, libnodes {ours * 1e6:8.1f} us, ratio {ours / theirs:.3f}")


if __name__ == "__main__":
    main()
