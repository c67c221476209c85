"""The suite of matrix products in bfloat16 and int8: large, skinny, matrix-vector and batched."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ... import blas
from ...measure.timers import Run
from .einsums import einsum_row
from .rows import Row, Suite

# A row is [BATCHx]MxNxK, then N or T for each operand: whether it is stored transposed.
_ANY_ROW = r"(?:[1-9]\d*x){2,3}[1-9]\d*_[NT]{2}"
_ROWS = [
    *("2048x2048x2048_NN", "2048x2048x2048_TN", "1024x1024x1024_NT", "512x4096x4096_NT", "256x256x256_NT"),
    *("64x4096x4096_NN", "16x4096x4096_NT", "4096x64x4096_NN", "4x4096x4096_NT", "1x4096x4096_NT", "1x4096x4096_NN"),
    *("96x512x512x64_NT", "96x512x64x512_NN", "64x1x1024x64_NT", "2000x32x32x32_NN"),
]


def _row(name: str, device: str, dtype: np.dtype) -> Row:
    sides, left, right = name[:-3], name[-2], name[-1]
    sizes = dict(zip("knmb", map(int, reversed(sides.split("x")))))
    batch = "b" * ("b" in sizes)
    subscripts = f"{batch}{'mk' if left == 'N' else 'km'},{batch}{'kn' if right == 'N' else 'nk'}->{batch}mn"
    row = einsum_row(subscripts, sizes, device, dtype)

    def reference(xp: Any, a: Any, b: Any) -> Any:  # NumPy multiplies integers too slowly for these sizes.
        a, b = (x.astype(float).swapaxes(-1, -2) if op == "T" else x.astype(float) for x, op in ((a, left), (b, right)))
        return (a @ b).astype(np.int64).astype(dtype) if dtype.kind in "iu" else a @ b

    def in_float32(xp: Any, *arrays: Any) -> Run:
        return row.yardstick(xp, *(xp.ones(array.shape, np.float32) for array in arrays))

    return dataclasses.replace(row, reference=reference, yardstick=in_float32)


SUITES = [Suite("narrow", blas, "an equal GEMM in float32", _ROWS, _row, ["bfloat16"], ["float16"], _ANY_ROW)]
