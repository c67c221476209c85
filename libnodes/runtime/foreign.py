"""A call with the arrays of other libraries: where it runs, what its results become, and which writes are allowed."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from . import dlpack, gpu, tensors, values

_hidden: list[Any] = []


def call(names: Iterable[str], owners: Sequence[Any], run: Callable[[tuple[Any, ...]], Any]) -> Any:
    """Give `run` the converted arguments, and return its results as the caller's kind of array.

    `run` must pass `owners` on to the `Call`, which knows what is written.
    """
    return (_hidden_from_dynamo() if "torch._dynamo" in sys.modules else _call)(names, owners, run)


def _call(names: Iterable[str], owners: Sequence[Any], run: Callable[[tuple[Any, ...]], Any]) -> Any:
    with _Framework(owners) as framework:
        return framework.returned(run(tuple(map(values.convert, names, owners))))


def _hidden_from_dynamo() -> Any:
    """`torch.compile` would trace our Python, and take its arrays for tensors. So it breaks its graph here instead."""
    if not _hidden:
        _hidden.append(sys.modules["torch"].compiler.disable(_call))
    return _hidden[0]


class _Framework:
    """Surrounds the conversion of the arguments and the call.

    With tensors on a GPU, CuPy works on their device, on PyTorch's stream and in PyTorch's memory. That is the only
    memory which `torch.cuda.graph` lets a call allocate.
    """

    __slots__ = ("_device", "_entered", "_has_tensors", "_storages")

    def __init__(self, arguments: Iterable[Any]) -> None:
        self._has_tensors, self._device = False, -1
        self._entered: list[Any] = []
        self._storages: dict[int, Any] = {}  # Those allocated during the call, by their addresses.
        for value in filter(tensors.is_tensor, arguments):
            self._has_tensors = True
            if value.is_cuda:
                self._device = value.get_device()
                break

    def __enter__(self) -> _Framework:
        if self._has_tensors:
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

    def returned(self, result: Any) -> Any:
        """With the caller's kind of array in place of ours, also inside tuples, lists, dicts and dataclasses."""
        if not self._has_tensors or result is None:
            return result
        if isinstance(result, np.ndarray | np.generic):
            return tensors.from_host(np.asarray(result))
        if values.is_on_gpu(result):
            return tensors.from_gpu(result, self._storages.get(result.data.mem.ptr))
        if isinstance(result, tuple | list):
            return getattr(result, "_make", type(result))(map(self.returned, result))
        if isinstance(result, dict):
            result = copy.copy(result)
            result.update({key: self.returned(item) for key, item in result.items()})
        elif dataclasses.is_dataclass(result) and not isinstance(result, type):
            result = copy.copy(result)
            for field in dataclasses.fields(result):
                object.__setattr__(result, field.name, self.returned(getattr(result, field.name)))
        return result

    def _allocate(self, size: int) -> Any:
        torch = sys.modules["torch"]
        try:
            storage = torch.UntypedStorage(size, device=torch.device("cuda", self._device))
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None
        pointer = tensors.pointer_into(storage, self._device)
        self._storages[pointer.ptr] = storage
        return pointer


def check_globals(owners: Iterable[tuple[str, Any]]) -> None:
    """A global tensor is converted once, but may come to require a gradient later."""
    for name, owner in owners:
        if tensors.is_tensor(owner):
            tensors.refuse_tracing()
            tensors.check(name, owner)


def announce_writes(written: Sequence[tuple[int, str]], owners: Sequence[Any]) -> None:
    """Refuse the writes that an array's library forbids, and tell PyTorch of the others.

    It comes before the run, so that it also holds for one that fails halfway. `owners` are the values before `convert`.
    """
    found = []
    for position, name in written:
        owner = owners[position]
        if tensors.is_tensor(owner) and not tensors.is_copied(owner):
            found += [owner] * tensors.check_write(name, owner)
        elif values.is_copied(owner):
            raise values.written_copy(name)
        elif values.is_dlpack(owner) and not dlpack.is_writable(owner):
            raise values.read_only(name)
    for tensor in found:
        tensors.count_write(tensor)
