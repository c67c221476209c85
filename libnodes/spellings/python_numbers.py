"""Arithmetic on Python numbers, of which at least one varies at run time. It raises where Python does."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import sympy

from ..ir import formulas
from ..ir.builder import Builder, as_extent
from ..ir.formulas import BOOL, INDEX, TRUE, Apply, Constant, Formula, cast, integer, negation, same_type, test
from ..ir.integers import LEAST, MOST, expanded
from ..planning.extents import Extent, is_fixed
from .numbers import COMPLEX, REAL, TOO_LARGE, formula_of
from .ufuncs import COMPARISONS
from .values import Scalar, scalar

_MOST_TERMS = 12  # An integer whose polynomial has more terms than this gets a symbol.
_EXACT = 2**53  # A float64 represents every integer up to this exactly.
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
_OF_INTEGERS = (*_BITWISE, "left_shift", "right_shift")
_SHORT = dict(zip(COMPARISONS, ("lt", "le", "gt", "ge", "eq", "ne")))
_POLYNOMIAL: dict[str, Callable[..., Extent]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
}


def binary(builder: Builder, name: str, a: Any, b: Any) -> Any:
    """Apply the Python operator that corresponds to the ufunc of this name."""
    kinds = {x.dtype.kind if isinstance(x, Scalar) else formula_of(type(x)()).dtype.kind for x in (a, b)}
    if "c" in kinds:
        result = _of_complex(builder, name, *(_as(x, COMPLEX) for x in (a, b)))
    elif kinds == {"f", "i"} and name in COMPARISONS and all(map(_fits, (a, b))):
        result = _compare_exactly(builder, name, formula_of(a), formula_of(b))
    elif "f" in kinds:
        result = _of_reals(builder, name, *(_as(x, REAL) for x in (a, b)))
    elif name == "divide":
        result = _ratio(builder, a, b)
    elif kinds == {"b"} and name in _BITWISE:
        connect = {"bitwise_and": formulas.conjunction, "bitwise_or": formulas.disjunction}.get(name)
        result = connect(formula_of(a), formula_of(b)) if connect else test("not_equal", formula_of(a), formula_of(b))
    elif name in COMPARISONS and not all(map(_fits, (a, b))):
        return bool(getattr(operator, _SHORT[name])(*(0 if isinstance(x, Scalar) else x for x in (a, b))))
    else:
        result = _of_integers(builder, name, *(_whole(builder, x) for x in (a, b)))
    return scalar(builder, result, is_weak=True)


def unary(builder: Builder, name: str, x: Scalar) -> Any:
    if x.dtype.kind in "fc":
        if name == "invert":
            raise TypeError(f"bad operand type for unary ~: '{x.type.__name__}'")
        if name == "positive":
            return x
        return scalar(builder, Apply(name, (x.formula,), REAL if name == "absolute" else x.dtype), is_weak=True)
    value = _whole(builder, x)
    if name in ("invert", "positive"):
        return scalar(builder, integer(expanded(-1 - value) if name == "invert" else value), is_weak=True)
    if name == "absolute" and builder.facts.proves(value):
        return scalar(builder, integer(value), is_weak=True)
    negative = as_extent(_of_integers(builder, "subtract", 0, value))
    if name == "absolute":
        negative = builder.symbol(same_type("maximum", integer(value), integer(negative)), 0)
    return scalar(builder, integer(negative), is_weak=True)


def _fits(value: Any) -> bool:
    return not isinstance(value, int) or LEAST <= value <= MOST


def _compare_exactly(builder: Builder, name: str, a: Formula, b: Formula) -> Formula:
    """Compare an integer with a float exactly. If the integer rounds to that float, compare them as integers."""
    whole, real = (a, b) if a.dtype == INDEX else (b, a)
    rounded = cast(a, REAL), cast(b, REAL)
    is_small = isinstance(real, Constant) and abs(real.value) < _EXACT
    if is_small or max(map(abs, builder.facts.interval(as_extent(whole)))) <= _EXACT:
        return test(name, *rounded)
    is_inside = test("less", same_type("absolute", real), Constant.of(2.0**63, REAL))
    as_integer = cast(formulas.where(is_inside, real, Constant.of(LEAST, REAL)), INDEX)
    exact = test(name, *(x if x is whole else as_integer for x in (a, b)))
    beyond = Constant.of(getattr(operator, _SHORT[name])(*(int(x is real) for x in (a, b))), BOOL)
    tie = formulas.where(_is("equal", real, 2.0**63), beyond, exact)
    return formulas.where(test("equal", *rounded), tie, test(name, *rounded))


def _ratio(builder: Builder, a: Any, b: Any) -> Formula:
    """Python rounds the exact quotient of two integers. Dividing them as floats agrees if both convert exactly."""
    rounded = _of_reals(builder, "divide", _as(a, REAL), _as(b, REAL))
    is_exact = formulas.conjunction(_fits_a_float(builder, a), _fits_a_float(builder, b))
    if is_exact == TRUE or (isinstance(b, int) and b.bit_count() == 1):
        return rounded
    if _fits(a) and _fits(b):
        return Apply("ratio", tuple(integer(_whole(builder, x)) for x in (a, b)), REAL)
    advice = "an integer beyond 64 bits cannot be divided exactly here; convert it with float()"
    builder.check(is_exact, NotImplementedError, advice)
    return rounded


def _fits_a_float(builder: Builder, value: Any) -> Formula:
    if not isinstance(value, Scalar):
        return Constant.of(float(value) == value, BOOL)
    whole = _whole(builder, value)
    return formulas.conjunction(builder.at_least(whole, -_EXACT), builder.at_least(_EXACT, whole))


def _as(value: Any, dtype: Any) -> Formula:
    return cast(value.formula, dtype) if isinstance(value, Scalar) else Constant.of(dtype.type(value), dtype)


def _whole(builder: Builder, value: Any) -> Extent:
    """A Python int or bool as an extent."""
    formula = formula_of(value)
    return builder.symbol(cast(formula, INDEX), *((0, 1) if formula.dtype == BOOL else ()))


def _of_integers(builder: Builder, name: str, a: Extent, b: Extent) -> Formula:
    """An operator on two integers. The result keeps the bounds that are known, so that later checks are proved."""
    facts, arguments = builder.facts, (integer(a), integer(b))
    if name in COMPARISONS:
        return builder.compare(name, a, b)
    if name in _POLYNOMIAL:
        return integer(_polynomial(builder, name, a, b))
    if name in ("floor_divide", "remainder"):
        builder.check(builder.compare("not_equal", b, 0), ZeroDivisionError, "integer division or modulo by zero")
        return integer((_quotient if name == "floor_divide" else _remainder)(builder, a, b))
    if name == "power":
        return integer(_power(builder, a, b))
    if name in ("left_shift", "right_shift"):
        builder.check(builder.at_least(b, 0), ValueError, "negative shift count")
    result = same_type(name, *arguments)
    if name == "left_shift":
        if is_fixed(b) and b < 63:
            return integer(_polynomial(builder, "multiply", a, 2**b))
        is_kept = test("equal", same_type("right_shift", result, integer(b)), integer(a))
        builder.check(is_kept, OverflowError, TOO_LARGE)
        return integer(builder.symbol(result, 0 if facts.proves(a) else LEAST))
    (low, high), (other_low, other_high) = facts.interval(a), facts.interval(b)
    if name == "right_shift":
        return integer(builder.symbol(result, min(low, 0), max(high, 0)))
    if name == "bitwise_and" and max(low, other_low) >= 0:
        return integer(builder.symbol(result, 0, min(y for x, y in ((low, high), (other_low, other_high)) if x >= 0)))
    bounds = (0, 2 ** max(high, other_high).bit_length() - 1) if min(low, other_low) >= 0 else ()
    return integer(builder.symbol(result, *bounds))


def _polynomial(builder: Builder, name: str, a: Extent, b: Extent) -> Extent:
    """A sum, difference or product. It stays an expression if it is short and fits 64 bits, or else gets a symbol."""
    facts, value = builder.facts, expanded(_POLYNOMIAL[name](a, b))
    low, high = facts.interval(value)
    is_linear = name != "multiply" or is_fixed(a) or is_fixed(b)
    fits = (low >= LEAST and high <= MOST) or (is_linear and facts.proves(value - LEAST) and facts.proves(MOST - value))
    if fits and len(sympy.Add.make_args(value)) <= _MOST_TERMS:
        return value
    arguments = integer(a), integer(b)
    builder.check(TRUE if fits else negation(test(f"{name}_overflows", *arguments)), OverflowError, TOO_LARGE)
    symbol = builder.symbol(same_type(name, *arguments), low, high)
    if is_linear:
        facts.assume(symbol - value)
        facts.assume(value - symbol)
    return symbol


def _quotient(builder: Builder, a: Extent, b: Extent) -> Extent:
    facts = builder.facts
    if is_fixed(b) and b > 0 and facts.proves(a):
        return facts.quotient(a, b)
    overflows = formulas.conjunction(builder.equal(a, LEAST), builder.equal(b, -1))
    builder.check(negation(overflows), OverflowError, TOO_LARGE)
    reach = max(map(abs, facts.interval(a)))
    low = 0 if facts.proves(a) and facts.proves(b) else -reach
    return builder.symbol(same_type("floor_divide", integer(a), integer(b)), low, reach)


def _remainder(builder: Builder, a: Extent, b: Extent) -> Extent:
    facts = builder.facts
    if facts.proves(a) and facts.proves(b - 1 - a):
        return a
    low, high = facts.interval(b)
    is_positive = facts.proves(b)
    bounds = 0 if is_positive else min(low + 1, 0), max(high - 1, 0)
    symbol = builder.symbol(same_type("remainder", integer(a), integer(b)), *bounds)
    if is_positive:
        facts.assume(b - 1 - symbol)
    return symbol


def _power(builder: Builder, a: Extent, b: Extent) -> Extent:
    """An integer power. The exponent is not negative, because the interpreter computes that case with floats."""
    if is_fixed(b) and b <= 3:
        result: Extent = 1
        for _ in range(b):
            result = _polynomial(builder, "multiply", result, a)
        return result
    (low, high), most = builder.facts.interval(a), builder.facts.interval(b)[1]
    reach = max(-low, high, 1) ** min(most, 64)
    if reach > MOST:
        builder.check(negation(test("power_overflows", integer(a), integer(b))), OverflowError, TOO_LARGE)
    return builder.symbol(same_type("power", integer(a), integer(b)), min(low, 1) if low >= 0 else -reach, reach)


def _is(name: str, x: Formula, number: float) -> Formula:
    """A comparison with a number, decided at compile time if possible."""
    if isinstance(x, Constant):
        return Constant.of(getattr(operator, _SHORT[name])(x.value, number), BOOL)
    return test(name, x, Constant.of(number, x.dtype))


def _is_finite(x: Formula) -> Formula:
    return Constant.of(math.isfinite(x.value), BOOL) if isinstance(x, Constant) else test("isfinite", x)


def _of_reals(builder: Builder, name: str, a: Formula, b: Formula) -> Formula:
    if name in _OF_INTEGERS:
        raise TypeError(f"unsupported operand type for {name}: 'float'")
    if name in COMPARISONS:
        return test(name, a, b)
    if name in ("divide", "floor_divide", "remainder"):
        whole = as_extent(b.arguments[0]) if isinstance(b, Apply) and b.operation == "cast" else None
        is_nonzero = _is("not_equal", b, 0) if whole is None else builder.compare("not_equal", whole, 0)
        builder.check(is_nonzero, ZeroDivisionError, "division by zero")
    if name != "power":
        return same_type(name, a, b)
    is_finite = formulas.conjunction(_is_finite(a), _is_finite(b))
    is_pole = formulas.conjunction(_is("equal", a, 0), _is("less", b, 0), is_finite)
    builder.check(negation(is_pole), ZeroDivisionError, "0.0 cannot be raised to a negative power")
    is_whole: Formula = test("equal", b, same_type("floor", b))
    if isinstance(b, Constant):
        is_whole = Constant.of(float(b.value).is_integer(), BOOL)
    is_complex = formulas.conjunction(_is("less", a, 0), negation(is_whole), is_finite)
    advice = "a negative Python float to a fractional power is complex; write complex(x) ** y"
    builder.check(negation(is_complex), NotImplementedError, advice)
    result = builder.variable(same_type("power", a, b))
    overflows = formulas.conjunction(test("isinf", result), test("isfinite", a), test("isfinite", b))
    builder.check(negation(overflows), OverflowError, "Numerical result out of range")
    return result


def _of_complex(builder: Builder, name: str, a: Formula, b: Formula) -> Formula:
    if name in ("equal", "not_equal"):
        return test(name, a, b)
    if name not in ("add", "subtract", "multiply", "divide", "power"):
        raise TypeError(f"unsupported operand type for {name}: 'complex'")
    if name == "divide":
        builder.check(_is("not_equal", b, 0), ZeroDivisionError, "complex division by zero")
    if name != "power":
        return same_type(name, a, b)
    real, imaginary = (Apply(part, (b,), REAL) for part in ("real", "imag"))
    is_undefined = formulas.disjunction(_is("less", real, 0), _is("not_equal", imaginary, 0))
    is_pole = formulas.conjunction(_is("equal", a, 0), is_undefined)
    builder.check(negation(is_pole), ZeroDivisionError, "0.0 to a negative or complex power")
    result = builder.variable(same_type("power", a, b))
    builder.check(negation(test("isinf", result)), OverflowError, "complex exponentiation")
    return result
