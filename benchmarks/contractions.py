"""Check and time a suite of contractions against a peer, side by side.

    python benchmarks/contractions.py tccg --implementation OpenBLAS

Each row is a plain `dace.program`. On the host the peer is `np.einsum(optimize=True, out=)` (for networks,
opt_einsum) and the time is the least wall-clock time of a call. On a GPU the peer is `torch.einsum(...).contiguous()`
and the time is the median, with the cache flushed, from the start of a call's first kernel to the end of its last.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
import tempfile
import time
from pathlib import Path

import dace
import numpy as np
import opt_einsum
from dace.codegen.compiler import load_precompiled_sdfg

from libnodes import blas, change_default, explain
from libnodes.testing import assert_used_environment

#: The type of each suite on the host, and on a GPU.
SUITES = {
    "gemm": ("float64", "float64"),
    "tccg": ("float64", "float64"),
    "bert": ("float32", "float16"),
    "deepbench": ("float32", "float32"),
    "networks": ("float64", "float64"),
}
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3}


def load(suite):
    return json.loads(Path(__file__).with_name(f"{suite}.json").read_text())


def shapes(row):
    """Of the operands, and then of the result."""
    return [tuple(row["sizes"][label] for label in term) for term in row["subscripts"].replace("->", ",").split(",")]


def parse(row, dtype, on_gpu, folder):
    """The row's program as an SDFG. DaCe reads a function's source, so that is written to a file."""
    *inputs, output = shapes(row)
    names = [f"x{position}" for position in range(len(inputs))]
    source = f"def row({', '.join(names)}, out):\n    np.einsum({row['subscripts']!r}, {', '.join(names)}, out=out)\n"
    path = Path(folder, "row.py")
    path.write_text(source)
    scope = {"np": np, "__name__": "contraction"}
    exec(compile(source, path, "exec"), scope)
    storage = dace.StorageType.GPU_Global if on_gpu else dace.StorageType.Default
    arrays = [dace.data.Array(getattr(dace, dtype), shape or (1,), storage=storage) for shape in (*inputs, output)]
    return dace.program(scope["row"]).to_sdfg(*arrays)


def build(row, dtype, implementation, on_gpu, folder):
    Path(folder).mkdir()
    with change_default(blas, implementation, strict=True):
        sdfg = parse(row, dtype, on_gpu, folder)
        (plan,) = explain(sdfg)
        sdfg.expand_library_nodes()
    assert_used_environment(sdfg, plan.implementation)
    sdfg.build_folder = folder
    sdfg.compile(return_program_handle=False)
    return plan


def bind(folder, arrays):
    """A call with its arguments converted once, which leaves out the time that DaCe spends on them in Python."""
    program = load_precompiled_sdfg(folder)
    arguments = program.construct_arguments(*arrays)
    return lambda: program.fast_call(*arguments, do_gpu_check=True)


def on_host(row, dtype, folder, repeats):
    rng = np.random.default_rng(0)
    *inputs, shape = shapes(row)
    operands = [rng.random(shape, dtype) for shape in inputs]
    got, expected = (np.full(shape or (1,), np.nan, dtype) for _ in range(2))
    calls = (
        bind(folder, [*operands, got]),
        (lambda: np.einsum(row["subscripts"], *operands, optimize=True, out=expected))
        if len(operands) == 2
        else (lambda: np.copyto(expected, opt_einsum.contract(row["subscripts"], *operands))),
    )
    times = [[], []]
    for turn in range(2 * repeats):
        time.sleep(0.15 * (repeats > 1))  # Until the threads of the last call stop spinning.
        for _ in range(1 + (repeats > 1)):
            start = time.perf_counter()
            calls[turn % 2]()
            times[turn % 2].append(time.perf_counter() - start)
    return np.linalg.norm(got - expected) / np.linalg.norm(expected), *map(min, times)


def on_gpu(row, dtype, folder, repeats):
    import torch

    *inputs, shape = shapes(row)
    draw = torch.randn if dtype == "float16" else torch.rand  # Sums of positive numbers would overflow.
    operands = [draw(shape, dtype=getattr(torch, dtype), device="cuda") for shape in inputs]
    got = torch.full(shape or (1,), torch.nan, dtype=getattr(torch, dtype), device="cuda")
    expected = opt_einsum.contract(row["subscripts"], *(operand.double() for operand in operands))
    calls = (bind(folder, [*operands, got]), lambda: torch.einsum(row["subscripts"], *operands).contiguous())
    torch.cuda.synchronize()
    calls[0]()
    error = float((got.double() - expected).norm() / expected.norm())
    return error, *(gpu_seconds(call, repeats) for call in calls)


def gpu_seconds(call, repeats):
    import torch

    flush = torch.empty(200 << 20, dtype=torch.uint8, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(repeats + 2):
            flush.bitwise_not_()
            torch.cuda.synchronize()
            call()
            torch.cuda.synchronize()
    calls = []
    events = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    for event in sorted(events, key=lambda event: event.time_range.start):
        if "bitwise_not" in event.name:
            calls.append([])
        elif calls:
            calls[-1].append(event.time_range)
    return statistics.median(kernels[-1].end - kernels[0].start for kernels in calls[2:]) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", choices=SUITES)
    parser.add_argument("--implementation", default="auto")
    parser.add_argument("--repeats", type=int, default=5, help="1 only checks the results")
    parser.add_argument("--rows", default="", help="only the rows whose names hold this text")
    parser.add_argument("--steps", action="store_true", help="print each row's plan")
    options = parser.parse_args()
    name = blas.resolve(options.implementation)
    gpu = name != "auto" and blas.expansions()[name].memory == "gpu"
    wrong = 0
    for suite in options.suites:
        rows, dtype, ratios = [row for row in load(suite) if options.rows in row["name"]], SUITES[suite][gpu], []
        with tempfile.TemporaryDirectory() as scratch:
            jobs = [(row, dtype, name, gpu, f"{scratch}/{number}") for number, row in enumerate(rows)]
            with multiprocessing.get_context("spawn").Pool() as pool:
                plans = pool.starmap(build, jobs)
            print(
                f"{suite + ', ' + dtype:34}{name + ' ms':>13}{'peer ms':>10}{'ratio':>7}{'error':>9}{'scratch MB':>12}"
            )
            for row, job, plan in zip(rows, jobs, plans):
                error, ours, theirs = (on_gpu if gpu else on_host)(row, dtype, job[-1], options.repeats)
                is_right = error <= TOLERANCES[dtype]
                wrong += not is_right
                ratios.append(ours / theirs)
                figures = f"{ours * 1e3:13.3f}{theirs * 1e3:10.3f}{ratios[-1]:7.2f}{error:9.0e}"
                print(f"{row['name']:34}{figures}{plan.scratch_bytes / 1e6:12.1f}{'' if is_right else '  WRONG'}")
                for step in plan.steps if options.steps else ():
                    print(f"    {step}")
        print(f"{suite}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}\n", flush=True)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
