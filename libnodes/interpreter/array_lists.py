"""The functions that `growing.py` leaves to the interpreter: they store, read and stack the items of a list.

Each copy of an array is recorded, so that `ir/list_items.py` can prove that it behaves as a reference would.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from ..ir.builder import NeedsValue
from ..ir.formulas import FALSE, TRUE, integer
from ..ir.list_items import ItemCopy
from ..ir.memory import View, memory_order
from ..ir.operations import Point
from ..planning.extents import is_fixed, symbols_in
from ..spellings import table, views
from ..spellings.broadcasting import copied
from ..spellings.conversion import as_axis
from ..spellings.numbers import extent_of
from ..spellings.values import Array, known
from . import growing
from .builtins import builtin
from .decisions import Restart
from .flow import Interpreter
from .growing import ArrayList, GrowingList
from .joins import is_number

_UNLIKE = "a list whose length varies at run time can hold only numbers, or only arrays of one shape and type"
_UNSUPPORTED = "a list whose length varies at run time does not support one of this list's uses"
#: The functions that begin by converting their first argument to an array.
_CONVERTING: set[Any] = {np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.shape, np.linalg.norm, np.diff}
_CONVERTING |= {np.sum, np.cumsum, np.mean, np.average, np.median, np.std, np.var, np.min, np.max, np.transpose}
_JOINING: set[Any] = {np.stack, np.concatenate, np.vstack, np.hstack, np.column_stack}


@builtin(growing.give_up)
def _give_up(it: Interpreter, owner: GrowingList, /) -> NoReturn:
    it.decisions.give_up({owner.site: _UNSUPPORTED})


@builtin(growing.column_for)
def _column_for(it: Interpreter, owner: GrowingList, item: Any, /) -> int:
    if isinstance(item, Array):
        it.decisions.arrays[owner.site] = None
        raise Restart
    if not is_number(item):
        it.decisions.give_up({owner.site: _UNLIKE})
    if (kind := it.call(type, [item], {})) not in owner.kinds:
        it.decisions.growing[owner.site] += (kind,)
        raise Restart
    return owner.kinds.index(kind)


@builtin(growing.new_rows)
def _new_rows(it: Interpreter, owner: ArrayList, count: Any, /) -> Array:
    dtype, shape = it.decisions.arrays[owner.site] or (np.dtype(float), (1,))  # No append has been seen yet.
    return Array(it.builder, it.builder.temporary((extent_of(it.builder, count), *shape), dtype))


@builtin(growing.put_row)
def _put_row(it: Interpreter, owner: ArrayList, at: Any, item: Any, /) -> None:
    builder, forms = it.builder, it.decisions.arrays
    is_plain = isinstance(item, Array) and item.part is None and item.is_writable and 0 not in item.shape
    if not (is_plain and item.ndim and _is_in_row_order(item.view)):
        it.decisions.give_up({owner.site: _UNLIKE})
    if not all(symbols_in(n) <= owner.sizes and builder.facts.interval(n)[0] >= 0 for n in item.shape):
        _shapes_may_differ(it, owner)
    if (form := forms[owner.site]) is None:
        forms[owner.site] = item.dtype, item.shape
        raise Restart
    if form != (item.dtype, item.shape):
        _shapes_may_differ(it, owner)
    views.layer(owner.rows, 0, extent_of(builder, at)).store(item.element)
    item.is_joined = True  # Its shape may no longer be assigned.
    it.item_copies.append(ItemCopy(owner.site, "append", builder.place.body[-1], item.view))


def _is_in_row_order(view: View) -> bool:
    """Whether the axes are known to be ordered as a row's are. Arrays that are computed from an item inherit that."""
    are_ordered = all(map(is_fixed, view.strides)) and memory_order([view], view.ndim) == list(range(view.ndim))
    return are_ordered or view.ndim == 1 or view.is_row_major


def _shapes_may_differ(it: Interpreter, owner: ArrayList) -> NoReturn:
    """Ask for the sizes of the arguments, which may show that the shapes agree, or else give up."""
    if sizes := it.builder.free_sizes:
        raise NeedsValue("the shape of the arrays in a list", integer(sum(sizes)), only_arguments=True)
    it.decisions.give_up({owner.site: _UNLIKE})


@builtin(growing.take_row)
def _take_row(it: Interpreter, owner: ArrayList, at: Any, /) -> Array:
    """A copy of a row. It is behind a reference, so that nothing takes its identity to be known."""
    builder = it.builder
    copy = copied(views.layer(owner.rows, 0, extent_of(builder, at)), order="C").view
    it.item_copies.append(ItemCopy(owner.site, "read", builder.place.body[-1], copy))
    builder.emit(Point(reference := builder.buffer("reference", copy.dtype, copy.shape), copy))
    return Array(builder, reference.whole)


@builtin(growing.passed_to)
def _passed_to(it: Interpreter, owner: ArrayList, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    builder, first, rows = it.builder, owner.first, owner.rows
    keywords = {"axis"} if function in _JOINING else {"axis", "dtype", "keepdims", "ddof"}
    if function not in _CONVERTING | _JOINING or not args or args[0] is not owner or kwargs.keys() - keywords:
        _give_up(it, owner)
    if function is np.diff and args[1:] and not known(args[1], "`n`"):  # NumPy returns the list itself.
        _give_up(it, owner)
    if it.decisions.arrays[owner.site] is None:  # No append has been seen. If one follows, the translation restarts.
        return it.call(function, [list(first), *args[1:]], kwargs)
    if not all(isinstance(item, Array) and item.ndim == rows.ndim - 1 for item in first):
        it.decisions.give_up({owner.site: _UNLIKE})
    if any(builder.equal(*pair) != TRUE for item in first for pair in zip(item.shape, rows.shape[1:])):
        _shapes_may_differ(it, owner)
    has_one_type = {item.dtype for item in first} <= {rows.dtype}
    if not has_one_type and (args[1:] or "dtype" in kwargs):  # NumPy would convert each item directly.
        it.decisions.give_up({owner.site: _UNLIKE})
    count = extent_of(builder, owner.length) - len(first)

    def with_rows() -> Any:
        parts = [*(views.with_rank(item, rows.ndim) for item in first), views.section(rows, 0, 0, count)]
        whole = table.call(builder, np.concatenate, parts)
        whole = whole if whole.view.is_row_major else copied(whole, order="C")
        if function in _JOINING:
            return _joined(it, owner, whole, function, [*args[1:], *kwargs.values()])
        return it.call(np.asarray if function is np.array and not args[2:] else function, [whole, *args[1:]], kwargs)

    # Without rows, the list is an ordinary one, which may give another type, shape or memory order.
    are_like_rows = first and has_one_type and all(_is_in_row_order(item.view) for item in first)
    is_ordinary = FALSE if are_like_rows else builder.compare("less_equal", count, 0)
    return it.fork(is_ordinary, lambda: it.call(function, [list(first), *args[1:]], kwargs), with_rows)


def _joined(it: Interpreter, owner: ArrayList, whole: Array, function: Any, options: list[Any]) -> Array:
    """Stack or concatenate the items, which lie along the first axis of `whole`."""
    builder, rank = it.builder, whole.ndim - 1
    if len(options) > (function in (np.stack, np.concatenate)) or any(option is None for option in options):
        _give_up(it, owner)
    adds_axis = function is np.stack or (rank == 1 and function in (np.vstack, np.column_stack))
    usual = int(function is np.column_stack or (function is np.hstack and rank > 1))
    if axis := as_axis(options[0] if options else usual, rank + adds_axis):
        whole = copied(views.moveaxis(builder, whole, 0, axis), order="C")
    if adds_axis:
        return whole
    shape = whole.shape
    return views.reshape(builder, whole, (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))
