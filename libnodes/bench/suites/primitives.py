"""The suites of `libnodes.primitives`. A row's name holds its shape, and then its axes or its density."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ... import primitives
from ...measure import hardware
from ...measure.timers import Run
from ...planning.traversal import REDUCERS, result_type
from ..results import Counts
from .rows import Row, Suite

_SHAPE = r"[1-9]\d*(x[1-9]\d*)*"
_SCANS = {"4096x4096": "01", "262144x64": "01", "64x262144": "01", "16777216": "0", "4099x4111": "01"}
_SCANS |= {"256x256x256": "012", "5600003x3": "01", "20x32000": "01"}
_SELECTIONS = ["1024x1024", "1024x8192", "8192x1024", "4096x4096", "8192x8192"]
_REDUCTIONS = ["sum:4096x4096:01", "sum:4096x4096:0", "sum:4096x4096:1", "sum:262144x64:0", "sum:262144x64:1"]
_REDUCTIONS += ["sum:5600003x3:0", "sum:5600003x3:1", "sum:256x256x256:02", "mean:256x256x256:1", "max:4096x4096:0"]
_REDUCTIONS += ["max:4096x4096:1", "min:16777216:0", "argmax:4096x4096:0", "argmax:4096x4096:1", "argmin:16777216:0"]
_REDUCTIONS += ["argmax:262144x64:1", "sum:20x32000:1"]
_LINES = ["4194304:0", "20x32000:1", "1024x4096:1", "4096x1000:1", "65536x64:1", "64x65536:0"]
_SORTS = [f"{function}:{lines}" for function in ("sort", "argsort") for lines in _LINES]
_PERMUTES = ["4096x4096:10", "4099x4111:10", "262144x64:10", "5600003x3:10", "3x5600003:10", "256x256x256:021"]
_PERMUTES += ["256x256x256:102", "256x256x256:210", "64x64x64x64:3120", "24x20x24x20x24x4:531420"]
_THREADED_BYTES = 4 << 20


def _numbers(shape: tuple[int, ...], dtype: np.dtype) -> Callable[[np.random.Generator], list[np.ndarray]]:
    return lambda rng: [(rng.integers(0, 100, shape) if dtype.kind in "biu" else rng.random(shape)).astype(dtype)]


def _parse(row: str) -> tuple[tuple[int, ...], str]:
    shape, detail = row.split(":")[-2:]
    return tuple(map(int, shape.split("x"))), detail


def copy_of(size: float) -> Callable[..., Run]:
    """A yardstick that reads and writes this many bytes in all; on the host, with every core."""

    def yardstick(xp: Any, *_: Any) -> Run:
        source, target = (xp.ones(int(size) // 2, np.uint8) for _ in range(2))
        if xp is not np or size < _THREADED_BYTES:
            return functools.partial(xp.copyto, target, source)
        pool = ThreadPoolExecutor(hardware.cores())
        parts = [np.array_split(array, hardware.cores()) for array in (target, source)]
        return lambda: list(pool.map(np.copyto, *parts))

    return yardstick


def _scan(row: str, device: str, dtype: np.dtype) -> Row:
    shape, detail = _parse(row)
    axis, kept, size = int(detail), result_type("sum", dtype), math.prod(shape)

    def ours(a: Any, out: Any) -> None:
        np.cumsum(a, axis, out=out)

    peers: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("NumPy", "CuPy"), lambda xp, a, out: xp.cumsum(a, axis, out=out)),
        "PyTorch": lambda torch, a, out: torch.cumsum(a, axis, out=out),
        "JAX": lambda jnp, a, _: jnp.cumsum(a, axis),
    }
    counts = Counts(size, size * dtype.itemsize, size * kept.itemsize)
    yardstick = copy_of(size * (dtype.itemsize + kept.itemsize))
    # NumPy's own sequential sums are no more accurate than this.
    tolerance = 1e-3 if dtype == np.float32 else None
    return Row(
        _numbers(shape, dtype), lambda xp, a: xp.cumsum(a, axis, float), ours, peers, yardstick, counts, kept, tolerance
    )


def _select(row: str, device: str, dtype: np.dtype) -> Row:
    shape, detail = _parse(row)
    size, density = math.prod(shape), float(detail)

    def ours(a: Any, mask: Any) -> Any:
        return a[mask]

    def inputs(rng: np.random.Generator) -> list[np.ndarray]:
        return [*_numbers(shape, dtype)(rng), rng.random(shape, np.float32) < density]

    peers: dict[str, Callable[..., Any]] = dict.fromkeys(("NumPy", "CuPy", "PyTorch"), lambda _, a, mask, out: a[mask])
    counts = Counts(size, size * (1 + dtype.itemsize), round(size * density) * dtype.itemsize)
    yardstick = copy_of(counts.bytes_read + counts.bytes_written)
    return Row(inputs, lambda _, a, mask: a[mask], ours, peers, yardstick, counts, synchronises=True)


def _reduce(row: str, device: str, dtype: np.dtype) -> Row:
    (shape, detail), name = _parse(row), row.partition(":")[0]
    axes: Any = int(detail) if len(detail) == 1 else tuple(map(int, detail))
    function, size, kept = getattr(np, name), math.prod(shape), result_type(name, dtype)  # type: ignore[arg-type]

    def ours(a: Any) -> Any:
        return function(a, axis=axes, keepdims=True)

    def peer(xp: Any, a: Any, out: Any = None) -> Any:
        return getattr(xp, name)(a, axis=axes, keepdims=True)

    def torch_peer(torch: Any, a: Any, out: Any) -> Any:
        return getattr(torch, {"max": "amax", "min": "amin"}.get(name, name))(a, axes, keepdim=True)

    peers: dict[str, Callable[..., Any]] = {"NumPy": peer, "CuPy": peer, "PyTorch": torch_peer, "JAX": peer}
    counts, tolerance = Counts(size, size * dtype.itemsize), 1e-2 if dtype == np.float32 and kept == dtype else None
    reference = lambda xp, a: peer(xp, a.astype(float))  # noqa: E731
    return Row(_numbers(shape, dtype), reference, ours, peers, copy_of(size * dtype.itemsize), counts, kept, tolerance)


def _sort(row: str, device: str, dtype: np.dtype) -> Row:
    (shape, detail), indices = _parse(row), row.startswith("arg")
    axis, size, kept = int(detail), math.prod(shape), np.dtype(np.int64) if indices else dtype

    def values(a: Any) -> Any:
        return np.sort(a, axis)

    def positions(a: Any) -> Any:
        return np.argsort(a, axis, stable=True)

    def peer(xp: Any, a: Any, out: Any = None) -> Any:
        return xp.ascontiguousarray(xp.argsort(a, axis, kind="stable") if indices else xp.sort(a, axis))

    peers: dict[str, Callable[..., Any]] = {
        "NumPy": peer,
        "CuPy": peer,
        "PyTorch": lambda torch, a, _: torch.sort(a, dim=axis, stable=indices)[indices].contiguous(),
        "JAX": lambda jnp, a, _: (jnp.argsort if indices else jnp.sort)(a, axis, stable=indices),
    }
    counts = Counts(size, size * dtype.itemsize, size * kept.itemsize)
    yardstick = copy_of(counts.bytes_read + counts.bytes_written)
    return Row(_numbers(shape, dtype), peer, positions if indices else values, peers, yardstick, counts, kept)


def _permute(row: str, device: str, dtype: np.dtype) -> Row:
    shape, detail = _parse(row)
    axes, size = tuple(map(int, detail)), math.prod(shape)

    def ours(a: Any, out: Any) -> None:
        out[:] = np.transpose(a, axes)

    peers: dict[str, Callable[..., Any]] = {
        **{name: lambda xp, a, out: xp.copyto(out, a.transpose(axes)) for name in ("NumPy", "CuPy")},
        "PyTorch": lambda torch, a, out: out.copy_(a.permute(axes)),
        "JAX": lambda jnp, a, out: a.transpose(axes),
    }
    counts = Counts(size, size * dtype.itemsize, size * dtype.itemsize)
    return Row(
        _numbers(shape, dtype), lambda _, a: a.transpose(axes), ours, peers, copy_of(2 * counts.bytes_read), counts
    )


def _suite(name: str, rows: list[str], make: Any, dtype: str, pattern: str) -> Suite:
    return Suite(name, primitives, "a copy", rows, make, [dtype], other_rows=pattern)


SUITES = [
    _suite(
        "scan",
        [f"{shape}:{axis}" for shape, axes in _SCANS.items() for axis in axes],
        _scan,
        "float32",
        rf"{_SHAPE}:\d",
    ),
    _suite(
        "select",
        [f"{s}:{d}" for s in _SELECTIONS for d in (0, 0.3, 0.5, 0.7, 1)],
        _select,
        "int32",
        rf"{_SHAPE}:(0(\.\d+)?|1)",
    ),
    _suite("reduce", _REDUCTIONS, _reduce, "float32", rf"({'|'.join(REDUCERS)}):{_SHAPE}:\d+"),
    _suite("sort", _SORTS, _sort, "float32", rf"(arg)?sort:{_SHAPE}:\d"),
    _suite("permute", _PERMUTES, _permute, "float32", rf"{_SHAPE}:\d+"),
]
