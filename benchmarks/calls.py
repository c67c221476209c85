"""Measures the overheads of `jit`: a call, a start from the cache, a build, and memory over many calls.

python benchmarks/calls.py [--gpu]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import dace
import dace.libraries.blas
import numpy as np

from libnodes import blas, change_default, jit


def multiply(a, b, out):
    out[:] = a @ b


def with_temporaries(a, b):
    return np.einsum("ik,kj->ji", a[::-1], b) @ (b + 1)


def microseconds(calls, wait):
    """The median host time of each call, over alternating rounds that are short enough not to fill a GPU's queue."""
    times = [[] for _ in calls]
    for _ in range(100):
        for call, found in zip(calls, times):
            wait()
            start = time.perf_counter()
            for _ in range(200):
                call()
            found.append((time.perf_counter() - start) / 200 * 1e6)
    return [statistics.median(found) for found in times]


def call_time(xp, wait):
    function, (a, b, out) = jit(multiply), (xp.ones((8, 8)) for _ in range(3))
    function(a, b, out)
    calls = (lambda: function(a, b, out), lambda: function(a, b, out=out), lambda: xp.matmul(a, b, out=out))
    ours, by_keyword, theirs = microseconds(calls, wait)
    print(f"8x8 call: {ours:.2f} us, by keyword {by_keyword:.2f} us; {xp.__name__}.matmul {theirs:.2f} us")


def memory(xp, wait):
    """Print how much memory grows over many calls. The first, shorter round only warms up."""

    def used():
        wait()
        with open("/proc/self/statm") as status:
            resident = int(status.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return np.array([resident, 0 if xp is np else -xp.cuda.runtime.memGetInfo()[0]])

    function, a = jit(with_temporaries), xp.ones((32, 32))
    for count in (2_000, 100_000):
        before = used()
        for _ in range(count):
            function(a, a)
    print("growth over 100,000 calls: {:,} bytes on the host, {:,} on the GPU".format(*(used() - before)))


def first_result(xp, wait, who, size):
    """Time the first call in this process, after its imports. At the larger size `auto` picks a BLAS."""
    a, out = xp.ones((size, size)), xp.ones((size, size))
    wait()
    start = time.perf_counter()
    (jit(multiply) if who == "jit" else multiply)(a, a, out)
    wait()
    print(f"{time.perf_counter() - start:.3f}")
    assert out[-1, -1] == size


def host_builds():
    """Time the builds of new functions. On an empty cache the first ones also build the shared kernels and headers."""
    seconds = []
    for rows in range(100, 107):
        start = time.perf_counter()
        jit(lambda x: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True))(np.ones((rows, 100)))
        seconds.append(time.perf_counter() - start)
    print(f"a new softmax, from an empty cache on: {', '.join(f'{value:.2f}' for value in seconds)} s")


def gpu_builds(xp):
    """Build three programs that only call cuBLAS in each of three ways. The first also fills DaCe's caches."""
    seconds = {"jit": [], "dace.program under libnodes": [], "DaCe's own nodes": []}
    for size in (9, 10, 11):
        arrays = [xp.ones((size, size)) for _ in range(3)]
        ways = (
            (jit, change_default(blas, "cuBLAS")),
            (dace.program, change_default(blas, "cuBLAS")),
            (dace.program, dace.library.change_default(dace.libraries.blas, "cuBLAS")),
        )
        for found, (wrap, default) in zip(seconds.values(), ways):
            with (
                tempfile.TemporaryDirectory() as folder,
                dace.config.set_temporary("default_build_folder", value=folder),
            ):
                start = time.perf_counter()
                with default:
                    wrap(multiply)(*arrays)
                found.append(time.perf_counter() - start)
    for name, found in seconds.items():
        print(f"a new cuBLAS program, {name}: {', '.join(f'{value:.1f}' for value in found)} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--host-builds", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--first-result", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    xp = __import__("cupy") if options.gpu else np
    wait = xp.cuda.Device().synchronize if options.gpu else lambda: None
    if options.first_result:
        first_result(xp, wait, options.first_result[0], int(options.first_result[1]))
        return
    if options.host_builds:
        host_builds()
        return
    call_time(xp, wait)
    for who, size in (("jit", 8), ("jit", 512), (xp.__name__, 512)):
        command = [sys.executable, *sys.argv, "--first-result", who, str(size)]
        starts = [subprocess.check_output(command, text=True).strip() for _ in range(3)]
        print(f"first result of a process, {who}, {size} x {size}: {starts[0]} s, and later {', '.join(starts[1:])} s")
    memory(xp, wait)
    if options.gpu:
        with warnings.catch_warnings(action="ignore"):
            gpu_builds(xp)
        return
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call(
            [sys.executable, *sys.argv, "--host-builds"], env=os.environ | {"LIBNODES_CACHE_DIR": folder}
        )


if __name__ == "__main__":
    main()
