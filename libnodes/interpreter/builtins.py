"""Python's builtins, and the functions of its standard library that work on containers and callables."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.formulas import INDEX
from ..planning.extents import is_fixed
from ..spellings.numbers import extent_of, formula_of
from ..spellings.operators import ARITHMETIC, COMPARISONS
from ..spellings.values import Array, Scalar, is_python_number, known, number
from . import attributes, callbacks, compressed, heap, iteration, matrices, operations, prelude, subscripts
from .flow import Interpreter
from .growing import GrowingList
from .joins import is_number
from .objects import (
    Closure,
    Deferred,
    Foreign,
    Generator,
    Indexed,
    Iterator,
    Method,
    NumberList,
    Opaque,
    SparseMatrix,
    SymbolicRange,
)
from .operations import boolean, is_known, special_method, truth

#: The implementation of each builtin. It takes the interpreter and then the arguments, none of which is a TaggedUnion.
BUILTINS: dict[Any, Callable[..., Any]] = {}


def builtin(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        BUILTINS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _interpreted(function: Any, it: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
    return it.call(function, list(args), kwargs)


for _function, _own in [
    (sum, prelude.total),
    (math.prod, prelude.product),
    (any, prelude.any_of),
    (all, prelude.all_of),
    (functools.reduce, prelude.reduce),
    (map, prelude.mapped),
    (filter, prelude.filtered),
    (itertools.accumulate, prelude.accumulated),
    (itertools.pairwise, prelude.paired),
    (itertools.starmap, prelude.star_mapped),
    (operator.itemgetter, prelude.item_getter),
    (dict.fromkeys, prelude.from_keys),
    (np.ndenumerate, prelude.with_indices),
    (np.fromfunction, prelude.from_function),
    (itertools.chain, prelude.chained),
    (itertools.chain.from_iterable, prelude.flattened),
]:
    builtin(_function)(functools.partial(_interpreted, _own))
for _name in (*ARITHMETIC, *(f"i{name}" for name in ARITHMETIC), "matmul", "imatmul", *COMPARISONS):
    _function = getattr(operator, f"__{_name}__")
    builtin(_function)(lambda it, a, b, /, function=_function: operations.binary(it, function, a, b))
for _function in (operator.neg, operator.pos, operator.invert, operator.abs):
    builtin(_function)(lambda it, a, /, function=_function: operations.unary(it, function, a))

builtin(abs)(lambda it, a, /: operations.unary(it, operator.abs, a))
builtin(operator.getitem)(subscripts.get_item)
builtin(operator.setitem)(subscripts.set_item)
builtin(bool, operator.truth)(lambda it, value=False, /: boolean(it, truth(it, value)))
builtin(operator.not_)(lambda it, value, /: boolean(it, formulas.negation(truth(it, value))))
builtin(list)(lambda it, iterable=(), /: iteration.new_list(it, list, iterable))
builtin(tuple)(lambda it, iterable=(), /: tuple(iteration.listed(it, iterable)))
builtin(slice)(lambda it, *parts: slice(*parts))
builtin(functools.partial)(lambda it, function, /, *args, **kwargs: Method(Partial(kwargs), (function, *args)))
builtin(matrices.call_method)(matrices.call_method)
builtin(setattr)(attributes.set_attribute)
builtin(object.__setattr__)(functools.partial(attributes.set_attribute, is_direct=True))
builtin(print)(lambda it, /, *args, **kwargs: callbacks.call_back(it, print, args, kwargs, None))


@builtin(callbacks.callback)
def _callback(it: Interpreter, function: Any, /, *args: Any, like: Any = None, **kwargs: Any) -> Any:
    return callbacks.call_back(it, function, args, kwargs, like)


class Partial:
    """The callee of the Method that represents a `functools.partial`."""

    def __init__(self, keywords: dict[str, Any]) -> None:
        if not is_known(keywords):
            raise NotImplementedError("the keywords of a partial must be constants; write a lambda")
        self.keywords = keywords


def _extreme(is_better: Any, it: Interpreter, first: Any, /, *others: Any, **options: Any) -> Any:
    """`min` or `max`. For Python integers the result stays an extent, so that bounds can be proved from it."""
    given = (first, *others)
    are_integers = all(is_number(x) and is_python_number(x) and formula_of(x).dtype == INDEX for x in given)
    if others and not options and are_integers:
        choose = it.builder.facts.smaller if is_better is operator.lt else it.builder.facts.larger
        return number(it.builder, functools.reduce(choose, [extent_of(it.builder, x) for x in given]))
    if not others or options:
        return it.call(prelude.extreme, [is_better, *given], options)

    def better(best: Any, item: Any) -> Any:
        return it.fork(truth(it, operations.binary(it, is_better, item, best)), lambda: item, lambda: best)

    return functools.reduce(better, given)


builtin(min)(functools.partial(_extreme, operator.lt))
builtin(max)(functools.partial(_extreme, operator.gt))


@builtin(pow)
def _power(it: Interpreter, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return operations.binary(it, operator.pow, base, exp)
    return pow(*known((base, exp, mod), "a modular power"))


@builtin(len)
def _length(it: Interpreter, value: Any, /) -> Any:
    if (method := special_method(it, value, "__len__")) is not None:
        return it.call(method, [], {})
    if iteration.is_sequence(value) or (isinstance(value, Array) and value.ndim):
        return number(it.builder, iteration.indexed(it, value).length)
    if isinstance(value, Iterator | Scalar | Array):
        raise TypeError("len() of unsized object")
    return value.refuse() if isinstance(value, Opaque) else len(value)


@builtin(range)
def _range(it: Interpreter, *given: Any) -> Any:
    ends = [extent_of(it.builder, x) for x in given]
    if all(map(is_fixed, ends)) or len(ends) > 3:
        return range(*ends)
    start, stop, step = (*[0] * (len(ends) == 1), *ends, 1)[:3]
    if is_fixed(step):
        return SymbolicRange(start, stop, range(0, 0, step).step)
    # With a step that varies, the loop counts its iterations.
    builder, (first, last, stride) = it.builder, (number(it.builder, x) for x in (start, stop, step))
    builder.prefer_known(step)
    builder.check(builder.compare("not_equal", step, 0), ValueError, "range() arg 3 must not be zero")
    count = builder.facts.larger(extent_of(builder, -((first - last) // stride)), 0)
    return Indexed(count, lambda position: first + number(builder, position) * stride, is_constant=True, is_range=True)


@builtin(enumerate)
def _enumerate(it: Interpreter, iterable: Any, start: Any = 0) -> Any:
    start = number(it.builder, extent_of(it.builder, start))
    if isinstance(iterable := iteration.opened(it, iterable), Generator):
        return it.call(prelude.enumerated, [iterable, start], {})
    items = iteration.indexed(it, iterable)

    def item(position: Any) -> tuple[Any, Any]:
        return operations.binary(it, operator.add, start, number(it.builder, position)), items.item(position)

    return dataclasses.replace(items, item=item)


@builtin(zip)
def _zip(it: Interpreter, *iterables: Any, strict: Any = False) -> Iterator:
    return iteration.zipped(it, iterables, bool(known(strict, "`strict`")))


@builtin(reversed)
def _reversed(it: Interpreter, sequence: Any, /) -> Any:
    if (method := special_method(it, sequence, "__reversed__")) is not None:
        return it.call(method, [], {})
    if isinstance(sequence, Iterator | set) and not iteration.is_sequence(sequence):
        raise TypeError("the argument of reversed() must be a sequence")
    items = iteration.indexed(it, sequence)
    return dataclasses.replace(items, item=lambda position: items.item(items.length - 1 - position))


@builtin(iter)
def _iter(it: Interpreter, iterable: Any, /) -> Iterator:
    iterable = iteration.opened(it, iterable)
    is_own = isinstance(iterable, Iterator) and not iteration.is_sequence(iterable)
    return iterable if is_own else iteration.indexed(it, iterable)


@builtin(next)
def _next(it: Interpreter, iterator: Any, /, *default: Any) -> Any:
    """The first item. This marks the iterator as consumed, so a second `next` is refused."""
    if not isinstance(iterator, Iterator) and hasattr(type(iterator), "__next__"):
        raise NotImplementedError("`next` cannot take an iterator from outside the function; use libnodes.callback")
    if not isinstance(iterator, Iterator) or iteration.is_sequence(iterator):
        raise TypeError("the argument of next() is not an iterator")
    return it.call(prelude.first_of, [iterator, *default], {})


@builtin(itertools.product)
def _product(it: Interpreter, *iterables: Any, repeat: Any = 1) -> Iterator:
    fixed = [iteration.repeatable(it, position, iterable) for position, iterable in enumerate(iterables)]
    return iteration.nested(it, fixed * known(repeat, "`repeat`"))


@builtin(np.ndindex)
def _ndindex(it: Interpreter, *shape: Any) -> Iterator:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return iteration.nested(it, [_range(it, extent) for extent in extents])


@builtin(sorted)
def _sorted(it: Interpreter, iterable: Any, /, *, key: Any = None, reverse: Any = False) -> list[Any]:
    items = iteration.listed(it, iterable)
    keys = items if key is None else [it.call(key, [item], {}) for item in items]

    def order(first: int, second: int) -> int:
        is_less = boolean(it, truth(it, operations.binary(it, operator.lt, keys[first], keys[second])))
        return -known(is_less, "what `sorted` compares")

    return [items[position] for position in sorted(range(len(items)), key=functools.cmp_to_key(order), reverse=reverse)]


@builtin(dict)
def _dict(it: Interpreter, given: Any = (), /, **more: Any) -> dict[Any, Any]:
    pairs = given.items() if isinstance(given, dict) else [iteration.listed(it, x) for x in iteration.listed(it, given)]
    return {**{known(key, "a key"): value for key, value in pairs}, **more}


def _set(kind: type, it: Interpreter, iterable: Any = (), /) -> Any:
    return kind(known(iteration.listed(it, iterable), "an item of a set"))


builtin(set)(functools.partial(_set, set))
builtin(frozenset)(functools.partial(_set, frozenset))


@builtin(type)
def _type(it: Interpreter, value: Any, /) -> Any:
    if isinstance(value, Array | Scalar):
        return np.ndarray if isinstance(value, Array) else value.type
    if isinstance(value, SparseMatrix):
        return value.kind
    if isinstance(value, Foreign | GrowingList):
        return type(value.value) if isinstance(value, Foreign) else list
    if isinstance(value, Iterator | Deferred | Method):
        value.refuse()
    return {SymbolicRange: range, NumberList: list, Closure: type(_type)}.get(type(value), type(value))


@builtin(isinstance)
def _is_instance(it: Interpreter, value: Any, kinds: Any, /) -> Any:
    return it.dispatch(_type(it, value), lambda kind: issubclass(kind, kinds))


builtin(callable)(lambda it, value, /: isinstance(value, Closure | Method) or callable(value))
builtin(np.isscalar)(lambda it, element: isinstance(element, Scalar) or np.isscalar(element))


@builtin(hasattr)
def _has_attribute(it: Interpreter, owner: Any, name: str, /) -> bool:
    if isinstance(owner, SparseMatrix):
        return name in compressed.ARRAYS or it.dispatch(owner.kind, lambda kind: hasattr(kind, name))
    if isinstance(owner, GrowingList) or not (heap.is_plain_class(type(owner)) or isinstance(owner, Foreign)):
        if not is_known(owner):
            return hasattr(_type(it, owner), name)
        if not hasattr(owner, "__dict__"):
            return hasattr(owner, name)
        return bool(it.outside.watch_result(lambda: hasattr(owner, name), owner, (hasattr, name)))
    try:
        attributes.get_attribute(it, owner, name)
    except AttributeError:
        if isinstance(owner, Foreign):
            it.outside.watch_attribute(owner.value, name)
        return False
    return True


@builtin(getattr)
def _get_attribute(it: Interpreter, owner: Any, name: str, /, *default: Any) -> Any:
    return default[0] if default and not _has_attribute(it, owner, name) else attributes.get_attribute(it, owner, name)


@builtin(dataclasses.replace)
def _replace(it: Interpreter, original: Any, /, **changes: Any) -> Any:
    names = [field.name for field in dataclasses.fields(original) if field.init and field.name not in changes]
    return it.call(type(original), [], {**{x: attributes.get_attribute(it, original, x) for x in names}, **changes})


def _text(function: Any, it: Interpreter, *args: Any) -> Any:
    return function(*args) if is_known(args) else operations.deferred(it, function, *args)


for _function in (str, repr, format):
    builtin(_function)(functools.partial(_text, _function))
