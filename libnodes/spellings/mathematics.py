"""The `math` module, for numbers that vary at run time. It returns Python numbers, and raises as Python does."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.formulas import INDEX
from .conversion import as_array, as_arrays
from .numbers import REAL, TOO_LARGE, extent_of
from .operators import as_number, to_int
from .pointwise import Element, as_element, constant, either, operation
from .table import compiles
from .values import Array, Scalar, Value, number, scalar

_DOMAIN = "math domain error"


def _compiles(function: Any) -> Callable[[Any], Any]:
    """Register a spelling. The real function is first called on samples, so that Python checks the argument types."""

    def register(spelling: Any) -> Any:
        @functools.wraps(spelling)
        def checked(builder: Builder, *args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(ValueError, ArithmeticError), warnings.catch_warnings(action="ignore"):
                function(*map(_sample, args), **{name: _sample(x) for name, x in kwargs.items()})
            return spelling(builder, *args, **kwargs)

        compiles(function, constant_folds=True)(checked)
        return spelling

    return register


def _sample(value: Any) -> Any:
    if isinstance(value, Array):
        return np.ones((1,) * value.ndim, value.dtype)
    return value.type(1) if isinstance(value, Scalar) else value


def _real(value: Any) -> Element:
    return as_element(as_number(value) if isinstance(value, Value) else float(value)).astype(REAL)


def _weak(builder: Builder, value: Any) -> Any:
    return scalar(builder, value.formula, is_weak=True)


def _require(builder: Builder, condition: Any, error: type[Exception] = ValueError, message: str = _DOMAIN) -> None:
    builder.check(condition.formula, error, message)


def _checked(builder: Builder, result: Any, arguments: list[Element], is_pole: Any) -> Any:
    """Return the result, with the checks of `math`.

    A NaN from arguments without NaN is a domain error. An infinity from finite arguments is a domain error at a pole,
    and otherwise an overflow.
    """
    result = Element(builder.variable(result.formula))
    has_nan = functools.reduce(np.bitwise_or, map(np.isnan, arguments))
    is_bounded = ~(np.isinf(result) & functools.reduce(np.bitwise_and, map(np.isfinite, arguments)))
    is_pole = as_element(is_pole)
    _require(builder, (has_nan | ~np.isnan(result)) & (is_bounded | ~is_pole))
    _require(builder, is_bounded | is_pole, OverflowError, "math range error")
    return _weak(builder, result)


def _remainder(x: Element, y: Element) -> Any:
    """The IEEE remainder: the distance to the nearest multiple, or in a tie to the even one. Every step is exact."""
    size = abs(y)
    rest = np.fmod(abs(x), 2 * size)
    is_past_first = rest > size - rest
    rest = either(is_past_first, rest - size, rest)
    rest = either(is_past_first & (rest >= size - rest), rest - size, rest)
    return np.copysign(1.0, x) * rest


def _ulp(x: Element) -> Element:
    size = abs(x)
    above = np.nextafter(size, np.inf)
    return either(np.isinf(size), size, either(np.isinf(above), size - np.nextafter(size, 0.0), above - size))


def _length(*coordinates: Element) -> Any:
    result: Any = abs(coordinates[0]) if coordinates else constant(0, REAL)
    for coordinate in coordinates[1:]:
        result = np.hypot(result, coordinate)
    return result


def _is_natural_pole(x: Element) -> Any:
    return (x <= 0) & (np.floor(x) == x)


#: The functions that never raise.
_TOTAL: dict[Any, Callable[..., Any]] = {
    math.asinh: np.arcsinh,
    math.atan: np.arctan,
    math.atan2: np.arctan2,
    math.cbrt: np.cbrt,
    math.copysign: np.copysign,
    math.degrees: lambda x: x * (180 / math.pi),
    math.erf: functools.partial(operation, "erf"),
    math.erfc: functools.partial(operation, "erfc"),
    math.fabs: np.fabs,
    math.hypot: _length,
    math.isfinite: np.isfinite,
    math.isinf: np.isinf,
    math.isnan: np.isnan,
    math.nextafter: np.nextafter,
    math.radians: lambda x: x * (math.pi / 180),
    math.tanh: np.tanh,
    math.ulp: _ulp,
}

#: The functions that may raise. The second item, a bool or a predicate, says if an infinite result is a pole.
_PARTIAL: dict[Any, tuple[Callable[..., Any], Any]] = {
    math.acos: (np.arccos, True),
    math.acosh: (np.arccosh, True),
    math.asin: (np.arcsin, True),
    math.atanh: (np.arctanh, True),
    math.cos: (np.cos, True),
    math.cosh: (np.cosh, False),
    math.exp: (np.exp, False),
    math.exp2: (np.exp2, False),
    math.expm1: (np.expm1, False),
    math.fmod: (np.fmod, True),
    math.gamma: (functools.partial(operation, "gamma"), _is_natural_pole),
    math.lgamma: (functools.partial(operation, "lgamma"), _is_natural_pole),
    math.log10: (np.log10, True),
    math.log1p: (np.log1p, True),
    math.log2: (np.log2, True),
    math.pow: (np.power, lambda x, y: x == 0),
    math.remainder: (_remainder, True),
    math.sin: (np.sin, True),
    math.sinh: (np.sinh, False),
    math.sqrt: (np.sqrt, True),
    math.tan: (np.tan, True),
}


def _total(formula: Callable[..., Any], builder: Builder, *args: Any) -> Any:
    return _weak(builder, formula(*map(_real, args)))


def _partial(formula: Callable[..., Any], is_pole: Any, builder: Builder, *args: Any) -> Any:
    arguments = list(map(_real, args))
    return _checked(builder, formula(*arguments), arguments, is_pole(*arguments) if callable(is_pole) else is_pole)


def _whole(name: str, builder: Builder, x: Any, /) -> Any:
    """`floor`, `ceil` or `trunc`. Python converts a number that lacks the method to a float."""
    value = as_number(x)
    if value.dtype.kind in "biu" and hasattr(value.type, f"__{name}__"):
        return to_int(builder, value)
    return to_int(builder, Scalar(builder, getattr(np, name)(_real(value)).formula))


for _function, _formula in _TOTAL.items():
    _compiles(_function)(functools.partial(_total, _formula))
for _function, _entry in _PARTIAL.items():
    _compiles(_function)(functools.partial(_partial, *_entry))
for _name in ("floor", "ceil", "trunc"):
    _compiles(getattr(math, _name))(functools.partial(_whole, _name))


@_compiles(math.log)
def log(builder: Builder, x: Any, base: Any = None, /) -> Any:
    natural = _partial(np.log, True, builder, x)
    return natural if base is None else natural / _partial(np.log, True, builder, base)


@_compiles(math.ldexp)
def ldexp(builder: Builder, x: Any, i: Any, /) -> Any:
    mantissa = _real(x)
    return _checked(builder, np.ldexp(mantissa, as_element(i).astype(INDEX)), [mantissa], is_pole=False)


@_compiles(math.frexp)
def frexp(builder: Builder, x: Any, /) -> tuple[Any, Any]:
    value = _real(x)
    mantissa, exponent = np.frexp(value)
    return _weak(builder, mantissa), to_int(builder, Scalar(builder, either(np.isfinite(value), exponent, 0).formula))


@_compiles(math.modf)
def modf(builder: Builder, x: Any, /) -> tuple[Any, ...]:
    return tuple(_weak(builder, part) for part in np.modf(_real(x)))


@_compiles(math.isclose)
def isclose(builder: Builder, a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y, relative, absolute = map(_real, (a, b, rel_tol, abs_tol))
    _require(builder, ~((relative < 0) | (absolute < 0)), ValueError, "tolerances must be non-negative")
    gap = abs(x - y)
    is_near = (gap <= relative * np.maximum(abs(x), abs(y))) | (gap <= absolute)
    return _weak(builder, (x == y) | (is_near & np.isfinite(x) & np.isfinite(y)))


@compiles(math.dist, constant_folds=True)
def dist(builder: Builder, p: Any, q: Any, /) -> Any:
    first, second = as_arrays(builder, p), as_arrays(builder, q)
    if len(first) != len(second):
        raise ValueError("both points must have the same number of dimensions")
    return _weak(builder, _length(*(_real(x) - _real(y) for x, y in zip(first, second))))


# The functions of integers.


def _integer(builder: Builder, value: Any) -> Any:
    return to_int(builder, value) if isinstance(value, Value) else int(value)


def _natural(builder: Builder, value: Any) -> Any:
    result = _integer(builder, value)
    builder.check(builder.at_least(extent_of(builder, result), 0), ValueError, "the argument must not be negative")
    return result


def _as_natural(builder: Builder, value: Any) -> Any:
    return number(builder, builder.symbol(value.formula, 0))


@_compiles(math.gcd)
def gcd(builder: Builder, *integers: Any) -> Any:
    result: Any = as_element(0)
    for given in integers:
        result = np.gcd(result, as_element(_integer(builder, given)))
    _require(builder, result >= 0, OverflowError, TOO_LARGE)
    return _as_natural(builder, result)


@_compiles(math.lcm)
def lcm(builder: Builder, *integers: Any) -> Any:
    result = 1
    for given in integers:
        value = _integer(builder, given)
        divisor = _as_natural(builder, np.maximum(as_element(gcd(builder, result, value)), 1))
        result = abs(result // divisor * value)
    return result


@_compiles(math.isqrt)
def isqrt(builder: Builder, n: Any, /) -> Any:
    """Take the root in floating point. Rounding can only make it too high, and by at most 1."""
    value = as_element(_natural(builder, n))
    root = np.sqrt(value.astype(REAL)).astype(INDEX)
    return _as_natural(builder, either(root * root > value, root - 1, root))


def _product(builder: Builder, count: Any, advance: Callable[[Any, Any], Any]) -> Any:
    """A running product over 1 to `count`. It grows so fast that the loop soon ends or overflows."""
    state = as_array(builder, 1)
    with builder.loop(0, extent_of(builder, count)) as i:
        state[...] = advance(to_int(builder, state), number(builder, i + 1))
    return to_int(builder, state)


@_compiles(math.factorial)
def factorial(builder: Builder, n: Any, /) -> Any:
    return _product(builder, _natural(builder, n), lambda total, i: total * i)


@_compiles(math.perm)
def perm(builder: Builder, n: Any, k: Any = None, /) -> Any:
    n = _natural(builder, n)
    k = n if k is None else _natural(builder, k)
    count = _as_natural(builder, either(as_element(k <= n), as_element(k), 0))
    return _product(builder, count, lambda total, i: total * (n - i + 1)) * (k <= n)


@_compiles(math.comb)
def comb(builder: Builder, n: Any, k: Any, /) -> Any:
    n, k = _natural(builder, n), _natural(builder, k)

    def advance(total: Any, i: Any) -> Any:
        """The next binomial coefficient. It divides first, so that only a result that is too large overflows."""
        common = gcd(builder, total, i)
        return total // common * ((n - i + 1) // (i // common))

    count = _as_natural(builder, np.maximum(np.minimum(as_element(k), as_element(n - k)), 0))
    return _product(builder, count, advance) * (k <= n)
