"""The `math` module on numbers that vary at run time."""

import itertools
import math

import numpy as np
import pytest
from support.oracle import agree
from support.spelling_cases import function_of

from libnodes import jit
from libnodes.interpreter.emulation import emulate

REALS = [0.0, 1.0, -1.0, 0.3, -2.5, 800.0, math.inf, -math.inf, math.nan]
OF_ONE = """acos acosh asin asinh atan atanh cbrt ceil cos cosh degrees erf erfc exp exp2 expm1 fabs floor frexp gamma
hypot isfinite isinf isnan lgamma log log10 log1p log2 modf radians sin sinh sqrt tan tanh trunc ulp"""


def agree_on(case, names, calls):
    agree(function_of(case, names), *calls, run=emulate)


@pytest.mark.parametrize("name", OF_ONE.split())
def test_of_one_real(name):
    others = [3, True, np.float32(0.5), np.int8(2), np.array(0.25), 1j]
    agree_on(f"math.{name}(p)", "p", [(p,) for p in REALS + others])


@pytest.mark.parametrize(
    "name", ["atan2", "copysign", "fmod", "hypot", "isclose", "log", "nextafter", "pow", "remainder"]
)
def test_of_two_reals(name):
    values = [0.0, 1.0, -2.5, 800.0, math.inf, math.nan]
    agree_on(f"math.{name}(p, q)", "pq", [*itertools.product(values, values), (7, 2), (5, 2), (-1.5, 1), (0.0, -1)])


@pytest.mark.parametrize("name", ["gcd", "lcm", "comb", "perm", "ldexp"])
def test_of_two_integers(name):
    agree_on(
        f"math.{name}(p, q)", "pq", [(12, 18), (18, 12), (0, 0), (5, 0), (-4, 6), (4, -6), (np.int8(9), 3), (2, 1.0)]
    )


def test_integers_are_exact_up_to_64_bits():
    agree_on("math.isqrt(p)", "p", [(p,) for p in (0, 15, 16, -1, 2**63 - 1, (2**31 + 1) ** 2 - 1, 2.0)])
    agree_on("math.factorial(p)", "p", [(0,), (20,), (-1,)])
    agree_on("math.comb(p, q)", "pq", [(66, 33), (10**9, 10**9 - 2)])
    agree_on("math.floor(p), math.ldexp(1.0, p)", "p", [(-(2**62) - 1,), (2000,)])


@pytest.mark.parametrize("case", ["math.factorial(p)", "math.comb(4 * p, 2 * p)", "math.floor(p * 1e30)"])
def test_a_larger_integer_overflows(case):
    with pytest.raises(OverflowError):
        emulate(function_of(case, "p"), 21)


def test_results_are_weak():
    case = "v * math.sqrt(p), v * math.floor(p), math.dist(v, (p, 1)), math.hypot(p, 2, v[0])"
    agree_on("math.isclose(p, 2, abs_tol=p)", "p", [(2.5,), (0.5,), (-1.0,)])
    agree_on(case, "vp", [(np.ones(2, np.float32), 2.5)])


@pytest.mark.parametrize("case", ["np.power(a, 0.5)", "np.power(a, p)", "a ** p", "a[0] ** p", "np.power(a[0], p)"])
def test_the_power_of_one_half_at_minus_infinity(case):
    """The evaluator would hide the difference from C's `pow`, since it asks NumPy."""
    function, a = function_of(case, "ap"), np.array([-math.inf, 4.0])
    with np.errstate(invalid="ignore"):
        assert np.array_equal(jit(function)(a, 0.5), function(a, 0.5), equal_nan=True)
