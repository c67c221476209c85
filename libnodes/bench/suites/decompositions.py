"""The suite of decompositions. A row is named FUNCTION:COUNTxROWSxCOLUMNS. No result depends on a factor's signs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import linalg
from ..results import Counts
from .primitives import copy_of
from .rows import Row, Suite
from .solvers import linalg_peers

_ROWS = ["eigh:30000x3x3", "eigh:3000x12x12", "eigh:100x40x40", "eigh:1x600x600", "svd:10000x3x3", "svd:1000x50x8"]
_ROWS += ["svd:1x800x400", "qr:2000x8x4", "qr:1x800x400", "det:200000x3x3", "det:20000x8x8", "det:100x64x64"]


def _eigh(xp: Any, a: Any) -> Any:
    return abs(xp.linalg.eigh(a)[1])


def _svd(xp: Any, a: Any) -> Any:
    return abs(xp.linalg.svd(a, full_matrices=False)[0])


def _qr(xp: Any, a: Any) -> Any:
    return abs(xp.linalg.qr(a)[0])


def _det(xp: Any, a: Any) -> Any:
    return xp.linalg.det(a)


_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {"eigh": _eigh, "svd": _svd, "qr": _qr, "det": _det}


def _decompose(row: str, device: str, dtype: np.dtype) -> Row:
    name, _, sizes = row.partition(":")
    function, (count, rows, columns) = _FUNCTIONS[name], map(int, sizes.split("x"))

    def inputs(rng: np.random.Generator) -> list[np.ndarray]:
        a = rng.standard_normal((count, rows, columns))
        return [(a + a.mT if name == "eigh" else a).astype(dtype)]

    def ours(a: Any) -> Any:
        return function(np, a)

    def peer(xp: Any, a: Any, out: Any = None) -> Any:
        return function(xp, a)

    written = count * (1 if name == "det" else rows * min(rows, columns)) * dtype.itemsize
    counts = Counts(count, count * rows * columns * dtype.itemsize, written)
    return Row(inputs, peer, ours, linalg_peers(peer), copy_of(counts.bytes), counts, tolerance=1e-6, synchronises=True)


_OTHERS = rf"({'|'.join(_FUNCTIONS)}):[1-9]\d*(x[1-9]\d*){{2}}"
SUITES = [Suite("decompose", linalg, "a copy", _ROWS, _decompose, ["float64"], other_rows=_OTHERS)]
