"""Reads and writes attributes: `owner.name`."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from typing import Any

import numpy as np

from ..ir.operations import Allocate
from ..spellings import table, views
from ..spellings.values import Array, Value, number
from . import heap, matrices
from .flow import Interpreter
from .joins import is_number
from .objects import Foreign, Method, Opaque, SparseMatrix, SymbolicRange, TaggedUnion
from .operations import call_spelling, from_python, of_class, special_method
from .outside import MISSING
from .subscripts import set_item

#: The attributes of `sys` that may be read. Each read leaves a guard.
_OF_SYS = ("maxsize", "float_info", "version_info", "stdout", "stderr")


def get_attribute(it: Interpreter, owner: Any, name: str) -> Any:
    """`owner.name` for any kind of value. A read from an object outside the function leaves a guard."""
    if isinstance(owner := it.narrowed(owner), TaggedUnion):
        return it.dispatch(owner, lambda option: get_attribute(it, option, name))
    if isinstance(owner, Value):
        return _of_value(it, owner, name)
    if isinstance(owner, SymbolicRange) and name in ("start", "stop", "step"):
        return number(it.builder, getattr(owner, name))
    if isinstance(owner, SparseMatrix):
        return matrices.attribute(it, owner, name)
    if isinstance(owner, Foreign):
        if owner.is_sparse and (name == "T" or callable(getattr(type(owner.value), name, None))):
            owner.refuse()
        return it.outside.attribute(owner.value, name)
    if isinstance(owner, Opaque):
        raise NotImplementedError(f"the attribute {name!r} of this function, iterator, string or list is not supported")
    if isinstance(owner, types.ModuleType | type) and not heap.is_library(getattr(owner, "__module__", owner.__name__)):
        found = it.outside.watch(vars(owner), name, owner) if not isinstance(owner, type) else of_class(it, owner, name)
        if isinstance(found, classmethod) and not heap.is_library(found.__func__.__module__):
            return Method(found.__func__, owner)
        # A module's `__getattr__`, a metaclass or a descriptor of the user's may compute the value.
        is_computed = found is MISSING or not heap.is_library(type(owner).__module__)
        if is_computed or (heap.is_plain_class(type(found)) and hasattr(type(found), "__get__")):
            return it.outside.attribute(owner, name)
        return it.outside.imported(getattr(owner, name))
    if heap.is_plain_class(type(owner)) or (isinstance(owner, tuple) and not heap.is_library(type(owner).__module__)):
        return _of_object(it, owner, name)
    if isinstance(owner, types.FunctionType) and name in vars(owner):
        return it.outside.imported(it.outside.watch(vars(owner), name, owner))
    if _has_state(owner) or (owner is sys and name in _OF_SYS):
        return it.outside.attribute(owner, name)
    if isinstance(owner, np.generic) and name in table.METHODS:
        return Method(name, owner)
    if isinstance(owner, types.ModuleType) and owner.__name__ in ("os", "sys"):
        raise NotImplementedError(
            f"{owner.__name__}.{name} can change without jit noticing; pass its value as an argument"
        )
    return from_python(it, getattr(owner, name))


def _has_state(owner: Any) -> bool:
    """Whether the object's attributes can change between calls."""
    if isinstance(owner, types.ModuleType | type | np.ufunc | np.finfo | np.iinfo) or heap.is_container(owner):
        return False
    return hasattr(owner, "__dict__") and not type(owner).__module__.startswith("dace.")


def _of_value(it: Interpreter, value: Any, name: str) -> Any:
    kind = np.ndarray if isinstance(value, Array) else value.type
    if not hasattr(kind, name):
        raise AttributeError(f"'{kind.__name__}' object has no attribute {name!r}")
    if name == "__class__":
        return kind
    if name in table.ATTRIBUTES:
        return table.ATTRIBUTES[name](it.builder, value)
    if name in table.METHODS:
        return Method(name, value)
    raise NotImplementedError(f"cannot compile {kind.__name__}.{name}; use libnodes.callback, or move it out")


def _of_object(it: Interpreter, owner: Any, name: str) -> Any:
    """Look up an attribute of an instance of a user's class, in the order that Python does."""
    found, is_outside = of_class(it, type(owner), name), it.heap.is_outside(owner)
    if isinstance(of_class(it, type(owner), "__getattribute__"), types.FunctionType):
        raise NotImplementedError("a class that defines __getattribute__ is not supported")
    if isinstance(found, property):
        return it.call(found.fget, [owner], {})
    if isinstance(found, types.MemberDescriptorType) or type(found).__name__ == "_tuplegetter":
        own = it.outside.watch_attribute(owner, name) if is_outside else getattr(owner, name, MISSING)
    else:
        own = it.outside.watch_own(owner, name) if is_outside else getattr(owner, "__dict__", {}).get(name, MISSING)
    if own is not MISSING:
        return it.outside.imported(own) if is_outside else own
    if found is MISSING or isinstance(found, types.MemberDescriptorType):
        if (fallback := special_method(it, owner, "__getattr__")) is not None:
            return it.call(fallback, [name], {})
        raise AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}")
    if isinstance(owner, tuple) and name in ("_replace", "_asdict", "_make"):
        return getattr(owner, name)
    if isinstance(found, functools.cached_property):
        set_attribute(it, owner, name, value := it.call(found.func, [owner], {}), is_direct=True)
        return value
    if isinstance(found, classmethod | staticmethod):
        return found.__func__ if isinstance(found, staticmethod) else Method(found.__func__, type(owner))
    if isinstance(found, types.FunctionType) or hasattr(found, "__sdfg__"):
        return Method(found, owner)
    if name == "__class__" or inspect.ismethoddescriptor(found):
        return getattr(owner, name)
    if hasattr(type(found), "__get__"):
        raise NotImplementedError(f"the attribute {name!r} is a descriptor, which is not supported")
    return it.outside.imported(found)


def set_attribute(it: Interpreter, owner: Any, name: str, value: Any, is_direct: bool = False) -> None:
    """`owner.name = value`. With `is_direct`, the class's own `__setattr__` is bypassed."""
    if isinstance(owner := it.narrowed(owner), TaggedUnion):
        return it.dispatch(owner, lambda option: set_attribute(it, option, name, value))
    if isinstance(owner, Array) and name in ("real", "imag"):
        if name == "imag" and owner.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        return set_item(it, table.ATTRIBUTES[name](it.builder, owner), ..., value)
    if isinstance(owner, Array) and name == "shape":
        return _set_shape(it, owner, value)
    if isinstance(owner, SparseMatrix):
        raise NotImplementedError(f"`{name}` of a sparse matrix cannot be assigned; write `A.data[:] = ...`")
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        raise AttributeError("can't set attribute")
    is_new_to_an_array = isinstance(owner, Array) and not hasattr(np.ndarray, name)
    if owner is None or is_number(owner) or is_new_to_an_array or type(owner) in (str, tuple, list, dict):
        raise AttributeError(f"the attribute {name!r} cannot be set on an array, a number or a built-in object")
    if not heap.is_plain_class(type(owner)):
        raise NotImplementedError(f"the attribute {name!r} cannot be assigned; keep the value in a variable")
    if isinstance(found := of_class(it, type(owner), name), property) and found.fset:
        return it.call(found.fset, [owner, value], {})
    if not is_direct and (method := special_method(it, owner, "__setattr__")) is not None:
        if getattr(getattr(owner, "__dataclass_params__", None), "frozen", False):
            return setattr(owner, name, None)  # This raises FrozenInstanceError.
        return it.call(method, [name, value], {})
    it.before_change(owner)
    return (setattr if isinstance(owner, types.SimpleNamespace) else object.__setattr__)(owner, name, value)


def is_plain_attribute(it: Interpreter, owner: Any, name: str) -> bool:
    """Whether assigning the attribute its current value has no effect."""
    if (kind := type(owner)) is SparseMatrix:
        return True
    is_property = isinstance(getattr(kind, name, None), property)
    return heap.is_plain_class(kind) and not is_property and special_method(it, owner, "__setattr__") is None


def _set_shape(it: Interpreter, array: Array, shape: Any) -> None:
    """`array.shape = shape`. Every name of the array sees the change, so it must have been made on this path."""
    is_own = any(isinstance(x, Allocate) and x.buffer is array.view.buffer for x in it.builder.place.body)
    if not is_own or array.is_joined:
        raise NotImplementedError("the shape of this array cannot be assigned; write `x = x.reshape(...)`")
    array.view = call_spelling(it, views.with_shape, setattr, [array, shape], {}).view
