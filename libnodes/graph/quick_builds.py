"""Spares a GPU program nvcc if all its work on the device is done by libraries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import dace_hooks
from .cpp import has_our_code

_DEVICE_CODE = ("__global__", "__device__", "<<<", "cub::", "thrust::", ".cuh")


@dace_hooks.hook("gpu code")
def _as_plain_cpp(generate: Callable[..., Any], target: Any) -> Any:
    """DaCe's headers take nvcc many seconds, but a file without a kernel only calls the CUDA runtime."""
    files = generate(target)
    if has_our_code(dace_hooks.generated_graph(target)):
        for file in files:
            if file.language == "cu" and not any(word in file.code for word in _DEVICE_CODE):
                file.language = "cpp"
    return files
