"""Calls from compiled code back into Python: `libnodes.callback`, `print`, and exceptions that hold run-time values."""

from __future__ import annotations

import types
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
from .exports import Export, Maker, constant, for_each_form
from .flow import Interpreter
from .growing import GrowingList
from .joins import is_number
from .objects import UNBOUND, Closure, Method, Opaque, TaggedUnion
from .source import Definition, code_of, free_names, is_pure


def callback(function: Callable[..., Any], /, *args: Any, like: Any = None, **kwargs: Any) -> Any:
    """Return `function(*args, **kwargs)`. Under `jit`, the compiled code calls back into Python to run it.

    `like` describes the result: an array or a number of the same shape and type, or a tuple or a list of such values.
    Without `like` the result is None. The function gets read-only copies of the arrays, and may change only global
    containers.
    """
    result = function(*args, **kwargs)
    return None if like is None else result


class _Inputs(Export):
    """Exports a callback's arguments. `views` collects the arrays and variables that the program passes to Python."""

    def __init__(self, it: Interpreter) -> None:
        super().__init__(it)
        self.views: list[View] = []
        self._closures: list[Definition] = []  # The closures that are being exported.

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

    def function(self, value: Opaque) -> Maker:
        if isinstance(value, Closure):
            return self._closure(value)
        if isinstance(value, Method) and isinstance(value.function, types.FunctionType):
            return self._applied(types.MethodType, [constant(value.function), self.maker(value.owner)])
        raise NotImplementedError("a callback cannot take this function or iterator; pass a lambda, or a list")

    def _closure(self, closure: Closure) -> Maker:
        """Build a real Python function from the closure's source, with the current values of its free variables."""
        definition, home, free = closure.definition, closure.scope.home, dict[str, Any]()
        if not is_pure(definition) or definition in self._closures:
            raise NotImplementedError("a callback that is recursive or assigns outer variables must be defined outside")
        for name in sorted(free_names(definition)):
            if owner := closure.scope.owner_of(name):
                free[name] = owner.variables.get(name, UNBOUND)
            elif name in home.__code__.co_freevars:
                free[name] = self.it.outside.name(home, name)
        self._closures.append(definition)
        names = {name: self.maker(value) for name, value in free.items() if value is not UNBOUND}
        parameters = closure.signature.parameters.values()
        defaults = [(x, self.maker(x.default)) for x in parameters if x.default is not x.empty]
        self._closures.pop()
        code = code_of(definition, home.__code__.co_filename)

        def make(run: Any, made: Any) -> Any:
            function = types.FunctionType(code, home.__globals__ | {x: find(run, made) for x, find in names.items()})
            function.__defaults__ = tuple(find(run, made) for x, find in defaults if x.kind != x.KEYWORD_ONLY)
            function.__kwdefaults__ = {x.name: find(run, made) for x, find in defaults if x.kind == x.KEYWORD_ONLY}
            return function

        return make

    def _union(self, value: TaggedUnion) -> Maker:
        raise NotImplementedError("the type of a variable that a callback reads depends on the data; pass it instead")

    def _add(self, view: View) -> int:
        self.views.append(view)
        return len(self.views) - 1


def call_back(it: Interpreter, function: Any, args: Sequence[Any], kwargs: dict[str, Any], like: Any) -> Any:
    """Emit a Callback that runs `function(*args, **kwargs)`, and return a value like `like` for its result."""

    def emit(given: Any) -> Any:
        inputs, outputs = _Inputs(it), list[View]()
        make, line = inputs.maker(given[0]), it.builder.line
        value, collect = _outputs(it, given[1], outputs)
        shapes = [list(map(inputs.extent, view.shape)) for view in outputs]

        def call(*arrays: Any) -> list[Any]:
            made: dict[int, Any] = {}
            callee, args, kwargs = make(arrays, made)
            copies = [(copy, heap.contents(copy)) for copy in made.values() if heap.is_container(copy)]
            result = callee(*args, **kwargs)
            if any(heap.is_changed(*pair) for pair in copies):
                raise NotImplementedError(f"{line}: a callback has changed its copy of a container; return the values")
            try:
                results = collect(result)
                for array, view, shape in zip(results, outputs, shapes):
                    _require_fit(array, view.dtype, tuple(extent(arrays, made) for extent in shape))
            except ValueError as error:
                raise ValueError(f"{line}: the callback's result does not fit `like`: {error}") from None
            return results

        it.builder.emit(Callback(call, tuple(inputs.views), tuple(outputs)))
        return value()

    return for_each_form(it, ((function, tuple(args), dict(kwargs)), like), emit)


def _require_fit(array: Any, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    if array.dtype != dtype:
        raise ValueError(f"its type is {array.dtype}, not {dtype}")
    if array.shape != shape:
        raise ValueError(f"its shape is {array.shape}, not {shape}")


def _outputs(it: Interpreter, like: Any, views: list[View]) -> tuple[Callable[[], Any], Callable[[Any], list[Any]]]:
    """Allocate the outputs for `like`. Returns one function that builds the value and one that flattens a result."""
    builder = it.builder
    if like is None:
        return lambda: None, lambda result: []
    if isinstance(like, GrowingList):
        it.call(GrowingList.give_up, [like], {})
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

    return value, lambda result: [result if hasattr(result, "dtype") else np.asarray(result)]
