"""The heap: the interpreted program's mutable objects, whose contents are saved and restored around each path."""

from __future__ import annotations

import collections
import enum
import functools
import gc
import operator
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..ir.formulas import INDEX, Load
from ..ir.memory import Buffer
from ..spellings.values import Value
from .objects import Closure, Deferred, Iterator, Method, Opaque, Scope, SparseMatrix, TaggedUnion

T = TypeVar("T")
Contents = dict[Any, Any]
Snapshot = dict[int, tuple[Any, Contents]]  # Each object and its contents, by id.

_LIBRARIES = {"numpy", "scipy", "dace", "sympy", "cupy", "cupyx", "torch", "jax", "jaxlib", "ml_dtypes", "pandas"}
_LIBRARIES |= {"uarray"}  # The module of the class of scipy.fft's functions.
DICT_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_DICTS = (dict, collections.OrderedDict)


def _for_each_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """`functools.cache` with the function's own type, because mypy does not consider a class hashable."""
    return functools.cache(function)


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module belongs to the standard library or an array library. Their code is never interpreted."""
    package = (module or "builtins").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    is_standard = package in sys.stdlib_module_names and (not file or file.startswith(sysconfig.get_path("stdlib")))
    return is_standard or package in _LIBRARIES


@_for_each_class
def is_plain_class(kind: type) -> bool:
    """Whether the class is the user's, so that its instances have no state but their attributes."""
    if issubclass(kind, Value | Opaque | Scope | enum.Enum) or hasattr(kind, "__sdfg__"):
        return False
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    return kind is types.SimpleNamespace or (bool(bases) and all(map(_is_the_users, bases)))


def _is_the_users(kind: type) -> bool:
    """Before Python 3.12, `make_dataclass` gives its classes the module `types`."""
    return not is_library(kind.__module__) or (kind.__module__ == "types" and hasattr(kind, "__dataclass_fields__"))


def is_container(value: Any) -> bool:
    """Whether the value is a list, a dict or an instance of a plain class."""
    return type(value) is list or type(value) in _DICTS or is_plain_class(type(value))


@_for_each_class
def slots_of(kind: type) -> dict[str, Any]:
    members = (item for base in kind.__mro__ for item in vars(base).items() if not is_library(base.__module__))
    return {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}


def contents(value: Any) -> Contents:
    """A shallow copy of a mutable object's items, attributes or variables."""
    if isinstance(value, Scope):
        return dict(value.variables)
    if isinstance(value, Iterator):
        return {"is_consumed": value.is_consumed}
    if isinstance(value, list | dict):
        return dict(enumerate(value) if isinstance(value, list) else value)
    slots = {name: getattr(value, name) for name in slots_of(type(value)) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def is_changed(container: Any, before: Contents) -> bool:
    now = contents(container)
    return list(now) != list(before) or not all(map(operator.is_, now.values(), before.values()))


def fill(value: Any, items: Contents) -> Any:
    """Replace an object's contents."""
    if isinstance(value, list):
        value[:] = items.values()
    elif isinstance(value, Iterator):
        value.is_consumed = items["is_consumed"]
    elif isinstance(value, Scope | dict):
        _refill(value.variables if isinstance(value, Scope) else value, items)
    else:
        slots = slots_of(type(value))
        _refill(getattr(value, "__dict__", {}), {name: item for name, item in items.items() if name not in slots})
        for name, slot in slots.items():
            if name in items:
                slot.__set__(value, items[name])
            elif hasattr(value, name):
                slot.__delete__(value)
    return value


def _refill(table: Contents, items: Contents) -> None:
    table.clear()
    table.update(items)


def blank(kind: type) -> Any:
    """An empty container, created without running any of the user's code."""
    return kind() if kind in (list, *_DICTS, types.SimpleNamespace) else object.__new__(kind)


def parts(value: Any) -> tuple[Any, ...] | None:
    """The parts of a tuple, a slice or a sparse matrix, or None for any other value."""
    if isinstance(value, SparseMatrix):
        return value.kind, value.data, value.indices, value.indptr, value.shape
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return tuple(value) if isinstance(value, tuple) else None


def rebuilt(value: Any, items: Iterable[Any]) -> Any:
    """A value of the same class with other parts."""
    return type(value)(*items) if isinstance(value, slice | SparseMatrix) else tuple.__new__(type(value), items)


class Heap:
    """Finds the mutable objects that the program can reach, and records which of them must not change."""

    def __init__(self) -> None:
        self.roots: list[Any] = []  # The arguments, the scopes of active calls, and the values being evaluated.
        self._outside: dict[int, Any] = {}
        self._frozen: dict[int, tuple[Any, str]] = {}
        self._identities: dict[int, tuple[Any, Buffer]] = {}
        self.serial = Buffer("__serial", "variable", INDEX)  # The next unused identity.

    def identify(self, container: Any, variable: Buffer) -> None:
        """Give a container a run-time identity. Two containers are the same object if their variables are equal."""
        self._identities[id(container)] = container, variable

    def identity(self, value: Any) -> Load | None:
        return Load(self._identities[id(value)][1].whole, INDEX) if id(value) in self._identities else None

    def freeze(self, value: Any, reason: str, is_outside: bool = False) -> None:
        """Refuse any later change to the value, with `reason` as the message."""
        self._frozen[id(value)] = value, reason
        if is_outside:
            self._outside[id(value)] = value

    def is_frozen(self, value: Any) -> bool:
        return id(value) in self._frozen

    def is_outside(self, value: Any) -> bool:
        return id(value) in self._outside

    def is_mutable(self, value: Any) -> bool:
        return isinstance(value, Scope | Iterator) or (is_container(value) and id(value) not in self._outside)

    def may_hold_containers(self, value: Any) -> bool:
        return self.is_mutable(value) or any(map(self.may_hold_containers, held_by(value)))

    def require_changeable(self, value: Any) -> None:
        if self.is_frozen(value):
            raise NotImplementedError(self._frozen[id(value)][1])

    def capture(self, *values: Any) -> Snapshot:
        """A snapshot of everything that is reachable from the roots and these values."""
        return self.reachable(*self.roots, *values)

    def reachable(self, *values: Any) -> Snapshot:
        found: Snapshot = {}
        pending = list(values)
        while pending:
            value = pending.pop()
            if isinstance(value, Value | int | float):
                continue
            if not self.is_mutable(value):
                pending += held_by(value)
            elif id(value) not in found:
                found[id(value)] = value, contents(value)
                pending += found[id(value)][1].values()
                pending += held_by(value)
        return found

    @staticmethod
    def restore(snapshot: Snapshot) -> None:
        for value, items in snapshot.values():
            fill(value, items)


def held_by(value: Any) -> Iterable[Any]:
    """The values that an object refers to permanently, apart from its mutable contents."""
    if isinstance(value, Scope):
        return [value.parent]
    if isinstance(value, Iterator):
        return value.sources
    if isinstance(value, types.BuiltinMethodType):
        return [value.__self__]
    if isinstance(value, DICT_VIEWS):
        return gc.get_referents(value)  # This is the only way to reach the view's dict.
    if not isinstance(value, Opaque):
        return parts(value) or ()
    if isinstance(value, Closure):
        return value.scope, *(parameter.default for parameter in value.signature.parameters.values())
    if isinstance(value, TaggedUnion):
        return value.options.values()
    if isinstance(value, Method):
        return value.function, value.owner
    return value.arguments if isinstance(value, Deferred) else ()
