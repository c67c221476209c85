"""The current device and stream, and the objects that must outlive a call that a CUDA graph has captured."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..sdfg import process

# Each captured call's objects, with the flag that is set when its graph is destroyed. The key is the flag's address.
_kept: dict[int, tuple[ctypes.c_bool, object]] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))  # A graph may be destroyed after this module.


def cupy() -> Any:
    if module := sys.modules.get("cupy"):
        return module
    try:
        import cupy
    except ImportError as error:
        raise ImportError("arrays on a GPU need CuPy: `pip install cupy-cuda13x` or `cupy-cuda12x`") from error
    return cupy


def on_device(device: int) -> contextlib.AbstractContextManager[Any]:
    cuda = cupy().cuda
    return contextlib.nullcontext() if cuda.runtime.getDevice() == device else cuda.Device(device)


def uploaded(arrays: list[np.ndarray], device: int) -> list[Any]:
    """Copy arrays to a GPU and wait, so that any stream may read them."""
    with on_device(device):
        return [cupy().array(array, blocking=True) for array in arrays]


@dataclass(frozen=True)
class _Handle:
    """A raw stream, in the form of CUDA's stream protocol."""

    address: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.address


@functools.lru_cache(256)
def stream_at(address: int) -> Any:
    """Wrap another library's stream for CuPy."""
    cuda = cupy().cuda
    if hasattr(cuda.Stream, "from_external"):  # From CuPy 14 on.
        return cuda.Stream.from_external(_Handle(address))
    return cuda.ExternalStream(address)


def is_capturing() -> bool:
    """Whether CuPy's or PyTorch's current stream is being captured."""
    torch, stream = sys.modules.get("torch"), cupy().cuda.get_current_stream()
    if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return True
    return bool(stream.ptr and stream.is_capturing())


def allocate_again(module: Any, shape: tuple[int, ...], dtype: np.dtype, error: MemoryError) -> Any:
    """Retry a failed allocation. CuPy and PyTorch each empty only their own cache before they give up."""
    if module is np or is_capturing():
        raise error
    module.cuda.get_current_stream().synchronize()  # Then the driver can take back what our pool has freed.
    process.empty_caches()
    return module.empty(shape, dtype)


def keep_for_graph(*objects: object) -> int:
    """Keep the objects until the flag whose address is returned is set. See `Captured` in gpu_call.h."""
    if _on_collection not in gc.callbacks:
        gc.callbacks.append(_on_collection)
    if len(_kept) % 64 == 0:  # Sweeping each time would make a long capture quadratic.
        _release()
    flag = ctypes.c_bool()
    _kept[ctypes.addressof(flag)] = flag, objects
    return ctypes.addressof(flag)


def _on_collection(phase: str, details: dict[str, int]) -> None:
    """Release on a full collection, which CuPy triggers when it runs out of memory."""
    if phase == "start" and details["generation"] == 2:
        _release()


def _release() -> None:
    """Drop the objects of the CUDA graphs that have been destroyed."""
    for address, (is_released, _) in _kept.copy().items():
        if is_released:
            _kept.pop(address, None)
