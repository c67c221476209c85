"""The devices that a benchmark can name."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from ..measure.timers import DeviceTimer, HostTimer, Timer

DEVICES = ("cpu", "gpu")

_HOST_TIMER = HostTimer()  # It is shared, since it holds the large buffer that flushes the cache.


@functools.cache
def missing(device: str) -> str | None:
    """The reason why a device cannot be used, or None."""
    if device == "cpu":
        return None
    try:
        return None if arrays(device).cuda.runtime.getDeviceCount() else "a GPU was not found"
    except ImportError:
        return "CuPy was not found; `pip install cupy-cuda13x` or `cupy-cuda12x`"
    except RuntimeError as error:
        return f"a GPU was not found ({error})"


def arrays(device: str) -> Any:
    """The array module of a device: NumPy or CuPy."""
    return importlib.import_module("cupy" if device == "gpu" else "numpy")


def timer(device: str, stream: Any = None, synchronises: bool = False) -> Timer:
    return DeviceTimer(stream, synchronises=synchronises) if device == "gpu" else _HOST_TIMER


def gpu_name() -> str:
    cupy = arrays("gpu")
    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())
