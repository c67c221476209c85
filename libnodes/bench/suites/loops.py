"""The suite of loops as users write them. Numba compiles the same source."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import elementwise
from ..results import Counts
from .rows import Row, Suite


def back_substitution(u: Any, b: Any) -> Any:
    n, x = len(b), np.zeros_like(b)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - np.dot(u[i, i + 1 :], x[i + 1 :])) / (u[i, i] + n)
    return x


def elimination(a: Any) -> Any:
    n, rest = len(a), a.copy()
    for pivot in range(n):
        for row in range(pivot + 1, n):
            rest[row, pivot + 1 :] -= rest[row, pivot] / (rest[pivot, pivot] + n) * rest[pivot, pivot + 1 :]
    return rest


def lower_distances(x: Any) -> Any:
    found = np.zeros((len(x), len(x)), x.dtype)
    for i in range(len(x)):
        for j in range(i):
            gap = x[i] - x[j]
            found[i, j] = np.sqrt(np.sum(gap * gap))
    return found


def smoothing(signals: Any) -> Any:
    smooth = signals.copy()
    for t in range(1, signals.shape[1]):
        smooth[:, t] = 0.9 * smooth[:, t - 1] + 0.1 * signals[:, t]
    return smooth


def oscillators(start: Any) -> Any:
    x, v = start.copy(), np.zeros_like(start)
    for _ in range(200):
        v -= 0.01 * (x + x * x * x)
        x += 0.01 * v
    return x


def relaxation(start: Any) -> Any:
    old, new = start.copy(), start.copy()
    for _ in range(40):
        for i in range(1, old.shape[0] - 1):
            for j in range(1, old.shape[1] - 1):
                new[i, j] = (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]) / 4
        old, new = new, old
    return old


def scalar_product(a: Any, b: Any) -> Any:
    c = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(len(a)):
            for k in range(len(a)):
                c[i, j] += a[i, k] * b[k, j]
    return c


def template_scores(image: Any, template: Any) -> Any:
    side = len(template)
    scores = np.empty((len(image) - side, len(image) - side), image.dtype)
    for i in range(len(scores)):
        for j in range(len(scores)):
            scores[i, j] = np.abs(image[i : i + side, j : j + side] - template).sum()
    return scores


_ROWS: dict[str, tuple[Callable[..., Any], Sequence[tuple[int, ...]]]] = {
    "back_substitution": (back_substitution, [(1000, 1000), (1000,)]),
    "elimination": (elimination, [(300, 300)]),
    "lower_distances": (lower_distances, [(400, 32)]),
    "smoothing": (smoothing, [(2000, 1000)]),
    "oscillators": (oscillators, [(200_000,)]),
    "relaxation": (relaxation, [(130, 130)]),
    "scalar_product": (scalar_product, [(100, 100)] * 2),
    "template_scores": (template_scores, [(264, 264), (8, 8)]),
}


def _row(name: str, device: str, dtype: np.dtype) -> Row:
    program, shapes = _ROWS[name]

    def on_the_host(*inputs: Any) -> Callable[[], Any]:
        """Run the source with NumPy, even for a GPU's row. CuPy would launch a kernel for each number."""
        return functools.partial(program, *(x.get() if device == "gpu" else x for x in inputs))

    return Row(
        inputs=lambda rng: [np.asarray(rng.standard_normal(shape), dtype) for shape in shapes],
        reference=lambda xp, *inputs: xp.asarray(on_the_host(*inputs)()),
        ours=program,
        peers={"Numba": program},
        yardstick=lambda xp, *arrays: on_the_host(*arrays[:-1]),
        counts=Counts(),
        tolerance=1e-9 if dtype == np.float64 else 1e-3,
    )


SUITES = [Suite("loops", elementwise, "the same source on NumPy, on the host", list(_ROWS), _row, ["float64"])]
