"""The suite of `libnodes.linalg`. A row is named COUNTxORDER, or COUNTxORDERxCOLUMNS for several right-hand sides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import linalg
from ..results import Counts
from .primitives import copy_of
from .rows import Row, Suite

_ROWS = ["100000x3", "100000x6", "100000x6x6", "50000x8", "10000x16", "2000x32", "200x64", "20x256", "1x1024"]


def linalg_peers(peer: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    """The peers for `peer(xp, *arrays)`, a call of `xp.linalg`. Its result may be column-major, so each converts it."""
    return {
        **dict.fromkeys(("NumPy", "CuPy"), lambda xp, *arrays: xp.ascontiguousarray(peer(xp, *arrays))),
        "PyTorch": lambda *arguments: peer(*arguments).contiguous(),
        "JAX": peer,
    }


def _solve(row: str, device: str, dtype: np.dtype) -> Row:
    count, order, columns, *_ = *map(int, row.split("x")), 1

    def inputs(rng: np.random.Generator) -> list[np.ndarray]:
        """Well conditioned matrices, each of which needs different row exchanges."""
        a = rng.random((count, order, order)) + order * np.eye(order)
        shuffled = np.take_along_axis(a, rng.random((count, order, 1)).argsort(1), 1)
        return [shuffled.astype(dtype), rng.random((count, order, columns)).astype(dtype)]

    def ours(a: Any, b: Any) -> Any:
        return np.linalg.solve(a, b)

    def peer(xp: Any, a: Any, b: Any, out: Any = None) -> Any:
        return xp.linalg.solve(a, b)

    written, flops = count * order * columns * dtype.itemsize, count * (2 * order**3 // 3 + 2 * order**2 * columns)
    counts = Counts(count, count * order**2 * dtype.itemsize + written, written, flops)
    return Row(inputs, peer, ours, linalg_peers(peer), copy_of(counts.bytes), counts, synchronises=True)


SUITES = [
    Suite("solve", linalg, "a copy", _ROWS, _solve, ["float32", "float64"], other_rows=r"[1-9]\d*(x[1-9]\d*){1,2}")
]
