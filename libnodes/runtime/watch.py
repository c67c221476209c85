"""The globals that a function was compiled with, so that a call can see if one has been given a new value."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_LIBRARIES = {"numpy", "dace", "cupy", "libnodes", "scipy", "ml_dtypes", *sys.stdlib_module_names}


class _Slot:
    """An attribute in a slot, or a closure's cell, read as a global is."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def get(self, name: str) -> Any:
        try:
            return getattr(self.owner, name, None)
        except ValueError:  # An empty cell.
            return None


Watched = tuple[Mapping[str, Any] | _Slot, str, Any]


def watched_by(functions: Iterable[Any]) -> list[Watched]:
    """Each name that the functions read from outside, with its value; also through the user's functions and objects."""
    found: dict[tuple[int, str, bool], Watched] = {}

    def watch(scope: Mapping[str, Any] | _Slot, name: str, attributes: set[str], owner: object = None) -> None:
        key = (id(scope if owner is None else owner), name, isinstance(scope, _Slot))
        if key not in found:
            found[key] = scope, name, scope.get(name)
            follow(scope.get(name), attributes)

    def follow(value: Any, attributes: set[str]) -> None:
        value = getattr(value, "f", value) if hasattr(type(value), "__sdfg__") else value
        owner = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None) or ""
        if owner.partition(".")[0] in _LIBRARIES and not isinstance(value, types.SimpleNamespace):
            return
        if isinstance(value, types.FunctionType):
            names = set(_names(value.__code__))
            for name in sorted(names & set(value.__globals__)):
                watch(value.__globals__, name, names)
            for cell in value.__closure__ or ():
                watch(_Slot(cell), "cell_contents", names, cell)
        elif isinstance(value, dict):
            for name in sorted(attributes.intersection(value)):
                watch(value, name, attributes)
        else:
            classes = value.__mro__ if isinstance(value, type) else type(value).__mro__
            classes = tuple(c for c in classes if c.__module__.partition(".")[0] not in _LIBRARIES)
            own = getattr(value, "__dict__", {})
            for name in sorted(attributes.intersection({*own, *(name for c in classes for name in vars(c))})):
                watch(own, name, attributes, value)
                for base in classes:
                    watch(vars(base), name, attributes, base)
                    if isinstance(vars(base).get(name), types.MemberDescriptorType):
                        watch(_Slot(value), name, attributes, value)

    for function in functions:
        follow(function, set())
    return list(found.values())


def _names(code: types.CodeType) -> Iterator[str]:
    """Those of globals and attributes, and the strings that may be keys."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):
            yield constant
