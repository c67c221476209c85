"""The quickest path: a call on the host like the one before, whose arguments the binary itself compares."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph.failures import exception_for
from .binary import Call, Layout

#: Returned when the arguments are not as they were, or overlap. Nothing has run.
UNLIKE = object()

_MOST_RESULT_BYTES = 1 << 20  # Results are allocated before the comparison. Beside larger ones it saves nothing.
_WRITEABLE = 0x400  # NumPy's flag.


class Repeat:
    __slots__ = ("_call", "_expected", "_fixed", "_frame", "_idle", "_kept", "_run", "_spans", "defaults")

    def __init__(self, call: Call, arguments: Sequence[Any], defaults: object) -> None:
        written, words, kept = {position for position, _ in call.written}, [], []
        for position, x in enumerate(arguments):
            if type(x) is np.ndarray:
                words += [id(np.ndarray), id(x.dtype), _WRITEABLE * (position in written), x.ndim, *x.shape, *x.strides]
            else:
                words += [id(x), 0, 0, 0]
            kept.append(x.dtype if type(x) is np.ndarray else x)  # Or another object could take its address.
        table = np.array([*words, 0], np.intp)
        self.defaults, self._call, self._kept = defaults, call, (table, kept)
        self._expected, self._spans, self._fixed = table.ctypes.data, call.spans_address, (*map(id, call.symbols),)
        self._run, self._frame, self._idle = call.binary.call, call.binary.frame, call.states.idle

    @classmethod
    def of(cls, call: Call, arguments: Sequence[Any], defaults: object) -> Repeat | None:
        """None if Python has more to do for such a call than to allocate small results."""
        sizes = (math.prod(x.shape) * x.dtype.itemsize if isinstance(x, Layout) else math.inf for x in call.results)
        if call.module is not np or call.numbers or call.staged or call.closure or sum(sizes) > _MOST_RESULT_BYTES:
            return None
        return cls(call, arguments, defaults)

    def run(self, arguments: tuple[Any, ...]) -> Any:
        results = self._call.results
        if results:
            results = [layout.allocate(np) for layout in results]
            arguments += tuple(results)
        try:
            state = self._idle.pop()
        except IndexError:
            return UNLIKE
        try:
            failure = self._run(
                self._frame(state, self._expected, self._spans, 0, 0, *map(id, arguments), *self._fixed)
            )
        finally:
            self._idle.append(state)
        if failure is None:
            return self._call.returned(results) if results else None
        if failure:
            raise exception_for(failure)
        return UNLIKE
