"""Answers the requests of a running program: memory for a result of data-dependent shape, or a Python callback."""

from __future__ import annotations

import ctypes
import types
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from . import gpu, values

# The server is a generator, because that resumes inside its `try`. With a function, ctypes would drop an exception that
# a signal raises on entry.
_SEND = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.c_void_p)(types.GeneratorType.send)
_Header = ctypes.c_ssize_t * 3  # See requests.h.
SEND = ctypes.c_size_t.from_buffer(_SEND).value

#: Takes the call's results and the request's words, and returns a nonzero answer.
Handler = Callable[[list[Any], list[int]], int]


def server(
    handlers: Sequence[Handler], results: list[Any], failures: list[BaseException]
) -> Generator[None, int, None]:
    """A generator that is sent the address of each request, and answers it."""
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
    """A result of data-dependent shape. It serves as the result's Allocation and as the handler that allocates it."""

    position: int
    dtype: np.dtype
    module: Any

    def allocate(self, module: Any) -> None:
        """Allocate nothing yet. The program asks for the memory when it knows the shape."""

    def __call__(self, results: list[Any], shape: list[int]) -> int:
        try:
            results[self.position] = self.module.empty(shape, self.dtype)
        except MemoryError as error:
            results[self.position] = gpu.allocate_again(self.module, tuple(shape), self.dtype, error)
        return values.address(results[self.position]) or 1  # An empty GPU array has no address.


@dataclass(frozen=True)
class PassedArray:
    """An array that the program passes to a callback. The request holds its address, shape and strides."""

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
    """The handler of a callback. It calls the function on the inputs, and copies its results to the outputs."""

    function: Callable[..., Sequence[Any]]
    inputs: Sequence[PassedArray]
    outputs: Sequence[PassedArray]

    def __call__(self, results: list[Any], words: list[int]) -> int:
        rest = iter(words)
        returned = self.function(*[passed.array(rest) for passed in self.inputs])
        for passed, value in zip(self.outputs, returned, strict=True):
            values.assign(passed.array(rest), value)
        return 1
