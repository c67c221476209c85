"""Memory and speed of a distributed product on single-threaded ranks of this machine.

Run it without mpiexec: it starts the ranks itself. `--runs 0` measures only memory.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

MOST_MEMORY, LEAST_SPEEDUP = 1.5, 1.6


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(options):
    """Measure the product's memory and time. Each rank runs this, and rank 0 prints the result as JSON.

    The memory baseline is taken after a tiny product, which loads the program and the libraries.
    """
    import numpy as np

    from libnodes import distributed

    def entry(i, j):
        return (i + 3 * j) % 7 - 3

    def operand(size, letter):
        blocks = {"block": options.block} if options.block else {}
        matrix = distributed.from_function(grid, entry, (size, size), **blocks)
        return matrix.T if letter == "T" else matrix

    grid = distributed.Grid()
    operand(2, "N") @ operand(2, "N")
    Path("/proc/self/clear_refs").write_text("5")  # Forget the peak so far.
    baseline = resident("VmRSS")
    a, b = (operand(options.size, letter) for letter in options.transposes)
    c = a @ b
    extra, share = resident("VmHWM") - baseline, sum(matrix.local.nbytes for matrix in (a, b, c))

    seconds = []
    for _ in range(options.runs):
        grid.comm.Barrier()
        start = time.perf_counter()
        distributed.gemm(a, b, c)
        seconds.append(max(grid.comm.allgather(time.perf_counter() - start)))

    left, right = (entry if letter == "N" else lambda i, j: entry(j, i) for letter in options.transposes)
    (rows, columns), inner = c.indices, np.arange(options.size)
    expected = left(*np.ix_(rows[::97], inner)) @ right(*np.ix_(inner, columns[::89]))
    np.testing.assert_array_equal(c.local[::97, ::89], expected)
    _, extra, share = max(grid.comm.allgather((extra / share if share else 0, extra, share)))
    if grid.rank == 0:
        print(json.dumps({"grid": grid.shape, "extra": extra, "share": share, "seconds": seconds}))


def launch(ranks):
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
    if mpiexec is None:
        sys.exit("mpiexec was not found")
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "mpi4py", __file__, "--as-rank", *sys.argv[1:]]
    return json.loads(subprocess.check_output(command, env=os.environ | one_thread).splitlines()[-1])


def report(options):
    print(f"float64, {options.size} cubed, {options.transposes}; memory is that of the rank with the highest ratio\n")
    print("| Ranks | Grid | Share, MiB | Peak above baseline, MiB | Ratio | Median seconds | Speed-up |")
    print("|---" * 7 + "|")
    medians = {}
    for ranks in options.ranks:
        found, speed = launch(ranks), ["", ""]
        if found["seconds"]:
            medians[ranks] = statistics.median(found["seconds"])
            speed = [f"{medians[ranks]:.3f}", f"{medians[1] / medians[ranks]:.2f}" if 1 in medians else ""]
        extra, share = (found[name] / 2**20 for name in ("extra", "share"))
        grid = " x ".join(map(str, found["grid"]))
        print(
            f"| {ranks} | {grid} | {share:.0f} | {extra:.0f} | {extra / share:.2f} | {' | '.join(speed)} |", flush=True
        )
    print(f"\nTargets: a ratio of at most {MOST_MEMORY}; a speed-up of at least {LEAST_SPEEDUP} on 2 ranks.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--block", type=int)
    parser.add_argument("--runs", type=int, default=5, help="timed products, after the first")
    parser.add_argument("--transposes", choices=["NN", "TN", "NT", "TT"], default="NN")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    (measure if options.as_rank else report)(options)
