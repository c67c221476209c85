"""An array in parts. They are views, where DaCe's are copies."""

from __future__ import annotations

import itertools
from typing import Any

from ...planning.extents import is_fixed
from ..core.program import Program, unwrap
from ..core.spellings import as_axes, as_integer, spells
from ..indices import slices


def _parts(program: Program, ary: Any, given: Any, axis: Any, is_even: bool = True) -> Any:
    """What is symbolic is left to DaCe."""
    stored, given = program.stored(unwrap(ary)), unwrap(given)
    (axis,) = as_axes(as_integer(axis, "the axis"), stored)
    length, is_list = stored.shape[axis], isinstance(given, list | tuple)
    if not all(is_fixed(x) and not isinstance(x, str) for x in (length, *(given if is_list else [given]))):
        return NotImplemented
    if not is_list:
        if (count := as_integer(given, "the number of parts")) < 1:
            raise ValueError("the number of parts must be 1 or more")
        size, rest = divmod(length, count)
        if rest and is_even:
            raise ValueError(f"an axis of length {length} cannot be split into {count} equal parts")
        given = [i * size + min(i, rest) for i in range(1, count)]
    value = program.value(ary)
    indices = ((*[slice(None)] * axis, slice(*pair)) for pair in itertools.pairwise([None, *given, None]))
    return tuple(slices.apply(program, value, slices.select(program, value.shape, index) or []) for index in indices)


@spells("split")
def split(program: Program, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    return _parts(program, ary, indices_or_sections, axis)


@spells("array_split")
def array_split(program: Program, ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    return _parts(program, ary, indices_or_sections, axis, is_even=False)


@spells("hsplit")
def hsplit(program: Program, ary: Any, indices_or_sections: Any) -> Any:
    return _parts(program, ary, indices_or_sections, int(program.stored(unwrap(ary)).ndim > 1))


@spells("vsplit")
def vsplit(program: Program, ary: Any, indices_or_sections: Any) -> Any:
    if program.stored(unwrap(ary)).ndim < 2:
        raise ValueError("vsplit needs an array with two axes or more")
    return _parts(program, ary, indices_or_sections, 0)


@spells("dsplit")
def dsplit(program: Program, ary: Any, indices_or_sections: Any) -> Any:
    return _parts(program, ary, indices_or_sections, 2)
