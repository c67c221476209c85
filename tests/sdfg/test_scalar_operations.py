"""Every operation of a formula, in every type, against NumPy. The printed C++ is built without a graph, to be quick."""

import ctypes
import functools
import itertools
import math
import platform
import shutil
import subprocess
from pathlib import Path

import dace
import ml_dtypes
import numpy as np
import pytest
import sympy
from dace.codegen.compiler import build_type_flags, host_isa_id
from dace.symbolic import int_ceil, int_floor
from support import aarch64
from support.places import ROOT

from libnodes.build import cache, toolchain
from libnodes.build.settings import portable_flags
from libnodes.fusion import Fused, Stage
from libnodes.ir.arithmetic import evaluate
from libnodes.ir.formulas import BOOL, INDEX, OTHERS, UFUNCS, Apply, Constant, Integer, Load, same_type
from libnodes.nodes.formula_types import result_types
from libnodes.planning.dtypes import ALL_TYPES, HALVES, accumulator
from libnodes.planning.extents import substitute
from libnodes.sdfg import cpp, printing

FLOATS = [np.dtype(np.float32), np.dtype(np.float64)]
REALS = [0.0, 1.0, 2.0, 3.0, 0.1, 0.5, 2.5, 0.75, 7.0, 10.0, 100.0, 300.5, 1e-5, 60000.0, 3e9, 1e19, np.inf]
#: These are ours on the host, with the most units in the last place by which each may be off.
OWN = {"exp": 2, "expm1": 4, "tanh": 4, "log": 4, "log1p": 4, "erf": 4}
#: For floats, all other operations must match NumPy bit for bit.
ROUNDED = {name for name in UFUNCS if name.startswith(("arc", "log", "exp")) and "logical" not in name}
ROUNDED |= {"cbrt", "cos", "cosh", "sin", "sinh", "tan", "tanh", "hypot", "power", "erf", "erfc", "gamma", "lgamma"}
ROUNDED_IF_COMPLEX = {"absolute", "sign", "sqrt", "multiply", "square"}  # NumPy fuses products on some processors.
#: Which of two zeros they choose depends on the processor, or on NumPy's release.
UNSIGNED_ZEROS = {"maximum", "minimum", "fmax", "fmin", "nextafter"}
#: Generated kernels have their own complex versions of these operations.
LIBRARY = {"exp", "log", "sqrt", *(f"{a}{b}{c}" for a in ("", "arc") for b in ("sin", "cos", "tan") for c in ("", "h"))}
K = dace.symbol("K", dace.int64)

SOURCE = """
#include <dace/types.h>
{include}
#ifdef LIBNODES_FOR_GPU
#define LOOPS __global__
#define EACH for (int64_t i = threadIdx.x; i < n; i += blockDim.x)
#define RUN(loops) loops<<<1, 64>>>
#else
#define LOOPS static
#define EACH LIBNODES_INDEPENDENT for (int64_t i = 0; i < n; ++i)
#define RUN(loops) loops
#endif
"""
FUNCTION = """
LOOPS void loops{number}(const {ctype}* a, const {ctype}* b, const int64_t* k, char* out, int64_t n) {{ {body} }}
extern "C" void run{number}(const {ctype}* a, const {ctype}* b, const int64_t* k, char* out, int64_t n) {{
  RUN(loops{number})(a, b, k, out, n);
}}
extern "C" void call{number}(void* const* x) {{
  run{number}((const {ctype}*)x[0], (const {ctype}*)x[1], (const int64_t*)x[2], (char*)x[3], *(int64_t*)x[4]);
}}"""


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        least, most, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        some = [
            0,
            1,
            2,
            3,
            5,
            6,
            12,
            bits - 1,
            bits,
            bits + 1,
            100,
            math.isqrt(most),
            math.isqrt(most) + 1,
            most // 2 + 1,
        ]
        return np.array([x for x in {*some, *(-x for x in some), least, least + 1, most} if least <= x <= most], dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -2.0, 3.0, 0.5, 5.0, np.inf, -np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    info = ml_dtypes.finfo(dtype)
    halfway = 1 + 2**-11 + 2**-40  # Rounded to float32 first, it would be a tie in float16.
    some = [*REALS, halfway, *(float(x) for x in (info.max, info.tiny, info.smallest_subnormal))]
    with np.errstate(over="ignore"):
        return np.array([*some, *(-x for x in some), np.nan]).astype(dtype)


def formulas_of(dtype):
    a, b, k = Load("a", dtype), Load("b", dtype), Load("k", INDEX)
    shapes = dict.fromkeys([(a,), (a, b), (a, k), (Apply("cast", (k,), BOOL), a, b)])
    found = [
        Apply(operation, arguments, result)
        for operation, arguments in itertools.product(sorted({*UFUNCS, *OTHERS}), shapes)
        for result in result_types(operation, tuple(x.dtype for x in arguments))
        if (operation, result) != ("bitcast", BOOL)
    ]
    constants = [Constant.of(value, dtype) for value in special_values(dtype)]
    found += constants[:: 7 if dtype.kind == "c" else 1]
    if dtype.kind in "fc":  # A compiler that is left alone fuses these, or takes a reciprocal, or drops the zero.
        product = same_type("multiply", a, b)
        found += [same_type("subtract", product, same_type("multiply", b, a))]
        found += [same_type("divide", a, Constant.of(10, dtype)), same_type("add", a, Constant.of(0, dtype))]
    if dtype in FLOATS:
        found += [same_type("add", same_type("multiply", a, a), b)]
    return found


SYMBOLIC = [int_floor(K, 3), int_ceil(K - 1, 2), sympy.Mod(K, 4), sympy.Max(K, 2, -K) * sympy.Min(K, 1) - K**2]
GROUPS = [(dtype, formulas_of(dtype)) for dtype in ALL_TYPES]
GROUPS += [(dtype, [same_type(name, Load("a", dtype)) for name in OWN]) for dtype in FLOATS]
GROUPS += [(INDEX, [Integer(value) for value in SYMBOLIC])]


def source(head=None):
    def leaf(part):
        return f"{part.source}[i]" if isinstance(part, Load) else printing.extent(part.value, {"K": "k[i]"})

    functions = []
    for number, (dtype, formulas) in enumerate(GROUPS):
        loops = []
        for row, formula in enumerate(formulas):
            lines, result = printing.statements(formula, leaf)
            target = f"reinterpret_cast<{cpp.ctype(formula.dtype)}*>(out + {row} * 16 * n)[i]"
            loops.append(f"EACH {{ {' '.join(lines)} {target} = {result}; }}")
        functions.append(FUNCTION.format(number=number, ctype=cpp.ctype(dtype), body="\n".join(loops)))
    return (head or SOURCE.format(include=printing.INCLUDE_LINE)) + "".join(functions)


def build(folder, name, *command, head=None):
    (folder / name).write_text(source(head))
    include = Path(dace.__file__).parent / "runtime" / "include"
    command = [*command, "-std=c++20", f"-I{include}", str(folder / name), "-o", str(folder / "operations.so")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "scalar/" not in result.stderr, result.stderr[:4000]
    return str(folder / "operations.so")


@functools.cache
def library_for(compiler, flags):
    """Build with DaCe's default flags, several of which change results. xdist's workers share the cached library."""
    command = [compiler, *flags.split(), "-fopenmp", "-shared", "-fPIC"]
    headers = [cache.file_digest(path) for path in sorted(Path(printing.__file__).parent.rglob("*.h"))]
    key, tool = cache.digest(command, source(), headers, host_isa_id()), cache.tool_digest(compiler)
    return cache.fetch(key, tool, lambda folder: Path(build(folder, "operations.cpp", *command)), "the operations")


def host_library():
    return library_for(toolchain.cxx_compiler(), " ".join([portable_flags(), *build_type_flags()]))


@pytest.fixture
def on_host():
    return functools.partial(run, ctypes.CDLL(str(host_library())), np)


def run(library, xp, number, a, b, k):
    formulas = GROUPS[number][1]
    arrays = [xp.asarray(np.ascontiguousarray(x).view(np.uint8)) for x in (a, b, k)]
    arrays.append(xp.zeros((len(formulas), 16 * len(a)), np.uint8))
    pointers = [ctypes.c_void_p(x.ctypes.data if xp is np else x.data.ptr) for x in arrays]
    library[f"run{number}"](*pointers, ctypes.c_int64(len(a)))
    rows = arrays[-1] if xp is np else arrays[-1].get()
    return [row.view(formula.dtype)[: len(a)] for row, formula in zip(rows, formulas)]


def is_wrong(formula, got, expected, a, on_gpu, is_emulated):
    operation, dtype = getattr(formula, "operation", ""), formula.dtype
    if dtype.kind in "biu":
        is_defined = True
        if operation == "cast" and dtype.kind != "b" and a.dtype.kind not in "biu":
            whole = np.trunc(a.astype(complex).real)
            is_defined = (whole >= np.iinfo(dtype).min) & (whole < np.iinfo(dtype).max + 1.0)
        return (got != expected) & is_defined & ((a != 0) | (operation != "reciprocal"))
    got, expected = (x.astype(accumulator(dtype)) for x in (got, expected))
    parts = [(got.real, expected.real), (got.imag, expected.imag)]
    is_rounded = operation in ROUNDED or (a.dtype.kind == "c" and operation in ROUNDED_IF_COMPLEX)
    info, size = ml_dtypes.finfo(dtype), np.nan_to_num(np.abs(expected), posinf=0)
    if operation in ("logaddexp", "logaddexp2", "lgamma"):  # Their terms cancel.
        size = np.maximum(size, 1)
    units = 1 if dtype in HALVES else (64 if on_gpu else 8) if dtype.kind == "c" else 8 if on_gpu else 4
    if is_emulated and dtype.kind == "c":  # NumPy calls this machine's C library, which rounds otherwise.
        units *= 2
    tolerance = is_rounded * units * (size * float(info.eps) + float(info.smallest_subnormal))
    wrong = np.zeros(len(a), bool)
    for x, y in parts:
        wrong |= ~((x == y) | (np.isnan(x) & np.isnan(y)) | (np.abs(x - y) <= tolerance))
        if operation not in UNSIGNED_ZEROS and not (is_rounded and dtype.kind == "c"):
            wrong |= (x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y))
    return wrong


def faults(runner, dtype, on_gpu=False, is_emulated=False, pairs=None):
    number, values = ALL_TYPES.index(dtype), special_values(dtype)
    a, b = pairs or (np.repeat(values, len(values)), np.tile(values, len(values)))
    loaded = {"a": a, "b": b, "k": np.resize(np.array([0, 1, -3, 40, -200, 2**40, -(2**40)]), len(a))}
    found = []
    for formula, got in zip(GROUPS[number][1], runner(number, *loaded.values())):
        expected = np.broadcast_to(evaluate(formula, lambda leaf: loaded[leaf.source]), a.shape)
        for at in np.flatnonzero(is_wrong(formula, got, expected, a, on_gpu, is_emulated))[:1]:
            name = getattr(formula, "operation", "constant")
            found.append(f"{name}({a[at]}, {b[at]}) is {got[at]!r}, not {expected[at]!r}")
    return found


pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_every_operation_is_tested_in_every_type_that_numpy_has_it_for():
    tested = {(x.operation, x.arguments[-1].dtype) for _, group in GROUPS for x in group if isinstance(x, Apply)}
    assert {operation for operation, _ in tested} == {*UFUNCS, *OTHERS}
    loops = [(name, loop.partition("->")[0]) for name in UFUNCS for loop in getattr(np, name).types]
    assert {(name, np.dtype(x[0])) for name, x in loops if len(set(x)) == 1 and np.dtype(x[0]) in ALL_TYPES} <= tested


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.optimised
def test_special_values_on_the_host(on_host, dtype):
    assert not (found := faults(on_host, dtype)), "\n".join(found)


@pytest.mark.aarch64
@pytest.mark.optimised
def test_special_values_on_aarch64():
    def runner(number, a, b, k):
        formulas = GROUPS[number][1]
        rows = np.zeros((len(formulas), 16 * len(a)), np.uint8)
        aarch64.call(library, f"call{number}", [a, b, k, rows, np.array(len(a))])
        return [row.view(formula.dtype)[: len(a)] for row, formula in zip(rows, formulas)]

    with aarch64.cross_compiling():
        library = host_library()
    found = [f"{dtype}: {fault}" for dtype in ALL_TYPES for fault in faults(runner, dtype, is_emulated=True)]
    assert not found, "\n".join(found)


@pytest.mark.gpu
@pytest.mark.long
def test_special_values_on_the_gpu(tmp_path):
    import cupy

    is_hip = toolchain.gpu_backend() == "hip"
    flags = ["-fPIC"] if is_hip else ["-arch=native", "-Xcompiler=-fPIC"]
    library = ctypes.CDLL(build(tmp_path, "operations.cu", toolchain.gpu_platform().compiler(), "-shared", *flags))
    runner = functools.partial(run, library, cupy)
    found = [f"{dtype}: {fault}" for dtype in ALL_TYPES for fault in faults(runner, dtype, on_gpu=True)]
    assert not found, "\n".join(found)


@pytest.mark.gpu
@pytest.mark.parametrize("first", range(4))
def test_special_values_in_generated_kernels(cupy, first):
    def runner(number, a, b, k):
        formulas, arrays = GROUPS[number][1], {"a": a, "b": b, "k": k}
        stages = [Stage(f"_c{row}", formula, (0,)) for row, formula in enumerate(formulas)]
        arrays |= {stage.name: np.zeros(len(a), stage.dtype) for stage in stages}
        sdfg, node = dace.SDFG("operations"), Fused("operations", a.shape, stages, [x.name for x in stages])
        (state := sdfg.add_state()).add_node(node)
        for name in (*node.in_connectors, *node.out_connectors):
            sdfg.add_array(data := f"x{name}", a.shape, cpp.typeclass(arrays[name].dtype), dace.StorageType.GPU_Global)
            ends = (state.add_access(data), None), (node, name)
            source, target = ends if name in node.in_connectors else ends[::-1]
            state.add_edge(*source, *target, dace.Memlet(data))
        copies = {x: cupy.asarray(np.ascontiguousarray(arrays[x[1:]]).view(np.uint8)) for x in sdfg.arrays}
        sdfg(**copies)
        return [copies[f"x{stage.name}"].get().view(stage.dtype) for stage in stages]

    found = [f"{dtype}: {fault}" for dtype in ALL_TYPES[first::4] for fault in faults(runner, dtype, on_gpu=True)]
    assert not found, "\n".join(found)


@pytest.mark.extended
@pytest.mark.skipif(platform.machine() != "x86_64", reason="GCC lacks _Float16 in C++ here")
def test_the_complex_functions_of_a_gpu_give_the_values_of_the_host(tmp_path):
    head = f'#include "{ROOT}/tests/support/emulator/cuda_runtime.h"\n'
    head += f'#include "{ROOT}/expansions/cuda/generated/tiles.cuh"'
    head += "\n#define LOOPS static\n#define EACH for (int64_t i = 0; i < n; ++i)\n#define RUN(loops) loops\n"
    options = ["-shared", "-fPIC", "-w", f"-I{cpp.HEADERS}"]
    library = ctypes.CDLL(build(tmp_path, "operations.cpp", toolchain.cxx_compiler(), *options, head=head))
    runner = functools.partial(run, library, np)
    found = [f"{x}: {fault}" for x in ALL_TYPES[-2:] for fault in faults(runner, x, is_emulated=True)]
    random = np.random.default_rng(0)
    parts = random.standard_normal((2, 20_000)) * 10.0 ** random.choice([0, 0, 0, 1, -3, -12, -30, 12, 30], (2, 20_000))
    for dtype in ALL_TYPES[-2:]:
        pairs = (parts[0] + 1j * parts[1]).astype(dtype), np.full(20_000, 2, dtype)
        found += [x for x in faults(runner, dtype, is_emulated=True, pairs=pairs) if x.partition("(")[0] in LIBRARY]
    assert not found, "\n".join(found)


@pytest.mark.extended
def test_every_operation_compiles_with_nvcc(tmp_path, thorough):
    if not thorough or not shutil.which("nvcc"):
        pytest.skip("it takes most of a minute, so it needs --thorough, and nvcc")
    assert b"loops0" in Path(build(tmp_path, "operations.cu", "nvcc", "-arch=sm_90", "-c")).read_bytes()


def samples(dtype):
    """Numbers of every magnitude, dense where the functions change."""
    random = np.random.default_rng(0)
    any_bits = random.integers(0, 256, 20_001 * dtype.itemsize, np.uint8).view(dtype)
    dense = [random.uniform(-reach, reach, 30_000).astype(dtype) for reach in (0.5, 2, 7, 110, 750)]
    return np.concatenate([any_bits, *dense])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.optimised
def test_our_own_functions_are_accurate(on_host, dtype):
    x = samples(dtype)
    for (name, most), got in zip(OWN.items(), on_host(len(ALL_TYPES) + FLOATS.index(dtype), x, x, x)):
        exact = np.vectorize(math.erf)(x.astype(float)) if name == "erf" else getattr(np, name)(x.astype(np.longdouble))
        nearest = exact.astype(dtype)
        is_finite = np.isfinite(nearest)
        np.testing.assert_array_equal(got[~is_finite], nearest[~is_finite], name)
        assert np.max((np.abs(got - exact) / np.spacing(np.abs(nearest)))[is_finite]) <= most, name


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.optimised
def test_equal_inputs_give_equal_results_in_a_vector_and_alone(on_host, dtype):
    x, number = samples(dtype)[::83], len(ALL_TYPES) + FLOATS.index(dtype)
    alone = np.hstack([on_host(number, one, one, one) for one in x[:, None]])
    np.testing.assert_array_equal(on_host(number, x, x, x), alone)


@pytest.mark.optimised
def test_quotients_of_symbols_round_down(on_host):
    k = np.arange(-7, 8)
    expected = [[substitute(value, {"K": int(x)}) for x in k] for value in SYMBOLIC]
    np.testing.assert_array_equal(on_host(len(GROUPS) - 1, k, k, k), expected)


def test_a_shared_part_is_printed_once_and_a_deep_formula_in_pieces():
    formula = x = Load("x", FLOATS[0])
    for _ in range(30):
        formula = same_type("multiply", formula, formula)
    for _ in range(3000):
        formula = same_type("add", formula, x)
    lines, result = printing.statements(formula, lambda leaf: leaf.source)
    assert "".join([*lines, result]).count("multiply") == 30
    assert max(line.count("(") for line in [*lines, result]) < 20
