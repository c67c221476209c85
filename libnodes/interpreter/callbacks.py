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
from ..spellings.values import Array, Scalar, is_python_number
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
        position, is_weak = self._add(self.it.builder.variable(value.formula).source), value.is_weak  # type: ignore[union-attr]
        return lambda run, made: run[position].item() if is_weak else run[position][()]

    def _add(self, view: Any) -> int:
        self.views.append(view)
        return len(self.views) - 1


def call_back(it: Interpreter, function: Any, args: Sequence[Any], kwargs: dict[str, Any], like: Any) -> Any:
    def emit(given: Any) -> Any:
        inputs, outputs = _Inputs(it), list[View]()
        make, line = inputs.maker(given[0]), it.builder.line
        result, collect = _outputs(it, given[1], outputs)

        def call(*arrays: Any) -> list[Any]:
            callee, args, kwargs = make(arrays, {})
            value = callee(*args, **kwargs)
            try:
                return collect(value)
            except ValueError as error:
                raise ValueError(f"{line}: the callback's result does not fit `like`: {error}") from None

        it.builder.emit(Callback(call, tuple(inputs.views), tuple(outputs)))
        return result

    return for_each_form(it, ((function, tuple(args), dict(kwargs)), like), emit)


def _outputs(it: Interpreter, like: Any, views: list[View]) -> tuple[Any, Callable[[Any], list[Any]]]:
    """A value of the same form that the callback will fill, and what takes the callback's result apart."""
    builder = it.builder
    if like is None:
        return None, lambda result: []
    if isinstance(like, tuple | list):
        parts = [_outputs(it, item, views) for item in like]

        def collect(result: Any) -> list[Any]:
            if not isinstance(result, tuple | list) or len(result) != len(parts):
                raise ValueError(f"it is not a sequence of {len(parts)} items")
            return [array for (_, take), item in zip(parts, result) for array in take(item)]

        items = [value for value, _ in parts]
        return items if isinstance(like, list) else heap.rebuilt(like, items), collect
    if isinstance(like, Array):
        views.append(view := builder.temporary(like.shape, like.dtype))
        value: Any = Array(builder, view)
    elif is_number(like):
        views.append(view := builder.buffer("variable", formula_of(like).dtype).whole)
        value = Scalar(builder, Load(view, view.dtype), is_python_number(like))
    else:
        raise TypeError("`like` must be an array, a number, or a tuple or a list of those")

    def checked(result: Any) -> list[Any]:
        array = result if hasattr(result, "dtype") else np.asarray(result)
        if array.dtype != view.dtype:
            raise ValueError(f"it has the type {array.dtype}, not {view.dtype}")
        return [array]

    return value, checked
