"""The suite of whole programs, against the same source on NumPy or CuPy."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import blas
from ..bench.results import Counts
from . import workloads
from .rows import Row, Suite

Noise = Callable[..., np.ndarray]  # Normal numbers of a shape.


def _transformer(noise: Noise) -> Sequence[np.ndarray]:
    shapes = [(256, 8, 32)] * 3 + [(8, 32, 256), (256, 1024), (1024,), (1024, 256), (256,)]
    return [noise(4, 128, 256), *(noise(*shape) / 16 for shape in shapes)]


def _dmrg(noise: Noise) -> Sequence[np.ndarray]:
    return [noise(*shape) + 1j * noise(*shape) for shape in ((96, 5, 96), (5, 5, 2, 2), (96, 5, 96), (96, 2, 96))]


def _probabilities(noise: Noise) -> Sequence[np.ndarray]:
    weights = np.exp(2 * noise(20, 32000))
    return [weights / weights.sum(axis=-1, keepdims=True)]


def _definite(root: np.ndarray) -> np.ndarray:
    return np.asarray(root @ root.mT / root.shape[-1] + np.eye(root.shape[-1], dtype=root.dtype))


def _kalman(noise: Noise) -> Sequence[np.ndarray]:
    return [noise(10_000, 6), _definite(noise(10_000, 6, 6)), noise(10_000, 3), noise(3, 6), _definite(noise(3, 3))]


_INPUTS: dict[str, Callable[[Noise], Sequence[np.ndarray]]] = {
    "transformer_block": _transformer,
    "ao2mo": lambda noise: [noise(32, 32, 32, 32), noise(32, 32)],
    "mp2": lambda noise: [noise(12, 60, 12, 60), -1 - abs(noise(12)), 1 + abs(noise(60))],
    "ccd_term": lambda noise: [noise(10, 10, 40, 40) for _ in range(3)],
    "dmrg_heff": _dmrg,
    "sem_laplace": lambda noise: [noise(20_000, 8, 8, 8), noise(8, 8), noise(20_000, 8, 8, 8)],
    **dict.fromkeys(("topp_cumsum", "topp_extract", "topp"), _probabilities),
    "kalman": _kalman,
    **dict.fromkeys(("cg", "power_iteration"), lambda noise: [_definite(noise(1000, 1000)), noise(1000)]),
}


def _row(name: str, device: str, dtype: np.dtype) -> Row:
    program = getattr(workloads, name)

    def on(xp: Any, *inputs: Any) -> Any:
        return types.FunctionType(program.__code__, {**vars(workloads), "np": xp})(*inputs)

    return Row(
        inputs=lambda rng: _INPUTS[name](lambda *shape: rng.standard_normal(shape).astype(dtype)),
        reference=on,
        ours=program,
        peers={},
        yardstick=lambda xp, *arrays: functools.partial(on, xp, *arrays[:-1]),
        counts=Counts(),
        tolerance=1e-9 if dtype == np.float64 else 1e-3,
        synchronises=True,
    )


SUITES = [Suite("programs", blas, "the same source on NumPy or CuPy", list(_INPUTS), _row, ["float32", "float64"])]
