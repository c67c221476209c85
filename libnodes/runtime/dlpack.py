"""Imports the arrays of other libraries through DLPack."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import types
from typing import Any

import numpy as np

from . import gpu

_GPU = (2, 10, 13)  # CUDA's device memory, ROCm's, and CUDA's managed memory.
_VERSIONED = b"dltensor_versioned"
_READ_ONLY, _COPIED = 1, 2
_NO_WAIT = -1  # The stream argument that asks for no synchronisation.

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = [("version", ctypes.c_uint32 * 2), ("owner", ctypes.c_void_p * 2), ("flags", ctypes.c_uint64)]


def to_array(value: Any) -> Any:
    """A NumPy or CuPy array that shares the value's memory."""
    kind, device = value.__dlpack_device__()
    if kind in _GPU:
        with gpu.on_device(device):
            return gpu.cupy().from_dlpack(value)
    array = np.from_dlpack(value)
    if array.flags.writeable or not is_writable(value):
        return array
    # NumPy makes an array from unversioned DLPack read-only, and before 2.2.5 one from any DLPack.
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))


def is_writable(value: Any) -> bool:
    """Whether some protocol says that the array is writable, and none denies it. CuPy itself would not check."""
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return False
    answers = {_by_capsule(value), _by_interface(value)}
    return True in answers and False not in answers


def _by_capsule(value: Any) -> bool | None:
    """Whether versioned DLPack says that writes reach the array, or None if the library lacks that protocol."""
    options = {"stream": _NO_WAIT} if value.__dlpack_device__()[0] in _GPU else {}
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # The library predates versioned DLPack.
        return None
    if not _is_named(capsule, _VERSIONED):
        return None
    return not _Header.from_address(_contents(capsule, _VERSIONED)).flags & (_READ_ONLY | _COPIED)


def _by_interface(value: Any) -> bool | None:
    """Whether the array interface or the buffer protocol says that the array is writable, or None without them."""
    for name in ("__cuda_array_interface__", "__array_interface__"):
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            if isinstance(data := getattr(value, name)["data"], tuple):
                return not data[1]
    try:
        return not memoryview(value).readonly
    except (TypeError, ValueError, BufferError):
        return None
