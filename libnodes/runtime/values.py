"""What users pass, as NumPy and CuPy arrays, numbers and constants."""

from __future__ import annotations

import contextlib
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dace
import numpy as np

from ..planning.dtypes import BFLOAT16

_DLPACK_GPU = (2, 10, 13)  # CUDA's device memory, ROCm's, and CUDA's managed memory.
_MOST_WORK = 10_000  # For NumPy's exact test of overlap, which can take exponential time.
_CONSTANTS = (str, bytes, bool, type(None), type(...), type, np.dtype, dace.typeclass, types.FunctionType)


def is_array(value: Any) -> bool:
    return type(value) is np.ndarray or is_on_gpu(value)


def is_on_gpu(value: Any) -> bool:
    return "cupy" in sys.modules and type(value) is sys.modules["cupy"].ndarray


def is_number(value: Any) -> bool:
    return type(value) in (int, float, complex) or isinstance(value, np.generic)


def is_constant(value: Any) -> bool:
    """Whether it can be compiled into a program: nothing about it can change unseen."""
    if isinstance(value, tuple):
        return all(is_constant(item) or is_number(item) for item in value)
    return isinstance(value, _CONSTANTS)


def address(array: Any) -> int:
    return int(array.data.ptr if is_on_gpu(array) else array.ctypes.data)


def module_of(array: Any) -> Any:
    return sys.modules["cupy"] if is_on_gpu(array) else np


def alignment(array: Any) -> int:
    return int(array.dtype.alignment)


def share_memory(a: Any, b: Any) -> bool:
    if is_on_gpu(a):
        return bool(module_of(a).may_share_memory(a, b))
    try:
        return bool(np.shares_memory(a, b, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def convert(name: str, value: Any) -> Any:
    """Any other kind of argument as one of those above, sharing its memory if it is an array."""
    is_masked = "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)  # It takes long to import.
    if is_masked or isinstance(value, np.matrix):
        raise TypeError(f"argument {name} is a {type(value).__name__}, whose arithmetic differs from an array's")
    if _is_tensor(value):
        value = _from_tensor(name, value)
    elif isinstance(value, np.ndarray | list):
        value = np.asarray(value)
    elif hasattr(value, "__dlpack__") and not is_on_gpu(value):
        value = _module_for(value.__dlpack_device__()[0] in _DLPACK_GPU).from_dlpack(value)
    elif isinstance(value, int | float) and not is_number(value) and not isinstance(value, bool):
        value = int(value) if isinstance(value, int) else float(value)
    if is_array(value):
        return value if value.ndim else (value.get() if is_on_gpu(value) else value)[()]
    if not is_number(value) and not is_constant(value):
        raise TypeError(f"argument {name} is a {type(value).__name__}; jit takes arrays, numbers, strings and tuples")
    return value


def is_copied(value: Any) -> bool:
    """Whether it is something that can be written, but whose memory `convert` does not share."""
    if _is_tensor(value) and (value.is_conj() or value.is_neg()):
        return True
    return isinstance(value, list) or (getattr(value, "ndim", None) == 0 and not is_number(value))


@contextlib.contextmanager
def framework_of(arguments: Sequence[Any]) -> Iterator[Callable[[Any], Any]]:
    """Gives the function that turns a result into the caller's kind of array. PyTorch's stream becomes CuPy's."""
    tensors = [value for value in arguments if _is_tensor(value)]
    if not any(tensor.is_cuda for tensor in tensors):
        yield _to_tensor if tensors else lambda result: result
        return
    with _module_for(on_gpu=True).cuda.ExternalStream(sys.modules["torch"].cuda.current_stream().cuda_stream):
        yield _to_tensor


def _module_for(on_gpu: bool) -> Any:
    if not on_gpu:
        return np
    try:
        import cupy
    except ImportError as error:
        raise ImportError("arrays on a GPU need CuPy: `pip install cupy-cuda13x` or `cupy-cuda12x`") from error
    return cupy


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _from_tensor(name: str, tensor: Any) -> Any:
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        raise TypeError(f"argument {name} requires a gradient, which jit does not compute; pass {name}.detach()")
    tensor = tensor.resolve_conj().resolve_neg()
    if tensor.dtype is torch.bfloat16:  # NumPy's DLPack lacks it.
        return _from_tensor(name, tensor.view(torch.int16)).view(BFLOAT16)
    return _module_for(tensor.is_cuda).from_dlpack(tensor)


def _to_tensor(result: Any) -> Any:
    if result is None or isinstance(result, tuple):
        return result and tuple(map(_to_tensor, result))
    torch, array = sys.modules["torch"], result if is_array(result) else np.array(result)
    if array.dtype == BFLOAT16:
        return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_dlpack(array)
