"""Calls from compiled code back into Python: `libnodes.callback`, `print`, and exceptions that hold run-time values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir.formulas import Load
from ..ir.memory import View
from ..ir.operations import Callback
from ..spellings.broadcasting import stored
from ..spellings.numbers import formula_of
from ..spellings.values import Array, Scalar, is_python_number, scalar
from . import heap
from .exports import Export, Maker, for_each_form
from .flow import Interpreter
from .joins import is_number


def callback(function: Callable[..., Any], /, *args: Any, like: Any = None, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`. Under `jit` the compiled code calls back into Python for it.

    `like` has the form of the result: an array or a number of its shape and type, or a tuple or a list of those. The
    function gets read-only copies of the arrays. Without `like` the result is None.
    """
    result = function(*args, **kwargs)
    return None if like is None else result


class _Inputs(Export):
    def __init__(self, it: Interpreter) -> None:
        super().__init__(it)
        self.views: list[View] = []

    def array(self, array: Array) -> Maker:
        position = self._add(stored(array))

        def make(run: Any, made: Any) -> Any:
            copy = run[position].copy(order="K")
            if isinstance(copy, np.ndarray):
                copy.flags.writeable = False
            return copy

        return make

    def scalar(self, value: Scalar) -> Maker:
        position, is_weak = self._add(self.it.builder.variable(value.formula).source), value.is_weak
        return lambda run, made: run[position].item() if is_weak else run[position][()]

    def _add(self, view: Any) -> int:
        self.views.append(view)
        return len(self.views) - 1


def call_back(it: Interpreter, function: Any, args: Sequence[Any], kwargs: dict[str, Any], like: Any) -> Any:
    def emit(given: Any) -> Any:
        inputs, outputs = _Inputs(it), list[View]()
        make, line = inputs.maker(given[0]), it.builder.line
        value, collect = _outputs(it, given[1], outputs)

        def call(*arrays: Any) -> list[Any]:
            callee, args, kwargs = make(arrays, {})
            result = callee(*args, **kwargs)
            try:
                return collect(result)
            except ValueError as error:
                raise ValueError(f"{line}: the callback's result does not fit `like`: {error}") from None

        it.builder.emit(Callback(call, tuple(inputs.views), tuple(outputs)))
        return value()

    return for_each_form(it, ((function, tuple(args), dict(kwargs)), like), emit)


def _outputs(it: Interpreter, like: Any, views: list[View]) -> tuple[Callable[[], Any], Callable[[Any], list[Any]]]:
    """What gives a value of this form once the callback has run, and what takes the callback's result apart."""
    builder = it.builder
    if like is None:
        return lambda: None, lambda result: []
    if isinstance(like, tuple | list):
        parts = [_outputs(it, item, views) for item in like]

        def sequence() -> Any:
            items = [part() for part, _ in parts]
            return items if isinstance(like, list) else heap.rebuilt(like, items)

        def collect(result: Any) -> list[Any]:
            if not isinstance(result, tuple | list) or len(result) != len(parts):
                raise ValueError(f"it is not a sequence of {len(parts)} items")
            return [array for (_, take), item in zip(parts, result) for array in take(item)]

        return sequence, collect
    if isinstance(like, Array):
        view = builder.temporary(like.shape, like.dtype)
    elif is_number(like):
        view = builder.buffer("variable", formula_of(like).dtype).whole
    else:
        raise TypeError("`like` must be an array, a number, or a tuple or a list of those")
    views.append(view)

    def value() -> Any:
        if isinstance(like, Array):
            return Array(builder, view)
        return scalar(builder, Load(view, view.dtype), is_python_number(like))

    def checked(result: Any) -> list[Any]:
        array = result if hasattr(result, "dtype") else np.asarray(result)
        if array.dtype != view.dtype:
            raise ValueError(f"it has the type {array.dtype}, not {view.dtype}")
        return [array]

    return value, checked
