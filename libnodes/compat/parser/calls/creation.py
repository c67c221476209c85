"""New arrays, where DaCe departs from NumPy, and the facts about an array that programs make them from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.common.op_repository import Replacements

from ....planning.contraction import Shape
from ....planning.dtypes import accumulator
from ....planning.extents import Extent, at_least, plain
from ....sdfg.tasklets import convert, literal
from ..core.formulas import Point, Term, as_extent, as_term, broadcast, code, common_type, computed, write
from ..core.program import Program, Value
from ..core.sequences import as_array, entries, one_or_more, spells_with_lists
from ..core.spellings import as_dtype, as_flag, as_integer, spells
from .elements import asarray, astype
from .rearrangements import with_rank

_INDEX = np.dtype(np.int64)


def as_count(program: Program, given: Any, name: str) -> Extent:
    count = as_extent(program, given, name)
    if at_least(count, 0) is False:
        raise ValueError(f"negative dimensions are not allowed, but `{name}` has {count}")
    return count


def as_shape(program: Program, given: Any) -> Shape:
    return tuple(as_count(program, extent, "shape") for extent in one_or_more(given))


def _filled_like(program: Program, a: Any, fill: Any, dtype: Any) -> Value:
    like, term = program.value(a), as_term(program, fill)
    dtype = like.dtype if dtype is None else as_dtype(dtype)
    return filled(program, like.shape, term, dtype)


def filled(program: Program, shape: Shape, term: Term, dtype: np.dtype, like: Sequence[Value] = ()) -> Value:
    if isinstance(term, Value) and term.ndim:
        term = broadcast(program, term, shape)
    result = program.temporary(shape, dtype, [term] if isinstance(term, Value) and not like else like)
    _fill(program, result, term)
    return result


def _fill(program: Program, target: Value, term: Term) -> None:
    write(program, "fill", target.shape, lambda point: point.read(term, target.dtype), target, lambda *at: at)


@spells(methods=["fill"])
def fill(program: Program, a: Any, value: Any) -> None:
    target, term = program.value(a), as_term(program, value)
    if isinstance(term, Value) and term.ndim:
        raise ValueError("an array can only be filled with one number")
    _fill(program, target, term)


@spells("full")
def full(program: Program, shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    extents, term = as_shape(program, shape), as_term(program, fill_value)
    return filled(program, extents, term, common_type(program, [term]) if dtype is None else as_dtype(dtype))


@spells("empty")
def empty(program: Program, shape: Any, dtype: Any = None) -> Any:
    """DaCe's has no default type."""
    if dtype is not None:
        return NotImplemented
    visitor = program.visitor
    return Replacements.get("numpy.empty")(visitor, program.sdfg, visitor.last_block, shape, dace.float64)


def _is_constant(given: Any) -> bool:
    """Whether DaCe can write it into the code."""
    if isinstance(given, list | tuple):
        return bool(given) and all(map(_is_constant, given))
    return type(given) is int or (type(given) is float and math.isfinite(given))


@spells_with_lists("array")
def array(program: Program, object: Any, dtype: Any = None, *, copy: Any = True, ndmin: Any = 0, **options: Any) -> Any:
    """DaCe's takes whole arrays and lists of constants only."""
    is_list, dtype = entries(object) is not None, None if dtype is None else as_dtype(dtype)
    if options or (is_list and _is_constant(object)):
        return NotImplemented
    value = with_rank(program, as_array(program, object, dtype), as_integer(ndmin, "`ndmin`"))
    if is_list or copy is None or not as_flag(copy, "copy"):
        return asarray(program, value, dtype)
    return astype(program, value, dtype or value.dtype)


@spells("linspace")
def linspace(
    program: Program, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *rest: Any, **options: Any
) -> Any:
    """DaCe's divides by zero for one point, and can miss the last. It is left arrays of bounds, and `retstep`."""
    if rest or options.keys() - {"dtype"} or program.is_array(start) or program.is_array(stop):
        return NotImplemented
    first, last, count = as_term(program, start), as_term(program, stop), as_count(program, num, "num")
    kept, is_closed = common_type(program, [first, last, 1.0]), as_flag(endpoint, "endpoint")
    wide, dtype = accumulator(kept), kept if options.get("dtype") is None else as_dtype(options["dtype"])

    def formula(point: Point) -> str:
        (i,), steps = point.indices, plain(sympy.Max(count - int(is_closed), 1))
        return (
            f"__first = {point.read(first, wide)}\n__last = {point.read(last, wide)}\n"
            f"__v = __last if {i} == {code(steps)} else "
            f"__first + {literal(i, wide)} * ((__last - __first) / {literal(steps, wide)})\n"
            + convert(f"dace.{wide.name}(floor(__v))" if dtype.kind in "iu" else "__v", wide, dtype)
        )

    return computed(program, "linspace", (count,), dtype, formula)


@spells("arange")
def arange(program: Program, *bounds: Any, dtype: Any = None) -> Any:
    """DaCe's has the type of its symbols."""
    if dtype is not None or len(bounds) not in (1, 2) or not any(map(dace.symbolic.issymbolic, bounds)):
        return NotImplemented
    start, stop = (as_extent(program, bound, "a bound") for bound in (0, *bounds)[-2:])
    return computed(program, "arange", (stop - start,), _INDEX, lambda at: f"{code(start)} + {at.indices[0]}")


@spells("full_like")
def full_like(program: Program, a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    return _filled_like(program, a, fill_value, dtype) if shape is None else NotImplemented


@spells("zeros_like")
def zeros_like(program: Program, a: Any, dtype: Any = None, shape: Any = None) -> Any:
    return full_like(program, a, 0, dtype, shape)


@spells("ones_like")
def ones_like(program: Program, a: Any, dtype: Any = None, shape: Any = None) -> Any:
    return full_like(program, a, 1, dtype, shape)


@spells(attribute="ndim")
def ndim(program: Program, a: Any) -> int:
    return program.stored(a).ndim


@spells(attribute="itemsize")
def itemsize(program: Program, a: Any) -> int:
    return program.stored(a).dtype.itemsize


@spells(attribute="nbytes")
def nbytes(program: Program, a: Any) -> Any:
    return math.prod(program.stored(a).shape) * itemsize(program, a)


@spells("finfo")
def finfo(program: Program, dtype: Any) -> Any:
    return np.finfo(as_dtype(dtype))


@spells("iinfo")
def iinfo(program: Program, int_type: Any) -> Any:
    return np.iinfo(as_dtype(int_type))
