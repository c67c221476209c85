"""The fastest path: a host call with the same layouts as the previous call. The binary compares the arguments."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .binary import FRAME_WORDS, Allocation, Call
from .compilable import Arguments

#: Returned when the arguments differ from the previous ones, or overlap. The program has not run.
MISMATCH = object()

_MOST_RESULT_BYTES = 1 << 20  # Results are allocated before the comparison, and larger ones gain nothing.
_WRITEABLE = 0x400  # NumPy's flag.
_FIRST_ITEM = tuple.__basicsize__  # The offset of the items in a tuple, which the binary reads directly.
_frame = struct.Struct(f"{FRAME_WORDS}P").pack


class Repeat:
    """Runs a prepared call again. The binary gets a table of the expected arguments; see `Expected` in call.h."""

    __slots__ = (
        "_call",
        "_expected",
        "_idle",
        "_kept",
        "_results",
        "_run",
        "_shortcut",
        "_spans",
        "_symbols",
        "defaults",
    )

    def __init__(self, call: Call, arguments: Sequence[Any], defaults: object) -> None:
        written, words, kept = {position for position, _ in call.written}, [], []
        for position, x in enumerate(arguments):
            if type(x) is np.ndarray:
                words += [id(np.ndarray), id(x.dtype), _WRITEABLE * (position in written), x.ndim, *x.shape, *x.strides]
            else:
                words += [id(x), 0, 0, 0]
            kept.append(x.dtype if type(x) is np.ndarray else x)  # Keep it alive, so that its id is not reused.
        table = np.array([*words, 0], np.intp)
        self.defaults, self._call, self._kept = defaults, call, (table, kept)
        self._expected, self._spans, self._symbols = table.ctypes.data, call.spans_address, call.symbols
        self._run, self._idle, self._results = call.binary.call, call.states.idle, call.results
        self._shortcut = call.shortcut

    def run(self, arguments: tuple[Any, ...]) -> Any:
        results: Any = self._results
        if results:
            results = [allocation.allocate(np) for allocation in results]
            arguments += tuple(results)
        arguments += self._symbols
        try:
            state = self._idle.pop()
        except IndexError:
            return MISMATCH
        try:
            failure = self._run(_frame(state, self._expected, self._spans, 0, 0, 0, id(arguments) + _FIRST_ITEM))
        finally:
            self._idle.append(state)
        if failure is None:
            return self._shortcut(results) if self._shortcut else self._call.finish(results, arguments)
        if failure:
            raise self._call.exception(failure)
        return MISMATCH


class _WithMatrices(Repeat):
    """A Repeat for arrays and sparse matrices. The binary compares each matrix's arrays."""

    __slots__ = ("_matrices",)

    def __init__(self, call: Call, arguments: Arguments, defaults: object) -> None:
        super().__init__(call, arguments.given, defaults)
        self._matrices, leaf = [], 0
        for form in arguments.form:  # A matrix has four leaves: its three arrays, and a carrier of its shape.
            if form[0] == "matrix":
                carrier = arguments.given[leaf + 3]
                self._matrices.append((leaf, form[1], carrier.shape[:2], carrier))
            leaf += 4 if form[0] == "matrix" else 1

    def run(self, arguments: tuple[Any, ...]) -> Any:
        for at, kind, shape, carrier in self._matrices:
            if type(matrix := arguments[at]) is not kind or matrix.shape != shape:
                return MISMATCH
            arguments = (*arguments[:at], matrix.data, matrix.indices, matrix.indptr, carrier, *arguments[at + 1 :])
        return Repeat.run(self, arguments)


def repeat_of(call: Call, arguments: Arguments, defaults: object) -> Repeat | None:
    """The Repeat of a call, or None if Python must do more than allocate small results."""
    sizes = (math.prod(x.shape) * x.dtype.itemsize if isinstance(x, Allocation) else math.inf for x in call.results)
    if (
        call.states.device is not None
        or call.numbers
        or call.staged
        or call.closure
        or call.handlers
        or sum(sizes) > _MOST_RESULT_BYTES
    ):
        return None
    if arguments.is_flat:
        return Repeat(call, arguments.given, defaults)
    has_only_matrices = all(form[0] in ("leaf", "matrix") for form in arguments.form)
    return _WithMatrices(call, arguments, defaults) if has_only_matrices and call.shortcut else None
