"""A loaded binary, and a call of it that is prepared for arguments of given types, shapes and strides."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..sdfg import process
from ..sdfg.failures import exception_for
from ..toolchain import gpu_lost_by_fork
from . import foreign, gpu, values
from .entry_point import CAPTURED, NO_MEMORY, Slot
from .late import CALLBACK, LateLayout, allocator

FRAME_WORDS = 6  # Before the slots; see call.h.

_Close = Callable[[int], None]
_unclosed: list[tuple[_Close, int, int]] = []  # With its state and device, each that was dropped during a capture.


class Irregular(Exception):
    """The arguments overlap or are misaligned. Nothing has run."""


class Binary:
    def __init__(self, path: Path, slots: Sequence[Slot | None]) -> None:
        library = ctypes.CDLL(str(path))  # Calls through a CDLL release the GIL.
        process.join(library.libnodes_join)
        self.open, self.call, self.close = library.libnodes_open, library.libnodes_call, library.libnodes_close
        self.open.restype, self.call.restype = ctypes.c_void_p, ctypes.c_char_p
        self.close.argtypes, self.close.restype = [ctypes.c_void_p], None
        self.frame = struct.Struct(f"{FRAME_WORDS + len(slots)}P").pack
        self._library = library
        self._states: dict[int | None, States] = {}

    def states(self, device: int | None) -> States:
        return self._states.get(device) or self._states.setdefault(device, States(self, device))

    def capture(self, frame: bytes, *touched: object) -> bytes | None:
        """Like `call`, on a stream that is being captured. The graph keeps `touched` alive."""
        capture = self._library.libnodes_capture
        capture.restype = ctypes.c_char_p
        failure: bytes | None = capture(frame, ctypes.c_void_p(gpu.keep_for_graph(*touched)))
        return failure


class States:
    """The idle states of a program. A call takes one, so that threads never share handles or persistent arrays.

    `device` is the GPU that the arguments are on, or None for the host.
    """

    def __init__(self, binary: Binary, device: int | None) -> None:
        self.device = device
        self.idle: list[int] = []
        self._open, self._frame = binary.open, binary.frame
        weakref.finalize(self, _close_all, binary.close, self.idle, device).atexit = False

    def make(self, slots: Sequence[int]) -> int:
        _close_on_gpus()
        state: int | None = self._open(self._frame(*[0] * FRAME_WORDS, *slots))
        if state == NO_MEMORY:
            raise MemoryError("out of memory for the program's persistent arrays")
        if state is None:
            advice = gpu_lost_by_fork() or "if it uses a GPU, run `libnodes doctor`"
            raise RuntimeError(f"the program could not be initialised; {advice}")
        return state


def _close_all(close: _Close, states: list[int], device: int | None) -> None:
    while states:
        if device is None:
            close(states.pop())
        else:
            _unclosed.append((close, states.pop(), device))
    _close_on_gpus()


def _close_on_gpus() -> None:
    """Closing waits for the whole GPU, which would spoil a capture. The garbage collector may come at any time."""
    while _unclosed and not gpu_lost_by_fork() and not gpu.is_capturing():
        try:
            close, state, device = _unclosed.pop()
        except IndexError:  # Another thread has taken it.
            return
        with gpu.on_device(device):
            close(state)


@dataclass(frozen=True)
class Layout:
    """How to allocate an array. Strides count bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...] | None = None  # None for row-major.

    def allocate(self, module: Any) -> Any:
        if self.strides is None:
            try:
                return module.empty(self.shape, self.dtype)
            except MemoryError as error:
                return gpu.allocate_again(module, self.shape, self.dtype, error)
        size = 1 + sum(max(0, n - 1) * stride for n, stride in zip(self.shape, self.strides)) // self.dtype.itemsize
        memory = Layout((size,), self.dtype).allocate(module)
        return module.lib.stride_tricks.as_strided(memory, self.shape, self.strides)


@dataclass(slots=True)
class Call:
    """The entry point takes the caller's arguments, then `closure`, the results and `symbols`."""

    binary: Binary
    states: States
    spans: np.ndarray
    closure: tuple[Any, ...]
    closure_owners: Mapping[str, Any]  # The same before `convert`, by name.
    symbols: tuple[np.ndarray, ...]
    numbers: list[tuple[int, np.dtype]]
    written: list[tuple[int, str]]
    staged: list[tuple[int, Layout]]  # The arguments that the binary gets as copies.
    check_staged: Callable[[Sequence[Any]], bool] | None  # Whether they overlap, which the copies would hide.
    results: list[Layout | LateLayout]
    scalars: list[int]
    late: list[int]
    is_tuple: bool
    module: Any = field(init=False)  # NumPy or CuPy.
    spans_address: int = field(init=False)
    has_foreign_globals: bool = field(init=False)
    current_device: Callable[[], int] = field(init=False)
    current_stream: Callable[[int | None], Any] = field(init=False)

    def __post_init__(self) -> None:
        self.module = np if self.states.device is None else gpu.cupy()
        if self.module is not np:  # Looking these up would take as long as calling them.
            cuda = self.module.cuda
            self.current_device, self.current_stream = cuda.runtime.getDevice, cuda.get_current_stream
        self.spans_address = self.spans.ctypes.data
        self.has_foreign_globals = any(map(values.is_dlpack, self.closure_owners.values()))

    def __call__(self, given: Sequence[Any], owners: Sequence[Any] | None = None) -> Any:
        """`owners` are the arguments before `convert`, if it has changed any."""
        arguments, module, stream = [*given, *self.closure], self.module, 0
        if module is np:
            for position, name in self.written:
                if not arguments[position].flags.writeable:
                    raise values.read_only(name)
        elif self.current_device() == (device := self.states.device):
            stream = self.current_stream(device).ptr
        else:
            with module.cuda.Device(device):
                return self(given, owners)
        if self.has_foreign_globals:
            foreign.check_globals(self.closure_owners.items())
        if self.written and (owners or self.has_foreign_globals):
            foreign.announce_writes(self.written, (*(owners or given), *self.closure_owners.values()))
        for position, dtype in self.numbers:
            arguments[position] = np.array(arguments[position], dtype)
        if self.staged:
            copies = self._stage(arguments)
        results: list[Any] = [layout.allocate(module) for layout in self.results] if self.results else self.results
        if module is np:
            slots = [*map(id, (*arguments, *results, *self.symbols))]
        else:
            on_gpu = module.ndarray
            objects: list[Any] = [*arguments, *results, *self.symbols] if results or self.symbols else arguments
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
            frame = self.binary.frame(state, 0, self.spans_address, stream, id(late), 0, *slots)
            if (failure := self.binary.call(frame)) and failure == CAPTURED:
                failure = self.binary.capture(frame, self.states, given, self.closure, arguments, results)
        finally:
            self.states.idle.append(state)
        if failures:
            raise failures.pop()
        if failure is not None:
            raise exception_for(failure) if failure else Irregular
        if self.staged:
            originals = (*given, *self.closure)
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
