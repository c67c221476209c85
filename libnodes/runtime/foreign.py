"""Calls with the arrays of other libraries: where they run, what their results become, and which writes are allowed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from . import dlpack, gpu, tensors, values

_hidden: dict[Callable[..., Any], Callable[..., Any]] = {}


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `torch.compile` break its graph here. Otherwise it would trace our Python, and treat arrays as tensors."""
    if "torch._dynamo" not in sys.modules:
        return function
    if function not in _hidden:
        _hidden[function] = sys.modules["torch"].compiler.disable(function)
    return _hidden[function]


class Framework:
    """A context around a call that may have PyTorch's tensors among its arguments.

    With tensors on a GPU, it makes CuPy use their device, PyTorch's stream and PyTorch's allocator. That allocator is
    the only one that `torch.cuda.graph` lets a call use.
    """

    __slots__ = ("_device", "_entered", "_storages", "_tensors", "wrap")

    def __init__(self, arguments: Iterable[Any]) -> None:
        self._tensors, self._device = list(filter(tensors.is_tensor, arguments)), -1
        self._entered: list[Any] = []
        self._storages: dict[int, Any] = {}  # The storages allocated during the call, by address.
        #: Converts one of our arrays to a tensor, or is None if there are no tensors.
        self.wrap = self._as_tensor if self._tensors else None
        for tensor in self._tensors:
            if tensor.is_cuda:
                self._device = tensor.get_device()
                break

    def __enter__(self) -> Framework:
        if self._tensors:
            tensors.refuse_tracing()
        if self._device >= 0:
            stream = gpu.stream_at(sys.modules["torch"].cuda.current_stream(self._device).cuda_stream)
            try:
                for manager in (gpu.on_device(self._device), stream, gpu.cupy().cuda.using_allocator(self._allocate)):
                    manager.__enter__()
                    self._entered.append(manager)
            except BaseException:
                self.__exit__()
                raise
        return self

    def __exit__(self, *failure: object) -> None:
        while self._entered:  # An ExitStack would add microseconds to each call.
            self._entered.pop().__exit__(None, None, None)
        self.wrap = None  # Break the cycle, which would keep the tensors until the next collection.

    def _as_tensor(self, array: Any) -> Any:
        """Convert a result. A view of an argument becomes a PyTorch view, so that the two share a version counter."""
        is_on_gpu = values.is_on_gpu(array)
        array = array if is_on_gpu else np.asarray(array)
        if not is_on_gpu and array.base is None:
            return tensors.from_host(array)
        if min(array.strides, default=0) < 0:  # A tensor cannot have negative strides.
            array = array.copy()
        storage = self._storages.get(array.data.mem.ptr) if is_on_gpu else None
        if storage is None:
            for tensor in self._tensors:
                if (view := tensors.view_of(tensor, array, values.address(array))) is not None:
                    return view
        return tensors.from_gpu(array, storage) if is_on_gpu else tensors.from_host(array)

    def _allocate(self, size: int) -> Any:
        """Allocate memory for CuPy from PyTorch's allocator."""
        torch = sys.modules["torch"]
        try:
            storage = torch.UntypedStorage(size, device=torch.device("cuda", self._device))
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        pointer = tensors.pointer_into(storage, self._device)
        self._storages[pointer.ptr] = storage
        return pointer


def check_globals(owners: Iterable[tuple[str, Any]]) -> None:
    """Check the global tensors on each call. They are converted once, but may start to require a gradient later."""
    for name, owner in owners:
        if tensors.is_tensor(owner):
            tensors.refuse_tracing()
            tensors.check(name, owner)


def announce_writes(written: Sequence[tuple[int, str]], owners: Sequence[Any]) -> None:
    """Refuse the writes that an array's library forbids, and tell PyTorch about the others.

    This happens before the run, so that it also covers a run that fails halfway. `owners` are the values before
    `convert`.
    """
    found = []
    for position, name in written:
        owner = owners[position]
        if tensors.is_tensor(owner) and not tensors.is_copied(owner):
            if tensors.check_write(name, owner):
                found.append(owner)
        elif values.is_copied(owner):
            raise values.written_copy(name)
        elif values.is_dlpack(owner) and not dlpack.is_writable(owner):
            raise values.read_only(name)
    for tensor in found:
        tensors.count_write(tensor)
