"""The suite of histograms, unique values, partitions and quantiles. A row's name is `function:shape:number`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import primitives
from ..results import Counts
from .primitives import copy_of
from .rows import Row, Suite

#: Each call takes an array module, real values, integer labels below n, and the row's number n. That is the number of
#: bins, labels or percentiles, or the rank of a partition, or the axis of a median.
#: A partition gives only the element of that rank, since the order of the others is unspecified.
_CALLS: dict[str, Callable[[Any, Any, Any, int], Any]] = {
    "bincount": lambda xp, a, labels, n: xp.bincount(labels),
    "weighted": lambda xp, a, labels, n: xp.bincount(labels, a),
    "histogram": lambda xp, a, labels, n: xp.histogram(a, n)[0],
    "uneven": lambda xp, a, labels, n: xp.histogram(a, xp.linspace(0, 1, n + 1) ** 2)[0],
    "unique": lambda xp, a, labels, n: xp.unique(labels, return_counts=True)[1],
    "partition": lambda xp, a, labels, n: xp.partition(a, n)[:, n].copy(),
    "argpartition": lambda xp, a, labels, n: xp.argpartition(a, n)[:, n].copy(),
    "median": lambda xp, a, labels, n: xp.median(a, n),
    "percentile": lambda xp, a, labels, n: xp.percentile(a, xp.linspace(5, 95, n), 1),
}
_COUNTS = ("bincount", "histogram", "uneven", "unique", "argpartition")
_ROWS = [f"{name}:4194304:{bins}" for name in ("bincount", "weighted") for bins in (4, 1000, 4194304)]
_ROWS += [f"{name}:4194304:{bins}" for name in ("histogram", "uneven", "unique") for bins in (10, 100000)]
_LINES = ["1x4194304:2097152", "4096x1000:500", "131072x9:4"]
_ROWS += [f"{name}:{lines}" for name in ("partition", "argpartition") for lines in _LINES]
_ROWS += ["median:1x4194304:1", "median:4096x1000:1", "median:9x131072:0", "percentile:1x4194304:5"]


def _row(row: str, device: str, dtype: np.dtype) -> Row:
    name, extents, detail = row.split(":")
    call, shape, number = _CALLS[name], tuple(map(int, extents.split("x"))), int(detail)
    size = math.prod(shape)

    def inputs(rng: np.random.Generator) -> list[np.ndarray]:
        return [rng.random(shape).astype(dtype), rng.integers(0, max(number, 1), shape)]

    def ours(a: Any, labels: Any) -> Any:
        return call(np, a, labels, number)

    def peer(xp: Any, a: Any, labels: Any, out: Any = None) -> Any:
        return call(xp, a, labels, number)

    counts, kept = Counts(size, size * dtype.itemsize), np.dtype(np.int64) if name in _COUNTS else dtype
    peers = dict.fromkeys(("NumPy", "CuPy"), peer)
    return Row(inputs, peer, ours, peers, copy_of(counts.bytes_read), counts, kept, synchronises=True)


_PATTERN = rf"({'|'.join(_CALLS)}):[1-9]\d*(x[1-9]\d*)?:\d+"
SUITES = [Suite("counting", primitives, "a copy", _ROWS, _row, ["float64"], other_rows=_PATTERN)]
