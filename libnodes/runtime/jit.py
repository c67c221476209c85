"""The `jit` decorator, and the fast path of a call."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import operator
import os
import pickle
import pkgutil
import sys
import threading
import types
from collections.abc import Iterator, Sequence
from typing import Any

import dace
import numpy as np
from dace.frontend.python.common import SDFGClosure, SDFGConvertible

from ..build.settings import settings
from ..compat.parser.calls import taking_over
from ..interpreter import heap
from ..interpreter.arguments import is_number_argument
from ..interpreter.compressed import arrays_of, is_compressed
from ..interpreter.outside import MISSING
from ..interpreter.translation import is_small
from ..registry.library import defaults_key
from . import foreign, signatures, tensors, values
from .binary import Call, Caller, Irregular, Irregularities
from .compilable import Arguments, Compilable
from .exports import Exported, exported, global_arrays
from .functions import CompilableFunction
from .graphs import CompilableGraph
from .repeat import MISMATCH, Repeat, repeat_of

_MOST_CALLS = 512  # Each new size of a symbolic program adds a prepared call, which is cheap to redo.

_Prepared = tuple[Call, Repeat | None]

_HOST_ARRAY = np.ndarray
_array_types: set[type] = {_HOST_ARRAY}
_building = threading.RLock()  # DaCe's parser and code generator keep state in classes.


def _unlock_in_child() -> None:
    global _building
    _building = threading.RLock()


def _stop_openmp_threads() -> None:
    """A forked child would wait forever for its parent's OpenMP threads. OpenMP restarts them when it needs them."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libgomp.so.1", mode=os.RTLD_NOLOAD).omp_pause_resource_all(1)  # omp_pause_soft


os.register_at_fork(before=_stop_openmp_threads, after_in_child=_unlock_in_child)


@contextlib.contextmanager
def making_graphs() -> Iterator[None]:
    """A context for building a graph: it holds the build lock, and turns on jit's settings and our spellings."""
    with _building, settings(), taking_over():
        yield


def jit(function: Any) -> Any:
    """Compile a NumPy-style function, a `dace.program` or an SDFG when it is called, for the device of its arguments.

    It follows the current defaults, and otherwise `auto`. Binaries are cached on disk. See docs/jit.md.
    """
    if heap.is_plain_class(type(function)) and callable(function):
        # The object becomes the method's argument, so its attributes are read and written in each call.
        function = function.__call__
    if isinstance(function, types.MethodType):
        return types.MethodType(jit(function.__func__), function.__self__)
    return function if isinstance(function, JitFunction) else JitFunction(function)


class JitFunction(SDFGConvertible):
    """What `jit` returns. A call tries these paths in turn, from the fastest to the most general:

    1. `_last` repeats the previous call, and lets the binary compare the arguments (repeat.py).
    2. `_calls` has a prepared call for the arguments' types, shapes and strides.
    3. `_call_converted` converts and flattens the arguments, and prepares a call if there is none.
    """

    def __init__(self, wrapped: Any) -> None:
        self._wrap(wrapped)

    def _wrap(self, wrapped: Any) -> None:
        """Read the function's signature, and start without any compiled call."""
        compilable: Compilable = (
            CompilableGraph(wrapped) if isinstance(wrapped, dace.SDFG) else CompilableFunction(wrapped)
        )
        self.wrapped, self._compilable, self.name = wrapped, compilable, compilable.name
        #: The function or SDFG.
        self.f = compilable.function if isinstance(compilable, CompilableFunction) else wrapped
        if isinstance(compilable, CompilableFunction):
            functools.update_wrapper(self, self.f, updated=())
        self._plain, self._seen = signatures.innermost(self.f), signatures.state_of(self.f)
        self._code = self._plain.__code__
        parameters = compilable.signature.parameters
        self._names = tuple(parameters)
        self._is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values())
        self._gathers_last = any(p.kind is p.VAR_POSITIONAL for p in [*parameters.values()][-1:])
        self._positional = sum(p.kind is not p.KEYWORD_ONLY for p in parameters.values())
        # A call with this many positional arguments and no keywords needs no binding.
        self._arity = len(parameters) if self._positional == len(parameters) and not self._is_variadic else None
        self._by_keyword = {name for name, p in parameters.items() if p.kind is not p.POSITIONAL_ONLY}
        self._defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        self._calls: dict[tuple[Any, ...], _Prepared] = {}
        self._last: Repeat | None = None
        # For a call from a `dace.program`: the parameters that the SDFG lacks, and the global arrays that it takes.
        self._compiled_in: list[str] = []
        self._globals: dict[str, Any] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        is_method = instance is not None and not isinstance(self.f, dace.SDFG)
        return types.MethodType(self, instance) if is_method else self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._plain.__code__ is not self._code:  # A notebook's autoreload replaces the code of a function.
            self._follow_changes()
        if kwargs or len(args) != self._arity:
            args, kwargs = self._bind(args, kwargs)
        for place, name, value in self._compilable.guards:
            if place.get(name, MISSING) is not value:
                self._forget(name)
                break
        last, defaults = self._last, defaults_key()
        if last and last.defaults == defaults and not kwargs and (result := last.run(args)) is not MISMATCH:
            return result
        if prepared := self._calls.get(key := self._key(args, self._names, [defaults, *kwargs.items()])):
            call, self._last = prepared
            try:
                return call(args)
            except Irregular:
                prepared = self._calls.get((*key, call.irregularities(args)))
            if prepared:
                return prepared[0](args)
        elif not key:
            leaves: list[Any] = []
            matrices: dict[int, Any] = {}
            if prepared := self._calls.get(self._key_with_tuples(args, leaves, matrices, [defaults, *kwargs.items()])):
                call, self._last = prepared
                try:
                    if matrices and not call.shortcut:  # The result may hold one of them.
                        return call(leaves, Caller([matrices.get(*leaf) for leaf in enumerate(leaves)], (), None))
                    return call(leaves)
                except Irregular:
                    pass
        return foreign.hidden_from_dynamo(JitFunction._call_converted)(self, args, kwargs, defaults)

    def _key(self, given: Sequence[Any], names: Sequence[str], parts: list[Any]) -> tuple[Any, ...]:
        """The key of a prepared call, appended to `parts`. It is empty if an argument must be converted first."""
        for position, value in enumerate(given):
            kind = type(value)
            if kind in _array_types:
                where = kind if kind is _HOST_ARRAY else value.data.device_id
                parts += (where, value.dtype, value.shape, value.strides)
            elif is_number_argument(value):
                parts += (
                    kind,
                    repr(value) if (names[position], kind) in self._compilable.specialised_on else is_small(value),
                )
            elif values.is_constant(value):
                parts += (kind, value)
            else:
                return ()
        return tuple(parts)

    def _key_with_tuples(
        self, given: Sequence[Any], leaves: list[Any], matrices: dict[int, Any], parts: list[Any]
    ) -> tuple[Any, ...]:
        """Like `_key`, for arguments that may also be plain tuples or sparse matrices.

        Their arrays and numbers are added to `leaves`, and each matrix to `matrices`, by the position of its last leaf.
        """
        parts.append(len(given))
        for value in given:
            kind = type(value)
            if kind in _array_types:
                parts += (
                    kind if kind is _HOST_ARRAY else value.data.device_id,
                    value.dtype,
                    value.shape,
                    value.strides,
                )
                leaves.append(value)
            elif kind is tuple:
                if not self._key_with_tuples(value, leaves, matrices, parts):
                    return ()
            elif is_number_argument(value):
                parts += (kind, repr(value) if self._compilable.specialised_on else is_small(value))
                leaves.append(value)
            elif values.is_constant(value):
                parts += (kind, value)
            elif is_compressed(value):
                parts.append(kind)
                if not self._key_with_tuples(arrays_of(value), leaves, matrices, parts):
                    return ()
                matrices[len(leaves) - 1] = value
            else:
                return ()
        return tuple(parts)

    def _call_converted(self, args: Sequence[Any], symbols: dict[str, Any], defaults: object) -> Any:
        """The general path, for a first call and for arguments such as tensors, lists and dictionaries."""
        if "torch" in sys.modules:  # If a call is prepared for these tensors' layouts, skip flattening the arguments.
            given = [tensors.to_array(name, x) if tensors.is_tensor(x) else x for name, x in zip(self._names, args)]
            if prepared := self._calls.get(self._key(given, self._names, [defaults, *symbols.items()])):
                with contextlib.suppress(Irregular), foreign.Framework(args) as framework:
                    return prepared[0](given, Caller(args, (), framework.wrap))
        call = Arguments(self._names, args, self._compilable)
        if call.described:
            raise TypeError(f"argument {next(iter(call.described))} is a descriptor; only a graph can be made for one")
        parts = [defaults, *symbols.items()] if call.is_flat else [defaults, call.form, *symbols.items()]
        with foreign.Framework(call.originals) as framework:
            caller = Caller(call.owners, call.containers, framework.wrap)
            key = self._key(call.given, call.labels, parts[:])
            regular, repeat = self._calls.get(key) or self._prepare(call, symbols, parts, None)
            self._last = repeat
            leaves: list[Any] = []
            nested = () if call.is_flat else self._key_with_tuples(args, leaves, {}, [defaults, *symbols.items()])
            # Let later calls with the same tuples take the path of `_key_with_tuples`, if it finds the same leaves.
            if nested and nested not in self._calls and [*map(id, leaves)] == [*map(id, call.given)]:
                self._remember(nested, (regular, repeat))
            try:
                return regular(call.given, caller)
            except Irregular:
                irregular = regular.irregularities(call.given)
            prepared = self._calls.get((*key, irregular)) or self._prepare(call, symbols, parts, irregular)
            return prepared[0](call.given, caller)

    def _prepare(
        self, call: Arguments, symbols: dict[str, Any], parts: list[Any], irregular: Irregularities | None
    ) -> _Prepared:
        """Prepare a call, and remember it under a key that starts with `parts`."""
        _array_types.update(map(type, call.arrays.values()))
        with making_graphs():
            specialised_on, made = self._compilable.specialised_on, self._compilable.prepare(call, symbols, irregular)
            prepared = made, None if symbols or irregular else repeat_of(made, call, parts[0])
            if self._compilable.specialised_on != specialised_on:  # The earlier keys lack the newly needed value.
                self._calls = {}
            key = self._key(call.given, call.labels, parts[:])
            self._remember((*key, irregular) if irregular else key, prepared)
        return prepared

    def _remember(self, key: tuple[Any, ...], prepared: _Prepared) -> None:
        with _building:
            if len(self._calls) >= _MOST_CALLS:
                del self._calls[next(iter(self._calls))]
            self._calls[key] = prepared

    def __repr__(self) -> str:
        return f"jit({self.name})"

    def __reduce__(self) -> Any:
        """Pickle by name where possible, as Python pickles a function, and otherwise with the code."""
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            name = f"{self.f.__module__}:{self.f.__qualname__}"
            if getattr(found := pkgutil.resolve_name(name), "f", found) is self.f:
                return _by_name, (name,)
        import dill

        return _from_code, (dill.dumps(self.f, recurse=True),)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Bind all parameters by position, faster than `inspect`. The remaining keywords may name symbols."""
        if self._defaults:
            self._follow_changes()
        if self._gathers_last and not kwargs and len(args) >= (count := len(self._names) - 1):
            return (*args[:count], args[count:]), kwargs
        rest, bound = dict(kwargs), list(args)
        try:
            for name in self._names[len(args) :]:
                bound.append(rest.pop(name) if name in rest and name in self._by_keyword else self._defaults[name])
        except KeyError:
            bound.clear()
        is_unfit = len(args) > self._positional or len(bound) != len(self._names)
        if self._is_variadic or is_unfit or not self._by_keyword.isdisjoint(rest):
            return self._bind_slowly(args, kwargs)
        for name, value in rest.items():
            if not is_number_argument(value):
                raise TypeError(f"{self.name}() got an unexpected keyword argument {name!r}")
        return tuple(bound), rest

    def _bind_slowly(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], takes_declared: bool = False
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Bind with `inspect`. With `takes_declared`, a parameter's annotation may replace its argument."""
        self._follow_changes()
        signature, declared = self._compilable.signature, self._compilable.declared
        takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
        named = {} if takes_any else {n: x for n, x in kwargs.items() if n not in self._names and is_number_argument(x)}
        own = {name: value for name, value in kwargs.items() if name not in named}
        for name in self._names[len(args) :] if takes_declared else ():
            if isinstance(declared.get(name), dace.data.Data) and name not in self._defaults:
                own.setdefault(name, declared[name])
        try:
            (bound := signature.bind(*args, **own)).apply_defaults()
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        return tuple(bound.arguments.values()), named

    def _follow_changes(self) -> None:
        """Start afresh if the function's code or defaults have been replaced."""
        now = signatures.state_of(self.f)
        if len(now) != len(self._seen) or not all(map(operator.is_, now, self._seen)):
            with _building:
                self._wrap(self.wrapped)

    def _forget(self, changed: object) -> None:
        with _building:
            self._calls, self._last = {}, None
            self._compilable.forget(changed)

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Arguments, dict[str, Any]]:
        """The arguments for building a graph. Each may be a descriptor, or be omitted if it has an annotation."""
        if changed := [name for place, name, value in self._compilable.guards if place.get(name, MISSING) is not value]:
            self._forget(changed[0])
        args, symbols = self._bind_slowly(args, kwargs, takes_declared=True)
        return Arguments(self._names, args, self._compilable), symbols

    def graph_of_call(self, /, *args: Any, **kwargs: Any) -> tuple[dace.SDFG, dict[str, Any]] | None:
        """The SDFG that the call would compile, and its symbols' values. None for an SDFG that lacks arguments."""
        call, symbols = self._arguments(args, kwargs)
        if call.described and isinstance(self.f, dace.SDFG):
            return None
        with making_graphs():
            self._calls = {}  # Translating may compile in a value that these keys lack.
            return self._compilable.graph_for(call, symbols)

    def to_sdfg(self, /, *args: Any, **kwargs: Any) -> dace.SDFG:
        """An SDFG of library nodes for such arguments, which a script can pin, transform, save and run."""
        return self._exported(args, kwargs).sdfg

    def _exported(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Exported:
        if not isinstance(self._compilable, CompilableFunction):
            return Exported(copy.deepcopy(self.f), {}, needs_jit=False)
        call, symbols = self._arguments(args, kwargs)
        with making_graphs():
            self._calls = {}
            return exported(self._compilable, call, symbols, {*self._names[len(args) :]} - kwargs.keys())

    # DaCe's parser asks for the global arrays, the signature, the graph and the closure, in this order.

    def closure_resolver(self, constant_args: Any, given_args: Any, parent_closure: Any = None) -> SDFGClosure:
        return global_arrays(self.f, constant_args, given_args, parent_closure)

    def __sdfg_signature__(self) -> tuple[Sequence[str], Sequence[str]]:
        self._compiled_in = []
        return self._names, self._compiled_in

    def __sdfg__(self, *args: Any, **kwargs: Any) -> dace.SDFG:
        if (found := self._exported(args, kwargs)).needs_jit:
            reason = "calls Python or returns an array whose size it computes at run time"
            raise NotImplementedError(f"{self.name} {reason}, so its caller must be under jit too")
        self._compiled_in[:] = [name for name in self._names if name not in found.sdfg.arg_names]
        self._globals = found.globals
        return found.sdfg

    def __sdfg_closure__(self, reevaluate: dict[str, str] | None = None) -> dict[str, Any]:
        return dict(self._globals)


def _by_name(name: str) -> Any:
    return jit(pkgutil.resolve_name(name))


def _from_code(code: bytes) -> Any:
    return jit(pickle.loads(code))
