"""Writes NumPy's numbers and conversions as Python tasklet code that compiles both on the host and on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy
from dace.symbolic import symstr

from ..planning.dtypes import HALVES, accumulator
from . import cpp

_BOOL, _FLOAT32, _FLOAT64, _INT64 = map(np.dtype, ("bool", "float32", "float64", "int64"))


def convert(value: str, source: np.dtype, target: np.dtype) -> str:
    """Tasklet code that converts the expression `value` from one type to another."""
    if source == target:
        return value
    if source.kind == "c" and target.kind not in "cb":
        return convert(f"{value}.real()", np.finfo(source).dtype, target)
    if (source in HALVES or target in HALVES) and _FLOAT32 not in (source, target):
        return convert(convert(value, source, _FLOAT32), _FLOAT32, target)
    if target.kind == "b":
        return f"({value} != dace.{source.name}(0))"
    if target.kind == "c" and source.kind != "c":
        value = convert(value, source, np.finfo(target).dtype)
    return f"dace.{target.name}({value})"


def typed_number(number: Any, dtype: np.dtype) -> str:
    """Tasklet code for a number or a symbolic expression, converted to a type."""
    if isinstance(number, sympy.Basic) and not isinstance(number, sympy.Expr):
        return convert(f"({symstr(number)})", _BOOL, dtype)
    if isinstance(number, sympy.Expr) and number.is_integer:
        return convert(f"dace.int64({symstr(cpp.printable(number))})", _INT64, dtype)
    if isinstance(number, sympy.Expr):
        return convert(cpp.coefficient(number, "dace.float64({})".format, symstr), _FLOAT64, dtype)
    wide = accumulator(dtype)
    with np.errstate(all="ignore"):
        value = np.asarray(number).astype(dtype).astype(wide).item()
    if dtype.kind == "b":
        return str(value)
    if dtype.kind in "iu":  # No literal of C++ holds the least int64, or the larger uint64s.
        value = (value + 2**63) % 2**64 - 2**63
        return f"dace.{dtype.name}({f'{value + 1} - 1' if value == -(2**63) else value})"
    parts = (value.real, value.imag) if dtype.kind == "c" else (value,)
    return convert(f"dace.{wide.name}({', '.join(map(_real, parts))})", wide, dtype)


def _real(value: float) -> str:
    return repr(value) if np.isfinite(value) else f"dace.float64({value})"
