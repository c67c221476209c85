"""A loaded binary, and a call of it that is prepared for arguments of fixed types, shapes and strides."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence, Sized
from dataclasses import InitVar, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..build.entry_point import CAPTURED, NO_MEMORY
from ..build.toolchain import gpu_lost_by_fork
from ..interpreter.failures import refusal
from ..ir.evaluator import filled
from ..sdfg import process
from ..sdfg.failures import exception_for
from . import foreign, gpu, values
from .requests import SEND, Handler, LateResult, server

FRAME_WORDS = 7  # The words of a frame that precede the slots; see call.h.

_Close = Callable[[int], None]
# The close function, state and device of each state that was dropped during a CUDA graph capture.
_unclosed: list[tuple[_Close, int, int]] = []


class Irregular(Exception):
    """Raised when the arguments overlap or are misaligned. The program has not run."""


class Binary:
    """A loaded shared library with the entry point of build/entry_point.py. `slots` are that function's arguments."""

    def __init__(self, path: Path, slots: Sized) -> None:
        self.path, self.slots = path, len(slots)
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
        """Like `call`, on a stream that is being captured. The CUDA graph keeps `touched` alive."""
        capture = self._library.libnodes_capture
        capture.restype = ctypes.c_char_p
        failure: bytes | None = capture(frame, ctypes.c_void_p(gpu.keep_for_graph(*touched)))
        return failure


class States:
    """A program's pool of idle states. Each call takes one, so threads never share handles or persistent arrays.

    `device` is the GPU that the arguments are on, or None for the host.
    """

    def __init__(self, binary: Binary, device: int | None) -> None:
        self.device = device
        self.idle: list[int] = []
        self._open, self._frame = binary.open, binary.frame
        weakref.finalize(self, _close_all, binary.close, self.idle, device).atexit = False

    def make(self, slots: Sequence[int]) -> int:
        """Initialise a new state of the program. `slots` are the first call's, which size its persistent arrays."""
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
    """Close the dropped states, unless a capture is in progress: closing synchronises the GPU, which would break it."""
    while _unclosed and not gpu_lost_by_fork() and not gpu.is_capturing():
        try:
            close, state, device = _unclosed.pop()
        except IndexError:  # Another thread has taken it.
            return
        with gpu.on_device(device):
            close(state)


@dataclass(frozen=True)
class Allocation:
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
        memory = Allocation((size,), self.dtype).allocate(module)
        return module.lib.stride_tricks.as_strided(memory, self.shape, self.strides)


class HostAllocation(Allocation):
    """The allocation of a number that the host computes, even if the arrays are on a GPU."""

    def allocate(self, module: Any) -> Any:
        return np.empty(self.shape, self.dtype)


class Caller(NamedTuple):
    """The caller's own objects, for a call whose arguments have been converted."""

    owners: Sequence[Any]  # The arguments before conversion.
    containers: Sequence[Any]
    wrap: Callable[[Any], Any] | None  # Converts an array to the caller's library, such as PyTorch.


class Irregularities(NamedTuple):
    """The positions of the arguments that overlap, and of those that are misaligned."""

    overlapping: tuple[int, ...] = ()
    misaligned: tuple[int, ...] = ()


def irregularities_of(arguments: Sequence[Any], written: Sequence[tuple[int, str]]) -> Irregularities:
    """Find the arrays that are misaligned, and those that overlap in a pair of which one is `written`."""
    arrays = {position: x for position, x in enumerate(arguments) if values.is_array(x)}
    pairs = ((first, second) for first, _ in written if first in arrays for second in arrays if first != second)
    overlapping = {x for a, b in pairs if values.share_memory(arrays[a], arrays[b]) for x in (a, b)}
    misaligned = (position for position, array in arrays.items() if values.address(array) % values.alignment(array))
    return Irregularities(tuple(sorted(overlapping)), tuple(misaligned))


def _span(position: int, array: Any, is_written: bool) -> list[int]:
    """The fields of a `Span` in call.h, with which the binary tests an array for overlap and alignment."""
    return [position, *values.byte_range(array), values.alignment(array), is_written]


@dataclass(slots=True)
class Call:
    """A prepared call. The entry point takes the caller's arguments, then `closure`, the results and `symbols`.

    A position in `numbers`, `written` or `staged` counts the caller's arguments and then `closure`.
    """

    binary: Binary
    states: States
    given: InitVar[Sequence[Any]]  # Example arguments, with the layouts of all later ones.
    allows_irregular: InitVar[bool]  # If true, the binary was built for the arguments' overlap, and does not test.
    symbols: tuple[np.ndarray, ...]  # The value of each symbol, as an array without axes.
    numbers: list[tuple[int, np.dtype]]  # The scalar arguments, with the type in which the binary takes each.
    written: list[tuple[int, str]]  # The arrays that the program writes, with their names for messages.
    staged: list[tuple[int, Allocation]]  # The arguments that the binary gets as copies.
    results: Sequence[Allocation | LateResult]
    finish: Callable[..., Any]  # Builds the function's result from `results`, the arguments and the Caller.
    shortcut: Callable[[list[Any]], Any] | None  # A faster `finish` that needs only `results`.
    closure: tuple[Any, ...] = ()  # The global and constant arrays that the function reads.
    closure_owners: Sequence[tuple[str, Any]] = ()  # The names and objects of `closure` before `convert`.
    errors: Sequence[BaseException] = ()  # The exception of each run-time check, by the check's number.
    refusal: str | None = None
    handlers: Sequence[Handler] = ()  # They answer the program's requests; see requests.py.
    spans: np.ndarray = field(init=False)
    spans_address: int = field(init=False)
    checks_staged: bool = field(init=False)  # Python must test for overlap, because the binary sees only copies.
    module: Any = field(init=False)  # NumPy or CuPy.
    has_foreign_globals: bool = field(init=False)
    current_device: Callable[[], int] = field(init=False)
    current_stream: Callable[[int | None], Any] = field(init=False)

    def __post_init__(self, given: Sequence[Any], allows_irregular: bool) -> None:
        self.module = np if self.states.device is None else gpu.cupy()
        if self.module is not np:  # Looking these up would take as long as calling them.
            cuda = self.module.cuda
            self.current_device, self.current_stream = cuda.runtime.getDevice, cuda.get_current_stream
        staged, written = dict(self.staged), dict(self.written)
        direct = {i: x for i, x in enumerate((*given, *self.closure)) if values.is_array(x) and i not in staged}
        spans = [_span(i, array, i in written) for i, array in direct.items() if array.size and not allows_irregular]
        self.spans = np.array([*spans, [-1] * 5], np.int64)
        self.spans_address, self.checks_staged = (
            self.spans.ctypes.data,
            bool(staged and written and not allows_irregular),
        )
        self.has_foreign_globals = any(values.is_dlpack(owner) for _, owner in self.closure_owners)

    def irregularities(self, given: Sequence[Any]) -> Irregularities:
        return irregularities_of((*given, *self.closure), self.written)

    def __call__(self, given: Sequence[Any], caller: Caller | None = None) -> Any:
        """Run the binary and return the function's result. Raises Irregular if the call needs another binary."""
        arguments, module, stream = [*given, *self.closure], self.module, 0
        if module is np:
            for position, name in self.written:
                if not getattr(arguments[position].flags, "writeable", True):
                    raise values.read_only(name)
        elif self.current_device() == (device := self.states.device):
            stream = self.current_stream(device).ptr
        else:
            with module.cuda.Device(device):
                return self(given, caller)
        if self.has_foreign_globals:
            foreign.check_globals(self.closure_owners)
        if self.written and (caller or self.has_foreign_globals):
            owners = (*(caller.owners if caller else given), *(owner for _, owner in self.closure_owners))
            foreign.announce_writes(self.written, owners)
        for position, dtype in self.numbers:
            arguments[position] = np.array(arguments[position], dtype)
        if self.staged:
            self._stage(arguments)
        results: list[Any] = [allocation.allocate(module) for allocation in self.results] if self.results else []
        if module is np:
            slots = [*map(id, (*arguments, *results, *self.symbols))]
        else:
            on_gpu = module.ndarray
            objects: list[Any] = [*arguments, *results, *self.symbols] if results or self.symbols else arguments
            slots = [x.data.ptr if type(x) is on_gpu else id(x) for x in objects]
        failures: list[BaseException] = []
        if answers := self.handlers and server(self.handlers, results, failures):
            next(answers)
        try:
            state = self.states.idle.pop()
        except IndexError:
            state = self.states.make(slots)
        try:
            frame = self.binary.frame(
                state, 0, self.spans_address, stream, SEND if answers else 0, id(answers), 0, *slots
            )
            if (failure := self.binary.call(frame)) and failure == CAPTURED:
                failure = self.binary.capture(frame, self.states, given, self.closure, arguments, results)
        finally:
            self.states.idle.append(state)
        # `failure` is None after a success, empty if the program has not run, and otherwise an error's text.
        if self.staged and failure != b"":  # Writes before a failure must remain visible.
            self._unstage(arguments, (*given, *self.closure))
        if failures:
            raise failures.pop()
        if failure is not None:
            raise self.exception(failure) if failure else Irregular
        if self.shortcut:
            return self.shortcut(list(map(caller.wrap, results)) if caller and caller.wrap else results)
        return self.finish(results, arguments, caller)

    def exception(self, failure: bytes) -> BaseException:
        """The exception for a failure. A failed check reports its number and the values for its message."""
        number, _, rest = failure.partition(b" ")
        if not number.isdigit():
            return refusal(self.refusal, exception_for(failure)) if self.refusal else exception_for(failure)
        return filled(self.errors[int(number)], [int(word) for word in rest.split() if word != b"-"])

    def _stage(self, arguments: list[Any]) -> None:
        """Replace the staged arguments by copies."""
        if self.checks_staged and irregularities_of(arguments, self.written).overlapping:
            raise Irregular
        for position, allocation in self.staged:
            values.assign(copy := allocation.allocate(self.module), arguments[position])
            arguments[position] = copy

    def _unstage(self, arguments: list[Any], originals: Sequence[Any]) -> None:
        """Copy the staged arguments that the program writes back to the caller's arrays."""
        for position, _ in self.written:
            if arguments[position] is not originals[position]:
                values.assign(originals[position], arguments[position])
