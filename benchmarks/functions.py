"""Times elementwise functions under `jit`, in NumPy and in PyTorch, in nanoseconds for each element.

OMP_NUM_THREADS=1 python benchmarks/functions.py
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special
import torch

import libnodes

SIZE = 16_384
FUNCTIONS = {
    "exp": (np.exp, torch.exp),
    "log": (np.log, torch.log),
    "tanh": (np.tanh, torch.tanh),
    "erf": (scipy.special.erf, torch.erf),
    "sin": (np.sin, torch.sin),
    "arctan2": (np.arctan2, torch.atan2),
    "power": (np.power, torch.pow),
    "remainder": (np.remainder, torch.remainder),
}


def nanoseconds(call: Callable[[], Any]) -> float:
    def once() -> float:
        start = time.process_time()
        for _ in range(20):
            call()
        return (time.process_time() - start) / 20

    return min(once() for _ in range(10)) / SIZE * 1e9


def times(ufunc: np.ufunc, peer: Callable[..., Any], dtype: type) -> list[float]:
    def unary(out: np.ndarray, x: np.ndarray) -> None:
        out[...] = ufunc(x)

    def binary(out: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        out[...] = ufunc(x, y)

    ours = libnodes.jit(unary) if ufunc.nin == 1 else libnodes.jit(binary)
    arrays = [np.random.default_rng(seed).uniform(0.1, 4, SIZE).astype(dtype) for seed in range(1 + ufunc.nin)]
    out, *tensors = map(torch.from_numpy, arrays)
    calls = [functools.partial(ours, *arrays), functools.partial(ufunc, *arrays[1:], out=arrays[0])]
    return [nanoseconds(call) for call in (*calls, functools.partial(peer, *tensors, out=out))]


if __name__ == "__main__":
    print("| Function | float32 | NumPy | PyTorch | float64 | NumPy | PyTorch |\n|---|---|---|---|---|---|---|")
    for name, pair in FUNCTIONS.items():
        cells = [f"{x:.1f}" for dtype in (np.float32, np.float64) for x in times(*pair, dtype)]
        print(f"| `{name}` | {' | '.join(cells)} |")
