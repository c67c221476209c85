"""The functions of Python's library that copy containers or make lazy iterators."""

from __future__ import annotations

import copy
import enum
import functools
import itertools
import types
from typing import Any

import numpy as np

from ..spellings.numbers import extent_of
from ..spellings.ufuncs import type_of
from ..spellings.values import Array, Scalar, is_python_number, number
from . import heap, iteration
from .builtins import builtin
from .flow import Interpreter, Target
from .growing import Growing
from .loops import ENDLESS, Body
from .objects import Closure, Either, Generator, Indexed
from .operations import is_same, special, truth

_OWN_WAYS = ("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


@builtin(itertools.count)
def _count(it: Interpreter, start: Any = 0, step: Any = 1) -> Indexed:
    if not all(is_python_number(x) and type_of(x) is int for x in (start, step)):
        raise NotImplementedError("itertools.count takes only Python's integers; write a `while` loop")
    return Indexed(ENDLESS, lambda position: start + number(it.builder, position) * step)


@builtin(itertools.repeat)
def _repeat(it: Interpreter, object: Any, times: Any = ENDLESS) -> Indexed:
    length = it.builder.facts.larger(extent_of(it.builder, times), 0)
    return Indexed(length, lambda position: object, sources=(object,))


@builtin(itertools.takewhile)
def _take_while(it: Interpreter, predicate: Any, iterable: Any, /) -> Generator:
    def whole(body: Body, end: Target) -> None:
        def each(item: Any) -> None:
            it.fork(truth(it, it.call(predicate, [item], {})), lambda: None, lambda: it.jump(end))
            body(item)

        with it.inside([predicate]):
            iteration.iterate(it, iterable, each, it.prepare)

    return Generator(lambda body: it.block(functools.partial(whole, body), it.prepare), sources=(predicate, iterable))


@builtin(copy.copy)
def _copy(it: Interpreter, x: Any) -> Any:
    if isinstance(x, Array):
        return it.call(np.copy, [x], {})
    if isinstance(x, Growing):
        return it.call(Growing.copy, [x], {})
    if heap.is_container(x):
        return heap.fill(heap.blank(type(x)), _contents(it, x))
    if _is_immutable(x):
        return x
    raise NotImplementedError("only arrays, numbers, tuples, lists, dicts and plain objects can be copied; use those")


def _is_immutable(value: Any) -> bool:
    atoms = (Scalar, Closure, tuple, slice, range, frozenset, type, np.dtype, np.ufunc, enum.Enum, types.FunctionType)
    return value is None or isinstance(value, atoms) or np.isscalar(value)


def _contents(it: Interpreter, container: Any) -> heap.Contents:
    methods = (special(it, container, name) for name in _OWN_WAYS)
    if any(method is not None and not heap.is_library(method.function.__module__) for method in methods):
        raise NotImplementedError(f"a {type(container).__name__} is copied in its own way; call its constructor")
    if isinstance(container, list | dict) or not it.heap.is_outside(container):
        return heap.contents(container)
    own = it.outside.imported(it.outside.watch_attribute(container, "__dict__"))
    slots = {name: it.call(getattr, [container, name], {}) for name in heap.slots_of(type(container))}
    return {**(own if isinstance(own, dict) else {}), **slots}


@builtin(copy.deepcopy)
def _deep_copy(it: Interpreter, x: Any) -> Any:
    copies: dict[int, tuple[Any, Any]] = {}

    def copied(value: Any) -> Any:
        if isinstance(value := it.narrowed(value), Either):
            if not all(_is_immutable(x) and heap.parts(x) is None for x in value.options.values()):
                value.refuse()
            return value
        if (parts := heap.parts(value)) is not None:
            return heap.rebuilt(value, map(copied, parts))
        if id(value) not in copies:
            if isinstance(value, Array):
                _require_distinct(it, value, [original for original, _ in copies.values()])
            copies[id(value)] = value, (new := _copy(it, value))
            if heap.is_container(new) and not isinstance(new, Growing):
                heap.fill(new, {key: copied(item) for key, item in heap.contents(new).items()})
        return copies[id(value)][1]

    return copied(x)


def _require_distinct(it: Interpreter, array: Array, others: list[Any]) -> None:
    """Two names of one array would share its copy."""
    try:
        for other in others:
            is_same(it, array, other)
    except NotImplementedError:
        raise NotImplementedError("only the run can tell whether deepcopy meets an array twice; copy each") from None
