"""Checks the types in a formula. Its operations never promote, so NumPy must have a loop for exactly those types."""

from __future__ import annotations

import functools

import numpy as np

from ..ir.formulas import BOOL, INDEX, OTHERS, UFUNCS, Apply, Constant, Formula, Integer, Load, Position
from ..planning.dtypes import ALL_TYPES, BFLOAT16, BLAS_TYPES, REAL_FLOATS
from ..sdfg.printing import parts_of

_HALF = np.dtype(np.float16)


def check_types(formula: Formula) -> None:
    for part in parts_of(formula):
        if not isinstance(part, Apply | Constant | Load | Position | Integer):
            raise TypeError(f"a formula cannot hold {part!r}")
        if part.dtype not in ALL_TYPES:
            raise TypeError(f"a formula cannot compute in {part.dtype}")
        if isinstance(part, Apply):
            _check(part.operation, tuple(argument.dtype for argument in part.arguments), part.dtype)


def _check(operation: str, arguments: tuple[np.dtype, ...], result: np.dtype) -> None:
    if operation not in UFUNCS and operation not in OTHERS:
        raise ValueError(f"a formula has no operation {operation!r}")
    given = f"({', '.join(map(str, arguments))})"
    if not (results := result_types(operation, arguments)):
        raise TypeError(f"{operation} does not take {given}; a formula converts only by a cast")
    if result not in results:
        raise TypeError(f"{operation} of {given} gives {' or '.join(map(str, results))}, not {result}")


@functools.cache
def result_types(operation: str, arguments: tuple[np.dtype, ...]) -> tuple[np.dtype, ...]:
    """The types that an operation can give for these arguments. Only the casts have more than one."""
    if operation in UFUNCS:
        return _of_ufunc(getattr(np, operation), arguments)
    match operation, arguments:
        case "cast", [_]:
            return ALL_TYPES
        case "bitcast", [given]:
            return tuple(dtype for dtype in ALL_TYPES if dtype.itemsize == given.itemsize)
        case "where", [condition, chosen, other] if condition == BOOL and chosen == other:
            return (chosen,)
        case "real" | "imag", [given] if given.kind == "c":
            return (np.finfo(given).dtype,)
        case "complex", [real, imaginary] if real == imaginary and real in BLAS_TYPES[:2]:
            return (np.result_type(real, np.complex64),)
        case "mantissa" | "exponent", [given] if given in REAL_FLOATS:
            return (given if operation == "mantissa" else np.dtype(np.int32),)
        case "erf" | "erfc" | "gamma" | "lgamma", [given] if given in BLAS_TYPES[:2]:
            return (given,)
        case "ratio", [dividend, divisor] if dividend == divisor == INDEX:
            return (np.dtype(np.float64),)
    return (BOOL,) if operation.endswith("_overflows") and arguments == (INDEX, INDEX) else ()


def _of_ufunc(ufunc: np.ufunc, arguments: tuple[np.dtype, ...]) -> tuple[np.dtype, ...]:
    if len(arguments) != ufunc.nin or arguments[1:] not in ((), (INDEX if ufunc is np.ldexp else arguments[0],)):
        return ()
    known = tuple(_HALF if dtype == BFLOAT16 else dtype for dtype in arguments)
    try:
        *taken, result = ufunc.resolve_dtypes((*known, None))
    except TypeError:
        return ()
    return (arguments[0] if result == _HALF else result,) if tuple(taken) == known else ()
