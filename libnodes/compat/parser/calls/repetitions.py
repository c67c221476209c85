"""Arrays made of another's elements, repeated, shifted or padded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....planning.contraction import Shape
from ....planning.extents import Extent, Requirement, any_of, at_least, equal
from ..core.formulas import Point, Term, as_term, broadcast, code, computed, shapes_of, write
from ..core.program import Program, Value
from ..core.sequences import as_array, entries, insert, one_or_more, spells_with_lists
from ..core.spellings import as_axes, as_flag, as_integer, refuse, spells
from .creation import as_count, as_shape, filled
from .rearrangements import with_rank

_INDEX = np.dtype(np.int64)


def _count(program: Program, given: Any, name: str) -> Extent:
    if entries(given) is not None or isinstance(term := as_term(program, given), Value):
        raise NotImplementedError(f"`{name}` must be an integer that does not depend on the data")
    return as_count(program, term, name)


def _multiplied(program: Program, value: Value, counts: Sequence[Extent], is_tiled: bool) -> Value:
    """Each axis is written as two, one of which is not read, so that no index needs a division."""
    result = program.temporary(tuple(n * count for n, count in zip(value.shape, counts)), value.dtype, [value])
    split = tuple(n for pair in zip(value.shape, counts) for n in (pair[::-1] if is_tiled else pair))

    def formula(point: Point) -> str:
        return point.read(value, indices=point.indices[is_tiled::2])

    if 0 not in split:
        write(program, "repeat", split, formula, program.reshaped(result, split), lambda *indices: indices)
    return result


@spells_with_lists("repeat", methods=["repeat"])
def repeat(program: Program, a: Any, repeats: Any, axis: Any = None) -> Value:
    value, count = as_array(program, a), _count(program, repeats, "repeats")
    if axis is None or value.ndim == 0:
        value = program.flattened(value)
    (axis,) = as_axes(as_integer(axis or 0, "the axis"), value)
    return _multiplied(program, value, [count if i == axis else 1 for i in range(value.ndim)], is_tiled=False)


@spells_with_lists("tile")
def tile(program: Program, A: Any, reps: Any) -> Value:
    counts = [_count(program, count, "reps") for count in one_or_more(reps)]
    value = with_rank(program, as_array(program, A), len(counts))
    return _multiplied(program, value, [1] * (value.ndim - len(counts)) + counts, is_tiled=True)


@spells_with_lists("broadcast_to")
def broadcast_to(program: Program, array: Any, shape: Any) -> Value:
    return broadcast(program, as_array(program, array), as_shape(program, one_or_more(shape)))


@spells_with_lists("meshgrid")
def meshgrid(
    program: Program, *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> tuple[Value, ...]:
    if str(indexing) not in ("xy", "ij"):
        raise ValueError("`indexing` must be 'xy' or 'ij'")
    if len(xi) < 2:
        raise NotImplementedError("it needs two arrays or more")
    vectors = [program.flattened(as_array(program, x)) for x in xi]
    order = [1, 0, *range(2, len(xi))] if str(indexing) == "xy" else range(len(xi))  # It is its own inverse.

    def grid(vector: Value, axis: int) -> Value:
        shape = [1 if as_flag(sparse, "sparse") and i != axis else vectors[k].shape[0] for i, k in enumerate(order)]
        return computed(
            program, "grid", tuple(shape), vector.dtype, lambda at: at.read(vector, indices=[at.indices[axis]])
        )

    return tuple(map(grid, vectors, order))


def _gathered(program: Program, name: str, value: Value, axis: int, length: Extent, start: Term, source: str) -> Value:
    """Along an axis of extent `__n`, take the elements at `source`: a formula of `__i`, which is 0 at `start`."""
    shape: Shape = (*value.shape[:axis], length, *value.shape[axis + 1 :])

    def formula(point: Point) -> str:
        at = ["__at" if i == axis else index for i, index in enumerate(point.indices)]
        return (
            f"__n = dace.int64({code(value.shape[axis])})\n__start = {point.read(start, _INDEX)}\n"
            f"__i = dace.int64({point.indices[axis]}) - __start\n{source}\n{point.read(value, indices=at)}"
        )

    return computed(program, name, shape, value.dtype, formula)


#: The remainder is the same for every element, so that the compiler takes it out of the loop.
_ROLLED = "__k = __i + __start - (__start % __n + __n) % __n\n__at = __k + __n if __k < 0 else __k"
_BORDERS = {
    "edge": "__at = dace.int64(0) if __i < 0 else __i if __i < __n else __n - 1",
    "wrap": "__at = __i if 0 <= __i and __i < __n else (__i % __n + __n) % __n",
}


@spells_with_lists("roll")
def roll(program: Program, a: Any, shift: Any, axis: Any = None) -> Value:
    value, shifts = as_array(program, a), [as_term(program, x) for x in one_or_more(shift)]
    if any(isinstance(x, Value) and x.ndim for x in shifts):
        raise NotImplementedError("`shift` must be an integer or a tuple of them")
    result = program.flattened(value) if axis is None else value
    axes = [as_axes(x, result)[0] for x in one_or_more(0 if axis is None else axis)]
    for i, k in np.broadcast(np.arange(len(shifts)), axes):
        result = _gathered(program, "roll", result, int(k), result.shape[k], shifts[i], _ROLLED)
    return result if result.ndim == value.ndim else program.converted(result, value.dtype, value.shape)


def _widths(program: Program, given: Any, rank: int) -> list[tuple[Extent, Extent]]:
    """What comes before and after each axis."""
    rows = one_or_more(given)
    if all(entries(row) is None for row in rows):
        rows = [rows]
    table = [[_count(program, width, "pad_width") for width in one_or_more(row)] for row in rows]
    if len(table) not in (1, rank) or any(len(row) not in (1, 2) for row in table):
        raise ValueError(f"`pad_width` does not fit an array with {rank} axes")
    return [(row[0], row[-1]) for row in table * (rank // len(table))]


@spells("pad")
def pad(
    program: Program, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None, **options: Any
) -> Value:
    if str(mode) not in ("constant", *_BORDERS):
        raise NotImplementedError(f"the mode '{mode}' is not supported")
    refuse(**options)
    if isinstance(pad_width, dict):
        raise NotImplementedError("`pad_width` cannot be a dict")
    value = program.unconjugated(array)
    widths = _widths(program, pad_width, value.ndim)
    shape = tuple(before + n + after for n, (before, after) in zip(value.shape, widths))
    if str(mode) == "constant":
        given = 0 if constant_values is None else constant_values
        if entries(given) is not None or any(shapes_of([fill := as_term(program, given)])):
            raise NotImplementedError("`constant_values` must be one number")
        result = filled(program, shape, fill, value.dtype, like=[value])
        insert(program, value, result, lambda *at: [i + before for i, (before, _) in zip(at, widths)])
        return result
    if constant_values is not None:
        raise ValueError(f"the mode '{mode}' takes no `constant_values`")
    for axis in [axis for axis, pair in enumerate(widths) if pair != (0, 0)] or [0]:
        can_extend = any_of([at_least(value.shape[axis], 1), equal(shape[axis], 0)])
        program.require(Requirement(can_extend, "only a constant can pad an empty axis"))
        value = _gathered(program, "pad", value, axis, shape[axis], widths[axis][0], _BORDERS[str(mode)])
    return value
