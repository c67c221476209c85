"""Reads globals, closure variables and their attributes. Each read leaves a guard, which later calls test."""

from __future__ import annotations

import builtins
import inspect
import operator
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import sympy

from ..ir.builder import Builder
from ..ir.formulas import Load
from ..ir.integers import LARGEST_EXTENT
from ..ir.memory import Buffer
from ..planning.extents import Extent, may_overlap_itself, plain, symbols_in
from ..spellings import table
from ..spellings.numbers import supported
from ..spellings.values import Array, Scalar, number
from . import compressed, heap
from .heap import Heap
from .objects import Foreign, Method, SparseMatrix

MISSING = object()
A_GLOBAL = "a global"  # The name of any outside array in a message.
# These can be hashed, which usually marks an object as immutable, but they show the contents of another object.
_PROXIES = np.void | memoryview | types.MappingProxyType | weakref.ref
_CHANGE = "an object from outside the function cannot be changed; pass it as an argument, or return the new value"


class Readable(Protocol):
    def get(self, name: Any, default: Any, /) -> Any: ...


#: A guard `(place, name, value)` holds while `place.get(name, MISSING) is value`.
Guard = tuple[Readable, Any, Any]


class _Attributes:
    """Gives a cell or an object with slots the `get` of a dict, so that it can be guarded like a global."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def get(self, name: str, default: Any) -> Any:
        try:
            return getattr(self.owner, name, default)
        except ValueError:  # An empty cell.
            return default


class _Test:
    """Gives a predicate the `get` of a dict, so that a guard can require it to stay true."""

    def __init__(self, holds: Callable[[], bool]) -> None:
        self.holds = holds

    def get(self, name: Any, default: Any) -> Any:
        return self.holds()


def is_array(value: Any) -> bool:
    """Whether the value is a NumPy or CuPy array."""
    return type(value) is np.ndarray or ("cupy" in sys.modules and type(value) is sys.modules["cupy"].ndarray)


def _is_mutable(value: Any) -> bool:
    """Whether an object of a library can change. By Python's convention, such an object cannot be hashed."""
    kind = type(value)
    return isinstance(value, _PROXIES) or (kind.__hash__ is None and not kind.__module__.startswith("dace."))


def _is_alike(a: Any, b: Any) -> bool:
    """Whether two results are one object, or interchangeable numbers, strings, host arrays or tuples of those."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(_is_alike, a, b))
    if isinstance(a, np.ndarray):
        return (a.dtype, a.shape, a.strides, a.tobytes()) == (b.dtype, b.shape, b.strides, b.tobytes())
    return np.isscalar(a) and repr(a) == repr(b)


class Outside:
    """The values that a function reads from outside itself, and the guards that say whether they have changed."""

    def __init__(self, builder: Builder, memory: Heap) -> None:
        self.builder, self.heap = builder, memory
        self.guards: dict[tuple[int, Any], Guard] = {}
        self.arrays: dict[Buffer, Any] = {}
        self.symbols: dict[str, sympy.Symbol | Buffer] = {}  # DaCe's symbols by name; a non-integer is a variable.
        self.lengths: dict[str, int] = {}  # The values of the symbols that count a sparse matrix's entries.
        self.convert: Callable[[str, Any], Any] = lambda name, value: value
        self._imported: dict[int, tuple[Any, Any]] = {}

    def watch(self, place: Any, name: Any, owner: Any = None) -> Any:
        """Read from a mapping, and guard the value."""
        value = place.get(name, MISSING)
        self.guards[id(place if owner is None else owner), name] = place, name, value
        return value

    def watch_attribute(self, owner: Any, name: str) -> Any:
        """Read and guard an attribute that no code computes."""
        return self.watch(_Attributes(owner), name, owner)

    def watch_own(self, owner: Any, name: str) -> Any:
        """Read and guard an entry of an object's `__dict__`."""
        if not hasattr(owner, "__dict__"):
            return MISSING
        return self.watch(self.watch_attribute(owner, "__dict__"), name, owner)

    def watch_result(self, compute: Callable[[], Any], owner: Any, name: Any) -> Any:
        """Compute a value, and guard it by computing it again in each call. `owner` and `name` identify the guard."""
        value = compute()
        self.watch(_Test(lambda: _is_alike(compute(), value)), name, owner)
        return value

    def name(self, function: types.FunctionType, name: str) -> Any:
        """Read a variable of an enclosing function, a global or a builtin."""
        if name in function.__code__.co_freevars:
            cell = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))[name]
            value = self.watch_attribute(cell, "cell_contents")
        elif (value := self.watch(function.__globals__, name)) is MISSING:
            value = vars(builtins).get(name, MISSING)
        if value is MISSING:
            raise NameError(f"name {name!r} is not defined")
        return self.imported(value)

    def imported(self, value: Any) -> Any:
        """Convert an outside value. An array becomes an argument of the program, and a container a read-only copy."""
        if isinstance(value, sympy.Expr):
            return self._symbolic(value)
        if id(value) in self._imported:
            return self._imported[id(value)][1]
        if (parts := heap.parts(value)) is not None:
            items = list(map(self.imported, parts))
            return value if all(map(operator.is_, items, parts)) else heap.rebuilt(value, items)
        if hasattr(type(value), "__dlpack__"):
            return self._remember(value, self._array(value))
        if compressed.is_compressed(value):
            return self._remember(value, self._matrix(value))
        if isinstance(value, list | dict | set):
            return self._container(value)
        if isinstance(value, heap.DICT_VIEWS):
            (owner,) = heap.held_by(value)
            return getattr(self.imported(owner), type(value).__name__.partition("_")[2])()
        if isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
            return self._bound(value)
        if heap.is_plain_class(type(value)):
            self.heap.freeze(value, _CHANGE, is_outside=True)
            self.watch_attribute(value, "__class__")
        elif _is_mutable(value):
            return self._remember(value, Foreign(value))
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        """Read and guard an attribute of an object whose class is not interpreted."""
        if inspect.isroutine(value := getattr(owner, name)) and name not in getattr(owner, "__dict__", ()):
            return value
        if getattr(owner, name) is value:
            return self.imported(self.watch_attribute(owner, name))
        if not all(map(np.isscalar, heap.parts(value) or [value])):
            raise NotImplementedError(f"{type(owner).__name__}.{name} is computed on each read; pass it as an argument")
        return self.watch_result(lambda: getattr(owner, name, None), owner, name)

    def _bound(self, method: Any) -> Any:
        """Import a built-in method such as `table.get`, by binding it to the imported form of its owner."""
        owner = method.__self__
        if isinstance(owner, np.ndarray) and method.__name__ in table.METHODS:
            return Method(method.__name__, self.imported(owner))
        if isinstance(owner, list | dict | set | tuple):
            return getattr(self.imported(owner), method.__name__)
        return self._remember(method, Foreign(method)) if _is_mutable(owner) else method

    def _remember(self, value: Any, stand_in: Any) -> Any:
        self._imported[id(value)] = value, stand_in
        return stand_in

    def original(self, stand_in: Any) -> Any:
        """The outside object from which a value was imported, or else the value itself."""
        return next((value for value, other in self._imported.values() if other is stand_in), stand_in)

    def _container(self, value: Any) -> Any:
        def items() -> list[Any]:
            return [*value, *value.values()] if isinstance(value, dict) else list(value)

        old = items()
        is_same = _Test(lambda: len(new := items()) == len(old) and all(map(operator.is_, new, old)))
        self.watch(is_same, None, value)
        if isinstance(value, dict | list) and not heap.is_container(value):
            raise NotImplementedError(f"a {type(value).__name__} is not supported; use a plain dict or list")
        stand_in = self._remember(value, set(value) if isinstance(value, set) else heap.blank(type(value)))
        self.heap.freeze(stand_in, _CHANGE, is_outside=True)
        if not isinstance(value, set):
            heap.fill(stand_in, {key: self.imported(item) for key, item in heap.contents(value).items()})
        return stand_in

    def _matrix(self, matrix: Any) -> SparseMatrix:
        """Import a sparse matrix. Its number of entries is a symbol, so another of this shape needs no build."""
        compressed.require_fit(A_GLOBAL, matrix)
        data, indices, indptr = (self.watch_attribute(matrix, name) for name in compressed.ARRAYS)
        shape, name = matrix.shape, f"__ln_global_entries{len(self.lengths)}"
        self.watch(_Test(lambda: matrix.shape == shape), "shape", matrix)
        self.lengths[name], entries = len(data), self.extent(sympy.Symbol(name, integer=True))
        for array in (x for x in (data, indices) if id(x) not in self._imported):
            self._remember(array, self._array(array, entries))
        arrays = self.imported(data), self.imported(indices), self.imported(indptr)
        return SparseMatrix(type(matrix), *arrays, (int(shape[0]), int(shape[1])))

    def _array(self, owner: Any, length: Extent | None = None) -> Array:
        """Import an array. For a vector, `length` replaces the actual length."""
        array = self.convert(A_GLOBAL, owner)
        if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
            raise NotImplementedError("a global array that is byte-swapped or packed is not supported; copy it")
        layout = array.dtype, array.shape, array.strides
        self.watch(_Test(lambda: (array.dtype, array.shape, array.strides) == layout), None, array)
        strides = tuple(stride // array.itemsize for stride in array.strides)
        overlaps = may_overlap_itself(array.shape, strides)
        shape, strides = (array.shape, strides) if length is None else ((length,), strides if array.size > 1 else (1,))
        buffer = Buffer(self.builder.name("g"), "argument", supported(array.dtype), shape, strides, overlaps)
        self.arrays[buffer] = owner
        return Array(self.builder, buffer.whole)

    def extent(self, value: Extent, is_size: bool = True) -> Extent:
        """Translate an expression in DaCe's integer symbols to the ir's symbols."""
        for symbol in sorted(symbols_in(value), key=str):
            if symbol.name not in self.symbols:
                bounds = (0 if is_size else -LARGEST_EXTENT, LARGEST_EXTENT)
                self.symbols[symbol.name] = self.builder.facts.declare(symbol.name, *bounds, is_given=True)
        if not symbols_in(value):
            return plain(value)
        if value.is_Symbol:
            return self.symbols[value.name]
        if type(value).__name__.endswith("int_floor") and value.args[1].is_Integer and value.args[1] > 0:
            return self.builder.facts.quotient(self.extent(value.args[0], is_size), int(value.args[1]))
        if not (value.is_Add or value.is_Mul or (value.is_Pow and value.exp.is_Integer and value.exp > 0)):
            raise NotImplementedError(f"the symbolic expression {value} is not supported; give it a symbol of its own")
        return value.func(*(self.extent(part, is_size) for part in value.args))

    def _symbolic(self, value: sympy.Expr) -> Any:
        if value.is_Symbol and not value.is_integer and hasattr(value, "dtype"):
            dtype = np.dtype(value.dtype.type)
            buffer = self.symbols.setdefault(value.name, Buffer(value.name, "variable", dtype))
            return Scalar(self.builder, Load(buffer.whole, dtype))
        if not value.is_integer:
            raise NotImplementedError(f"the symbolic expression {value} is not supported; compute it in the function")
        return number(self.builder, self.extent(value, is_size=False))
