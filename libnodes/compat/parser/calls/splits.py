"""An array in parts. They are views, where DaCe's are copies."""

from __future__ import annotations

import itertools
from typing import Any

import sympy
from dace.symbolic import int_floor

from ....planning.extents import Extent, Requirement, equal, is_fixed, plain
from ..core.formulas import as_extent
from ..core.program import Program, unwrap
from ..core.sequences import entries, spells_with_lists
from ..core.spellings import as_axes, as_integer
from ..indices import slices


def _parts(program: Program, ary: Any, given: Any, axis: Any, is_even: bool = True) -> Any:
    value, sections = program.value(ary), entries(given)
    (axis,) = as_axes(as_integer(axis, "the axis"), value)
    if sections is None:
        edges = _edges(program, value.shape[axis], as_integer(given, "the number of parts"), is_even)
    else:
        edges = [None, *(as_extent(program, x, "indices_or_sections") for x in sections), None]
    indices = ((*[slice(None)] * axis, slice(*pair)) for pair in itertools.pairwise(edges))
    return tuple(slices.apply(program, value, slices.select(program, value.shape, index) or []) for index in indices)


def _edges(program: Program, length: Extent, count: int, is_even: bool) -> list[Any]:
    if count < 1:
        raise ValueError("the number of parts must be 1 or more")
    size = length // count if is_fixed(length) else int_floor(length, count)
    rest = length - size * count
    if is_even:
        message = f"an axis of length {{}} cannot be split into {count} equal parts"
        program.require(Requirement(equal(rest, 0), message, (length,)))
    return [plain(i * size + (0 if is_even or not i else sympy.Min(i, rest))) for i in range(count + 1)]


@spells_with_lists("split")
def split(program: Program, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    return _parts(program, ary, indices_or_sections, axis)


@spells_with_lists("array_split")
def array_split(program: Program, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    return _parts(program, ary, indices_or_sections, axis, is_even=False)


@spells_with_lists("hsplit")
def hsplit(program: Program, ary: Any, indices_or_sections: Any) -> Any:
    return _parts(program, ary, indices_or_sections, int(program.stored(unwrap(ary)).ndim > 1))


@spells_with_lists("vsplit")
def vsplit(program: Program, ary: Any, indices_or_sections: Any) -> Any:
    if program.stored(unwrap(ary)).ndim < 2:
        raise ValueError("vsplit needs an array with two axes or more")
    return _parts(program, ary, indices_or_sections, 0)


@spells_with_lists("dsplit")
def dsplit(program: Program, ary: Any, indices_or_sections: Any) -> Any:
    return _parts(program, ary, indices_or_sections, 2)
