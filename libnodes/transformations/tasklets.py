"""Reads a tasklet's Python as a formula, with the types that it has in DaCe's C++."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable

import numpy as np

from ..ir import formulas
from ..ir.formulas import BOOL, INDEX, Apply, Constant, Formula, cast, same_type
from ..planning.dtypes import ALL_TYPES, BLAS_TYPES, HALVES, promote

_INT, _DOUBLE, _COMPLEX = map(np.dtype, ("int32", "float64", "complex128"))
_TYPES = {f"dace.{dtype.name}": dtype for dtype in ALL_TYPES} | {"dace.bool_": BOOL}
_ARITHMETIC = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply"}
_BITWISE = {ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"}
_ORDERINGS = {ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"}
_RELATIONS = {**_ORDERINGS, ast.Eq: "equal", ast.NotEq: "not_equal"}
_EXTREMES = {"max": "maximum", "min": "minimum"}
_OF_REALS = {
    **{x: x for x in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "erf", "floor", "ceil")},
    **{x + h: x + h for x in ("sin", "cos", "tan") for h in ("", "h")},
    **{f"a{x}": f"arc{x}" for x in ("sin", "cos", "tan")},
}


class UnreadableError(Exception):
    """A piece of a graph cannot be read with certainty. For example, its C++ might not compute the formula's value."""


def read(code: list[ast.stmt], output: str, dtype: np.dtype, leaf: Callable[[str], Formula]) -> Formula:
    """What the statements assign to `output`, which has this type. `leaf` gives the value of any other name."""
    match code:
        case [ast.Assign([ast.Name(name)], value)] if name == output:
            return _converted(value_of(value, leaf), dtype)
    raise UnreadableError


def value_of(tree: ast.expr, leaf: Callable[[str], Formula]) -> Formula:
    """The formula of an expression. Raises UnreadableError unless it certainly has the value of DaCe's C++."""
    value = functools.partial(value_of, leaf=leaf)
    match tree:
        case ast.Constant(number):
            return _literal(number)
        case ast.Name("inf" | "nan" as name):
            return _literal(getattr(math, name))
        case ast.Name(name):
            return leaf(name)
        case ast.UnaryOp(ast.USub(), operand):
            (x,) = _common(value(operand))
            return Constant.of(np.negative(x.value), x.dtype) if isinstance(x, Constant) else same_type("negative", x)
        case ast.UnaryOp(ast.Not(), operand):
            return formulas.negation(cast(value(operand), BOOL))
        case ast.BinOp(left, sign, right):
            return _binary(type(sign), value(left), value(right))
        case ast.BoolOp(sign, operands) if all(x.dtype == BOOL for x in map(value, operands)):
            return (formulas.conjunction if isinstance(sign, ast.And) else formulas.disjunction)(*map(value, operands))
        case ast.Compare(left, [sign], [right]) if type(sign) in _RELATIONS:
            pair = _common(value(left), value(right))
            if pair[0].dtype.kind != "c":
                return formulas.test(_RELATIONS[type(sign)], *pair)
        case ast.IfExp(condition, chosen, other):
            return _choice(cast(value(condition), BOOL), value(chosen), value(other))
        case ast.Call(function, arguments, []):
            return _call(ast.unparse(function).removeprefix("math."), [value(x) for x in arguments])
    raise UnreadableError


def _literal(number: object) -> Formula:
    if type(number) is int and abs(number) < 2**63:
        return Constant.of(number, _INT if abs(number) < 2**31 else INDEX)
    dtypes: dict[type, np.dtype] = {bool: BOOL, float: _DOUBLE, complex: _COMPLEX}
    if type(number) not in dtypes:
        raise UnreadableError
    return Constant.of(number, dtypes[type(number)])


def _binary(sign: type, left: Formula, right: Formula) -> Formula:
    if sign in _BITWISE and left.dtype == right.dtype and left.dtype.kind in "biu":
        return same_type(f"{'logical' if left.dtype == BOOL else 'bitwise'}_{_BITWISE[sign]}", left, right)
    is_real = left.dtype in BLAS_TYPES[:2]
    if sign is ast.Pow and is_real and right.dtype == left.dtype:
        return same_type("square", left) if right == Constant.of(2, left.dtype) else same_type("power", left, right)
    left, right = _common(left, right)
    if sign in _ARITHMETIC:
        return same_type(_ARITHMETIC[sign], left, right)
    if sign is ast.Div and left.dtype.kind not in "iu":
        return same_type("divide", left, right)
    raise UnreadableError


def _choice(condition: Formula, chosen: Formula, other: Formula) -> Formula:
    match other:
        case Apply("maximum" | "minimum", (first, _)) if chosen == first:
            if condition == formulas.test("not_equal", first, first):
                return other  # `maximum` and `minimum` propagate NaN by themselves.
    return formulas.where(condition, *((chosen, other) if chosen.dtype == other.dtype else _common(chosen, other)))


def _call(name: str, arguments: list[Formula]) -> Formula:
    match arguments:
        case [x] if name in _TYPES:
            return _converted(x, _TYPES[name])
        case [Constant() as x, Constant() as y] if name in ("dace.complex64", "dace.complex128"):
            return Constant.of(complex(x.value, y.value), _TYPES[name])
        case [x] if name in _OF_REALS and x.dtype in BLAS_TYPES[:2]:
            return same_type(_OF_REALS[name], x)
        case [x] if name == "abs" and x.dtype in BLAS_TYPES:
            return Apply("absolute", (x,), np.empty(0, x.dtype).real.dtype)
        case [x, y] if name in _EXTREMES and "c" not in (x.dtype.kind, y.dtype.kind):
            return same_type(_EXTREMES[name], *_common(x, y))
    raise UnreadableError


def _converted(value: Formula, dtype: np.dtype) -> Formula:
    if value.dtype.kind == "c" and dtype.kind != "c":
        raise UnreadableError
    return cast(value, dtype)


def _common(*values: Formula) -> list[Formula]:
    """C++'s usual arithmetic conversions, except those that lose a sign or that DaCe defines for half types."""
    dtypes = {_INT if x.dtype.kind in "biu" and x.dtype.itemsize < _INT.itemsize else x.dtype for x in values}
    if len(dtypes) > 1 and (dtypes & set(HALVES) or {dtype.kind for dtype in dtypes} == {"i", "u"}):
        raise UnreadableError
    dtype = promote([dtype for dtype in dtypes if dtype.kind in "fc"] or dtypes)
    return [cast(value, dtype) for value in values]
