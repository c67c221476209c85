"""The state that all compiled programs of a process share. It mirrors `Process` in engines/include/process.h.

It holds spare memory, and the slots (`blas_slots`) that limit how many threads are inside OpenBLAS at once.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Callable
from typing import Any

_Callback = ctypes.CFUNCTYPE(None)


class _Process(ctypes.Structure):
    _fields_ = [
        ("empty_caches", _Callback),
        ("lent", ctypes.c_uint64),
        ("pools", ctypes.c_void_p * 128),
        ("blas_slots", ctypes.c_char * 64 * 512),
        ("blocks", ctypes.c_void_p * 8),
    ]


def empty_caches() -> None:
    """Make CuPy and PyTorch free the GPU memory that they do not use."""
    gc.collect()  # A collection also frees the memory that unreachable CUDA graphs hold.
    # If freeing fails, the caller's allocation fails again, and that is the error to report.
    with contextlib.suppress(RuntimeError):
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()


def _free_slots() -> None:
    """Free OpenBLAS's slots in a forked child, where the threads that held them do not exist."""
    ctypes.memset(shared.blas_slots, 0, ctypes.sizeof(shared.blas_slots))


shared = _Process(_Callback(empty_caches))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(shared))  # A daemon thread may use it while Python shuts down.
os.register_at_fork(after_in_child=_free_slots)


def join(libnodes_join: Callable[[Any], Any]) -> None:
    """Hand the shared state to a program that has just been loaded, through its exported `libnodes_join`."""
    ctypes.cast(libnodes_join, ctypes.CFUNCTYPE(None, ctypes.c_void_p))(ctypes.addressof(shared))  # type: ignore[arg-type]
