"""Flattens a call's arguments into leaves, which are arrays and numbers, and a form that says how they are nested."""

from __future__ import annotations

import enum
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..planning.dtypes import ALL_TYPES
from . import compressed, heap
from .outside import is_array

MOST_LEAVES = 10_000
_LONG_LIST = 32  # A list of more numbers than this is passed as one array.
_BUILT_IN = frozenset((tuple, list, dict, str, bool, type(None)))  # These types skip the slower tests.
_BY_VALUE = (str, bytes, bool, type(None), type(...), range, np.dtype, enum.Enum, frozenset)

#: A form is one of ("leaf",), ("numbers",), ("constant", ConstantKey), ("again", the number of an earlier container),
#: ("matrix", its class), or (type, keys, the forms of the items).
Form = tuple[Any, ...]


@dataclass(frozen=True)
class ConstantKey:
    """A constant argument as part of a key. Objects with arbitrary `__eq__` are compared by identity."""

    key: object
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ConstantKey) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


def is_number_argument(value: Any) -> bool:
    """Whether the value is a number that can be passed at run time."""
    if type(value) is int:
        return -(2**63) <= value < 2**63
    return type(value) in (float, complex) or (isinstance(value, np.generic) and value.dtype in ALL_TYPES)


class Flattened:
    """A call's flattened arguments. `convert(name, value)` turns values such as tensors into arrays or numbers."""

    def __init__(self, names: Sequence[str], values: Sequence[Any], convert: Callable[[str, Any], Any]) -> None:
        self.leaves: list[Any] = []
        self.originals: list[Any] = []  # The caller's own object for each leaf.
        self.names: list[str] = []  # Such as `blocks[0].up`.
        self.containers: list[Any] = []
        #: For each leaf that holds a sparse matrix's entries, the name of the symbol for its length.
        self.lengths: dict[int, str] = {}
        self._numbers: dict[int, int] = {}
        self._convert = convert
        self.form: Form = tuple(map(self._form, names, values))

    def _form(self, name: str, given: Any) -> Form:
        """The form of one value. Its arrays and numbers are appended to the leaves."""
        if (kind := type(given)) is np.ndarray or (kind not in _BUILT_IN and is_number_argument(given)):
            return self._leaf("leaf", name, given, given)
        value = given if kind in _BUILT_IN else self._convert(name, given)
        if kind not in _BUILT_IN and (is_array(value) or is_number_argument(value)):
            return self._leaf("leaf", name, value, given)
        if (parts := value if kind is tuple else heap.parts(value)) is not None:
            return type(value), None, tuple([self._form(f"{name}[{i}]", part) for i, part in enumerate(parts)])
        if isinstance(value, types.MethodType) and heap.is_container(value.__self__):
            return types.MethodType, None, (self._form(name, value.__func__), self._form(name, value.__self__))
        if kind not in _BUILT_IN and compressed.is_compressed(value):
            return self._matrix(name, value)
        if not heap.is_container(value):
            is_plain = isinstance(value, _BY_VALUE) or type(value) is int
            return "constant", ConstantKey(_exact_key(value) if is_plain else id(value), value)
        if id(value) in self._numbers:
            return "again", self._numbers[id(value)]
        if type(value) is list and (numbers := _as_numbers(value)) is not None:
            return self._leaf("numbers", name, numbers, given)
        self._numbers[id(value)] = len(self.containers)
        self.containers.append(value)
        items, is_indexed = heap.contents(value), isinstance(value, list | dict)
        forms = (self._form(f"{name}[{key!r}]" if is_indexed else f"{name}.{key}", item) for key, item in items.items())
        keys = tuple((type(key) if type(key) in (str, int) else _exact_key(key), key) for key in items)
        return type(value), keys, tuple(forms)

    def _matrix(self, name: str, matrix: Any) -> Form:
        """Add four leaves: three arrays, and one that carries the shape and has the matrix as its original."""
        compressed.require_fit(f"argument {name}", matrix)
        first, (*arrays, carrier) = len(self.leaves), compressed.arrays_of(matrix)
        self.lengths |= dict.fromkeys((first, first + 1), f"__ln_entries{first}")
        for part, array in zip(compressed.ARRAYS, arrays):
            self._leaf("leaf", f"{name}.{part}", self._convert(name, array), array)
        self._leaf("leaf", f"{name}.shape", carrier, matrix)
        return "matrix", type(matrix)

    def _leaf(self, kind: str, name: str, value: Any, original: Any) -> Form:
        if len(self.leaves) == MOST_LEAVES:
            raise NotImplementedError(f"the arguments hold more than {MOST_LEAVES:,} arrays and numbers; stack some")
        self.leaves.append(value)
        self.originals.append(original)
        self.names.append(name)
        return (kind,)


def _exact_key(value: Any) -> object:
    """A key that tells apart constants that are equal but not interchangeable, such as two empty ranges."""
    if isinstance(value, tuple | frozenset):
        return type(value), tuple(map(_exact_key, value))
    return type(value), repr(value) if isinstance(value, range | float | complex | np.inexact) else value


def _as_numbers(value: list[Any]) -> np.ndarray | None:
    """The list as an array if it is long and rectangular, and holds Python numbers of one type."""
    items, count = value, len(value)
    while items and all(type(item) is list and len(item) == len(items[0]) for item in items):
        items = [inner for item in items for inner in item]
        count = len(items)
    if count <= _LONG_LIST or len({type(item) for item in items}) != 1 or type(items[0]) not in (int, float, complex):
        return None
    array = np.array(value)
    return array if array.dtype == np.dtype(type(items[0])) else None


def unflattened(form: Form, leaves: Iterator[Any], containers: list[Any], own: Callable[[str, Any], Any]) -> Any:
    """Rebuild a value from its form. `own` makes the interpreter's value for each leaf, constant, method or matrix."""
    kind = form[0]
    if kind in ("leaf", "numbers", "constant"):
        return own(kind, form[1].value if kind == "constant" else next(leaves))
    if kind == "matrix":
        return own(kind, [form[1], *itertools.islice(leaves, 4)])
    if kind == "again":
        return containers[form[1]]
    if form[1] is None:
        items = [unflattened(item, leaves, containers, own) for item in form[2]]
        if kind is types.MethodType:
            return own("method", items)
        return slice(*items) if kind is slice else tuple.__new__(kind, items)
    containers.append(container := heap.blank(kind))
    items = [unflattened(item, leaves, containers, own) for item in form[2]]
    return heap.fill(container, {key: item for (_, key), item in zip(form[1], items)})
