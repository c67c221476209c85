"""What users pass, as NumPy and CuPy arrays, numbers and constants."""

from __future__ import annotations

import sys
import types
from typing import Any

import dace
import numpy as np

from . import dlpack, tensors

_MOST_WORK = 10_000  # For NumPy's exact test of overlap, which can take exponential time.
_CONSTANTS = (str, bytes, bool, type(None), type(...), type, np.dtype, dace.typeclass, types.FunctionType)


def is_array(value: Any) -> bool:
    return type(value) is np.ndarray or is_on_gpu(value)


def is_on_gpu(value: Any) -> bool:
    return "cupy" in sys.modules and type(value) is sys.modules["cupy"].ndarray


def is_dlpack(value: Any) -> bool:
    """Whether it is an array of a library other than NumPy and CuPy."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and not is_on_gpu(value)


def is_number(value: Any) -> bool:
    return type(value) in (int, float, complex) or isinstance(value, np.generic)


def is_constant(value: Any) -> bool:
    """Whether it can be compiled into a program: nothing about it can change unseen."""
    if isinstance(value, tuple):
        return all(is_constant(item) or is_number(item) for item in value)
    return isinstance(value, _CONSTANTS)


def address(array: Any) -> int:
    return int(array.data.ptr if is_on_gpu(array) else array.ctypes.data)


def device_of(array: Any) -> int | None:
    """The number of its GPU, or None on the host."""
    return None if type(array) is np.ndarray else int(array.data.device_id)


def alignment(array: Any) -> int:
    return int(array.dtype.alignment)


def share_memory(a: Any, b: Any) -> bool:
    if is_on_gpu(a):  # CuPy's own test misses the views of another library's array.
        (low_a, high_a), (low_b, high_b) = _bounds(a), _bounds(b)
        return bool(a.size and b.size and low_a < high_b and low_b < high_a)
    try:
        return bool(np.shares_memory(a, b, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _bounds(array: Any) -> tuple[int, int]:
    start, reach = address(array), [(n - 1) * stride for n, stride in zip(array.shape, array.strides)]
    return start + sum(r for r in reach if r < 0), start + sum(r for r in reach if r > 0) + array.itemsize


def convert(name: str, value: Any) -> Any:
    """Any other kind of argument as one of those above, sharing its memory if it is an array."""
    if tensors.is_tensor(value):
        if (value := tensors.to_array(name, value)).ndim:
            return value
    elif isinstance(value, np.matrix) or _is_masked(value):
        raise TypeError(f"argument {name} is a {type(value).__name__}, whose arithmetic differs from an array's")
    elif isinstance(value, np.ndarray | list):
        value = np.asarray(value)
    elif is_dlpack(value):
        value = dlpack.to_array(value)
    elif isinstance(value, int | float) and not is_number(value) and not isinstance(value, bool):
        value = int(value) if isinstance(value, int) else float(value)
    if is_array(value):
        return value if value.ndim else (value.get() if is_on_gpu(value) else value)[()]
    if not is_number(value) and not is_constant(value):
        raise TypeError(f"argument {name} is a {type(value).__name__}; jit takes arrays, numbers, strings and tuples")
    return value


def _is_masked(value: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)  # It takes long to import.


def is_copied(value: Any) -> bool:
    """Whether it is something that can be written, but whose memory `convert` does not share."""
    if tensors.is_tensor(value) and tensors.is_copied(value):
        return True
    return isinstance(value, list) or (getattr(value, "ndim", None) == 0 and not is_number(value))


def written_copy(name: str) -> TypeError:
    return TypeError(
        f"argument {name} is written, but jit reads a list, a conjugated tensor or an array without axes "
        "from a copy; return the value instead"
    )


def read_only(name: str) -> ValueError:
    return ValueError(f"argument {name} is read-only, but the function writes to it")
