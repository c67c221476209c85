"""The globals that a function was compiled with, so that a call can see if one has been given a new value."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

_LIBRARIES = {"numpy", "dace", "cupy", "libnodes", "scipy", "ml_dtypes", *sys.stdlib_module_names}


class _Cell:
    """A variable of an enclosing function, read as a global is."""

    def __init__(self, cell: types.CellType) -> None:
        self.cell = cell

    def get(self, name: str) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return None


Watched = tuple[Mapping[str, Any] | _Cell, str, Any]


def watched_by(function: Any) -> list[Watched]:
    """Each name that the function reads from outside, with its value; also through the user's functions and objects."""
    found: dict[tuple[int, str], Watched] = {}

    def watch(scope: Mapping[str, Any] | _Cell, name: str, attributes: set[str]) -> None:
        key = (id(scope.cell if isinstance(scope, _Cell) else scope), name)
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
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                watch(_Cell(cell), name, names)
        else:
            scope = value if isinstance(value, dict) else getattr(value, "__dict__", {})
            for name in sorted(attributes.intersection(scope)):
                watch(scope, name, attributes)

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
