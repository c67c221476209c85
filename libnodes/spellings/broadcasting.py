"""Broadcasting of shapes, and helpers that apply a formula to broadcast operands."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import TRUE, Apply, Formula, Position, disjunction, integer, same_type
from ..ir.integers import LARGEST_EXTENT, Broadcast, Smaller, size_of
from ..ir.memory import View, memory_order
from ..planning.contraction import Shape
from ..planning.extents import Extent, dense_strides, is_fixed
from .values import Array, scalar

ArrayOrFormula = Array | Formula  # A formula stands for a scalar.


def described(*shapes: Shape) -> tuple[str, list[Extent]]:
    """The shapes as text with `{}` for a check's message, and the extents that fill it."""
    texts = ("(" + ",".join("{}" for _ in shape) + "," * (len(shape) == 1) + ")" for shape in shapes)
    return " ".join(texts), [extent for shape in shapes for extent in shape]


def common_extent(builder: Builder, extents: Sequence[Extent], require: Callable[[Formula], None]) -> Extent:
    """The extent that the extents broadcast to. `require` is called with each condition that this needs."""
    result: Extent = 1
    for extent in sorted(extents, key=lambda extent: (not is_fixed(extent), builder.facts.age(extent))):
        if result == 1:
            result = extent
        elif extent != 1 and (is_same := builder.equal(extent, result)) != TRUE:
            is_unit = builder.equal(result, 1)
            require(disjunction(is_same, builder.equal(extent, 1), is_unit))
            if is_unit != formulas.FALSE:
                parts = {part for x in (result, extent) for part in (x.args if isinstance(x, Broadcast) else [x])}
                result = Broadcast(*sorted(parts, key=str))
    return result


def common_shape(builder: Builder, shapes: Sequence[Shape], error: type[Exception] = ValueError) -> Shape:
    def require(fits: Formula) -> None:
        text, values = described(*shapes)
        builder.check(fits, error, f"operands could not be broadcast together with shapes {text}", *values)

    axes = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(common_extent(builder, extents, require) for extents in axes)[::-1]


def aligned(builder: Builder, view: View, shape: Shape) -> View:
    """Align a view that is known to broadcast to the shape, so that each of its extents is the shape's or 1."""
    view = view.with_rank(len(shape))
    for axis, (own, extent) in enumerate(zip(view.shape, shape)):
        if own != 1 and own != extent:
            if extent == 1 or builder.equal(own, extent) == TRUE:
                view = view.sliced(axis, 0, extent)
            else:  # Make the stride zero if the axis has one element at run time.
                strides = list(view.strides)
                strides[axis] *= Smaller(own - 1, 1)
                view = view.restrided([extent if i == axis else n for i, n in enumerate(view.shape)], strides)
    return view


def stretched(builder: Builder, view: View, shape: Shape) -> View:
    """Broadcast a view to exactly this shape, with which it is known to be compatible."""
    view = aligned(builder, view, shape)
    for axis, extent in enumerate(shape):
        view = view if view.shape[axis] == extent else view.stretched(axis, extent)
    return view


def require_broadcast(builder: Builder, given: Shape, shape: Shape, may_drop: bool = False) -> None:
    """Check that `given` broadcasts to the shape. `may_drop` allows extra leading axes of 1, as an assignment does."""
    pairs = itertools.zip_longest(given[::-1], shape[::-1], fillvalue=1)
    fits = [disjunction(builder.equal(own, extent), builder.equal(own, 1)) for own, extent in pairs if own != extent]
    condition = formulas.conjunction(*fits) if may_drop or len(given) <= len(shape) else formulas.FALSE
    (first, values), (second, more) = described(given), described(shape)
    message = f"could not broadcast input array from shape {first} into shape {second}"
    builder.check(condition, ValueError, message, *values, *more)


def require_equal(builder: Builder, given: Shape, shape: Shape, what: str, error: type[Exception] = ValueError) -> None:
    fits = formulas.conjunction(*map(builder.equal, given, shape)) if len(given) == len(shape) else formulas.FALSE
    (first, values), (second, more) = described(given), described(shape)
    builder.check(fits, error, f"{what} has the shape {first}, but must match {second}", *values, *more)


def elements(builder: Builder, operands: Sequence[ArrayOrFormula], shape: Shape) -> list[Formula]:
    """The formula for each operand's element at a point of the shape. Scalar work is computed once, beforehand."""

    def element(operand: ArrayOrFormula) -> Formula:
        if isinstance(operand, Array):
            return operand.through(aligned(builder, operand.view, shape)).element
        is_work = isinstance(operand, Apply) and (operand.operation != "cast" or operand.size > 1)
        return builder.variable(operand) if shape and is_work else operand

    return list(map(element, operands))


def is_contiguous(array: Array, by_columns: bool = False) -> Formula:
    """The condition under which the array is contiguous and row-major, or with `by_columns` column-major."""
    builder = array.builder
    if isinstance(array.part, str):
        return builder.equal(array.size, 1)
    shape, strides = (x[:: -1 if by_columns else 1] for x in (array.shape, array.view.strides))
    axes = zip(shape, strides, dense_strides(shape))
    fits = (formulas.disjunction(builder.equal(n, 1), builder.equal(own, wanted)) for n, own, wanted in axes)
    return formulas.conjunction(*fits)


def order_a(arrays: Sequence[Array], reshapes: bool = False) -> str:
    """What the order "A" means: "F" if all arrays are column-major and not all are row-major, and otherwise "C".

    If that depends on run-time strides or sizes, the likelier order is taken, and the other case is refused. For
    an array that has both orders, such as a single row, the choice matters only to a caller that `reshapes` it.
    """
    arrays = [array for array in arrays if array.ndim]
    if all(array.ndim == 1 for array in arrays):
        return "C"
    builder, views = arrays[0].builder, [array.view for array in arrays]
    by_columns = all(view.transposed(range(view.ndim)[::-1]).is_row_major for view in views)
    has_parts = any(isinstance(array.part, str) for array in arrays)
    order = "F" if by_columns and not has_parts and not all(view.is_row_major for view in views) else "C"
    is_c, is_f = (formulas.conjunction(*(is_contiguous(x, flag) for x in arrays)) for flag in (False, True))
    is_fortran = formulas.conjunction(is_f, formulas.negation(is_c))
    is_right = formulas.negation(is_fortran) if order == "C" else is_fortran if reshapes else is_f
    advice = "the meaning of the order 'A' is known only at run time here; write 'C' or 'F'"
    builder.check(disjunction(is_right, *(builder.equal(x.size, 0) for x in arrays)), NotImplementedError, advice)
    return order


def like(builder: Builder, operands: Sequence[Any], shape: Shape, dtype: np.dtype, order: str = "K") -> Array:
    """A new array in one of NumPy's memory orders. The orders "K" and "A" follow the layout of the operands."""
    views = [x.view.with_rank(len(shape)) for x in operands if isinstance(x, Array) and x.ndim]
    axes = list(range(len(shape)))
    if order not in ("K", "A", "C", "F"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order == "A":
        order = order_a([x for x in operands if isinstance(x, Array)])
    if order == "K" and (strides := _strides_at_run_time(builder, views, shape)):
        return Array(builder, builder.temporary([size_of(shape)], dtype).restrided(shape, strides))
    if order in ("K", "F"):
        axes = memory_order(views, len(shape)) if order == "K" else axes[::-1]
    return Array(builder, builder.temporary(shape, dtype, axes))


def _strides_at_run_time(builder: Builder, views: Sequence[View], shape: Shape) -> list[Extent] | None:
    """Strides for the order "K" if an operand's fastest axis varies at run time, as after a loop that transposes it."""
    wide = [axis for axis, extent in enumerate(shape) if extent != 1]
    voters = list(dict.fromkeys(tuple(x.strides) for x in views if all(x.shape[axis] != 1 for axis in wide)))
    is_open = any(all(builder.facts.age(strides[axis]) > 0 for axis in wide) for strides in voters)
    # Several operands might disagree about the order.
    if not is_open or len(wide) < 2 or (len(wide) > 2 and len(voters) > 1):
        return None

    def is_slower(axis: int, other: int) -> Formula:
        first, second = sorted((axis, other))
        steps = ([same_type("absolute", integer(strides[x])) for x in (first, second)] for strides in voters)
        is_row_major = disjunction(*(formulas.test("greater_equal", *pair) for pair in steps))
        return is_row_major if axis == first else formulas.negation(is_row_major)

    def stride(axis: int) -> Extent:
        factors = (formulas.where(is_slower(axis, x), integer(shape[x]), integer(1)) for x in wide if x != axis)
        return builder.symbol(functools.reduce(functools.partial(same_type, "multiply"), factors), 0, LARGEST_EXTENT)

    return [stride(axis) if axis in wide else 0 for axis in range(len(shape))]


def mapped(builder: Builder, function: Callable[..., Formula], *operands: ArrayOrFormula, order: str = "K") -> Any:
    """Apply a function of formulas elementwise. The result is an array, or a scalar if no operand has axes."""
    shape = common_shape(builder, [x.shape for x in operands if isinstance(x, Array)])
    formula = function(*elements(builder, operands, shape))
    if not shape:
        return scalar(builder, formula)
    result = like(builder, operands, shape, formula.dtype, order)
    result.store(formula)
    return result


def generated(builder: Builder, shape: Shape, function: Callable[..., Formula]) -> Array:
    """A row-major array in which each element is the function of its indices."""
    formula = function(*map(Position, range(len(shape))))
    result = like(builder, (), shape, formula.dtype)
    result.store(formula)
    return result


def copied(array: Array, dtype: np.dtype | None = None, order: str = "K") -> Array:
    result = like(array.builder, [array], array.shape, dtype or array.dtype, order)
    result.store(array.element)
    return result


def stored(array: Array) -> View:
    """A view whose memory holds the array's elements, as a library node needs. An array with a `part` is copied."""
    return array.view if array.part is None else copied(array).view


def copy_into(target: Array, source: ArrayOrFormula) -> None:
    """`target[...] = source`"""
    builder = target.builder
    target.require_writable()
    if isinstance(source, Array):
        require_broadcast(builder, source.shape, target.shape, may_drop=True)
    target.store(*elements(builder, [source], target.shape))
