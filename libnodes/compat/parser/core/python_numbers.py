"""NumPy lets a Python number take the type of the array that it meets; to DaCe it is a float64 or an int64."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import dace
import numpy as np
import sympy
from dace.frontend.python.common import StringLiteral

from ....sdfg import cpp
from ... import hooks

#: While it is on, marked scalars and symbols count as Python numbers.
as_in_numpy = hooks.Switch()
is_on = as_in_numpy.is_on
_EXAMPLES = {"i": 1, "f": 1.0, "c": 1j}
_REAL_NUMBERS = (int, float, np.bool_, np.integer, np.floating)
_COMPARISONS = ("Lt", "LtE", "Gt", "GtE", "Eq", "NotEq")


def marked(scalar: dace.data.Scalar) -> dace.data.Scalar:
    scalar._libnodes_is_python = True
    return scalar


def example(operand: Any) -> Any:
    """A Python number of the operand's kind, if it stands for one."""
    if getattr(operand, "_libnodes_is_python", False):
        return _EXAMPLES.get(np.dtype(operand.dtype.as_numpy_dtype()).kind)
    if isinstance(operand, sympy.Expr):
        return 1 if operand.is_integer else 1.0
    return operand if type(operand) in (int, float, complex) else None


@hooks.hook("result type", when=is_on)
def _result_type(result_type: Callable[..., Any], operands: Sequence[Any], operator: str | None = None) -> Any:
    examples = [example(operand) for operand in operands]
    if None not in examples:
        return result_type(operands, operator)
    if operator in _COMPARISONS and _needs_65_bits(operands):
        return dace.bool_, ["__int128_t"] * 2
    operands = [x if number is None else number for x, number in zip(operands, examples)]
    return _arithmetic(operands, operator) or _comparison(operands, operator) or result_type(operands, operator)


def _needs_65_bits(operands: Sequence[Any]) -> bool:
    """NumPy compares uint64 with signed integers exactly; C++ would make them unsigned."""

    def dtype(x: Any) -> np.dtype:
        is_data = isinstance(x, dace.data.Data)
        return np.dtype(x.dtype.as_numpy_dtype()) if is_data else np.asarray(example(x) or x).dtype

    unsure = [dtype(x) for x in operands if not (type(x) is int and x >= 0)]
    has_array = any(isinstance(x, dace.data.Array) for x in operands)
    return has_array and np.dtype(np.uint64) in unsure and any(x.kind == "i" for x in unsure)


def _comparison(operands: Sequence[Any], operator: str | None) -> Any:
    """DaCe leaves the promotion to C++, in which a float32 0.1 is more than 0.1, and no unsigned int exceeds -1."""
    if operator not in _COMPARISONS or not any(isinstance(x, dace.data.Array) for x in operands):
        return None
    types = [x.dtype.as_numpy_dtype() if isinstance(x, dace.data.Data) else getattr(x, "dtype", x) for x in operands]
    if not all(isinstance(x, int | float) or (isinstance(x, np.dtype) and x.kind in "iuf") for x in types):
        return None
    dtype = np.result_type(*types)
    if dtype == np.uint32 and int in map(type, types):
        dtype = np.dtype(np.int64)
    elif dtype.kind != "f" and int in map(type, types):
        return None  # The number may be too large for the array's type.
    return dace.bool_, [None if isinstance(x, np.dtype) and x == dtype else f"dace.{dtype.name}" for x in types]


def _arithmetic(operands: Sequence[Any], operator: str | None) -> Any:
    """DaCe makes `mask * x` unsigned, `-x` signed, `i ** 2` a float and `x // 2` a double. Gives the type and casts."""
    if operator == "USub" and isinstance(x := operands[0], dace.data.Data) and x.dtype.as_numpy_dtype().kind == "u":
        return x.dtype, None
    if operator not in ("Mult", "Pow", "FloorDiv") or len(operands) != 2:
        return None
    types = [x.dtype.as_numpy_dtype() if isinstance(x, dace.data.Data) else x for x in operands]
    if not all(isinstance(x, _REAL_NUMBERS) or (isinstance(x, np.dtype) and x.kind in "biuf") for x in types):
        return None
    dtype = np.result_type(*types)
    dtype = np.dtype(np.int8) if dtype.kind == "b" and operator != "Mult" else dtype
    is_cast = [not (isinstance(x, np.dtype) and x == dtype) for x in types]
    return cpp.typeclass(dtype), [f"dace.{dtype.name}" if cast else None for cast in is_cast]


@hooks.hook("operator", when=is_on)
def _among_python_numbers(lookup: Callable[..., Any], left: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    operator = lookup(left, name, *args, **kwargs)

    def apply(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, *operands: Any) -> Any:
        found = [sdfg.arrays.get(x, x) if isinstance(x, str) else x for x in operands if x is not None]
        if name == "Pow" and all(type(x) is int for x in found):  # DaCe's is a float.
            return found[0] ** found[1]
        result = operator(visitor, sdfg, state, *operands)
        if any(example(x) is None for x in found):
            return result
        if isinstance(result, str) and result in sdfg.arrays:
            marked(sdfg.arrays[result])
        return result.item() if isinstance(result, np.number) else result

    return operator and apply


@hooks.hook("function", when=is_on)
def _giving_python_numbers(lookup: Callable[..., Any], name: str) -> Any:
    function = lookup(name)

    def call(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, *args: Any, **kwargs: Any) -> Any:
        module, _, last = name.rpartition(".")
        if all(type(x) in (int, float, StringLiteral) for x in args):
            known = (x.value if isinstance(x, StringLiteral) else x for x in args)
            return getattr(math if module else builtins, last)(*known, **kwargs)
        result = function(visitor, sdfg, state, *args, **kwargs)
        scalar = result[0] if isinstance(result, list) else result
        if isinstance(scalar, str) and isinstance(sdfg.arrays.get(scalar), dace.data.Scalar):
            marked(sdfg.arrays[scalar])
        return result

    return call if function and (name.startswith("math.") or name in ("float", "int", "complex")) else function
