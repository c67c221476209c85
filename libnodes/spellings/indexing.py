"""`array[index]`, read and written. A basic index gives a view; arrays in it select, gather or scatter."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import BOOL, INDEX, Formula, cast, integer, test
from ..planning.contraction import Shape
from ..planning.extents import Extent
from . import selections, slicing, ufuncs
from .broadcasting import aligned, common_shape, copy_into, elements, mapped, require_broadcast, stored
from .conversion import as_array, as_operand, as_result, holds_values
from .gathers import combining
from .masked_updates import before_selection
from .numbers import as_item, extent_of, formula_of
from .table import UFUNC_METHODS, compiles
from .values import Array, Scalar, is_scalar

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays are valid "
    "indices"
)


@dataclass
class _Index:
    """What remains of an index once its integers, slices and new axes have been applied."""

    array: Array
    arrays: dict[int, Array]  # The index arrays, by the first axis of `array` that each covers.
    are_adjacent: bool  # Whether the arrays and the integers stood side by side.
    is_element: bool  # Whether a result without axes is a scalar.
    is_copy: bool  # Whether an integer was an array without axes.

    @property
    def mask(self) -> tuple[int, Array] | None:
        """The axis and the boolean mask, if the mask is the only index array."""
        return next((x for x in self.arrays.items() if len(self.arrays) == 1 and x[1].dtype == BOOL), None)


def _entry(builder: Builder, given: Any) -> Any:
    """One entry of an index: None, Ellipsis, a slice, an array, or an integer as an Extent."""
    if given is None or given is Ellipsis or isinstance(given, slice | sympy.Basic):
        return given
    if isinstance(given, list | tuple | range | np.ndarray):
        is_empty = not holds_values(given) and np.size(given) == 0
        given = as_array(builder, given, INDEX if is_empty else None)
    if isinstance(given, Array | Scalar) or is_scalar(given):
        kind = given.dtype.kind if isinstance(given, Array) else formula_of(given).dtype.kind
        if kind not in "biu":
            raise IndexError(_INVALID)
        if getattr(given, "ndim", 0):
            return given
        return as_array(builder, given) if kind == "b" else extent_of(builder, given)
    raise IndexError(_INVALID)


def _resolved(builder: Builder, array: Array, index: Any) -> _Index:
    """Apply the integers, slices and new axes of an index, and collect the arrays in it."""
    given = list(index) if isinstance(index, tuple) else [index]
    entries = [_entry(builder, entry) for entry in given]
    used = sum(x.ndim if isinstance(x, Array) and x.dtype == BOOL else x is not None and x is not ... for x in entries)
    if (ellipses := sum(x is Ellipsis for x in entries)) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > array.ndim:
        raise IndexError(f"too many indices for array: array is {array.ndim}-dimensional, but {used} were indexed")
    # `axis` counts the axes of the view so far, and `original` those of the array, which the messages name.
    view, axis, original, arrays, advanced = array.view, 0, 0, {}, []
    for place, entry in enumerate(entries):
        covered = 1
        if entry is None or (isinstance(entry, Array) and not entry.ndim):
            view, original = view.transposed([*range(axis), None, *range(axis, view.ndim)]), original - 1
            entry = entry if entry is None else entry.through(entry.view.with_rank(1))
        if entry is Ellipsis:
            covered = array.ndim - used
        elif isinstance(entry, slice):
            view = slicing.sliced(builder, view, axis, entry)
        elif isinstance(entry, Array):
            arrays[axis], covered = entry, entry.ndim if entry.dtype == BOOL else 1
            for step, own in enumerate(entry.shape if entry.dtype == BOOL else ()):
                message = (
                    f"boolean index did not match indexed array along axis {original + step}; size of axis is {{}} "
                    "but size of corresponding boolean axis is {}"
                )
                size = view.shape[axis + step]
                fits = formulas.disjunction(builder.equal(size, own), builder.equal(own, 0))  # As in NumPy.
                builder.check(fits, IndexError, message, size, own)
                view = view.sliced(axis + step, 0, own)
        elif entry is not None:
            view, axis = view.at(axis, slicing.position(builder, entry, view.shape[axis], original)), axis - 1
        if entry is not None and entry is not Ellipsis and not isinstance(entry, slice):
            advanced.append(place)
        axis, original = axis + covered, original + covered
    are_adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    return _Index(array.through(view), arrays, are_adjacent, not ellipses, any(isinstance(x, Array) for x in given))


@dataclass
class _Selected:
    """The elements that integer arrays select. The indexed axes are the first axes of `array`."""

    array: Array
    indices: list[Array]
    shape: Shape  # The shape that the indices broadcast to.
    axes: list[int]  # For each axis of NumPy's result, its position in `picked`.

    @property
    def picked(self) -> Shape:
        return *self.shape, *self.array.shape[len(self.indices) :]

    def operands(self) -> dict[str, Any]:
        views = (aligned(index.builder, stored(index), self.shape) for index in self.indices)
        return {f"_i{position}": view for position, view in enumerate(views)}


def _selected(builder: Builder, found: _Index) -> _Selected:
    """Turn the masks of an index into integer arrays, check the other arrays, and move the indexed axes first."""
    indices: dict[int, Array] = {}
    unchecked = []
    for axis, entry in found.arrays.items():
        if entry.dtype == np.uint64:  # NumPy casts it, so that its largest values count from the end.
            entry = as_array(builder, entry, INDEX)
        indices.update(enumerate(selections.nonzero(builder, entry) if entry.dtype == BOOL else [entry], axis))
        unchecked += [axis] * (entry.dtype != BOOL)
    shape = common_shape(builder, [index.shape for index in indices.values()], IndexError)
    for axis in unchecked:
        _require_inside(builder, indices[axis], found.array.shape[axis], shape)
    rest = [axis for axis in range(found.array.ndim) if axis not in indices]
    before, rank = min(indices) if found.are_adjacent else 0, len(shape)
    axes = [*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(rest))]
    array = found.array.through(found.array.view.transposed([*indices, *rest]))
    return _Selected(array, list(indices.values()), shape, axes)


def _require_inside(builder: Builder, index: Array, size: Extent, shape: Shape) -> None:
    """Check the bounds of an index. Like NumPy, check nothing if the indices broadcast to an empty shape."""

    def is_outside(entry: Formula) -> Formula:
        entry = cast(entry, INDEX)
        outside = test("less", entry, integer(-size)), test("greater_equal", entry, integer(size))
        is_used = (builder.at_least(n, 1) for n in shape if n not in index.shape)
        return formulas.conjunction(formulas.disjunction(*outside), *is_used)

    message = "an index is out of bounds for an axis with size {}"
    ufuncs.require_none(builder, mapped(builder, is_outside, index), IndexError, message, size)


@compiles(operator.getitem)
def read(builder: Builder, a: Any, index: Any, /) -> Any:
    if isinstance(a, Scalar):
        if a.is_weak:
            raise TypeError(f"'{a.type.__name__}' object is not subscriptable")
        a = as_array(builder, a)
    found = _resolved(builder, a, index)
    if not found.arrays:
        result = found.array
        if not result.ndim and found.is_element:
            return as_result(result)
        return mapped(builder, lambda x: x, result) if found.is_copy and result.ndim else result
    if found.mask:
        axis, mask = found.mask
        result = selections.selected(builder, found.array, mask, axis)
        first = [axis, *(other for other in range(result.ndim) if other != axis)]
        return result if found.are_adjacent else result.through(result.view.transposed(first))
    places = _selected(builder, found)
    output = builder.temporary(places.picked, a.view.dtype)
    builder.routine("Gather", "gather", {"_a": places.array.view, **places.operands()}, output)
    result = Array(builder, output.transposed(places.axes), a.part)
    return Array(builder, stored(result))


@compiles(operator.setitem)
def write(builder: Builder, a: Any, index: Any, value: Any, /) -> None:
    """`a[index] = value`. A single mask becomes a `where` if the value allows it, and other arrays a scatter."""
    if not isinstance(a, Array):
        raise TypeError(f"'{a.type.__name__}' object does not support item assignment")
    a.require_writable()
    found = _resolved(builder, a, index)
    target, value = found.array, _assigned(builder, value, a.dtype, bool(found.arrays))
    if not found.arrays:
        if not target.ndim and found.is_element and isinstance(value, Array) and value.ndim:
            np.zeros(1, a.dtype)[0] = np.zeros((1,) * value.ndim)  # Newer releases of NumPy raise.
        copy_into(target, value)
    elif found.mask and not (isinstance(value, Array) and any(extent != 1 for extent in value.shape)):
        axis, mask = found.mask
        spread = mask.through(mask.view.transposed([*range(mask.ndim), *[None] * (target.ndim - axis - mask.ndim)]))
        _require_few_axes(found, value)
        value = value.through(value.view.with_rank(0)) if isinstance(value, Array) else value
        chosen, new = elements(builder, [spread, value], target.shape)
        target.store(formulas.where(chosen, cast(new, a.dtype), target.element))
    elif found.mask and (whole := _unselected(builder, value, found.mask[1], target)):
        target.store(formulas.where(found.mask[1].element, cast(whole, a.dtype), target.element))
    else:
        _require_few_axes(found, value)
        _scatter(builder, found, value if isinstance(value, Array) else as_array(builder, Scalar(builder, value)))


def _unselected(builder: Builder, value: Any, mask: Array, target: Array) -> Formula | None:
    """If the value was computed from selections by this mask, its formula over the whole target; otherwise None."""
    is_plain = value.ndim == 1 and not value.part and not mask.part and mask.shape == target.shape
    return before_selection(builder.place.body, value.view, mask.view) if is_plain else None


def _require_few_axes(found: _Index, value: Any) -> None:
    if found.mask and found.is_element and found.mask[1].ndim == found.array.ndim and getattr(value, "ndim", 0) > 1:
        raise TypeError("NumPy boolean array indexing assignment requires a 0 or 1-dimensional input")


def _assigned(builder: Builder, value: Any, dtype: np.dtype, is_fancy: bool) -> Array | Formula:
    if isinstance(value, Array):
        return value
    if isinstance(value, sympy.Basic) or is_scalar(value):
        return as_item(builder, as_operand(builder, value), dtype, is_fancy)
    return as_array(builder, value, dtype)


def _scatter(builder: Builder, found: _Index, value: Array, ufunc: np.ufunc | None = None) -> None:
    """Assign the values, or with a ufunc do what its `at` does."""
    places = _selected(builder, found)
    shape = tuple(places.picked[axis] for axis in places.axes)
    require_broadcast(builder, value.shape, shape, may_drop=ufunc is None)
    value = value if ufunc else as_array(builder, value, places.array.dtype)
    values = aligned(builder, stored(value), shape).transposed(np.argsort(places.axes).tolist())
    if 0 not in shape:
        inputs, combine = {"_values": values, **places.operands()}, combining(found.array, value.dtype, ufunc)
        builder.routine("Scatter", "scatter", inputs, places.array.view, combine=combine)


def at(builder: Builder, ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, Array):
        raise TypeError("first operand must be array")
    if (b is None) != (ufunc.nin == 1) or ufunc.nout != 1:
        raise ValueError(
            "`at` needs a ufunc with one output, and a second operand if and only if the ufunc has two inputs"
        )
    if not a.is_writable:  # NumPy raises for some indices, and writes the array for others.
        raise NotImplementedError("`at` cannot write a read-only array; copy it first")
    found, value = _resolved(builder, a, indices), as_array(builder, 0 if b is None else b)
    if ufunc is np.power and a.dtype.kind in "biu":
        raise NotImplementedError("`at` cannot raise integers to a power")
    if found.arrays:
        _scatter(builder, found, value, ufunc)
    else:
        operands: Sequence[Any] = (found.array, value)[: ufunc.nin]
        ufuncs.apply(builder, ufunc, *operands, out=found.array, casting="unsafe")


UFUNC_METHODS["at"] = at
