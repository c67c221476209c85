"""The host's own floating-point functions: their accuracy, special values, and that loops over them are vector code."""

import ctypes
import functools
import platform
import re
import shutil
import subprocess
from pathlib import Path

import dace
import ml_dtypes
import mpmath
import numpy as np
import pytest

from libnodes.build import settings, toolchain
from libnodes.ir.arithmetic import evaluate
from libnodes.ir.formulas import BOOL, INDEX, Apply, Constant, Load, cast, same_type
from libnodes.sdfg import cpp, printing

FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]
HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
#: The most units in the last place by which each may be off.
UNARY = {
    **dict.fromkeys(["exp", "exp2", "log", "sin", "cos", "arctan", "arccos", "cbrt"], 2),
    **dict.fromkeys(["expm1", "log2", "log10", "log1p", "tan", "arcsin", "erf", "erfc"], 4),
    **dict.fromkeys(["sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"], 4),
}
BINARY = {"power": 1, "hypot": 2, "arctan2": 4, "logaddexp": 4, "logaddexp2": 4}
EXPONENTS = [0, 1, 2, 3, 4, 5, 7, 16, -1, -2, -3, -6, -15, 0.5, 1.5, 2.5, 7.5, -0.5, -1.5, -2.5, -3.5]
EXACT_UNARY = ["sqrt", "floor", "ceil", "trunc", "rint", "sign", "spacing", "mantissa"]
EXACT_BINARY = ["divide", "fmod", "remainder", "floor_divide", "nextafter", "copysign", "heaviside"]
EXTREMA = ["maximum", "minimum", "fmax", "fmin"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def formulas_of(dtype):
    a, b = Load("a", dtype), Load("b", dtype)
    if dtype == BOOL:
        found = {f"to {other}": cast(a, other) for other in FLOATS + HALVES}
        for wide in FLOATS:
            sine = same_type("sin", cast(b, wide))
            found[f"where in {wide}"] = same_type("where", a, sine, Constant.of(2, wide))
            found[f"and in {wide}"] = same_type("where", same_type("logical_and", a, b), sine, Constant.of(2, wide))
        return found | {"not": same_type("logical_not", a), "or": same_type("logical_or", a, b)}
    is_less, sine = Apply("less", (a, b), BOOL), same_type("sin", b)
    if dtype in HALVES:
        found = {f"to {wide}": cast(a, wide) for wide in FLOATS}
        return found | {"add": same_type("add", a, b), "where": same_type("where", is_less, a, b), "sin": sine}
    found = {name: same_type(name, a) for name in [*UNARY, *EXACT_UNARY]}
    found |= {name: same_type(name, a, b) for name in [*BINARY, *EXACT_BINARY, *EXTREMA]}
    found |= {f"** {y}": same_type("power", a, Constant.of(y, dtype)) for y in EXPONENTS}
    found |= {f"to {half}": cast(a, half) for half in HALVES}
    found["exponent"] = Apply("exponent", (a,), np.dtype(np.int32))
    found["ldexp"] = Apply("ldexp", (a, cast(cast(b, np.dtype(np.int32)), INDEX)), dtype)
    # A compiler may move the call that a sine ends in under a condition, where it has no vector form.
    found["masked"] = same_type("multiply", cast(is_less, dtype), a)
    found["sin of a byte"] = same_type("sin", cast(cast(a, np.dtype(np.int8)), dtype))
    found["sin in where"] = same_type("where", is_less, a, sine)
    return found | {f"sin in {name}": same_type(name, a, sine) for name in [*EXTREMA, "heaviside"]}


FORMULAS = {(dtype, name): x for dtype in [*FLOATS, *HALVES, BOOL] for name, x in formulas_of(dtype).items()}
NUMBERS = {key: number for number, key in enumerate(FORMULAS)}
HEAD = f"#include <dace/types.h>\n{printing.INCLUDE_LINE}\n"


def function(number, dtype, formula):
    """A loop on one line, so that the compiler's reports can be traced to it."""
    lines, result = printing.statements(formula, lambda leaf: f"{leaf.source}[i]")
    given = f"const {cpp.ctype(dtype)}*"
    return (
        f'extern "C" void run{number}({given} a, {given} b, {cpp.ctype(formula.dtype)}* c, int64_t n) {{ '
        f"LIBNODES_INDEPENDENT for (int64_t i = 0; i < n; ++i) {{ {' '.join(lines)} c[i] = {result}; }} }}\n"
    )


def build(folder, compiler, *flags):
    """The library, and the compiler's messages."""
    source, library = folder / "functions.cpp", folder / "functions.so"
    source.write_text(HEAD + "".join(function(NUMBERS[key], key[0], x) for key, x in FORMULAS.items()))
    include = Path(dace.__file__).parent / "runtime" / "include"
    common = ["-std=c++20", "-O3", "-fopenmp", "-shared", "-fPIC", "-fno-math-errno", "-fno-trapping-math"]
    result = subprocess.run([compiler, *common, *flags, f"-I{include}", source, "-o", library], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[:4000]
    return library, result.stderr.decode()


def left_scalar(messages):
    lines = {int(line) for line in re.findall(r"functions.cpp:(\d+):\d+: optimized: loop vectorized", messages)}
    return [f"{key[1]} of {key[0]}" for key, number in NUMBERS.items() if number + HEAD.count("\n") + 1 not in lines]


def is_gcc(compiler):
    return "Free Software" in subprocess.run([compiler, "--version"], capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if platform.machine() != "aarch64" and " avx2 " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("it needs AVX2 or NEON")
    compiler = toolchain.cxx_compiler()
    flags = settings.exact_flags().split() + ["-fopt-info-vec"] * is_gcc(compiler)
    return build(tmp_path_factory.mktemp("functions"), compiler, *flags)


@pytest.fixture(scope="module")
def run(built):
    return functools.partial(call, ctypes.CDLL(built[0]))


def call(library, name, a, b=None):
    a, b = np.ascontiguousarray(a), np.ascontiguousarray(a if b is None else b)
    c = np.empty(len(a), FORMULAS[a.dtype, name].dtype)
    library[f"run{NUMBERS[a.dtype, name]}"](*(ctypes.c_void_p(x.ctypes.data) for x in (a, b, c)), ctypes.c_long(len(a)))
    return c


def special_values(dtype):
    info = np.finfo(dtype)
    some = [0, 0.1, 0.5, 1, 1.5, 2, 3, 10, 1e30, np.pi / 2, np.pi, 2**20, 2**24, 2**40, 2**53, 2**60, np.inf]
    some += [info.max, info.tiny, info.smallest_subnormal, 1 / info.max, np.log(info.max), np.log(info.tiny)]
    x = np.array(some, dtype)
    x = np.concatenate([x, np.nextafter(x, dtype.type(0)), np.nextafter(x, dtype.type(np.inf))])
    return np.concatenate([x, -x, np.array([np.nan], dtype)])


@functools.cache
def samples(dtype, count=10_000, seed=0):
    """Pairs of special values, of any bits, and of numbers that lie densely where the functions change."""
    random, special, info = np.random.default_rng(seed), special_values(dtype), np.finfo(dtype)

    def some():
        any_bits = random.integers(0, 256, 2 * count * dtype.itemsize, np.uint8).view(dtype)
        dense = [random.uniform(-reach, reach, count) for reach in (0.5, 1, 2, 7, 110, 750, 2**20, 2**40)]
        near_one = 1 + random.uniform(-1, 1, count) * 2 ** random.uniform(-info.nmant, 0, count)
        right_angles = np.rint(2 ** random.uniform(0, 42, count)) * (np.pi / 2)
        return np.concatenate([any_bits + 0, *dense, near_one, right_angles], dtype=dtype)

    base = np.abs(some())
    exponent = (random.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(base)) / np.log2(base)).astype(dtype)
    a = np.concatenate([np.repeat(special, len(special)), some(), some(), base])
    return a, np.concatenate([np.tile(special, len(special)), some(), random.permutation(some()), exponent])


def errors(got, exact, least=0):
    """In units in the last place. A wrong NaN, infinity or sign of zero is infinitely far off."""
    nearest = exact.astype(got.dtype)
    size = np.clip(np.abs(nearest), least, np.nextafter(np.finfo(got.dtype).max, got.dtype.type(0)))
    found = np.where(np.isfinite(nearest), np.abs(got - exact) / np.spacing(size), np.inf)
    found[(got == nearest) & np.isinf(got) | np.isnan(got) & np.isnan(nearest)] = 0
    found[np.isnan(found) | (nearest == 0) & (np.signbit(got) != np.signbit(nearest))] = np.inf
    return found


def errors_of(run, name, a, b):
    wide = np.float64 if a.dtype == np.float32 else np.longdouble
    if name.startswith("**"):
        exact = np.power(a.astype(wide), np.full(len(a), name[2:], wide))
    elif name.startswith("erf"):
        exact = np.array([wide(str(getattr(mpmath, name)(float(x)))) for x in np.clip(a, -30, 30)])
        exact = np.copysign(exact, a) if name == "erf" else exact
    else:
        exact = getattr(np, name)(*(x.astype(wide) for x in (a, b)[: 1 + (name in BINARY)]))
    return errors(run(name, a, b), exact, least=int(name.startswith("logaddexp")))  # Their terms cancel.


def inaccurate(run, dtype):
    found = []
    for name, most in {**UNARY, **BINARY, **{f"** {y}": 4 for y in EXPONENTS}}.items():
        a, b = (x[:: 151 if name.startswith("erf") else 1 if name in BINARY else 3] for x in samples(dtype))
        with mpmath.workdps(25):
            off = errors_of(run, name, a, b)
        if off[at := off.argmax()] > most:
            found.append(f"{name}({a[at]!r}, {b[at]!r}) is off by {off[at]:.3g}")
    return found


def differing(got, expected):
    """Positions at which the bits differ, except in a NaN."""
    return np.flatnonzero(
        (got.view(f"u{got.itemsize}") != expected.view(f"u{got.itemsize}")) & (got == got)
        | ((got == got) != (expected == expected))
    )


def unlike_numpy(run, names, a, b):
    found = []
    for name in names:
        got, expected = run(name, a, b), evaluate(FORMULAS[a.dtype, name], lambda leaf: {"a": a, "b": b}[leaf.source])
        if name in (*EXTREMA, "nextafter"):  # Which of two zeros NumPy chooses depends on the processor.
            got, expected = got + 0, expected + 0
        found += [f"{name}({a[i]!r}, {b[i]!r}) is {got[i]}, not {expected[i]}" for i in differing(got, expected)[:1]]
    return found


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_functions_are_accurate_and_have_numpys_special_values(run, dtype):
    if np.finfo(np.longdouble).nmant < np.finfo(dtype).nmant + 10:
        pytest.skip("there is no wider type to compare with")
    assert not (found := inaccurate(run, dtype)), "\n".join(found)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_exact_operations_give_numpys_bits(run, dtype):
    names = [*EXACT_UNARY, *EXACT_BINARY, *EXTREMA, "exponent", "masked", *(f"to {half}" for half in HALVES)]
    a, b = samples(dtype)
    found = unlike_numpy(run, names, a, b) + unlike_numpy(run, ["ldexp"], a, np.clip(np.nan_to_num(b), -1e5, 1e5))
    whole = np.rint(np.resize(np.geomspace(1, 2**55, 999), len(b))).astype(dtype)
    # The quotient is almost an integer.
    found += unlike_numpy(run, ["fmod", "remainder", "floor_divide"], b * whole, b)
    assert not found, "\n".join(found)


def test_masks_choose_as_in_numpy(run):
    a, b = np.random.default_rng(0).random((2, 999)) < 0.5
    for name, formula in formulas_of(BOOL).items():
        expected = evaluate(formula, lambda leaf: {"a": a, "b": b}[leaf.source])
        np.testing.assert_allclose(run(name, a, b).astype(float), expected.astype(float), 1e-6, err_msg=name)


@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_half_and_every_tie_between_two_is_converted(run, half):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    found = unlike_numpy(run, formulas_of(half).keys() - {"sin"}, every, np.random.default_rng(0).permutation(every))
    for dtype in FLOATS:
        ties = every[:-1].astype(dtype) / 2 + every[1:].astype(dtype) / 2
        x = np.concatenate([ties, np.nextafter(ties, dtype.type(0)), np.nextafter(ties, 2 * ties), every.astype(dtype)])
        found += unlike_numpy(run, [f"to {half}"], x, x)
    assert not found, "\n".join(found)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_results_that_the_type_can_hold_are_exact(run, dtype):
    digits, info = np.finfo(dtype).nmant + 1, np.finfo(dtype)
    powers = [(x, y, x**y) for x in range(-300, 300) for y in range(digits) if abs(x**y) < 2**digits]
    x, y, expected = np.array(powers, dtype).T
    np.testing.assert_array_equal(run("power", x, y), expected)
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    np.testing.assert_array_equal(run("exp2", n.astype(dtype)), np.ldexp(dtype.type(1), n))
    np.testing.assert_array_equal(run("log2", np.ldexp(dtype.type(1), n)), n)
    n = np.arange(-37, 38)
    np.testing.assert_array_equal(run("log10", np.array([f"1e{k}" for k in n], dtype)), n)
    x = np.arange(-255, 256, dtype=dtype)
    np.testing.assert_array_equal(run("cbrt", x * x * x), x)
    np.testing.assert_array_equal(run("power", x * x, np.full_like(x, 0.5)), np.abs(x))
    known = [("exp", 0, 1), ("cos", 0, 1), ("cosh", 0, 1), ("cos", np.pi, -1), ("sin", np.pi / 2, 1), ("log", 1, 0)]
    known += [("erf", np.inf, 1), ("tanh", np.inf, 1), ("expm1", -np.inf, -1), ("arccos", -1, np.pi)]
    for name, argument, value in [*known, ("arctan", 1, np.pi / 4), ("arcsin", 1, np.pi / 2)]:
        assert run(name, np.array([argument], dtype))[0] == dtype.type(value), name


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_bounded_functions_stay_within_their_bounds(run, dtype):
    x = samples(dtype)[0]
    for name in ("sin", "cos", "tanh", "erf"):
        assert np.nanmax(np.abs(run(name, x))) <= 1, name
    assert np.nanmin(run("cosh", x)) >= 1


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_equal_inputs_give_equal_results_at_every_position(run, dtype):
    """Pieces of these lengths end in each of the loops that a compiler makes: long vectors, short ones, and none."""
    a, b = np.random.default_rng(0).choice(np.stack(samples(dtype)), 1000, axis=1)
    cuts = np.cumsum(np.resize([1, 1, 1, 2, 3, 4, 7, 8, 15, 31], 130))
    for name in formulas_of(dtype):
        pieces = np.concatenate([run(name, *pair) for pair in zip(np.split(a, cuts), np.split(b, cuts))])
        assert not len(differing(pieces, run(name, a, b))), name


def test_every_loop_is_vector_code(built):
    if not is_gcc(toolchain.cxx_compiler()):
        pytest.skip("it needs GCC")
    assert not left_scalar(built[1])


PROCESSORS = {
    "AVX-512": ["x86_64-linux-gnu-g++", "-march=skylake-avx512", "-mprefer-vector-width=512"],
    "NEON": ["aarch64-linux-gnu-g++", "-DDACE_HALF_NO_NATIVE"],
}


@pytest.mark.parametrize("processor", PROCESSORS)
def test_every_loop_is_vector_code_on_other_processors(tmp_path, thorough, processor):
    if not thorough or not shutil.which(PROCESSORS[processor][0]):
        pytest.skip(f"it needs --thorough, and {PROCESSORS[processor][0]}")
    assert not left_scalar(build(tmp_path, *PROCESSORS[processor], "-fopt-info-vec", "-Wl,--no-undefined")[1])


@pytest.mark.parametrize(
    ("exponent", "dtype", "printed"),
    [(-1.5, "f4", "constant_power<-3>"), (3, "f2", "constant_power<6>"), (3, "i8", "power"), (3, "c8", "power")]
    + [(y, "f8", "power") for y in (1 / 3, 100, np.inf, np.nan)],
)
def test_only_small_real_powers_become_products(exponent, dtype, printed):
    formula = same_type("power", Load("a", np.dtype(dtype)), Constant.of(exponent, np.dtype(dtype)))
    assert f"::{printed}(" in printing.statements(formula, lambda leaf: leaf.source)[1]
