"""The calls that give another view of an array's memory, and the attributes that describe it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import FALSE, TRUE, Formula, integer, same_type
from ..ir.integers import LARGEST_EXTENT, expanded, size_of
from ..ir.memory import View, memory_order
from ..planning.contraction import Shape
from ..planning.extents import Extent, dense_strides, is_fixed
from .broadcasting import copied, is_contiguous, like, order_a, require_broadcast, stretched
from .conversion import as_array, as_axes, as_axis, as_items, as_result, as_shape, as_size, is_certain
from .table import compiles
from .values import Array, Scalar, is_scalar, known, number

MUST_COPY = "Unable to avoid copy while creating an array as requested."


@compiles(np.shape, attributes=["shape"], constant_folds=True)
def shape_of(builder: Builder, a: Any) -> tuple[Any, ...]:
    return () if is_scalar(a) else tuple(number(builder, extent) for extent in as_array(builder, a).shape)


@compiles(np.ndim, attributes=["ndim"], constant_folds=True)
def rank_of(builder: Builder, a: Any) -> int:
    return len(shape_of(builder, a))


@compiles(np.size, attributes=["size"], constant_folds=True)
def count_of(builder: Builder, a: Any, axis: Any = None) -> Any:
    shape = () if is_scalar(a) else as_array(builder, a).shape
    return number(builder, size_of([shape[i] for i in as_axes(axis, len(shape))]))


compiles(attributes=["dtype"])(lambda builder, a: a.dtype)
compiles(attributes=["itemsize"])(lambda builder, a: a.dtype.itemsize)
compiles(attributes=["nbytes"])(lambda builder, a: number(builder, a.size * a.dtype.itemsize))


def transposed(array: Array, axes: Sequence[int | None]) -> Array:
    return array.through(array.view.transposed(axes))


def section(array: Array, axis: int, start: Extent, count: Extent, step: Extent = 1) -> Array:
    """A slice that is known to lie inside the array."""
    return array.through(array.view.sliced(axis, start, count, step))


def layer(array: Array, axis: int, index: Extent) -> Array:
    """The subarray at an index that is known to be in bounds."""
    return array.through(array.view.at(axis, index))


def with_rank(array: Array, rank: int) -> Array:
    """Add leading axes until the array has at least this rank."""
    return array if array.ndim >= rank else array.through(array.view.with_rank(rank))


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector placed along one axis, so that it broadcasts along the others."""
    return transposed(vector, [0 if other == axis else None for other in range(rank)])


@compiles(np.transpose, np.permute_dims, attributes=["T"])
def transpose(builder: Builder, a: Any, axes: Any = None) -> Any:
    if isinstance(a, Scalar) and not a.is_weak and axes is None:
        return a
    array = as_array(builder, a)
    if axes is not None and len(as_items(builder, axes)) != array.ndim:
        raise ValueError("axes don't match array")
    return transposed(array, range(array.ndim)[::-1] if axes is None else as_axes(axes, array.ndim))


@compiles(methods=["transpose"])
def transpose_method(builder: Builder, a: Any, *axes: Any) -> Any:
    return transpose(builder, a, axes[0] if len(axes) == 1 else axes or None)


@compiles(np.swapaxes, methods=["swapaxes"])
def swapaxes(builder: Builder, a: Any, axis1: Any, axis2: Any) -> Array:
    array = as_array(builder, a)
    first, second = as_axis(axis1, array.ndim), as_axis(axis2, array.ndim)
    return transposed(array, [{first: second, second: first}.get(axis, axis) for axis in range(array.ndim)])


@compiles(np.matrix_transpose, np.linalg.matrix_transpose, attributes=["mT"])
def matrix_transpose(builder: Builder, x: Any, /) -> Array:
    if (array := as_array(builder, x)).ndim < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return swapaxes(builder, array, -1, -2)


@compiles(np.moveaxis)
def moveaxis(builder: Builder, a: Any, source: Any, destination: Any) -> Array:
    array = as_array(builder, a)
    sources, destinations = as_axes(source, array.ndim), as_axes(destination, array.ndim)
    if len(sources) != len(destinations):
        raise ValueError("`source` and `destination` arguments must have the same number of elements")
    moved, others = dict(zip(destinations, sources)), (axis for axis in range(array.ndim) if axis not in sources)
    return transposed(array, [moved[axis] if axis in moved else next(others) for axis in range(array.ndim)])


@compiles(np.flip)
def flip(builder: Builder, m: Any, axis: Any = None) -> Any:
    array = as_array(builder, m)
    view = array.view
    for flipped in as_axes(axis, array.ndim):
        view = view.flipped(flipped)
    return as_result(array.through(view))


@compiles(np.expand_dims)
def expand_dims(builder: Builder, a: Any, axis: Any) -> Array:
    array = as_array(builder, a)
    rank = array.ndim + len(as_items(builder, axis))
    added, own = as_axes(axis, rank), iter(range(array.ndim))
    return transposed(array, [None if position in added else next(own) for position in range(rank)])


@compiles(np.squeeze, methods=["squeeze"])
def squeeze(builder: Builder, a: Any, axis: Any = None) -> Any:
    if isinstance(a, Scalar) and not a.is_weak and axis is None:
        return a
    array = as_array(builder, a)
    view, axes = array.view, as_axes(axis, array.ndim)
    if axis is None:
        advice = "squeeze without an axis would drop an axis whose extent is known only at run time; name the axes"
        axes = tuple(i for i in axes if is_certain(builder, builder.equal(array.shape[i], 1), advice))
    for dropped in sorted(axes, reverse=True):
        message = "cannot select an axis to squeeze out which has size not equal to one"
        builder.check(builder.equal(view.shape[dropped], 1), ValueError, message)
        view = view.at(dropped, 0)
    return array.through(view)


@compiles(np.broadcast_to)
def broadcast_to(builder: Builder, array: Any, shape: Any, subok: Any = False) -> Array:
    source, wanted = as_array(builder, array), as_shape(builder, shape)
    require_broadcast(builder, source.shape, wanted)
    return replace(source, view=stretched(builder, source.view, wanted), is_writable=False)


@compiles(np.reshape)
def reshape(builder: Builder, a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Array:
    """A view if one can be proved for all sizes. Otherwise NumPy's rule chooses between a view and a copy."""
    array = as_array(builder, a)
    wanted = _completed(builder, [as_size(builder, item) for item in as_items(builder, shape)], array.size)
    if (order := _order(array, order, reshapes=True)) not in ("C", "F"):
        raise ValueError(f"order {order!r} is not permitted for reshaping")
    if order == "F":
        return transpose(builder, reshape(builder, transpose(builder, array), wanted[::-1], copy=copy))
    if known(copy, "`copy`") is not None:
        return _copy_in_shape(array, wanted) if copy else _viewed(array, wanted, ValueError, MUST_COPY)
    if view := _proven_view(builder, array.view, wanted):
        return array.through(view)
    is_view = _needs_no_copy(builder, array.view, wanted)
    view_of = functools.partial(_computed_view, builder, array.view, wanted, is_view)
    return view_or_copy(array, is_view, view_of, lambda: _copy_in_shape(array, wanted))


def with_shape(builder: Builder, array: Array, shape: Any) -> Array:
    """The array after `array.shape = shape`."""
    wanted = _completed(builder, [as_size(builder, item) for item in as_items(builder, shape)], array.size)
    message = "Incompatible shape for in-place modification. Use `.reshape()` to make a copy."
    return _viewed(array, wanted, AttributeError, message)


def _viewed(array: Array, shape: Shape, error: type[Exception], message: str) -> Array:
    """Reshape without a copy, and raise the error if NumPy would need one."""
    builder = array.builder
    if not (view := _proven_view(builder, array.view, shape)):
        builder.check(_needs_no_copy(builder, array.view, shape), error, message)
        view = _computed_view(builder, array.view, shape, TRUE)
    return array.through(view)


def view_or_copy(array: Array, is_view: Formula, view: Callable[[], View], copy: Callable[[], Array]) -> Array:
    """The view if the condition holds, and otherwise the copy. Where it fails, the view must have the copy's strides.

    The copy, whose layout is known at compile time, serves for both unless the program could tell the difference. After
    a branch or a loop a view is likely, so there the choice is always made at run time.
    """
    builder, is_plain = array.builder, array.part is None and array.is_writable
    if is_view == TRUE:
        return array.through(view())
    if is_view == FALSE:
        return copy()
    if is_plain and (builder.line in builder.exact_lines or array.view.buffer.kind == "reference"):
        return array.through(builder.view_or_copy(is_view, view(), lambda: copy().view))
    advice = "for these sizes NumPy gives a view, which is then written or returned; make a copy of the array first"
    return false_view(array, is_view, copy(), advice)


def false_view(array: Array, is_view: Formula, copy: Array, advice: str) -> Array:
    """Use a new copy in place of a view that the ir cannot describe. Refuse it if the program could notice."""
    builder = array.builder
    if builder.line in builder.exact_lines:
        is_shared = formulas.conjunction(is_view, builder.at_least(array.size, 1))
        builder.check(formulas.negation(is_shared), NotImplementedError, advice)
    else:
        builder.note_false_view(copy.view, array.view, array.is_writable)
    return copy


@compiles(methods=["reshape"])
def reshape_method(builder: Builder, a: Any, *shape: Any, order: Any = "C", copy: Any = None) -> Array:
    if not shape:
        raise TypeError("reshape() takes exactly 1 argument (0 given)")
    return reshape(builder, a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@compiles(np.ravel, methods=["ravel"])
def ravel(builder: Builder, a: Any, order: Any = "C") -> Array:
    """Like NumPy, copy any array that is not contiguous, even where `reshape` would not."""
    array = _in_order(as_array(builder, a), order)
    shape = (array.size,)
    view = array.view.restrided(shape, [1])
    if (is_dense := is_contiguous(array)) == TRUE:
        view = dense(array.view, shape)
    return view_or_copy(array, is_dense, lambda: view, lambda: _copy_in_shape(array, shape))


@compiles(methods=["flatten"])
def flatten(builder: Builder, a: Any, order: Any = "C") -> Array:
    array = _in_order(as_array(builder, a), order)
    return _copy_in_shape(array, (array.size,))


def flattened(array: Array) -> Array:
    """The elements in row-major order, for reading only: it may be a view or a copy."""
    if array.ndim == 1:
        return array
    return array.through(dense(array.view, (array.size,))) if array.view.is_row_major else flatten(array.builder, array)


def with_axis(array: Array, axis: Any) -> tuple[Array, int]:
    """The array and the checked axis. As in NumPy, None flattens the array."""
    return (flattened(array), 0) if axis is None else (array, as_axis(axis, array.ndim))


def _order(array: Array, order: Any, reshapes: bool = False) -> Any:
    if known(order, "`order`") != "A":
        return order or "C"
    return order_a([array], reshapes)


def _in_order(array: Array, order: Any) -> Array:
    """The array transposed so that its row-major order is the given order."""
    if (order := _order(array, order)) not in ("C", "F", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    axes = memory_order([array.view], array.ndim) if order == "K" else range(array.ndim)[:: 1 if order == "C" else -1]
    return transposed(array, axes)


def _copy_in_shape(array: Array, shape: Shape) -> Array:
    """A copy whose buffer has the new shape, so that it can be returned without another copy."""
    result = like(array.builder, (), shape, array.dtype)
    result.through(dense(result.view, array.shape)).store(array.element)
    return result


def dense(view: View, shape: Shape) -> View:
    """Reshape a row-major view."""
    return _with_units(view, shape) or view.restrided(shape, dense_strides(shape))


def _with_units(view: View, shape: Shape) -> View | None:
    """The view in the new shape if the shapes differ only in axes of extent 1, and otherwise None."""
    if [n for n in view.shape if n != 1] != [n for n in shape if n != 1]:
        return None
    wide = (axis for axis, n in enumerate(view.shape) if n != 1)
    return view.transposed([None if n == 1 else next(wide) for n in shape])


def _completed(builder: Builder, shape: list[Extent], size: Extent) -> Shape:
    """Check the shape of a reshape, and compute the extent that is given as negative."""
    unknown = [axis for axis, extent in enumerate(shape) if is_fixed(extent) and extent < 0]
    if len(unknown) > 1:
        raise ValueError("can only specify one unknown dimension")
    for extent in shape:
        advice = "an extent of a reshape is negative only at run time; write -1 in its place"
        builder.check(TRUE if is_fixed(extent) else builder.at_least(extent, 0), NotImplementedError, advice)
    message = f"cannot reshape array of size {{}} into shape ({','.join('{}' for _ in shape)})"
    values = size, *shape
    if unknown:
        rest = size_of([extent for axis, extent in enumerate(shape) if axis not in unknown])
        builder.check(builder.at_least(rest, 1), ValueError, message, *values)
        shape[unknown[0]] = _divided(builder, size, rest)
    builder.check(builder.equal(size_of(shape), size), ValueError, message, *values)
    return tuple(map(expanded, shape))


def _divided(builder: Builder, size: Extent, rest: Extent) -> Extent:
    if is_fixed(rest):
        return builder.facts.quotient(size, rest)
    if (exact := sympy.cancel(size / rest)).as_numer_denom()[1] == 1:
        return expanded(exact)
    return builder.symbol(same_type("floor_divide", integer(size), integer(rest)), 0, builder.facts.interval(size)[1])


def _proven_view(builder: Builder, view: View, shape: Shape) -> View | None:
    """The view of that shape, if NumPy gives one for all sizes."""
    if (same := _with_units(view, shape)) or view.is_row_major or 0 in shape:
        return same or dense(view, shape)
    old = [(n, stride) for n, stride in zip(view.shape, view.strides) if n != 1]
    strides = [0] * len(shape)
    for merged, axes in _groups([n for n, _ in old], shape):
        if any(builder.equal(slow, n * fast) != TRUE for (_, slow), (n, fast) in itertools.pairwise(old[merged])):
            return None
        strides[axes] = [old[merged][-1][1] * stride for stride in dense_strides(shape[axes])]
    return view.restrided(shape, strides)


def _needs_no_copy(builder: Builder, view: View, shape: Shape) -> Formula:
    """The condition under which NumPy reshapes without a copy.

    Adjacent axes, ignoring those of extent 1, must merge unless the new shape has a boundary between them.
    """
    units, inside = [builder.equal(n, 1) for n in view.shape], dense_strides(view.shape)
    conditions = []
    for outer, inner in itertools.combinations(range(view.ndim), 2):
        are_no_neighbours = units[outer], units[inner], *map(formulas.negation, units[outer + 1 : inner])
        merges = builder.equal(view.strides[outer], expanded(view.shape[inner] * view.strides[inner]))
        parts = (builder.equal(expanded(inside[outer]), expanded(count)) for count in dense_strides(shape)[:-1])
        conditions.append(formulas.disjunction(*are_no_neighbours, merges, *parts))
    return formulas.disjunction(formulas.conjunction(*conditions), builder.equal(size_of(shape), 0))


def _computed_view(builder: Builder, view: View, shape: Shape, is_view: Formula) -> View:
    """Compute each stride at run time, as the offset of one step. Where there is no view, the strides are row-major."""

    def stride(count: Extent) -> Extent:
        offset = integer(0)
        for n, own, inside in zip(view.shape, view.strides, dense_strides(view.shape)):
            index = same_type("remainder", same_type("floor_divide", integer(count), integer(inside)), integer(n))
            offset = same_type("add", offset, same_type("multiply", index, integer(own)))
        return builder.symbol(formulas.where(is_view, offset, integer(count)), -LARGEST_EXTENT, LARGEST_EXTENT)

    return view.restrided(shape, [stride(expanded(count)) for count in dense_strides(shape)])


def _groups(old: Sequence[Extent], new: Sequence[Extent]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of old and new axes that have equally many elements. The last run takes all that remain."""
    i = j = 0
    while i < len(old):
        ends = ((a, b) for a in range(i + 1, len(old)) for b in range(j + 1, len(new) + 1))
        matching = ((a, b) for a, b in ends if expanded(math.prod(old[i:a]) - math.prod(new[j:b])) == 0)
        a, b = next(matching, (len(old), len(new)))
        yield slice(i, a), slice(j, b)
        i, j = a, b


@compiles(methods=["copy"])
def copy_method(builder: Builder, a: Any, order: Any = "C") -> Any:
    return a if isinstance(a, Scalar) else copied(a, order=known(order, "`order`"))


@compiles(np.copy)
def copy(builder: Builder, a: Any, order: Any = "K", subok: Any = False) -> Array:
    return copied(as_array(builder, a), order=known(order, "`order`") or "K")
