"""The table of what libnodes takes over, and the reading of arguments."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import dace
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from .program import Program, Value, unwrap

Spelling = Callable[..., Any]
F = TypeVar("F", bound=Spelling)

#: Each takes a Program and NumPy's arguments, and returns a Value.
FUNCTIONS: dict[str, Spelling] = {}
METHODS: dict[str, Spelling] = {}
ATTRIBUTES: dict[str, Spelling] = {}
UFUNC_METHODS: dict[tuple[str, str], Spelling] = {}  # Such as ("add", "reduce").


def spells(*functions: str, methods: Sequence[str] = (), attribute: str | None = None) -> Callable[[F], F]:
    """Register the decorated function for these names in `numpy`, methods of arrays, and attribute."""

    def register(spelling: F) -> F:
        FUNCTIONS.update({f"numpy.{name}": spelling for name in functions})
        METHODS.update(dict.fromkeys(methods, spelling))
        ATTRIBUTES.update({attribute: spelling} if attribute else {})
        return spelling

    return register


def as_dtype(given: Any) -> np.dtype:
    if isinstance(given, dace.typeclass):
        return np.dtype(given.as_numpy_dtype())
    if isinstance(given, type | np.dtype):
        return np.dtype(given)
    name = str(given)
    return np.dtype(getattr(builtins, name) if name in ("bool", "int", "float", "complex") else name)


def as_integer(given: Any, name: str) -> int:
    try:
        return operator.index(given)
    except TypeError:
        raise TypeError(
            f"{name} must be an integer that is known when the program is compiled, not {given!r}"
        ) from None


def as_axes(given: Any, value: Value) -> list[int]:
    """One axis or several, counted from the front."""
    entries = given if isinstance(given, list | tuple) else [given]
    axes = [normalize_axis_index(as_integer(entry, "an axis"), value.ndim) for entry in entries]
    if len(set(axes)) < len(axes):
        raise ValueError(f"repeated axis in {tuple(entries)}")
    return axes


def as_flag(given: Any, name: str) -> bool:
    return bool(given if isinstance(given, np.bool_) else as_integer(given, f"`{name}`"))


def as_target(program: Program, out: Any) -> Value | None:
    out = unwrap(out[0] if isinstance(out, tuple) and len(out) == 1 else out)
    if out is not None and not isinstance(out, str | Value):
        raise TypeError(f"`out` must be an array, not {out!r}")
    return None if out is None else program.value(out)


def refuse(**options: Any) -> None:
    """Raise for any of these options of NumPy's that is given."""
    for name, given in options.items():
        if given is not None:
            raise NotImplementedError(f"`{name}` is not supported")
