"""Choices, copies and conversions, element by element."""

from __future__ import annotations

from typing import Any

import dace
import numpy as np

from ....planning.dtypes import accumulator
from ....sdfg.tasklets import literal
from ..core.formulas import Point, as_term, common_shape, common_type, computed, shapes_of
from ..core.program import Program, Value, unwrap
from ..core.spellings import FUNCTIONS, as_dtype, as_flag, spells
from .reductions import reduce

_BOOL = np.dtype(bool)


@spells("where")
def where(program: Program, condition: Any, x: Any, y: Any, /) -> Value:
    condition, x, y = terms = [as_term(program, given) for given in (condition, x, y)]
    dtype, shape = common_type(program, [x, y]), common_shape(program, shapes_of(terms))

    def formula(point: Point) -> str:
        return f"{point.read(x, dtype)} if {point.read(condition, _BOOL)} else {point.read(y, dtype)}"

    return computed(program, "where", shape, dtype, formula)


def _cast(program: Program, given: Any, dtype: Any = None) -> Value:
    term = as_term(program, given)
    dtype = common_type(program, [term]) if dtype is None else as_dtype(dtype)
    if isinstance(term, Value) and not term.arrangement.is_plain and dtype == term.dtype:
        return program.converted(term, dtype)
    return computed(program, "cast", getattr(term, "shape", ()), dtype, lambda point: point.read(term, dtype))


@spells("copy", methods=["copy"])
def copy(program: Program, a: Any, order: Any = None) -> Any:
    """DaCe copies whole arrays, but not views."""
    name = unwrap(a)
    is_whole = isinstance(name, str) and not isinstance(program.sdfg.arrays.get(name), dace.data.View | None)
    return NotImplemented if is_whole and order is None else _cast(program, a)


@spells("asarray", "asanyarray")
def asarray(program: Program, a: Any, dtype: Any = None) -> Value:
    value = program.value(a)
    return value if dtype is None or as_dtype(dtype) == value.dtype else _cast(program, value, dtype)


@spells("ascontiguousarray")
def ascontiguousarray(program: Program, a: Any, dtype: Any = None) -> Value:
    value = asarray(program, a, dtype)
    if value.ndim == 0:
        return program.flattened(value)
    return value if program.is_dense(value) else _cast(program, value)


@spells("astype", methods=["astype"])
def astype(program: Program, a: Any, dtype: Any, *, copy: Any = True) -> Value:
    return _cast(program, a, dtype) if as_flag(copy, "copy") else asarray(program, a, dtype)


@spells("isclose")
def isclose(program: Program, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Value:
    a, b, rtol, atol = terms = [as_term(program, given) for given in (a, b, rtol, atol)]
    dtype = accumulator(common_type(program, [a, b, 1.0]))
    real, nans = np.finfo(dtype).dtype, " or (__p != __p and __q != __q)" * as_flag(equal_nan, "equal_nan")

    def formula(point: Point) -> str:
        bound = f"{point.read(atol, real)} + {point.read(rtol, real)} * abs(__q)"
        return (
            f"__p = {point.read(a, dtype)}\n__q = {point.read(b, dtype)}\n"
            f"__p == __q or (abs(__p - __q) <= {bound} and abs(__q) < {literal(np.inf, real)}){nans}"
        )

    return computed(program, "isclose", common_shape(program, shapes_of(terms)), _BOOL, formula)


@spells("allclose")
def allclose(program: Program, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Value:
    return reduce(program, "all", isclose(program, a, b, rtol, atol, equal_nan))


def absolute(program: Program, x: Any, /) -> Any:
    """DaCe's `abs` keeps the type of a complex array."""
    if str(x) not in program.sdfg.arrays or (value := program.stored(str(x))).dtype.kind != "c":
        return NotImplemented
    return computed(program, "abs", value.shape, np.finfo(value.dtype).dtype, lambda at: f"abs({at.read(value)})")


FUNCTIONS["abs"] = absolute
