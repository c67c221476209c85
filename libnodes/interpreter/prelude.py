"""The functions of Python and NumPy that loop or call other functions, in Python that the interpreter compiles."""

from __future__ import annotations

from typing import Any

import numpy as np

IS_PRELUDE = True  # Error messages name the user's line, not a line of this module.
_EMPTY: Any = ...


def total(iterable: Any, /, start: Any = 0) -> Any:
    for item in iterable:
        start = start + item
    return start


def product(iterable: Any, /, *, start: Any = 1) -> Any:
    for item in iterable:
        start = start * item
    return start


def any_of(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110 (this implements `any`)
        if item:
            return True
    return False


def all_of(iterable: Any, /) -> bool:
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def extreme(is_better: Any, first: Any, /, *others: Any, key: Any = None, default: Any = _EMPTY) -> Any:
    best = rank = _EMPTY
    for item in (first, *others) if others else first:
        own = item if key is None else key(item)
        if rank is _EMPTY or is_better(own, rank):
            best, rank = item, own
    if best is not _EMPTY:
        return best
    if default is _EMPTY:
        raise ValueError("the argument of max() or min() is an empty sequence")
    return default


def reduce(function: Any, iterable: Any, initial: Any = _EMPTY, /) -> Any:
    for item in iterable:
        initial = item if initial is _EMPTY else function(initial, item)
    if initial is _EMPTY:
        raise TypeError("reduce() of empty iterable with no initial value")
    return initial


def mapped(function: Any, first: Any, /, *others: Any) -> Any:
    return (function(*items) for items in zip(first, *others)) if others else (function(item) for item in first)


def enumerated(iterable: Any, count: Any, /) -> Any:
    return (((count := count + 1) - 1, item) for item in iterable)


def chained(*iterables: Any) -> Any:
    return flattened(iterables)


def flattened(iterables: Any, /) -> Any:
    return (item for iterable in iterables for item in iterable)


def first_of(iterator: Any, default: Any = _EMPTY, /) -> Any:
    for item in iterator:
        return item
    if default is _EMPTY:
        raise StopIteration
    return default


def filtered(function: Any, iterable: Any, /) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


def star_mapped(function: Any, iterable: Any, /) -> Any:
    return (function(*items) for items in iterable)


def accumulated(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    last = _EMPTY
    return (
        (last := item if last is _EMPTY else last + item if func is None else func(last, item))
        for item in (iterable if initial is None else chained((initial,), iterable))
    )


def paired(iterable: Any, /) -> Any:
    pair = _EMPTY, _EMPTY
    return (pair for item in iterable if (pair := (pair[1], item))[0] is not _EMPTY)


def item_getter(first: Any, /, *others: Any) -> Any:
    return lambda owner: tuple(owner[key] for key in (first, *others)) if others else owner[first]


def from_keys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}  # noqa: C420 (this implements `fromkeys`)


def with_indices(arr: Any) -> Any:
    array = np.asarray(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


def from_function(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*np.indices(shape, dtype=dtype), **kwargs)


def _local(dimensions: Any, dtype: Any = np.float32) -> Any:
    return np.empty(dimensions, dtype)


def _array(shape: Any, dtype: Any = np.float64) -> Any:
    return np.empty(shape, dtype)


def _unrolled(generator: Any) -> Any:
    return iter(generator)


#: DaCe's functions that mean the same in Python as in its programs, by name.
OF_DACE = {"define_local": _local, "ndarray": _array, "unroll": _unrolled, "nounroll": _unrolled}
