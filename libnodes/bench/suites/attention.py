"""The suite of attention in plain NumPy, against PyTorch's fused kernels."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import math
import re
from typing import Any

import numpy as np

from ... import attention
from ...measure.timers import Run
from ..results import Counts
from ..state import Skipped
from .rows import Row, Suite

#: A row is `kind:batch x heads x rows x keys x width`. With `/n` after the heads, they share n heads of keys.
_NAME = re.compile(r"(full|causal):(\d+)x(\d+)(?:/(\d+))?x(\d+)x(\d+)x(\d+)")
_SHAPES = ["16x8x128x128x32", "8x8x128x128x64", "2x8x512x512x64", "1x8x1024x1024x32", "1x8x1024x1024x128"]
_SHAPES += ["1x8/2x2048x2048x64", "1x1x8192x8192x64", "1x1x8192x8192x128"]
_DECODING = ["full:4x16x1x1024x64", "full:1x32/8x1x4096x128", "full:2x8x4x2048x64"]
_ROWS = [*(f"{kind}:{shape}" for shape in _SHAPES for kind in ("full", "causal")), *_DECODING]
_MORE_ON_A_GPU = 16  # A GPU's batch is this many times the row's.
_BACKENDS = ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION")


def _scores(q: Any, k: Any) -> Any:
    return q @ _for_each_head(k, q).swapaxes(-1, -2) / math.sqrt(q.shape[-1])


def _for_each_head(shared: Any, q: Any) -> Any:
    return shared if shared.shape[1] == q.shape[1] else shared.repeat(q.shape[1] // shared.shape[1], axis=1)


def _weighted(scores: Any, v: Any) -> Any:
    terms = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return terms / terms.sum(axis=-1, keepdims=True) @ _for_each_head(v, scores)


def full(q: Any, k: Any, v: Any) -> Any:
    return _weighted(_scores(q, k), v)


def causal(q: Any, k: Any, v: Any) -> Any:
    visible = np.tril(np.ones((q.shape[2], k.shape[2]), bool))
    return _weighted(np.where(visible, _scores(q, k), -np.inf), v)


def _reference(is_causal: bool, xp: Any, *inputs: Any) -> Any:
    """The expected result, computed in float32 for one entry of the batch at a time, to save memory."""
    results = []
    for q, k, v in zip(*(x.astype(np.float32)[:, None] for x in inputs)):
        visible = xp.tri(q.shape[2], k.shape[2], 0 if is_causal else k.shape[2], bool)
        results.append(_weighted(xp.where(visible, _scores(q, k), np.float32(-np.inf)), v))
    return xp.concatenate(results)


def _pytorch(is_causal: bool, torch: Any, q: Any, k: Any, v: Any, out: Any) -> Any:
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, is_causal=is_causal, enable_gqa=q.shape[1] != k.shape[1])


def _fastest_backend(is_causal: bool, xp: Any, *arrays: Any) -> Run:
    """The yardstick: PyTorch's attention, on a GPU with whichever of its backends is quickest for these arrays."""
    if not importlib.util.find_spec("torch"):
        raise Skipped("PyTorch is not installed")
    torch: Any = importlib.import_module("torch")
    if xp is not np and not torch.cuda.is_available():
        raise Skipped("this build of PyTorch cannot use the GPU")
    default = functools.partial(_pytorch, is_causal, torch, *map(torch.from_dlpack, arrays))
    if xp is np:
        return default

    def on(backend: str) -> Any:
        with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
            return default()

    seconds = {}
    for run in (default, *(functools.partial(on, backend) for backend in _BACKENDS)):
        with contextlib.suppress(RuntimeError):  # The backend does not take these operands.
            seconds[run] = min(_seconds(torch, run) for _ in range(10))
    return min(seconds, key=seconds.__getitem__)


def _seconds(torch: Any, run: Run) -> float:
    """The GPU's time for one run. A short run is seldom interrupted by another process that shares the GPU."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def _row(name: str, device: str, dtype: np.dtype) -> Row:
    if not (match := _NAME.fullmatch(name)):
        raise ValueError(f"{name} is not a row of attention")
    is_causal = match[1] == "causal"
    batch, heads, shared, rows, keys, width = (int(number or match[3]) for number in match.groups()[1:])
    batch *= _MORE_ON_A_GPU if device == "gpu" else 1
    shapes = [(batch, heads, rows, width), *[(batch, shared, keys, width)] * 2]
    scores = sum(min(row + 1, keys) for row in range(rows)) if is_causal else rows * keys
    sizes = [math.prod(shape) * dtype.itemsize for shape in shapes]
    return Row(
        inputs=lambda rng: [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes],
        reference=functools.partial(_reference, is_causal),
        ours=causal if is_causal else full,
        peers={"PyTorch": functools.partial(_pytorch, is_causal)},
        yardstick=functools.partial(_fastest_backend, is_causal),
        counts=Counts(0, sum(sizes), sizes[0], 4 * batch * heads * scores * width),
    )


_YARDSTICK = "PyTorch's fastest scaled_dot_product_attention"
SUITES = [Suite("attention", attention, _YARDSTICK, _ROWS, _row, ["float32"], ["float16", "float32"], _NAME.pattern)]
