"""Python's operators and number conversions, for arrays and scalars."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder
from ..ir.formulas import INDEX, Apply, Constant, Formula, cast, same_type
from ..planning.dtypes import ALL_TYPES
from . import python_numbers, ufuncs
from .broadcasting import copied
from .conversion import as_array, as_operand
from .numbers import COMPLEX, REAL, checked_cast, extent_of, formula_of, truth_of
from .table import call, compiles
from .values import Array, Scalar, Value, is_python_number, is_scalar, known, number, scalar

ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMPARISONS = dict(zip(("lt", "le", "gt", "ge", "eq", "ne"), ufuncs.COMPARISONS))
_OF_COMPLEX = ("add", "sub", "mul", "truediv", "pow", "eq", "ne")
_UNARY: dict[str, np.ufunc] = {"neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute}


def _binary(function: Any, ufunc: np.ufunc, builder: Builder, a: Any, b: Any, /) -> Any:
    if any(x is None or isinstance(x, str) for x in (a, b)):
        return _with_no_number(builder, function, a, b)
    a, b = as_operand(builder, a), as_operand(builder, b)
    if not isinstance(a, Value) and not isinstance(b, Value):
        with np.errstate(all="ignore"):
            return function(a, b)
    is_taken_by_python = ufuncs.type_of(a) is complex and function.__name__ in _OF_COMPLEX
    if is_taken_by_python and is_scalar(b) and ufuncs.type_of(b) == REAL:  # A float64 is a Python float too.
        b = scalar(builder, formula_of(b), is_weak=True)
    if is_python_number(a) and is_python_number(b):
        return python_numbers.binary(builder, ufunc.__name__, a, b)
    if ufunc is np.power and (shortcut := _shortcut_of_power(a, b)):
        return ufuncs.apply(builder, shortcut, a)
    return ufuncs.apply(builder, ufunc, a, b, _by_scalars=not (isinstance(a, Array) or isinstance(b, Array)))


def _in_place(function: Any, ufunc: np.ufunc, builder: Builder, a: Any, b: Any, /) -> Any:
    if not isinstance(a, Array):
        return _binary(function, ufunc, builder, a, b)
    if ufunc is np.power and (shortcut := _shortcut_of_power(a, b)):
        return ufuncs.apply(builder, shortcut, a, out=a)
    return ufuncs.apply(builder, ufunc, a, b, out=a)


def _shortcut_of_power(base: Any, exponent: Any) -> np.ufunc | None:
    """The ufunc that NumPy substitutes for an array's `**` with this exponent, if any."""
    if not isinstance(base, Array) or type(exponent) not in (int, float):
        return None
    if base.dtype.kind in "biu":
        return np.square if type(exponent) is int and exponent == 2 else None
    return {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}.get(exponent)


def _with_no_number(builder: Builder, function: Any, a: Any, b: Any) -> Any:
    """An operator between a run-time value and None or a string. Only `==` and `!=` do not raise."""
    value = a if isinstance(a, Value) else b
    if function not in (operator.eq, operator.ne):
        raise TypeError(f"unsupported operand types for {function.__name__}: a number, and None or a string")
    answer = function is operator.ne
    if not isinstance(value, Array):
        return answer
    result = copied(value, formulas.BOOL)
    result.store(Constant.of(answer, formulas.BOOL))
    return result


def _unary(function: Any, ufunc: np.ufunc, builder: Builder, x: Any, /) -> Any:
    x = as_operand(builder, x)
    if not isinstance(x, Value):
        return function(x)
    if isinstance(x, Scalar) and x.is_weak:
        return python_numbers.unary(builder, ufunc.__name__, x)
    return ufuncs.apply(builder, ufunc, x)


for _name, _ufunc in ARITHMETIC.items():
    _function = getattr(operator, f"__{_name}__")
    compiles(_function)(functools.partial(_binary, _function, _ufunc))
    compiles(getattr(operator, f"__i{_name}__"))(functools.partial(_in_place, _function, _ufunc))
for _name, _comparison in COMPARISONS.items():
    compiles(getattr(operator, _name))(functools.partial(_binary, getattr(operator, _name), getattr(np, _comparison)))
for _name, _ufunc in _UNARY.items():
    compiles(getattr(operator, _name))(functools.partial(_unary, getattr(operator, _name), _ufunc))
compiles(abs, constant_folds=True)(functools.partial(_unary, abs, np.absolute))


@compiles(divmod, constant_folds=True)
def quotient_and_remainder(builder: Builder, a: Any, b: Any, /) -> Any:
    return (a // b, a % b) if is_python_number(a) and is_python_number(b) else ufuncs.apply(builder, np.divmod, a, b)


def condition(builder: Builder, value: Array | Scalar) -> Formula:
    """The condition that `if value` tests."""
    if isinstance(value, Scalar):
        return truth_of(builder, value.formula)
    message = "The truth value of an array with {} elements is ambiguous. Use a.any() or a.all()"
    builder.check(builder.equal(value.size, 1), ValueError, message, value.size)
    return cast(only_element(value).formula, formulas.BOOL)


def only_element(array: Array) -> Scalar:
    view = array.view
    while view.ndim:
        view = view.at(0, 0)
    return Scalar(array.builder, array.builder.variable(array.through(view).element))


def as_number(value: Any) -> Scalar:
    """The value as the scalar operand of `float`, `int` or a function of `math`."""
    if isinstance(value, Array):
        if value.ndim:
            float(np.zeros((1,) * value.ndim))  # Newer releases of NumPy raise.
            message = "only length-1 arrays can be converted to Python scalars"
            value.builder.check(value.builder.equal(value.size, 1), TypeError, message)
        return only_element(value)
    if not isinstance(value, Scalar):
        raise TypeError(f"must be a number, not {type(value).__name__}")
    return value


@compiles(int, constant_folds=True)
def to_int(builder: Builder, x: Any, /) -> Any:
    value = as_number(x)
    return number(builder, builder.symbol(checked_cast(builder, value, INDEX), *_range_of(value.dtype)))


def _range_of(dtype: np.dtype) -> tuple[int, ...]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else ()


@compiles(float, constant_folds=True)
def to_float(builder: Builder, x: Any, /) -> Any:
    return scalar(builder, checked_cast(builder, as_number(x), REAL), is_weak=True)


@compiles(complex, constant_folds=True)
def to_complex(builder: Builder, real: Any = 0, imag: Any = None) -> Any:
    parts = [formula_of(as_number(x) if isinstance(x, Value) else x) for x in (real, imag) if x is not None]
    if len(parts) == 1:
        return scalar(builder, cast(parts[0], COMPLEX), is_weak=True)
    if any(part.dtype.kind == "c" for part in parts):
        raise NotImplementedError("with two arguments, both must be real")
    return scalar(builder, Apply("complex", tuple(cast(part, REAL) for part in parts), COMPLEX), is_weak=True)


@compiles(operator.index, constant_folds=True)
def to_index(builder: Builder, x: Any, /) -> Any:
    extent = extent_of(builder, x)
    return to_int(builder, x) if x.dtype == np.uint64 else number(builder, extent)  # An extent clips a uint64.


@compiles(methods=["item"])
def item(builder: Builder, a: Any, *index: Any) -> Any:
    if index:
        (entry,) = index if len(index) == 1 else (index,)
        a = a[entry] if isinstance(entry, tuple) else call(builder, np.ravel, a)[entry]
    elif isinstance(a, Array):
        message = "can only convert an array of size 1 to a Python scalar"
        builder.check(builder.equal(a.size, 1), ValueError, message)
        a = only_element(a)
    if a.dtype.kind in "iu":
        return to_int(builder, a)
    return scalar(builder, cast(a.formula, {"b": a.dtype, "c": COMPLEX}.get(a.dtype.kind, REAL)), is_weak=True)


@compiles(round, constant_folds=True)
def rounded(builder: Builder, number: Any, ndigits: Any = None) -> Any:
    if not isinstance(number, Scalar) or number.dtype.kind == "c" or number.type is np.bool_:
        known(ndigits, "`ndigits`")
        raise TypeError("this type doesn't define __round__ method")
    if number.dtype.kind in "biu" and (ndigits is None or known(ndigits, "`ndigits`") >= 0):
        return to_int(builder, number) if number.is_weak or ndigits is None else number
    if ndigits is None:
        return to_int(builder, Scalar(builder, same_type("rint", number.formula)))
    if number.is_weak:
        raise NotImplementedError("Python rounds to digits in decimal; use np.round")
    return call(builder, np.round, number, ndigits)


def _construct(dtype: np.dtype, builder: Builder, x: Any = 0, /) -> Any:
    """A call of a scalar type, such as `np.float32(x)`."""
    if isinstance(x, Scalar):
        return scalar(builder, checked_cast(builder, x, dtype) if x.is_weak else cast(x.formula, dtype))
    array = as_array(builder, x, dtype)
    return array if array.ndim else scalar(builder, array.element)


for _dtype in ALL_TYPES:
    compiles(_dtype.type, constant_folds=True)(functools.partial(_construct, _dtype))
