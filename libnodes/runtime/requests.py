"""Answers what a running program asks for: memory for a result whose shape it has found, or a call of Python."""

from __future__ import annotations

import ctypes
import types
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from . import gpu, values

# ctypes would drop an exception that a signal raises on entering a function. A generator is resumed inside its `try`.
_SEND = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.c_void_p)(types.GeneratorType.send)
_Header = ctypes.c_ssize_t * 3  # See requests.h.
SEND = ctypes.c_size_t.from_buffer(_SEND).value

#: It is given the call's results and the request's words, and returns an answer that is not zero.
Handler = Callable[[list[Any], list[int]], int]


def server(
    handlers: Sequence[Handler], results: list[Any], failures: list[BaseException]
) -> Generator[None, int, None]:
    """It is sent the address of each request."""
    try:
        while True:
            header = _Header.from_address(address := (yield))
            words = (ctypes.c_ssize_t * header[2]).from_address(address + ctypes.sizeof(header))
            header[0] = handlers[header[1]](results, words[:])
    except GeneratorExit:
        raise
    except BaseException as error:
        failures.append(error)
    yield


@dataclass(frozen=True)
class LateResult:
    """It is both the result's layout, and the handler that allocates it."""

    position: int
    dtype: np.dtype
    module: Any

    def allocate(self, module: Any) -> None:
        """The program will ask."""

    def __call__(self, results: list[Any], shape: list[int]) -> int:
        try:
            results[self.position] = self.module.empty(shape, self.dtype)
        except MemoryError as error:
            results[self.position] = gpu.allocate_again(self.module, tuple(shape), self.dtype, error)
        return values.address(results[self.position]) or 1  # An empty array on a GPU has none.


@dataclass(frozen=True)
class Passed:
    """An array of the program's. The request has its address, its shape and its strides."""

    rank: int
    dtype: np.dtype
    on_gpu: bool

    def array(self, words: Iterator[int]) -> Any:
        address, shape = next(words), tuple(islice(words, self.rank))
        strides = tuple(stride * self.dtype.itemsize for stride in islice(words, self.rank))
        if 0 in shape:
            return (gpu.cupy() if self.on_gpu else np).empty(shape, self.dtype)
        if self.on_gpu:
            cuda = gpu.cupy().cuda
            memory = cuda.UnownedMemory(address, 0, None, cuda.runtime.getDevice())
            return gpu.cupy().ndarray(shape, self.dtype, cuda.MemoryPointer(memory, 0), strides)
        interface = {
            "data": (address, False),
            "shape": shape,
            "strides": strides,
            "typestr": f"|V{self.dtype.itemsize}",
        }
        return np.asarray(types.SimpleNamespace(__array_interface__=interface)).view(self.dtype)


@dataclass(frozen=True)
class PythonCall:
    function: Callable[..., Sequence[Any]]
    inputs: Sequence[Passed]
    outputs: Sequence[Passed]

    def __call__(self, results: list[Any], words: list[int]) -> int:
        rest = iter(words)
        returned = self.function(*[passed.array(rest) for passed in self.inputs])
        for passed, value in zip(self.outputs, returned, strict=True):
            values.assign(passed.array(rest), value)
        return 1
