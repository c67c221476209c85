"""Memory for the results whose shapes only the run can tell. The program asks for it through a callback."""

from __future__ import annotations

import ctypes
import types
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import gpu
from .values import address

# ctypes would drop an exception that a signal raises on entering a function. A generator is resumed inside its `try`.
_RESUME = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.c_void_p)(types.GeneratorType.send)
_Request = ctypes.c_int64 * (3 + 64)  # As long as it can be.
CALLBACK = ctypes.c_size_t.from_buffer(_RESUME).value


@dataclass(frozen=True)
class LateLayout:
    """Of a row-major array."""

    rank: int
    dtype: np.dtype

    def allocate(self, module: Any) -> LateLayout:
        """It stands in for the array until the program asks."""
        return self


def allocator(
    results: list[Any], first_slot: int, module: Any, failures: list[BaseException]
) -> Generator[None, int, None]:
    """It is sent the address of each request: a word for the answer, the slot, the rank and the sizes."""
    try:
        while True:
            request = _Request.from_address((yield))
            position, shape = request[1] - first_slot, tuple(request[3 : 3 + request[2]])
            if getattr(results[position], "shape", None) != shape:
                try:
                    results[position] = module.ndarray(shape, results[position].dtype)
                except MemoryError as error:
                    results[position] = gpu.allocate_again(module, shape, results[position].dtype, error)
            request[0] = address(results[position]) or 1  # An empty array on a GPU has none.
    except GeneratorExit:
        raise
    except BaseException as error:
        failures.append(error)
    yield
