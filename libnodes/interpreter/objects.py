"""The interpreter's own kinds of value, besides arrays, scalars and Python objects known at compile time."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..ir.builder import NeedsValue
from ..ir.formulas import Integer
from ..planning.extents import Extent
from ..spellings.values import Array
from .compressed import package_of
from .source import Definition, Names, Variables

#: What a variable holds on a path that has not assigned it.
UNBOUND = object()


class Opaque:
    """A value that only the interpreter understands. Any use by real Python code is refused."""

    def refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError("this use of a function, an iterator or a formatted string is not supported")

    __bool__ = __eq__ = __hash__ = __iter__ = __index__ = __format__ = __repr__ = __str__ = refuse


@dataclass(eq=False, repr=False)
class TaggedUnion(Opaque):
    """A value whose type or identity depends on the path taken. At run time the tag selects the option."""

    tag: Extent
    options: dict[int, Any]

    def refuse(self, *_: Any) -> NoReturn:
        raise NeedsValue("a value whose type depends on the data", Integer(self.tag))

    __bool__ = __eq__ = __hash__ = __iter__ = __index__ = __format__ = __repr__ = __str__ = refuse


@dataclass(eq=False)
class Scope:
    """The variables of one call or comprehension. Other names are looked up in `parent`, and finally in `home`."""

    home: types.FunctionType
    local: Names
    syntax: Variables
    parent: Scope | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    loops: list[tuple[Any, Any]] = field(default_factory=list)  # Where `break` and `continue` go, innermost last.
    end: Any = None  # Where `return` goes.

    def owner_of(self, name: str) -> Scope | None:
        """The scope in which a name is local."""
        found: Scope | None = self
        while found and name not in found.local and name not in found.syntax.globals:
            found = found.parent
        return found if found and name in found.local else None

    def keep_only(self, live: Names) -> None:
        for name in self.variables.keys() - live:
            del self.variables[name]


@dataclass(eq=False, repr=False)
class Closure(Opaque):
    """A function that the interpreted code has defined."""

    definition: Definition
    signature: inspect.Signature
    scope: Scope


@dataclass(eq=False, repr=False)
class Method(Opaque):
    """A function that is bound to its first argument. For an array or a scalar, the function is a method's name."""

    function: Any
    owner: Any


@dataclass(eq=False, repr=False)
class SymbolicRange(Opaque):
    """A range whose ends vary at run time."""

    start: Extent
    stop: Extent
    step: int


@dataclass(eq=False, repr=False)
class Iterator(Opaque):
    """An iterator, which can be consumed only once."""

    is_consumed: Any = field(default=False, init=False)
    sources: tuple[Any, ...] = field(default=(), kw_only=True)  # The containers and scopes that it will read.


@dataclass(eq=False, repr=False)
class Generator(Iterator):
    """An iterator whose `produce` calls its argument for each item, inside whatever loops that needs."""

    produce: Callable[[Callable[[Any], None]], None]


@dataclass(eq=False, repr=False)
class Indexed(Iterator):
    """An iterator with random access to its items, which `zip` needs."""

    length: Extent
    item: Callable[[Extent], Any]
    is_unrolled: bool = False  # Whether `item` takes only known numbers.
    checks: tuple[Callable[[], None], ...] = ()  # Each refuses a container's change that the iterator would miss.
    is_constant: bool = False  # Whether no write can change its items.
    is_range: bool = False  # Set for a range with a run-time step, which is a sequence and is never consumed.


@dataclass(eq=False, repr=False)
class Deferred(Opaque):
    """A string or an exception that Python will build from run-time values."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


@dataclass(eq=False, repr=False)
class NumberList(Opaque):
    """An argument that is a long list of Python numbers, or of such lists. It is passed as an array."""

    array: Array


@dataclass(eq=False, repr=False)
class SparseMatrix(Opaque):
    """A CSR or CSC matrix of the class `kind`. Like a tuple, it always holds the same arrays."""

    kind: Any
    data: Any
    indices: Any
    indptr: Any
    shape: tuple[Any, ...]

    def refuse(self, *_: Any) -> NoReturn:
        advice = "write its products with `@`, use its `data`, `indices` and `indptr`, or do this before the call"
        raise NotImplementedError(f"this use of a sparse matrix is not supported; {advice}")

    __bool__ = __eq__ = __hash__ = __iter__ = __index__ = __format__ = __repr__ = __str__ = refuse


@dataclass(eq=False, repr=False)
class Foreign(Opaque):
    """A mutable object of some library, such as a deque. Only its attributes can be guarded."""

    value: Any

    @property
    def is_sparse(self) -> bool:
        return any(map(package_of, type(self.value).__mro__))

    def refuse(self, *_: Any) -> NoReturn:
        kind = type(self.value).__name__
        if self.is_sparse:
            advice = "make it a csr_array or a csc_array with two axes before the call, as `.tocsr()` does"
            raise NotImplementedError(f"this use of a {kind} is not supported; {advice}")
        raise NotImplementedError(f"only the attributes of a {kind} can be read; use arrays, or libnodes.callback")

    __bool__ = __eq__ = __hash__ = __iter__ = __index__ = __format__ = __repr__ = __str__ = refuse
