"""The suites of `libnodes.blas`. The expressions and sizes in the JSON files, all row-major, come from:

tccg       The default set of Springer and Bientinesi's tensor contraction benchmark (HPAC/tccg, arXiv:1607.00145),
           sized for a largest tensor near 32 MiB.
bert       The forward and backward einsums of a BERT-large encoder layer (Ivanov et al., spcl/substation,
           arXiv:2007.00072).
deepbench  GEMM shapes from baidu-research/DeepBench (Apache-2.0).
networks   The documentation and tests of opt_einsum (MIT), and NumPy's benchmarks; most sizes are ours.
"""

from __future__ import annotations

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import dace
import numpy as np

from ... import blas
from ...measure.timers import Run
from ...runtime.jit import jit
from ...sdfg import cpp
from .einsums import einsum_row
from .rows import Row, Suite

_N = dace.symbol("N", dace.int64)
_M_N_K = r"[1-9]\d*x[1-9]\d*x[1-9]\d*"
# The size of a row's three arrays, which is several times that of a usual cache.
_SMALL_BYTES = {"cpu": 96 << 20, "gpu": 384 << 20}
_SMALL = [*(f"{n}x{n}x{n}" for n in (2, 3, 4, 6, 8, 11, 16)), "2x7x3", "5x3x9", "4x16x8", "13x6x2"]


def stored_rows(name: str) -> dict[str, Any]:
    return {row["name"]: row for row in json.loads(Path(__file__).with_name(f"{name}.json").read_text())}


def _stored(name: str, yardstick: str, dtype: str, gpu_dtype: str | None = None) -> Suite:
    rows = stored_rows(name)

    def make(row: str, device: str, dtype: np.dtype) -> Row:
        return einsum_row(rows[row]["subscripts"], rows[row]["sizes"], device, dtype)

    return Suite(name, blas, yardstick, list(rows), make, [dtype], [gpu_dtype or dtype])


def _gemm(row: str, device: str, dtype: np.dtype) -> Row:
    return einsum_row("mk,kn->mn", dict(zip("mnk", map(int, row.split("x")))), device, dtype)


def _small(row: str, device: str, dtype: np.dtype) -> Row:
    m, n, k = map(int, row.split("x"))
    count = max(1, _SMALL_BYTES[device] // ((m * k + k * n + m * n) * dtype.itemsize))
    made = einsum_row("bmk,bkn->bmn", {"b": count, "m": m, "n": n, "k": k}, device, dtype)
    return dataclasses.replace(made, yardstick=_equal_add)


def _equal_add(xp: Any, *arrays: Any) -> Run:
    """The yardstick: an addition that moves as many bytes as the row does.

    On the host it is compiled with OpenMP, since NumPy uses one core.
    """
    a, b, out = (xp.ones(sum(array.size for array in arrays) // 3, arrays[0].dtype) for _ in range(3))
    return functools.partial(_threaded_add(a.dtype) if xp is np else xp.add, a, b, out)


@functools.cache
def _threaded_add(dtype: np.dtype) -> Any:
    def add(a: Any, b: Any, out: Any) -> None:
        for i in dace.map[0:_N]:
            out[i] = a[i] + b[i]

    add.__annotations__ = dict.fromkeys(("a", "b", "out"), cpp.typeclass(dtype)[_N])
    return jit(add)


SUITES = [
    Suite("gemm", blas, "an equal GEMM", ["2048x2048x2048"], _gemm, ["float32", "float64"], other_rows=_M_N_K),
    _stored("tccg", "an equal GEMM", "float64"),
    _stored("bert", "an equal GEMM", "float32", "float16"),
    _stored("deepbench", "an equal GEMM", "float32"),
    _stored("networks", "opt_einsum", "float64"),
    Suite("small", blas, "an elementwise add", _SMALL, _small, ["float32", "float64"], other_rows=_M_N_K),
]
