"""The functions of Python's standard library that copy containers or make lazy iterators."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import itertools
import types
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.formulas import FALSE
from ..planning.extents import Extent
from ..spellings.numbers import extent_of
from ..spellings.ufuncs import type_of
from ..spellings.values import Array, Scalar, is_python_number, known, number
from . import heap, iteration
from .builtins import builtin
from .flow import Interpreter, JumpTarget
from .growing import ArrayList, GrowingList
from .loops import ENDLESS, Body, Steps
from .objects import Closure, Generator, Indexed, Iterator, TaggedUnion
from .operations import is_same, special_method, truth

_COPY_HOOKS = ("__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


@builtin(itertools.count)
def _count(it: Interpreter, start: Any = 0, step: Any = 1) -> Indexed:
    if not all(is_python_number(x) and type_of(x) is int for x in (start, step)):
        raise NotImplementedError("itertools.count takes only Python integers; write a `while` loop")
    return Indexed(ENDLESS, lambda position: start + number(it.builder, position) * step)


@builtin(itertools.repeat)
def _repeat(it: Interpreter, object: Any, times: Any = ENDLESS) -> Indexed:
    length = it.builder.facts.larger(extent_of(it.builder, times), 0)
    return Indexed(length, lambda position: object, sources=(object,))


@builtin(itertools.takewhile)
def _take_while(it: Interpreter, predicate: Any, iterable: Any, /) -> Generator:
    def whole(body: Body, end: JumpTarget) -> None:
        def each(item: Any) -> None:
            it.fork(truth(it, it.call(predicate, [item], {})), lambda: None, lambda: it.jump(end))
            body(item)

        with it.rooted([predicate]):
            iteration.iterate(it, iterable, each, it.prune)

    return Generator(lambda body: it.block(functools.partial(whole, body), it.prune), sources=(predicate, iterable))


@builtin(itertools.islice)
def _slice(it: Interpreter, iterable: Any, /, *bounds: Any) -> Iterator:
    builder = it.builder
    itertools.islice((), *(x.type(1) if isinstance(x, Scalar) else x for x in bounds))  # This validates the bounds.
    given = slice(*(None if x is None else extent_of(builder, x) for x in bounds))
    start, stop = given.start or 0, ENDLESS if given.stop is None else given.stop
    step = known(given.step or 1, "the step of islice")
    are_valid = builder.at_least(start, 0), builder.at_least(stop, 0)
    builder.check(formulas.conjunction(*are_valid), ValueError, "the indices of islice() must not be negative")
    if not isinstance(iterable := iteration.opened(it, iterable), Generator):
        items = iteration.indexed(it, iterable)
        count = Steps(start, items.length if given.stop is None else builder.facts.smaller(stop, items.length), step)
        return dataclasses.replace(items, length=count.count(it), item=lambda at: items.item(start + at * step))

    def whole(body: Body, end: JumpTarget) -> None:
        def stop_at_the_end() -> None:
            is_over = builder.at_least(extent_of(builder, counter[0]), builder.facts.larger(start, stop))
            it.fork(FALSE if given.stop is None else is_over, lambda: it.jump(end), lambda: None)

        def take(item: Any) -> None:
            body(item)
            prune()

        def each(item: Any) -> None:
            past = counter[0] - number(builder, start)
            is_taken = truth(it, past >= 0), truth(it, step == 1 or past % step == 0)
            it.fork(formulas.conjunction(*is_taken), lambda: take(item), prune)
            counter[0] += 1
            stop_at_the_end()

        prune = it.prune
        with it.rooted([0]) as counter:  # The count is in a list on the heap, so that a run-time loop carries it.
            stop_at_the_end()
            iteration.iterate(it, iterable, each, prune)

    return Generator(lambda body: it.block(functools.partial(whole, body), it.prune), sources=(iterable,))


@builtin(itertools.zip_longest)
def _zip_longest(it: Interpreter, *iterables: Any, fillvalue: Any = None) -> Indexed:
    opened = [iteration.opened(it, iterable) for iterable in iterables]
    if any(isinstance(iterable, Generator) for iterable in opened):
        raise NotImplementedError("itertools.zip_longest cannot take a generator; make a list of it")
    parts = [iteration.indexed(it, iterable) for iterable in opened]

    def item(part: Indexed, at: Extent) -> Any:
        return it.fork(it.builder.compare("less", at, part.length), lambda: part.item(at), lambda: fillvalue)

    items = iteration.in_step(parts, functools.reduce(it.builder.facts.larger, [x.length for x in parts], 0), item)
    return dataclasses.replace(items, is_constant=False, sources=(items.sources, fillvalue))


@builtin(copy.copy)
def _copy(it: Interpreter, x: Any) -> Any:
    if isinstance(x, Array):
        return it.call(np.copy, [x], {})
    if isinstance(x, GrowingList):
        return it.call(GrowingList.copy, [x], {})
    if heap.is_container(x):
        return heap.fill(heap.blank(type(x)), _contents(it, x))
    if _is_immutable(x):
        return x
    raise NotImplementedError("only arrays, numbers, tuples, lists, dicts and plain objects can be copied; use those")


def _is_immutable(value: Any) -> bool:
    atoms = (Scalar, Closure, tuple, slice, range, frozenset, type, np.dtype, np.ufunc, enum.Enum, types.FunctionType)
    return value is None or isinstance(value, atoms) or np.isscalar(value)


def _contents(it: Interpreter, container: Any) -> heap.Contents:
    methods = (special_method(it, container, name) for name in _COPY_HOOKS)
    if any(method is not None and not heap.is_library(method.function.__module__) for method in methods):
        raise NotImplementedError(f"a {type(container).__name__} customises how it is copied; call its constructor")
    if isinstance(container, list | dict) or not it.heap.is_outside(container):
        return heap.contents(container)
    own = it.outside.imported(it.outside.watch_attribute(container, "__dict__"))
    slots = {name: it.call(getattr, [container, name], {}) for name in heap.slots_of(type(container))}
    return {**(own if isinstance(own, dict) else {}), **slots}


@builtin(copy.deepcopy)
def _deep_copy(it: Interpreter, x: Any) -> Any:
    copies: dict[int, tuple[Any, Any]] = {}

    def copied(value: Any) -> Any:
        if isinstance(value := it.narrowed(value), TaggedUnion):
            if not all(_is_immutable(x) and heap.parts(x) is None for x in value.options.values()):
                value.refuse()
            return value
        if (parts := heap.parts(value)) is not None:
            return heap.rebuilt(value, map(copied, parts))
        if id(value) not in copies:
            if isinstance(value, ArrayList):  # Its rows do not show which items are the same array.
                it.call(ArrayList.give_up, [value], {})
            if isinstance(value, Array):
                _require_distinct(it, value, [original for original, _ in copies.values()])
            for other, _ in copies.values() if it.heap.identity(value) else ():
                advice = "deepcopy reaches a container that a loop has made through two names; copy each"
                it.builder.check(formulas.negation(it.are_identical(value, other)), NotImplementedError, advice)
            copies[id(value)] = value, (new := _copy(it, value))
            if heap.is_container(new) and not isinstance(new, GrowingList):
                heap.fill(new, {key: copied(item) for key, item in heap.contents(new).items()})
        return copies[id(value)][1]

    return copied(x)


def _require_distinct(it: Interpreter, array: Array, others: list[Any]) -> None:
    """Refuse arrays that may be the same object, since `deepcopy` would give them one shared copy."""
    try:
        for other in others:
            is_same(it, array, other)
    except NotImplementedError:
        message = "whether deepcopy reaches an array twice is known only at run time; copy each"
        raise NotImplementedError(message) from None
