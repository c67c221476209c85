"""New arrays, where DaCe departs from NumPy, and the facts about an array that programs make them from."""

from __future__ import annotations

import math
from typing import Any

import dace
import numpy as np

from ..planning.contraction import Shape
from ..planning.extents import at_least
from .formulas import Term, as_extent, as_term, broadcast, code, common_type, computed
from .program import Program, Value
from .spellings import as_dtype, spells

_INDEX = np.dtype(np.int64)


def _filled_like(program: Program, a: Any, fill: Any, dtype: Any) -> Value:
    like, term = program.value(a), as_term(program, fill)
    dtype = like.dtype if dtype is None else as_dtype(dtype)
    return _filled(program, like.shape, term, dtype)


def _filled(program: Program, shape: Shape, term: Term, dtype: np.dtype) -> Value:
    if isinstance(term, Value) and term.ndim:
        term = broadcast(program, term, shape)
    return computed(program, "fill", shape, dtype, lambda point: point.read(term, dtype))


@spells("full")
def full(program: Program, shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    extents = tuple(as_extent(program, n, "shape") for n in (shape if isinstance(shape, list | tuple) else [shape]))
    if any(at_least(extent, 0) is False for extent in extents):
        raise ValueError("negative dimensions are not allowed")
    term = as_term(program, fill_value)
    return _filled(program, extents, term, common_type(program, [term]) if dtype is None else as_dtype(dtype))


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
