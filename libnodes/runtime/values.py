"""Classifies what users pass, and converts it to NumPy and CuPy arrays, numbers and constants."""

from __future__ import annotations

import enum
import sys
import types
from typing import Any

import dace
import numpy as np

from ..interpreter.outside import A_GLOBAL
from ..interpreter.outside import is_array as is_array
from . import dlpack, tensors

_MOST_WORK = 10_000  # This limits NumPy's exact test of overlap, which can take exponential time.
_BINARY = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_ARITHMETIC = (
    *(f"__{side}{name}__" for name in _BINARY for side in ("", "r")),
    *(f"__{name}__" for name in ("neg", "abs", "invert", "lt", "le", "gt", "ge", "array_ufunc", "array_function")),
)
_CONSTANTS = (str, bytes, bool, type(None), type(...), type, np.dtype, dace.typeclass, types.FunctionType)


def is_on_gpu(value: Any) -> bool:
    return "cupy" in sys.modules and type(value) is sys.modules["cupy"].ndarray


def is_dlpack(value: Any) -> bool:
    """Whether the value is an array of a library other than NumPy and CuPy."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and not is_on_gpu(value)


def is_constant(value: Any) -> bool:
    """Whether the value is compiled into a program, and can be a part of a key."""
    return isinstance(value, _CONSTANTS)


def address(array: Any) -> int:
    return int(array.data.ptr if is_on_gpu(array) else array.ctypes.data)


def device_of(array: Any) -> int | None:
    """The number of the array's GPU, or None on the host."""
    return None if type(array) is np.ndarray else int(array.data.device_id)


def alignment(array: Any) -> int:
    return int(array.dtype.alignment)


def share_memory(a: Any, b: Any) -> bool:
    """Whether two arrays overlap. On a GPU, or if the exact test is too hard, this may wrongly say that they do."""
    if is_on_gpu(a) != is_on_gpu(b):
        return False
    if is_on_gpu(a):  # CuPy's own test misses the views of another library's array.
        (low_a, high_a), (low_b, high_b), gap = byte_range(a), byte_range(b), address(b) - address(a)
        return bool(a.size and b.size and low_a < gap + high_b and gap + low_b < high_a)
    try:
        return bool(np.shares_memory(a, b, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def byte_range(array: Any) -> tuple[int, int]:
    """The start and the end of the bytes that an array touches, counted from its first element's address."""
    reach = [(n - 1) * stride for n, stride in zip(array.shape, array.strides)]
    return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + array.itemsize


def assign(target: Any, source: Any) -> None:
    """`target[...] = source`, also between the host and a GPU."""
    if is_on_gpu(source) and not is_on_gpu(target):
        source = source.get()
    elif is_on_gpu(target) and not is_on_gpu(source):
        source = source[()] if not source.ndim else sys.modules["cupy"].asarray(source.astype(target.dtype))
    target[...] = source


def convert(name: str, value: Any) -> Any:
    """Convert any array to a NumPy or CuPy array in the same memory, and a subclass of int or float to its base."""
    if tensors.is_tensor(value):
        return tensors.to_array(name, value)
    if isinstance(value, np.ndarray):
        _require_usual_arithmetic(name, type(value), np.ndarray)
        return np.asarray(value)
    if is_dlpack(value) and not isinstance(value, type):
        return dlpack.to_array(value)
    if isinstance(value, int | float) and not isinstance(value, bool | np.generic | enum.Enum):
        base = int if isinstance(value, int) else float
        _require_usual_arithmetic(name, type(value), base)
        return base(value)
    return value


def _require_usual_arithmetic(name: str, kind: type, base: type) -> None:
    """Refuse a subclass such as `np.matrix`, a masked array or a quantity with units, whose base would mislead."""
    if kind is not base and any(getattr(kind, x, None) is not getattr(base, x, None) for x in _ARITHMETIC):
        subject, other = (
            name if name == A_GLOBAL else f"argument {name}",
            "an array" if base is np.ndarray else "a number",
        )
        raise TypeError(f"{subject} is a {kind.__name__}, whose arithmetic differs from {other}'s")


def is_copied(value: Any) -> bool:
    """Whether the value is mutable but passed as a copy, so that the program's writes would not reach it."""
    return isinstance(value, list) or (tensors.is_tensor(value) and tensors.is_copied(value))


def written_copy(name: str) -> TypeError:
    return TypeError(
        f"argument {name} is written, but jit reads a list or a conjugated tensor from a copy; return the value instead"
    )


def read_only(name: str) -> ValueError:
    return ValueError(f"argument {name} is read-only, but the function writes to it")
