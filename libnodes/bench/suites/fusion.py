"""The suite of programs whose time is decided by what is fused. JAX and torch.compile run the same source."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import fusion
from ..results import Counts
from .rows import Row, Suite


def softmax(x: Any) -> Any:
    raised = np.exp(x - np.max(x, axis=1, keepdims=True))
    return raised / np.sum(raised, axis=1, keepdims=True)


def batch_norm(x: Any, scale: Any) -> Any:
    return scale * (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + 1e-3)


def cosines(x: Any, y: Any) -> Any:
    return np.sum(x * y, axis=1) / np.sqrt(np.sum(x * x, axis=1) * np.sum(y * y, axis=1))


def closest(x: Any, y: Any) -> Any:
    return np.sqrt(np.sum(np.square(x[:, None] - y), axis=2).min(axis=1))


def kernel_sums(x: Any, y: Any, weights: Any) -> Any:
    return np.exp(-np.sum(np.square(x[:, None] - y), axis=2)) @ weights


def forces(x: Any) -> Any:
    gaps = x - x[:, None]
    return np.sum(gaps * (np.sum(gaps * gaps, axis=2, keepdims=True) + 0.1) ** -1.5, axis=1)


def min_plus(a: Any, b: Any) -> Any:
    return np.min(a[:, :, None] + b, axis=1)


def blur(image: Any) -> Any:
    rows = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:]
    return (rows[:-2] + 2 * rows[1:-1] + rows[2:]) / 16


def polar(x: Any, y: Any) -> Any:
    return np.hypot(x, y) * np.cos(3 * np.arctan2(y, x))


_ROWS: dict[str, tuple[Callable[..., Any], Sequence[tuple[int, ...]]]] = {
    "softmax": (softmax, [(4096, 2048)]),
    "softmax_short": (softmax, [(400_000, 10)]),
    "softmax_few": (softmax, [(4, 2_000_000)]),
    "batch_norm": (batch_norm, [(32768, 256), (256,)]),
    "cosines": (cosines, [(32768, 256)] * 2),
    "closest": (closest, [(8192, 16), (128, 16)]),
    "kernel_sums": (kernel_sums, [(3000, 3), (3000, 3), (3000,)]),
    "forces": (forces, [(2048, 3)]),
    "min_plus": (min_plus, [(384, 384)] * 2),
    "blur": (blur, [(4096, 2048)]),
    "polar": (polar, [(2**22,)] * 2),
}


def _row(name: str, device: str, dtype: np.dtype) -> Row:
    program, shapes = _ROWS[name]

    def on(xp: Any, *inputs: Any) -> Any:
        return types.FunctionType(program.__code__, globals() | {"np": xp})(*inputs)

    return Row(
        inputs=lambda rng: [np.asarray(rng.standard_normal(shape), dtype) for shape in shapes],
        reference=on,
        ours=program,
        peers={"JAX": lambda jnp, *arrays: on(jnp, *arrays[:-1]), "torch.compile": program},
        yardstick=lambda xp, *arrays: functools.partial(on, xp, *arrays[:-1]),
        counts=Counts(),
        tolerance=1e-9 if dtype == np.float64 else 1e-3,
    )


SUITES = [Suite("fusion", fusion, "the same source on NumPy or CuPy", list(_ROWS), _row, ["float32"])]
