"""Measures a device's peak memory bandwidth and peak flop rate."""

from __future__ import annotations

import contextlib
import functools
import importlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from . import hardware
from .sampling import Stopping
from .sweep import Candidate, sweep
from .timers import DeviceTimer, HostTimer, Run, Timer

_STOPPING = Stopping(timeout=0.5)
_GEMM_SIZES = {"cpu": (512, 1024, 1536), "gpu": (2048, 4096, 8192)}
_GEMM_TYPES = {"cpu": "fdFD", "gpu": "efdFD"}  # NumPy's letters for the types that BLAS has.
_COPIED_BYTES = 256 << 20  # The least size of a copy, which must not fit in a cache.
_COPY = """
extern "C" __global__ void copy_words(const int4* __restrict__ from, int4* __restrict__ to, long long count) {
  const long long step = (long long)gridDim.x * blockDim.x;
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) to[i] = from[i];
}
"""


@functools.cache
def bandwidth(device: str) -> float:
    """The bytes per second that the quickest copy reads and writes."""
    return sweep(_gpu_copies() if device == "gpu" else _host_copies(), _timer(device), stopping=_STOPPING).winner.rate


@functools.cache
def flop_rate(device: str, dtype: np.dtype) -> float | None:
    """The flops per second of the quickest square GEMM, or None if BLAS has no GEMM for the type."""
    if dtype.char not in _GEMM_TYPES[device]:
        return None
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    flops = 8 if dtype.kind == "c" else 2
    gemms = [Candidate(f"{n} cubed", functools.partial(_gemm, xp, n, dtype), flops * n**3) for n in _GEMM_SIZES[device]]
    return sweep(gemms, _timer(device), stopping=_STOPPING).winner.rate


def _timer(device: str) -> Timer:
    return DeviceTimer() if device == "gpu" else HostTimer()


def _gemm(xp: Any, size: int, dtype: np.dtype) -> Run:
    # Constant data draws less power, and would let the clock run higher than real work does.
    a = xp.asarray((np.random.default_rng(0).random((size, size), np.float32) - 0.5).astype(dtype))
    return functools.partial(xp.matmul, a, a.copy(), out=xp.empty_like(a))


def _host_copies() -> list[Candidate]:
    size, cores = max(_COPIED_BYTES, 2 * hardware.cache_bytes()), hardware.cores()
    counts = sorted({cores, *(1 << power for power in range(cores.bit_length()))})
    return [Candidate(f"{count} threads", functools.partial(_host_copy, size, count), 2 * size) for count in counts]


@contextlib.contextmanager
def _host_copy(size: int, threads: int) -> Iterator[Run]:
    with ThreadPoolExecutor(threads) as pool:
        sources = list(pool.map(lambda _: np.ones(size // threads, np.uint8), range(threads)))
        targets = [np.empty_like(source) for source in sources]
        yield lambda: list(pool.map(np.copyto, targets, sources))


def _gpu_copies() -> list[Candidate]:
    import cupy

    attributes = cupy.cuda.Device().attributes
    words = max(_COPIED_BYTES, 8 * attributes["L2CacheSize"]) // 16
    kernel = cupy.RawKernel(_COPY, "copy_words")

    def build(blocks: int, threads: int) -> Run:
        arguments = (cupy.ones(4 * words, np.int32), cupy.empty(4 * words, np.int32), np.int64(words))
        return functools.partial(kernel, (blocks,), (threads,), arguments)

    return [
        Candidate(f"{blocks} blocks of {threads}", functools.partial(build, blocks, threads), 2 * 16 * words)
        for threads in (128, 256, 512, 1024)
        for blocks in (*(n * attributes["MultiProcessorCount"] for n in (4, 16)), words // threads)
    ]
