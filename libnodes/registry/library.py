"""Libraries, and the default implementation of each."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from .discovery import ask, load_backends
from .environment import Environment
from .expansion import Expansion

AUTO, TUNED = STRATEGIES = "auto", "tuned"  # These names choose among the implementations.


class Default(NamedTuple):
    name: str
    strict: bool = False


Defaults = tuple[tuple["Library", Default | None], ...]

_libraries: list[Library] = []
_assigned: dict[Library, Default] = {}  # The defaults that were assigned outside any block. All threads share them.
# The defaults that the open `change_default` blocks set, and the earlier value that each block restores.
_in_blocks: ContextVar[Defaults] = ContextVar("defaults", default=())
_outer_blocks: ContextVar[tuple[Defaults, ...]] = ContextVar("outer defaults", default=())


class Library(types.ModuleType):
    """A set of node classes that share their expansions and a default implementation.

    It is a module, as DaCe's libraries are.

    Args:
        name: The full name of the module that will publish it.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._expansions: list[tuple[Expansion, tuple[type, ...]]] = []
        _libraries.append(self)

    def publish(self, module_name: str) -> None:
        """Replace the module `module_name`, which is being imported, by this library with the same contents."""
        vars(self).update(vars(sys.modules[module_name]))
        sys.modules[module_name] = self

    def register(self, expansion: Expansion, *nodes: type) -> None:
        """Offer an expansion to these node classes, or with none given to all nodes of the library."""
        for other, others in self._expansions:
            shares_nodes = not nodes or not others or set(nodes) & set(others)
            if other.name.lower() == expansion.name.lower() and (shares_nodes or other.name != expansion.name):
                raise ValueError(f"{self.__name__} already has an implementation named {other.name!r}")
        if expansion.name.lower() in STRATEGIES:
            raise ValueError(f"the name {expansion.name!r} is reserved")
        self._expansions.append((expansion, nodes))

    def expansions(self, node: type | None = None) -> dict[str, Expansion]:
        """The expansions by name. With `node`, only those that are offered to that class."""
        load_backends()
        return {e.name: e for e, nodes in self._expansions if node is None or not nodes or issubclass(node, nodes)}

    def resolve(self, name: str) -> str:
        """An implementation's name as it was registered, ignoring case. Raises ValueError if there is no such name."""
        known = [*STRATEGIES, *self.expansions()]
        for candidate in known:
            if isinstance(name, str) and candidate.lower() == name.lower():
                return candidate
        raise ValueError(f"{self.__name__} has no implementation {name!r}; it has {', '.join(sorted(known))}")

    @property
    def _node_classes(self) -> list[Any]:
        return [x for x in vars(self).values() if isinstance(x, type) and getattr(x, "library", None) is self]

    @property
    def environments(self) -> types.SimpleNamespace:
        """The environments of its expansions, as attributes by their names."""
        found = (
            e for expansion in self.expansions().values() for e in expansion.environments if issubclass(e, Environment)
        )
        return types.SimpleNamespace(**{environment.__name__: environment for environment in found})

    @property
    def default(self) -> Default | None:
        return dict(defaults_key()).get(self)

    @property
    def default_implementation(self) -> str | None:
        """The name of the current default, or None. It may be assigned."""
        return self.default.name if self.default else None

    @default_implementation.setter
    def default_implementation(self, name: str | None) -> None:
        if self in dict(_in_blocks.get()):
            _set_in_block(self, None if name is None else Default(name))
        elif name is None:
            _assigned.pop(self, None)
        else:
            _assigned[self] = Default(name)


def libraries() -> list[Library]:
    load_backends()
    return list(_libraries)


def node_class(name: str) -> Any:
    """The class of that name that some library publishes."""
    return next(node for library in _libraries for node in library._node_classes if node.__name__ == name)


def defaults_key() -> Defaults:
    """All current defaults, as a key for a cache. This must be quick, since each call of a `jit` function needs it."""
    return tuple((_assigned | dict(_in_blocks.get())).items()) if _assigned else _in_blocks.get()


def _set_in_block(library: Library, default: Default | None) -> None:
    _in_blocks.set(tuple((dict(_in_blocks.get()) | {library: default}).items()))


def is_active() -> bool:
    """Whether libnodes takes over the operations of the programs that this thread parses and compiles."""
    return any(default for _, default in defaults_key())


def offers() -> list[tuple[Any, Expansion]]:
    """Each node class with each of its expansions."""
    nodes = [(library, node) for library in libraries() for node in library._node_classes]
    return [(node, expansion) for library, node in nodes for expansion in library.expansions(node).values()]


def is_tuning() -> bool:
    """Whether a default or a node class asks for `tuned`. Its choices hold only for fixed sizes, and may change."""
    pins = (node.default_implementation for library in _libraries for node in library._node_classes)
    names = (*pins, *(default.name for _, default in defaults_key() if default))
    return any(str(name).lower() == TUNED for name in names)


class change_default:
    """Run a library's nodes on one implementation, within a `with` block or a decorated function.

    The default holds for this thread or task alone.

    Args:
        library: A library of nodes, such as `libnodes.blas`.
        name: An implementation such as "MKL", or one of the strategies "auto" and "tuned".
        strict: Whether a node that the implementation cannot run is a FallbackError instead of a FallbackWarning.
    """

    def __init__(self, library: Any, name: str, *, strict: bool = False) -> None:
        self._library, self._name, self._strict = library, name, strict

    def __enter__(self) -> None:
        default = Default(_checked(self._library).resolve(self._name), self._strict)
        _outer_blocks.set((*_outer_blocks.get(), _in_blocks.get()))
        _set_in_block(self._library, default)

    def __exit__(self, *exception: object) -> None:
        *outer, restored = _outer_blocks.get()
        _outer_blocks.set(tuple(outer))
        _in_blocks.set(restored)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def run(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        wrapper = run if inspect.iscoroutinefunction(function) else call
        updated = ["__dict__"] if inspect.isfunction(function) else []  # A callable object keeps its own attributes.
        return functools.wraps(function, updated=updated)(wrapper)


def available(library: Any) -> list[str]:
    """The names of a library's implementations that can run on this machine.

    Implementations for distributed matrices cannot run other programs, so they are listed only once
    `libnodes.distributed` has been imported.

    Args:
        library: A library of nodes, such as `libnodes.blas`.
    """
    has_grids = "libnodes.distributed" in sys.modules
    offered = (x for x in _checked(library).expansions().values() if not x.is_distributed or has_grids)
    return [expansion.name for expansion in offered if ask(expansion.name, expansion.missing, "broken") is None]


def _checked(library: Any) -> Library:
    if not isinstance(library, Library):
        name = getattr(library, "__name__", library)
        raise TypeError(f"expected a library of libnodes, such as libnodes.blas, but got {name!r}")
    return library
