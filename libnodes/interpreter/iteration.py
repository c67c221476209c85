"""Iteration over ranges, arrays, containers and generators."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..ir import formulas
from ..ir.builder import NeedsValue
from ..planning.extents import Extent, is_fixed
from ..spellings.broadcasting import copied
from ..spellings.numbers import extent_of
from ..spellings.values import Array, Scalar, Value, known, number, scalar
from . import heap, loops
from .flow import Interpreter, JumpTarget
from .growing import ArrayList, GrowingList
from .loops import MOST_UNROLLED, Body, Steps
from .objects import Foreign, Generator, Indexed, Iterator, NumberList, Opaque, SparseMatrix, SymbolicRange, TaggedUnion

_UNEQUAL = "the arguments of zip() differ in length"


def iterate(it: Interpreter, value: Any, body: Body, prune: Callable[[], None] = lambda: None) -> None:
    """Call the body for each item: in a run-time loop where possible, and otherwise unrolled."""

    def over_option(option: Any) -> None:
        iterate(it, option, body, prune)
        prune()

    if isinstance(value := opened(it, value), TaggedUnion):
        it.dispatch(value, over_option)
    elif isinstance(value, range | SymbolicRange):
        steps = Steps(value.start, value.stop, value.step)
        loops.over(it, steps, lambda index: body(number(it.builder, index)), prune)
    elif isinstance(value, Generator):
        _consume(value)
        value.produce(body)
    elif isinstance(value, list | dict):
        with it.rooted(value):
            _over_container(it, value, body)
    else:
        _over_positions(it, indexed(it, value), body, prune)


def opened(it: Interpreter, value: Any) -> Any:
    """The result of `__iter__` for an instance of a user's class, and otherwise the value itself."""
    value = it.narrowed(value)
    if heap.is_plain_class(type(value)) and hasattr(type(value), "__iter__"):
        return it.call(type(value).__iter__, [value], {})
    return value


def _over_container(it: Interpreter, container: list[Any] | dict[Any, Any], body: Body) -> None:
    """Unroll over a container. As in Python, the loop sees the body's changes to it."""
    before = list(container)
    for position, item in enumerate(container if isinstance(container, list) else before):
        if position == MOST_UNROLLED:
            raise loops.too_long(it, len(container))
        loops.note_unrolled(it, position + 1)
        body(item)
        if isinstance(container, dict) and len(container) != len(before):
            raise RuntimeError("dictionary changed size during iteration")
        if isinstance(container, dict) and list(container) != before:
            raise NotImplementedError("the keys of a dict change under its loop; loop over a list of them")


def _over_positions(it: Interpreter, items: Indexed, body: Body, prune: Callable[[], None]) -> None:
    def each(position: Extent) -> None:
        body(items.item(position))
        _require_current(items)

    with it.rooted(items.sources):
        loops.over(it, Steps(0, items.length), each, prune, items.is_unrolled)


def _require_current(items: Indexed) -> None:
    for check in items.checks:
        check()


def indexed(it: Interpreter, value: Any) -> Indexed:
    """The iterable as a length and a function from a position to its item."""
    builder = it.builder
    if isinstance(value := it.narrowed(value), Indexed):
        _consume(value)
        _require_current(value)
        return dataclasses.replace(value, is_range=False)
    if isinstance(value, range | SymbolicRange):
        count = Steps(value.start, value.stop, value.step).count(it)
        return Indexed(count, lambda position: number(builder, value.start + position * value.step), is_constant=True)
    if isinstance(value, NumberList):
        return Indexed(value.array.shape[0], lambda position: item_of_list(value, position))
    if isinstance(value, Array):
        if not value.ndim:
            raise TypeError("iteration over a 0-d array")
        array = value.through(value.view)
        return Indexed(array.shape[0], lambda position: array[position], is_constant=array.ndim > 1)
    if isinstance(value, Scalar):
        raise TypeError(f"'{value.type.__name__}' object is not iterable")
    value = value.keys() if isinstance(value, dict) else value
    items: Any = value if isinstance(value, (list, tuple, str, *heap.DICT_VIEWS)) else listed(it, value)
    length = len(items)

    def check() -> None:
        if len(items) != length:
            kind = "list" if isinstance(items, list) else "dict"
            raise NotImplementedError(f"a {kind} changes its length under enumerate, zip or the like; loop over a copy")

    def item(position: Extent) -> Any:
        return (list(items) if isinstance(items, heap.DICT_VIEWS) else items)[known(position, "a position in a list")]

    return Indexed(length, item, is_unrolled=True, checks=(check,), sources=(items,))


def zipped(it: Interpreter, iterables: Sequence[Any], is_strict: bool) -> Iterator:
    iterables = [opened(it, iterable) for iterable in iterables]
    if any(isinstance(iterable, Generator) for iterable in iterables):
        return _zipped_with_generator(it, iterables, is_strict)
    builder, parts = it.builder, [indexed(it, iterable) for iterable in iterables]
    lengths = [part.length for part in parts] or [0]
    result = in_step(parts, functools.reduce(builder.facts.smaller, lengths), lambda part, at: part.item(at))
    are_equal = formulas.conjunction(*(builder.equal(length, lengths[0]) for length in lengths))

    def produce(body: Body) -> None:
        iterate(it, result, body, it.prune)
        builder.check(are_equal, ValueError, _UNEQUAL)

    return Generator(produce, sources=(result,)) if is_strict and are_equal != formulas.TRUE else result


def in_step(parts: Sequence[Indexed], length: Extent, item: Callable[[Indexed, Extent], Any]) -> Indexed:
    """An iterator over tuples with one item from each part."""
    return Indexed(
        length,
        lambda position: tuple(item(part, position) for part in parts),
        any(part.is_unrolled for part in parts),
        tuple(check for part in parts for check in part.checks),
        all(part.is_constant for part in parts),
        sources=tuple(part.sources for part in parts),
    )


def _zipped_with_generator(it: Interpreter, iterables: Sequence[Any], is_strict: bool) -> Generator:
    """`zip` with one generator among its arguments. That drives the loop, so that it sees what the body writes."""
    place, *others = [place for place, iterable in enumerate(iterables) if isinstance(iterable, Generator)]
    if others:
        raise NotImplementedError("zip can take only one generator; make lists of the others")
    builder = it.builder
    before, after = ([indexed(it, x) for x in part] for part in (iterables[:place], iterables[place + 1 :]))

    def whole(body: Body, end: JumpTarget) -> None:
        def next_items(parts: list[Indexed]) -> list[Any]:
            position = extent_of(builder, counter[0])
            for part in parts:
                _require_current(part)
                has_more = builder.compare("less", position, part.length)
                if is_strict:
                    builder.check(has_more, ValueError, _UNEQUAL)
                it.fork(has_more, lambda: None, lambda: it.jump(end))
            return [part.item(position) for part in parts]

        def each(item: Any) -> None:
            body((*next_items(before), item, *next_items(after)))
            counter[0] += 1
            stop_at_an_end()

        def stop_at_an_end() -> None:
            for part in () if is_strict else before:
                is_over = builder.at_least(extent_of(builder, counter[0]), part.length)
                it.fork(is_over, lambda: it.jump(end), lambda: None)

        with it.rooted([0]) as counter:  # The count is in a list on the heap, so that a run-time loop carries it.
            stop_at_an_end()
            iterate(it, iterables[place], each, it.prune)
            for part in (*before, *after) if is_strict else ():
                builder.check(builder.equal(extent_of(builder, counter[0]), part.length), ValueError, _UNEQUAL)

    sources = *before, iterables[place], *after
    return Generator(lambda body: it.block(functools.partial(whole, body), it.prune), sources=sources)


def is_sequence(value: Any) -> bool:
    """Whether the value represents a range or a list whose items are known only at run time."""
    return isinstance(value, SymbolicRange | NumberList) or (isinstance(value, Indexed) and value.is_range)


def item_of_list(numbers: NumberList, index: Any) -> Any:
    item = numbers.array[index]
    return NumberList(item) if isinstance(item, Array) else scalar(item.builder, item.formula, is_weak=True)


def listed(it: Interpreter, value: Any) -> list[Any]:
    """All the items. Their number must be known at compile time."""
    if isinstance(value := opened(it, value), TaggedUnion):
        return list(_of_one_form(it, value, lambda option: tuple(listed(it, option)), "the number of items"))
    if isinstance(value, Generator):
        found: list[Any] = []
        with it.rooted(found), it.looping(None, lambda: None):
            iterate(it, value, found.append)
        return found
    if isinstance(value, Value | SymbolicRange | Iterator | NumberList):
        items = indexed(it, value)
        if not is_fixed(items.length):
            raise NeedsValue("the number of items", number(it.builder, items.length).formula)
        if items.length > MOST_UNROLLED:
            raise loops.too_long(it, items.length)
        return [items.item(position) for position in range(items.length)]
    if isinstance(value, Foreign | SparseMatrix):
        value.refuse()
    if isinstance(value, Opaque) or heap.is_plain_class(type(value)) or hasattr(value, "__next__"):
        raise NotImplementedError(f"a loop over a {type(value).__name__} is not supported; pass a list or an array")
    return list(value) if isinstance(value, list | tuple | dict | str) else of_python(it, value)


def mapping(it: Interpreter, value: Any) -> dict[Any, Any]:
    """The dict that `**value` unpacks."""
    if isinstance(value := it.narrowed(value), TaggedUnion):
        return dict(_of_one_form(it, value, lambda option: mapping(it, option), "the keys of a dict"))
    if isinstance(value, dict):
        return dict(value)
    if hasattr(type(value), "keys"):
        raise NotImplementedError(f"`**` cannot unpack a {type(value).__name__}; make a dict of it")
    raise TypeError("the argument after ** must be a mapping")


def _of_one_form(it: Interpreter, value: TaggedUnion, work: Callable[[Any], Any], what: str) -> Any:
    """Do the work for each option. The results must join into one value, or the tag is needed at compile time."""
    if isinstance(result := it.dispatch(value, work), TaggedUnion):
        raise NeedsValue(what, formulas.integer(value.tag))
    return result


def watching(it: Interpreter, items: Indexed, name: str, arguments: Sequence[Any]) -> Indexed:
    """Refuse changes to the arguments of a lazy Python iterator, because its items were listed in advance."""
    before = [entry for entry in it.heap.reachable(*arguments).values() if heap.is_container(entry[0])]

    def check() -> None:
        if any(heap.is_changed(*entry) for entry in before):
            raise NotImplementedError(f"a container is changed while {name} reads it; pass a copy")

    return dataclasses.replace(items, checks=(check,), sources=tuple(container for container, _ in before))


def of_python(it: Interpreter, iterable: Any) -> list[Any]:
    """The items of a real Python iterable."""
    items = list(itertools.islice(iterable, 64 * MOST_UNROLLED + 1))
    if len(items) > 64 * MOST_UNROLLED:
        raise loops.too_long(it, "more")
    return items


def _consume(iterator: Iterator) -> None:
    if iterator.is_consumed is not False:
        raise NotImplementedError("an iterator is used a second time; make a list of it, or make it anew")
    iterator.is_consumed = not (isinstance(iterator, Indexed) and iterator.is_range)


def nested(it: Interpreter, iterables: list[Any], is_parallel: bool = False) -> Generator:
    """A generator of the tuples of `itertools.product`, as nested loops."""

    def produce(body: Body, chosen: tuple[Any, ...] = ()) -> None:
        if len(chosen) == len(iterables):
            return body(chosen)
        iterable, inner = iterables[len(chosen)], lambda item: produce(body, (*chosen, item))
        with it.looping(len(chosen), prune := it.prune):
            if not is_parallel:
                return iterate(it, iterable, inner, prune)
            steps = Steps(iterable.start, iterable.stop, iterable.step, is_parallel=True)
            return loops.over(it, steps, lambda index: inner(number(it.builder, index)), prune)

    return Generator(produce, sources=tuple(iterables))


def repeatable(it: Interpreter, site: Hashable, iterable: Any) -> Any:
    """A snapshot of the items that can be iterated any number of times."""
    if isinstance(iterable := opened(it, iterable), range | SymbolicRange):
        return iterable
    if isinstance(iterable, Array) and iterable.ndim:
        iterable = indexed(it, copied(iterable) if iterable.ndim == 1 else iterable)
    elif not (isinstance(iterable, Indexed) and iterable.is_constant):
        return new_list(it, site, iterable)
    return dataclasses.replace(indexed(it, iterable), is_range=True)


def new_list(it: Interpreter, node: Hashable, items: Any) -> Any:
    """`list(items)`. Its length varies at run time if an earlier attempt has found that necessary."""
    site = node, loops.key_of(it)
    if site in it.decisions.growing:
        base = ArrayList if site in it.decisions.arrays else GrowingList
        if site not in it.classes:
            kinds, sizes = it.decisions.growing[site], frozenset(it.outside.symbols.values())
            it.classes[site] = type("list", (base,), {"site": site, "kinds": kinds, "sizes": sizes})
        if base is ArrayList and type(items) in (list, tuple):
            return it.call(it.classes[site], [(), tuple(items)], {})
        return it.call(it.classes[site], [items], {})
    try:
        made = listed(it, items)
    except NeedsValue:
        it.decisions.could_grow.append(site)
        raise
    it.lists[id(made)] = made, site
    return made
