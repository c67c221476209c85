"""What all programs of a process share: spare memory and the seats in OpenBLAS. See engines/include/process.h."""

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
        ("seats", ctypes.c_char * 64 * 512),
        ("blocks", ctypes.c_void_p * 8),
    ]


def empty_caches() -> None:
    """Make CuPy and PyTorch free the GPU memory that they do not use."""
    gc.collect()  # It also releases what the CUDA graphs that are gone have held.
    # The caller's allocation then fails again, and that is the error to report.
    with contextlib.suppress(RuntimeError):
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()


def _vacate_seats() -> None:
    """The threads that held them do not exist in a forked child."""
    ctypes.memset(shared.seats, 0, ctypes.sizeof(shared.seats))


shared = _Process(_Callback(empty_caches))
ctypes.pythonapi.Py_IncRef(ctypes.py_object(shared))  # A daemon thread may use it while Python shuts down.
os.register_at_fork(after_in_child=_vacate_seats)


def join(libnodes_join: Callable[[Any], Any]) -> None:
    """Takes that function of a program which has just been loaded."""
    ctypes.cast(libnodes_join, ctypes.CFUNCTYPE(None, ctypes.c_void_p))(ctypes.addressof(shared))  # type: ignore[arg-type]
