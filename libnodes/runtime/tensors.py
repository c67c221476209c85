"""Converts PyTorch's tensors to arrays and back.

PyTorch does not see our calls, so this refuses what would need it to: gradients, tracing and `torch.func`.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from ..planning.dtypes import BFLOAT16
from . import gpu

_DTYPES = {
    **{np.dtype(code).name: np.dtype(code) for code in "?bhilBHILefdFD"},
    "bfloat16": BFLOAT16,
}


class _Memory:
    """The base object of a NumPy array in a tensor's memory. It keeps the tensor's storage alive."""

    __slots__ = ("__array_interface__", "storage")
    __array_interface__: dict[str, Any]
    storage: Any


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def refuse_tracing() -> None:
    """Refuse to run under a tracer, which would record the results as constants."""
    torch = sys.modules["torch"]
    if torch._C._is_tracing():
        raise NotImplementedError("torch.jit.trace cannot record a call of libnodes; make the call outside the trace")
    if torch._C._len_torch_dispatch_stack() and torch.fx.experimental.proxy_tensor.get_proxy_mode():
        raise NotImplementedError("make_fx and torch.export cannot record a call of libnodes; make it outside them")


def check(name: str, tensor: Any) -> None:
    """Refuse a tensor that means more than the values in its memory."""
    torch = sys.modules["torch"]
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        raise TypeError(
            f"argument {name} is wrapped by a transform of torch.func, such as vmap, which this call does not support"
        )
    if tensor.requires_grad:
        raise TypeError(f"argument {name} requires a gradient, which this call does not compute; pass {name}.detach()")
    forward = torch.autograd.forward_ad
    if forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
        raise TypeError(f"argument {name} is a dual tensor, and this call computes no tangent; pass {name}.detach()")
    kind = type(tensor)
    if kind is not torch.Tensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        refuse_tracing()
        raise TypeError(f"argument {name} is a {kind.__name__}, whose arithmetic differs from a tensor's")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError(f"argument {name} is a sparse or nested tensor; only dense tensors are supported")


def to_array(name: str, tensor: Any) -> Any:
    """A NumPy or CuPy array at the tensor's address. DLPack would make it read-only in some releases."""
    check(name, tensor)
    dtype = dtype_of(name, tensor)
    if not ((on_host := tensor.is_cpu) or tensor.is_cuda):
        raise TypeError(f"argument {name} is on the device {tensor.device}; only the host and GPUs are supported")
    if is_copied(tensor):
        tensor = tensor.resolve_conj().resolve_neg()
    address, shape, storage = tensor.data_ptr(), tensor.shape, tensor.untyped_storage()
    if not address and 0 not in shape:
        raise TypeError(f"argument {name} is a tensor without memory; pass {name}.clone()")
    strides = None if tensor.is_contiguous() else tuple([stride * dtype.itemsize for stride in tensor.stride()])
    if not on_host:
        return gpu.cupy().ndarray(tuple(shape), dtype, pointer_into(storage, tensor.get_device(), address), strides)
    if not address:
        return np.empty(shape, dtype)
    memory = _Memory()
    memory.storage = storage
    memory.__array_interface__ = {"data": (address, False), "shape": shape, "strides": strides, "typestr": dtype.str}
    return np.asarray(memory).view(dtype) if dtype is BFLOAT16 else np.asarray(memory)


def dtype_of(name: str, tensor: Any) -> np.dtype:
    if (dtype := _numpy_dtype(tensor.dtype)) is None:
        raise TypeError(f"argument {name} has the type {tensor.dtype}, which libnodes does not support")
    return dtype


def is_copied(tensor: Any) -> bool:
    """Whether the tensor is a lazily conjugated or negated view, which `to_array` has to copy."""
    return bool(tensor.is_conj() or tensor.is_neg())


def pointer_into(storage: Any, device: int, address: int = 0) -> Any:
    """A CuPy pointer to an address in PyTorch's storage, by default its start. It keeps the storage alive."""
    cuda, start = gpu.cupy().cuda, storage.data_ptr()
    return cuda.MemoryPointer(cuda.UnownedMemory(start, storage.nbytes(), storage, device), address and address - start)


def check_write(name: str, tensor: Any) -> bool:
    """Check that the tensor may be written. Returns whether it has a version counter; an inference tensor has none."""
    if not tensor.is_inference():
        return True
    if not sys.modules["torch"].is_inference_mode_enabled():
        raise ValueError(f"argument {name} is an inference tensor, which is read-only outside torch.inference_mode()")
    return False


def count_write(tensor: Any) -> None:
    """Bump the version counter, so that a backward pass that needs the old values raises, as after PyTorch's writes."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def view_of(tensor: Any, array: Any, address: int) -> Any | None:
    """The array as a view of the tensor, or None if it lies outside the tensor's storage."""
    storage, size = tensor.untyped_storage(), array.itemsize
    offset = address - storage.data_ptr()
    if not 0 <= offset < storage.nbytes() or is_copied(tensor) or tensor.dtype != torch_dtype(array.dtype):
        return None
    return tensor.as_strided(array.shape, [stride // size for stride in array.strides], offset // size)


def from_host(array: np.ndarray) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def from_gpu(array: Any, storage: Any | None) -> Any:
    """A GPU array as a tensor. If PyTorch allocated it, pass its `storage`, so that `record_stream` works."""
    torch = sys.modules["torch"]
    if storage is None:
        if array.dtype == BFLOAT16:
            return torch.from_dlpack(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_dlpack(array)
    size, pointer = array.itemsize, array.data
    offset, strides = (pointer.ptr - pointer.mem.ptr) // size, [stride // size for stride in array.strides]
    empty = torch.empty(0, dtype=torch_dtype(array.dtype), device=pointer.device_id)
    return empty.set_(storage, offset, array.shape, strides)


@functools.cache
def _numpy_dtype(dtype: Any) -> np.dtype | None:
    return _DTYPES.get(str(dtype).removeprefix("torch."))


@functools.cache
def torch_dtype(dtype: np.dtype) -> Any:
    return getattr(sys.modules["torch"], dtype.name)
