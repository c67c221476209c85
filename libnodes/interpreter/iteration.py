"""What can be looped over, and how."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from ..ir.builder import NeedsValue
from ..planning.extents import is_fixed
from ..spellings.values import Array, Scalar, Value, number, scalar
from . import heap, loops
from .flow import Interpreter
from .loops import MOST_UNROLLED, Steps
from .objects import Either, Iterator, NumberList, Opaque, Range


def iterate(
    it: Interpreter, value: Any, body: Callable[[Any], None], prepare: Callable[[], None] = lambda: None
) -> None:
    """Call the body for each item, in a loop where that is possible."""
    if isinstance(value := it.narrowed(value), Either):
        return it.dispatch(value, lambda option: (iterate(it, option, body, prepare), prepare())[1])  # type: ignore[func-returns-value, no-any-return]
    if isinstance(value, range | Range):
        steps = Steps(value.start, value.stop, value.step)
        return loops.over(it, steps, lambda index: body(number(it.builder, index)), prepare)
    if isinstance(value, Iterator) and value.produce:
        _consume(value)
        return value.produce(body)
    if isinstance(value, list | dict | set):  # Python sees what the body does to it.
        for position, item in enumerate(value):
            if position == MOST_UNROLLED:
                raise loops.too_long(len(value))
            body(item)
        return None
    items: Any = indexed(it, value)
    return loops.over(it, Steps(0, items.length), lambda index: body(items.item(index)), prepare, items.is_unrolled)


def indexed(it: Interpreter, value: Any) -> Iterator:
    """With a length and an item for each position."""
    builder = it.builder
    if isinstance(value := it.narrowed(value), Iterator) and not value.produce:
        _consume(value)
        return Iterator(None, value.length, value.item, value.is_unrolled)
    if isinstance(value, range | Range):
        count = Steps(value.start, value.stop, value.step).count(it)
        return Iterator(None, count, lambda position: number(builder, value.start + position * value.step))
    if isinstance(value, NumberList):
        return Iterator(None, value.array.shape[0], lambda position: item_of_list(value, position))
    if isinstance(value, Array):
        if not value.ndim:
            raise TypeError("iteration over a 0-d array")
        array = value.through(value.view)
        return Iterator(None, array.shape[0], lambda position: array[position])
    if isinstance(value, Scalar):
        raise TypeError(f"'{value.type.__name__}' object is not iterable")
    items = value if isinstance(value, list | tuple | str) else listed(it, value)
    return Iterator(None, len(items), items.__getitem__, is_unrolled=True)


def item_of_list(numbers: NumberList, index: Any) -> Any:
    item = numbers.array[index]
    return NumberList(item) if isinstance(item, Array) else scalar(item.builder, item.formula, is_weak=True)


def listed(it: Interpreter, value: Any) -> list[Any]:
    """All the items, whose number must be known now."""
    if isinstance(value := it.narrowed(value), Either):
        return it.dispatch(value, lambda option: listed(it, option))  # type: ignore[no-any-return]
    if isinstance(value, Iterator) and value.produce:
        found: list[Any] = []
        with it.inside(found), it.looping(None, lambda: None):
            iterate(it, value, found.append)
        return found
    if isinstance(value, Value | Range | Iterator | NumberList):
        items: Any = indexed(it, value)
        if not is_fixed(items.length):
            raise NeedsValue("the number of items", number(it.builder, items.length).formula)
        if items.length > MOST_UNROLLED:
            raise loops.too_long(items.length)
        return [items.item(position) for position in range(items.length)]
    if heap.is_plain_class(type(value)) and hasattr(type(value), "__iter__"):
        return listed(it, it.call(type(value).__iter__, [value], {}))
    if isinstance(value, Opaque) or heap.is_plain_class(type(value)) or hasattr(value, "__next__"):
        raise NotImplementedError(f"a loop over a {type(value).__name__} is not supported; pass a list or an array")
    return list(value) if isinstance(value, list | tuple | dict | str) else of_python(it, value)


def of_python(it: Interpreter, iterable: Any) -> list[Any]:
    """The items of one that Python itself has made."""
    items = list(itertools.islice(iterable, 64 * MOST_UNROLLED + 1))
    if len(items) > 64 * MOST_UNROLLED:
        raise loops.too_long("more")
    return items


def _consume(iterator: Iterator) -> None:
    if iterator.is_consumed is not False:
        raise NotImplementedError("an iterator is used a second time; make a list of it, or make it anew")
    iterator.is_consumed = True


def nested(it: Interpreter, iterables: list[Any], is_parallel: bool = False) -> Iterator:
    """Over the tuples of `itertools.product`."""

    def produce(body: Callable[[Any], None], chosen: tuple[Any, ...] = ()) -> None:
        if len(chosen) == len(iterables):
            return body(chosen)
        iterable, inner = iterables[len(chosen)], lambda item: produce(body, (*chosen, item))
        with it.looping(len(chosen), prepare := it.prepare):
            if not is_parallel:
                return iterate(it, iterable, inner, prepare)
            steps = Steps(iterable.start, iterable.stop, iterable.step, is_parallel=True)
            return loops.over(it, steps, lambda index: inner(number(it.builder, index)), prepare)

    return Iterator(produce)
