"""The suite of `libnodes.fft`. A row is named FUNCTION_COUNTxLENGTH, with more lengths for more axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ... import fft
from ..results import Counts
from .primitives import copy_of
from .rows import Row, Suite

_ROWS = [
    *("rfft_8000x512", "irfft_8000x512", "fft_1000x1000", "fft_1000x1009", "rfft_1000x999", "fft_64x16384"),
    *("fft_1x1024", "fft_1x1048576", "rfft_1x1000000", "fft_1x100003"),
    *("fft_10000x8x8", "rfft_4x512x512", "irfft_4x512x512", "fft_1x2048x2048", "fft_1x64x64x64"),
]


def _transform(row: str, device: str, dtype: np.dtype) -> Row:
    """The row of a transform. `dtype` is the type of the real parts."""
    kind, _, sizes = row.partition("_")
    shape = tuple(map(int, sizes.split("x")))
    lengths, axes, half = shape[1:], tuple(range(1, len(shape))), (*shape[:-1], shape[-1] // 2 + 1)
    function, complex_type = getattr(np.fft, f"{kind}n"), np.result_type(dtype, 1j)

    def inputs(rng: np.random.Generator) -> list[np.ndarray]:
        """For `irfft` the input is the spectrum of a real signal, since the peers differ on any other."""
        signal = rng.normal(size=shape)
        if kind == "rfft":
            return [signal.astype(dtype)]
        return [(np.fft.rfftn(signal, axes=axes) if kind == "irfft" else signal * (1 + 2j)).astype(complex_type)]

    def ours(x: Any) -> Any:
        return function(x, lengths, axes)

    def peer(xp: Any, x: Any, out: Any = None) -> Any:
        return getattr(xp.fft, f"{kind}n")(x, lengths, axes)

    points, is_real = math.prod(shape), kind in ("rfft", "irfft")
    real_bytes, complex_bytes = points * dtype.itemsize, math.prod(half if is_real else shape) * complex_type.itemsize
    read, written = (real_bytes if kind == side else complex_bytes for side in ("rfft", "irfft"))
    counts = Counts(points, read, written, round(5 * points * math.log2(math.prod(lengths)) / (1 + is_real)))
    peers = dict.fromkeys(("NumPy", "CuPy", "PyTorch", "JAX"), peer)
    return Row(inputs, peer, ours, peers, copy_of(counts.bytes), counts, dtype if kind == "irfft" else complex_type)


SUITES = [
    Suite(
        "fft", fft, "a copy", _ROWS, _transform, ["float32", "float64"], other_rows=r"i?r?fft_[1-9]\d*(x[1-9]\d*){1,3}"
    )
]
