"""The decorator, and the quick path of a call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import pickle
import pkgutil
import threading
from collections.abc import Callable, Sequence
from typing import Any

import dace
import numpy as np
from dace.frontend.python.common import SDFGConvertible

from ..frontend.takeover import taking_over
from ..registry.library import defaults_key
from . import build, foreign, values
from .binary import Call, Irregular
from .repeat import UNLIKE, Repeat
from .sources import Constant, FunctionSource, NeedsConstantIntegers, source_of
from .specialisation import Irregularities, Specialisation
from .watch import Watched, watched_by

_MOST_CALLS = 512  # Each new size of a symbolic program prepares a call, which is cheap to prepare again.

_Prepared = tuple[Specialisation, Call, Repeat | None]

_HOST_ARRAY = np.ndarray
_array_types: set[type] = {_HOST_ARRAY}
_building = threading.RLock()  # DaCe's parser and code generator keep state in classes.


def _unlock_in_child() -> None:
    global _building
    _building = threading.RLock()


def _stop_openmp_threads() -> None:
    """A forked child would wait for ever for those of its parent. OpenMP starts them again when it needs them."""
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL("libgomp.so.1", mode=os.RTLD_NOLOAD).omp_pause_resource_all(1)  # omp_pause_soft


os.register_at_fork(before=_stop_openmp_threads, after_in_child=_unlock_in_child)


def jit(function: Any) -> JitFunction:
    """Compile a NumPy-style function, a `dace.program` or an SDFG when it is called, for the device of its arguments.

    It follows the current defaults, else `auto`. Binaries are cached on disk. See docs/jit.md.
    """
    return function if isinstance(function, JitFunction) else JitFunction(function)


class JitFunction(SDFGConvertible):
    def __init__(self, wrapped: Any) -> None:
        self._source = source = source_of(wrapped)
        #: The function or SDFG.
        self.f = source.function if isinstance(source, FunctionSource) else wrapped
        self.name = source.name
        if isinstance(source, FunctionSource):
            functools.update_wrapper(self, self.f, updated=())
        parameters = source.signature.parameters
        self._names = tuple(parameters)
        self._positional = sum(p.kind is not p.KEYWORD_ONLY for p in parameters.values())
        self._arity = len(parameters) if self._positional == len(parameters) else None
        self._by_keyword = {name for name, p in parameters.items() if p.kind is not p.POSITIONAL_ONLY}
        self._defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        self._is_valued = [source.declared.get(name) is dace.compiletime for name in parameters]
        self._integers_are_constant = False
        self._roots = [self.f]  # With the functions that were passed to it.
        self._watched: list[Watched] = []
        self._calls: dict[tuple[Any, ...], _Prepared] = {}
        self._last: Repeat | None = None
        self._specialisations: dict[tuple[Any, ...], Specialisation] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self._arity:
            args, kwargs = self._bind(args, kwargs)
        for scope, name, value in self._watched:
            if scope.get(name) is not value:
                self._forget()
                break
        last, defaults = self._last, defaults_key()
        if last and last.defaults == defaults and not kwargs and (result := last.run(args)) is not UNLIKE:
            return result
        return self._look_up(args, kwargs, defaults)

    def _look_up(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], defaults: object, owners: Sequence[Any] | None = None
    ) -> Any:
        """`owners` are the arguments as the caller gave them, if these have been converted."""
        parts: list[Any] = [defaults, *kwargs.items()]
        for position, value in enumerate(args):
            kind = type(value)
            if kind in _array_types and (shape := value.shape):
                parts += (kind if kind is _HOST_ARRAY else value.data.device_id, value.dtype, shape, value.strides)
            elif values.is_number(value):
                is_integer = kind is int or isinstance(value, np.integer)
                is_valued = self._is_valued[position] or (is_integer and (self._integers_are_constant or value < 0))
                parts += (kind, repr(value) if is_valued else None)
            elif values.is_constant(value):
                parts += (value, repr(value))
            else:
                return self._call_converted(args, kwargs, defaults)
        key = tuple(parts)
        specialisation, call, self._last = self._calls.get(key) or self._prepare(key, args, kwargs, None)
        try:
            return call(args, owners)
        except Irregular:
            irregular = specialisation.irregularities(args)
        key = (*key, irregular)
        return (self._calls.get(key) or self._prepare(key, args, kwargs, irregular))[1](args, owners)

    def __repr__(self) -> str:
        return f"jit({self.name})"

    def __reduce__(self) -> Any:
        """By name if it has one, as a function is pickled; otherwise with its code."""
        with contextlib.suppress(AttributeError, ImportError, ValueError):
            name = f"{self.f.__module__}:{self.f.__qualname__}"
            if getattr(found := pkgutil.resolve_name(name), "f", found) is self.f:
                return _by_name, (name,)
        import dill

        return _from_code, (dill.dumps(self.f, recurse=True),)

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """All parameters by position, and the other keywords, which may name symbols. Quicker than `inspect`."""
        rest, bound = dict(kwargs), list(args)
        try:
            for name in self._names[len(args) :]:
                bound.append(rest.pop(name) if name in rest and name in self._by_keyword else self._defaults[name])
        except KeyError:
            bound.clear()
        if len(args) > self._positional or len(bound) != len(self._names) or not self._by_keyword.isdisjoint(rest):
            try:
                self._source.signature.bind(*args, **{k: v for k, v in kwargs.items() if k in self._names})
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
        for name, value in rest.items():
            if not values.is_number(value):
                raise TypeError(f"{self.name}() got an unexpected keyword argument {name!r}")
        return tuple(bound), rest

    def _call_converted(self, args: Sequence[Any], symbols: dict[str, Any], defaults: object) -> Any:
        for name, value in zip(self._names, args):
            if name in self._source.changed_in_place and values.is_copied(value):
                raise values.written_copy(name)

        def run(converted: tuple[Any, ...]) -> Any:
            _array_types.update(map(type, filter(values.is_array, converted)))
            return self._look_up(converted, symbols, defaults, args)

        return foreign.call(self._names, args, run)

    def _prepare(
        self, key: tuple[Any, ...], args: Sequence[Any], symbols: dict[str, Any], irregular: Irregularities | None
    ) -> _Prepared:
        defaults, were_constant = defaults_key(), self._integers_are_constant
        with _building, build.settings(), taking_over():
            specialisation = self._specialisation(args, defaults)
            call = specialisation.prepare(args, symbols, irregular)
            prepared = specialisation, call, None if symbols or irregular else Repeat.of(call, args, defaults)
            if len(self._calls) >= _MOST_CALLS:
                del self._calls[next(iter(self._calls))]
            if self._integers_are_constant == were_constant:  # Or the key lacks their values.
                self._calls[key] = prepared
            return prepared

    def _specialisation(self, args: Sequence[Any], defaults: object) -> Specialisation:
        kinds = {
            name: self._source.kind(name, value, self._integers_are_constant) for name, value in zip(self._names, args)
        }
        key = (defaults, *kinds.values())
        if key not in self._specialisations:
            self._roots += [
                kind.value for kind in kinds.values() if isinstance(kind, Constant) and callable(kind.value)
            ]
            self._watched = watched_by(self._roots)
            try:
                self._specialisations[key] = Specialisation(self._source.parse(kinds), kinds)
            except NeedsConstantIntegers:
                self._integers_are_constant = True
            else:
                return self._specialisations[key]
            try:
                return self._specialisation(args, defaults)
            except Exception:  # The integers were not the cause.
                self._integers_are_constant = False
                raise
        return self._specialisations[key]

    def _forget(self) -> None:
        with _building:
            self._calls, self._specialisations, self._roots, self._watched = {}, {}, [self.f], []
            self._last = None

    # Inside another program it is parsed as a part of that one.

    @functools.cached_property
    def _program(self) -> Any:
        return self.f if isinstance(self.f, dace.SDFG) else dace.program(self.f)

    def __sdfg__(self, *args: Any, **kwargs: Any) -> dace.SDFG:
        return self._program.__sdfg__(*args, **kwargs)

    def __sdfg_closure__(self, reevaluate: dict[str, str] | None = None) -> Any:
        return self._program.__sdfg_closure__(reevaluate)

    def __sdfg_signature__(self) -> Any:
        return self._program.__sdfg_signature__()

    def closure_resolver(self, *args: Any, **kwargs: Any) -> Any:
        return self._program.closure_resolver(*args, **kwargs)


def graph_of_call(
    function: JitFunction, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[dace.SDFG, dict[str, Any]] | None:
    """What the call would compile, and the values of its symbols; None if the arguments do not make a call."""
    try:
        args, symbols = function._bind(args, kwargs)
    except TypeError:
        return None
    if any(isinstance(value, dace.data.Data) for value in args):
        return None
    given = [values.convert(name, value) for name, value in zip(function._names, args)]
    with _building, build.settings(), taking_over():
        return function._specialisation(given, defaults_key()).graph_for(given, symbols)


def _by_name(name: str) -> Callable[..., Any]:
    return jit(pkgutil.resolve_name(name))


def _from_code(code: bytes) -> Callable[..., Any]:
    return jit(pickle.loads(code))
