"""The suite of whole programs, against the same source on NumPy or CuPy."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import blas
from ..results import Counts
from . import workloads
from .rows import Row, Suite

Noise = Callable[..., np.ndarray]  # It gives normally distributed numbers of a shape.


def _transformer(noise: Noise, batch: int, tokens: int) -> Sequence[np.ndarray]:
    shapes = [(256, 8, 32)] * 3 + [(8, 32, 256), (256, 1024), (1024,), (1024, 256), (256,)]
    return [noise(batch, tokens, 256), *(noise(*shape) / 16 for shape in shapes)]


def _dmrg(noise: Noise, n: int) -> Sequence[np.ndarray]:
    return [noise(*shape) + 1j * noise(*shape) for shape in ((n, 5, n), (5, 5, 2, 2), (n, 5, n), (n, 2, n))]


def _probabilities(noise: Noise, batch: int) -> Sequence[np.ndarray]:
    """Probabilities whose sums are exact, so that the length of a selection does not depend on the order of adding."""
    weights = np.exp(2 * noise(batch, 32000))
    return [np.floor(weights / weights.sum(axis=-1, keepdims=True) * 2**22) / 2**22]


def _definite(root: np.ndarray) -> np.ndarray:
    return np.asarray(root @ root.mT / root.shape[-1] + np.eye(root.shape[-1], dtype=root.dtype))


def _kalman(noise: Noise, n: int) -> Sequence[np.ndarray]:
    return [noise(n, 6), _definite(noise(n, 6, 6)), noise(n, 3), noise(3, 6), _definite(noise(3, 3))]


def _system(noise: Noise, n: int) -> Sequence[np.ndarray]:
    """A symmetric matrix whose eigenvalues lie between 1 and 5, and a vector."""
    half = noise(n, n)
    return [(half + half.T) / (2 * n) ** 0.5 + 3 * np.eye(n, dtype=half.dtype), noise(n)]


#: How to make the inputs, with the sizes for the host and those that fill an H100.
_INPUTS: dict[str, tuple[Callable[..., Sequence[np.ndarray]], Sequence[int], Sequence[int]]] = {
    "transformer_block": (_transformer, (4, 128), (16, 1024)),
    "ao2mo": (lambda noise, n: [noise(n, n, n, n), noise(n, n)], (32,), (72,)),
    "mp2": (lambda noise, o, v: [noise(o, v, o, v), -1 - abs(noise(o)), 1 + abs(noise(v))], (12, 60), (32, 180)),
    "ccd_term": (lambda noise, o, v: [noise(o, o, v, v) for _ in range(3)], (10, 40), (24, 128)),
    "dmrg_heff": (_dmrg, (96,), (1024,)),
    "sem_laplace": (lambda noise, n: [noise(n, 8, 8, 8), noise(8, 8), noise(n, 8, 8, 8)], (20_000,), (36_000,)),
    **dict.fromkeys(("topp_cumsum", "topp_extract", "topp"), (_probabilities, (20,), (1024,))),
    "kalman": (_kalman, (10_000,), (500_000,)),
    **dict.fromkeys(("cg", "power_iteration"), (_system, (1000,), (6000,))),
}


def _row(name: str, device: str, dtype: np.dtype) -> Row:
    program, (make, on_host, on_gpu) = getattr(workloads, name), _INPUTS[name]
    sizes = on_host if device == "cpu" else on_gpu

    def on(xp: Any, *inputs: Any) -> Any:
        return types.FunctionType(program.__code__, {**vars(workloads), "np": xp})(*inputs)

    return Row(
        inputs=lambda rng: make(lambda *shape: np.asarray(rng.standard_normal(shape), dtype), *sizes),
        reference=on,
        ours=program,
        peers={},
        yardstick=lambda xp, *arrays: functools.partial(on, xp, *arrays[:-1]),
        counts=Counts(),
        tolerance=1e-9 if dtype == np.float64 else 1e-3,
        synchronises=True,
    )


SUITES = [Suite("programs", blas, "the same source on NumPy or CuPy", list(_INPUTS), _row, ["float32", "float64"])]
