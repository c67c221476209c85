"""The NumPy namespace `xp`, in which third parties write their spellings and gradient rules."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from ..ir.builder import Builder
from ..ir.memory import View
from ..ir.operations import Routine
from .broadcasting import copied, copy_into
from .conversion import as_array
from .table import FUNCTIONS, call, spelling_of
from .values import Array, known

F = TypeVar("F", bound=Callable[..., Any])

#: The functions that third parties have given a spelling, by qualified name.
THIRD_PARTY: dict[str, Any] = {}


class Namespace:
    """Mirrors NumPy's names. Its functions add their work to the program that is being compiled."""

    def __init__(self, builder: Builder, owner: Any = np) -> None:
        self.builder, self._owner = builder, owner

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._owner, name)
        is_traced = inspect.ismodule(found) or (callable(found) and not isinstance(found, type)) or spelling_of(found)
        return Namespace(self.builder, found) if is_traced and not _is_a_type(found) else found

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self.builder, self._owner, *args, **kwargs)

    def run(self, node: type, inputs: Mapping[str, Any], outputs: Mapping[str, Array], /, **properties: Any) -> None:
        """Add a node of this class, with these arrays on its connectors. It must write all of each output."""
        if not outputs or not all(isinstance(array, Array) for array in outputs.values()):
            raise TypeError(f"{node.__name__} needs an array for each output, such as one from `empty_like`")
        for name, value in properties.items():
            if name not in getattr(node, "__properties__", ()):
                raise TypeError(f"{node.__name__} has no property {name}")
            known(value, f"the property {name} of {node.__name__}")
        builder = self.builder
        read = {connector: _whole(as_array(builder, array)) for connector, array in inputs.items()}
        written = {connector: builder.temporary(array.shape, array.dtype) for connector, array in outputs.items()}
        (first, output), *further = written.items()
        name = node.__name__
        builder.emit(
            Routine(name, name.lower(), properties, read, output, builder.line, (), dict(further), True, (node, first))
        )
        for connector, view in written.items():
            copy_into(outputs[connector], Array(builder, view))


def compiles(function: Callable[..., Any]) -> Callable[[F], F]:
    """Compile each call of a function as `spelling(xp, *args, **kwargs)`, under `jit` and in plain programs."""
    if not (inspect.isroutine(function) or isinstance(function, np.ufunc)) or inspect.ismethod(function):
        raise TypeError(f"expected a function or a ufunc, but got {function!r}")

    def register(spelling: F) -> F:
        @functools.wraps(spelling)
        def with_namespace(builder: Builder, /, *args: Any, **kwargs: Any) -> Any:
            return spelling(Namespace(builder), *args, **kwargs)

        FUNCTIONS[function] = with_namespace
        # DaCe's preprocessor looks a function up by the first name, and its parser by the second.
        if module := getattr(function, "__module__", None):  # SciPy's ufuncs have none, and are found without it.
            name = function.__name__
            for key in (f"{module}.{function.__qualname__}", name if module == "__main__" else f"{module}.{name}"):
                THIRD_PARTY[key] = function
        return spelling

    return register


def _is_a_type(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, np.generic)


def _whole(array: Array) -> View:
    """The array as a whole buffer. A third party's node reads plain memlets, which cannot transpose or drop an axis."""
    is_plain = array.part is None and array.view == array.view.buffer.whole
    return (array if is_plain else copied(array, order="C")).view
