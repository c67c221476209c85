"""Reads and writes items: `owner[index]`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..spellings import table
from ..spellings.numbers import extent_of, formula_of
from ..spellings.slicing import position
from ..spellings.values import Scalar, Value, is_python_number, known, scalar
from . import heap, iteration
from .flow import Interpreter
from .joins import is_number
from .objects import Foreign, Generator, NumberList, Opaque, SparseMatrix, TaggedUnion
from .operations import call_spelling, from_python, is_of_dace, special_method

_MOST_CHOICES = 64  # The longest sequence that a run-time index may select from.


def get_item(it: Interpreter, owner: Any, index: Any) -> Any:
    """`owner[index]` for any kind of value."""
    if isinstance(owner := it.narrowed(owner), TaggedUnion):
        return it.dispatch_operator(owner, lambda option: get_item(it, option, index), index)
    if isinstance(owner, Value):
        return call_spelling(it, table.FUNCTIONS[operator.getitem], operator.getitem, [owner, index], {})
    if (method := special_method(it, owner, "__getitem__")) is not None:
        return it.call(method, [index], {})
    if spelling := table.spelling_of(None if isinstance(owner, Opaque) else getattr(owner, "__getitem__", None)):
        return call_spelling(it, spelling, operator.getitem, [index], {})
    return it.dispatch_nested(index, lambda resolved: _item_of_sequence(it, owner, resolved))


def _item_of_sequence(it: Interpreter, owner: Any, index: Any) -> Any:
    """`owner[index]` for an owner that is not an array: a container, a range, `dace.map` or a library's object."""
    builder = it.builder
    if isinstance(owner, NumberList):
        if isinstance(index, tuple | list) or getattr(index, "ndim", 0) > 0:
            raise TypeError("list indices must be integers or slices")
        return iteration.item_of_list(owner, index if isinstance(index, slice) else extent_of(builder, index))
    if is_of_dace(owner, "map"):
        return _parallel(it, index)
    if iteration.is_sequence(owner) and not isinstance(index, slice):
        items = iteration.indexed(it, owner)
        return items.item(position(builder, extent_of(builder, index), items.length, 0))
    if isinstance(owner, Foreign | SparseMatrix):
        owner.refuse()
    if isinstance(owner, Opaque):
        raise NotImplementedError("an iterator or a formatted string cannot be indexed; use a list or an array")
    if isinstance(index, Scalar) and isinstance(owner, list | tuple | range) and 0 < len(owner) <= _MOST_CHOICES:
        kinds = {(formula_of(x).dtype, is_python_number(x)) if is_number(x) else None for x in owner}
        if len(kinds) == 1 and None not in kinds:  # Numbers of one type are chosen at run time.
            at = position(builder, extent_of(builder, index), len(owner), 0)
            chosen = builder.chosen(at, dict(enumerate(map(formula_of, owner))))
            return scalar(builder, chosen, is_python_number(owner[0]))
    if owner is np.s_:
        return index
    if not hasattr(owner, "__getitem__") and not isinstance(owner, type):
        raise TypeError(f"{type(owner).__name__!r} object is not subscriptable")
    is_own = isinstance(owner, list | tuple | dict)
    return _with_known(it, owner, index, lambda key: owner[key] if is_own else from_python(it, owner[key]))


def _with_known(it: Interpreter, owner: Any, index: Any, work: Callable[[Any], Any]) -> Any:
    """Do work that needs the index's value. As a last resort, branch on each position of a short sequence."""
    if isinstance(index, Scalar) and isinstance(owner, list | tuple | str) and len(owner) <= _MOST_CHOICES:
        it.decisions.could_branch_on_index = True
        if it.decisions.branches_on_index:
            at = position(it.builder, extent_of(it.builder, index), len(owner), 0)
            return it.dispatch(TaggedUnion(at, {key: key for key in range(len(owner))}), work)
    for part in heap.parts(index) or [index]:
        known(part, f"an index into a {type(owner).__name__}")
    return work(index)


def _parallel(it: Interpreter, index: Any) -> Generator:
    """`dace.map[...]`"""
    slices = index if isinstance(index, tuple) else (index,)
    if not all(isinstance(entry, slice) and entry.stop is not None for entry in slices):
        raise NotImplementedError("each entry of dace.map must be a slice with an end")
    ends = ((0 if x.start is None else x.start, x.stop, 1 if x.step is None else x.step) for x in slices)
    points = iteration.nested(it, [it.call(range, list(entry), {}) for entry in ends], is_parallel=True)
    return Generator(lambda body: points.produce(lambda point: body(point if len(point) > 1 else point[0])))


def set_item(it: Interpreter, owner: Any, index: Any, value: Any) -> None:
    if isinstance(owner := it.narrowed(owner), TaggedUnion):
        it.dispatch(owner, lambda option: set_item(it, option, index, value))
    elif isinstance(owner, Value):
        call_spelling(it, table.FUNCTIONS[operator.setitem], operator.setitem, [owner, index, value], {})
    elif (method := special_method(it, owner, "__setitem__")) is not None:
        it.call(method, [index, value], {})
    elif isinstance(owner, list | dict):
        it.before_change(owner)
        new = iteration.listed(it, value) if isinstance(index, slice) else value
        it.dispatch_nested(
            index, lambda chosen: _with_known(it, owner, chosen, lambda key: operator.setitem(owner, key, new))
        )
    elif isinstance(owner, SparseMatrix):
        owner.refuse()
    elif not isinstance(owner, Opaque) and not hasattr(owner, "__setitem__"):
        raise TypeError(f"{type(owner).__name__!r} object does not support item assignment")
    else:
        raise NotImplementedError("an item of this object cannot be assigned; use an array, or a short list")
