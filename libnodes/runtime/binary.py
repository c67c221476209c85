"""A loaded binary, and a call of it that is prepared for arguments of given types, shapes and strides."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..sdfg.failures import exception_for
from ..toolchain import gpu_lost_by_fork
from .entry_point import Slot
from .late import CALLBACK, LateLayout, allocator

FRAME_WORDS = 6  # Before the slots; see call.h.


class Irregular(Exception):
    """The arguments overlap or are misaligned. Nothing has run."""


class Binary:
    def __init__(self, path: Path, slots: Sequence[Slot | None]) -> None:
        library = ctypes.CDLL(str(path))  # Calls through a CDLL release the GIL.
        self.open, self.call, self._close = library.libnodes_open, library.libnodes_call, library.libnodes_close
        self.open.restype, self.call.restype = ctypes.c_void_p, ctypes.c_char_p
        self.frame = struct.Struct(f"{FRAME_WORDS + len(slots)}P").pack
        self._close.argtypes, self._close.restype = [ctypes.c_void_p], None
        self.states = States(self)


class States:
    """The idle states of a program. A call takes one, so that threads never share handles or persistent arrays."""

    def __init__(self, binary: Binary) -> None:
        self.idle: list[int] = []
        self._open, self._frame = binary.open, binary.frame
        weakref.finalize(self, _close_all, binary._close, self.idle).atexit = False

    def make(self, slots: Sequence[int]) -> int:
        state: int | None = self._open(self._frame(*[0] * FRAME_WORDS, *slots))
        if state is None:
            advice = gpu_lost_by_fork() or "if it uses a GPU, run `libnodes doctor`"
            raise RuntimeError(f"the program could not be initialised; {advice}")
        return state


def _close_all(close: Callable[[int], None], states: list[int]) -> None:
    while states:
        close(states.pop())


@dataclass(frozen=True)
class Layout:
    """How to allocate an array. Strides count bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...] | None = None  # None for row-major.

    def allocate(self, module: Any) -> Any:
        if self.strides is None:
            return module.empty(self.shape, self.dtype)
        size = 1 + sum(max(0, n - 1) * stride for n, stride in zip(self.shape, self.strides)) // self.dtype.itemsize
        return module.lib.stride_tricks.as_strided(module.empty(size, self.dtype), self.shape, self.strides)


@dataclass(slots=True)
class Call:
    """The entry point takes the caller's arguments, then `closure`, the results and `symbols`."""

    binary: Binary
    states: States
    module: Any  # NumPy or CuPy.
    spans: np.ndarray
    closure: tuple[Any, ...]
    symbols: tuple[np.ndarray, ...]
    numbers: list[tuple[int, np.dtype]]
    written: list[tuple[int, str]]
    staged: list[tuple[int, Layout]]  # The arguments that the binary gets as copies.
    check_staged: Callable[[Sequence[Any]], bool] | None  # Whether they overlap, which the copies would hide.
    results: list[Layout | LateLayout]
    scalars: list[int]
    late: list[int]
    is_tuple: bool
    spans_address: int = 0

    def __post_init__(self) -> None:
        self.spans_address = self.spans.ctypes.data

    def __call__(self, given: Sequence[Any]) -> Any:
        originals = (*given, *self.closure)
        arguments, module, stream = list(originals), self.module, 0
        if module is np:
            for position, name in self.written:
                if not arguments[position].flags.writeable:
                    raise ValueError(f"argument {name} is read-only, but the function writes to it")
        for position, dtype in self.numbers:
            arguments[position] = np.array(arguments[position], dtype)
        if self.staged:
            copies = self._stage(arguments)
        results: list[Any] = [layout.allocate(module) for layout in self.results] if self.results else self.results
        if module is np:
            slots = [*map(id, (*arguments, *results, *self.symbols))]
        else:
            stream, on_gpu = module.cuda.get_current_stream().ptr, module.ndarray
            objects: list[Any] = [*arguments, *results, *self.symbols]
            slots = [x.data.ptr if type(x) is on_gpu else id(x) for x in objects]
        failures: list[BaseException] = []
        if late := self.late and allocator(results, len(arguments), module, failures):
            next(late)
            for position in self.late:
                slots[len(arguments) + position] = CALLBACK
        try:
            state = self.states.idle.pop()
        except IndexError:
            state = self.states.make(slots)
        try:
            failure = self.binary.call(self.binary.frame(state, 0, self.spans_address, stream, id(late), 0, *slots))
        finally:
            self.states.idle.append(state)
        if failures:
            raise failures.pop()
        if failure is not None:
            raise exception_for(failure) if failure else Irregular
        if self.staged:
            for position, _ in self.written:
                if position in copies:
                    originals[position][...] = copies[position]
        return self.returned(results) if results else None

    def returned(self, results: list[Any]) -> Any:
        for position in self.late:
            if type(layout := results[position]) is LateLayout:  # The run never came to it.
                results[position] = self.module.empty((0,) * layout.rank, layout.dtype)
        for position in self.scalars:
            results[position] = results[position][0]
        return tuple(results) if self.is_tuple else results[0]

    def _stage(self, arguments: list[Any]) -> dict[int, Any]:
        if self.check_staged and self.check_staged(arguments):
            raise Irregular
        copies = {position: layout.allocate(self.module) for position, layout in self.staged}
        for position, copy in copies.items():
            copy[...], arguments[position] = arguments[position], copy
        return copies
