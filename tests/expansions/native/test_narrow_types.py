"""Products of bfloat16 and int8: on a model of AMX and AVX-512's dot products, and on whatever this processor has."""

import platform
import subprocess
import sys

import dace
import ml_dtypes
import numpy as np
import pytest
from libnodes_expansions.native import environment, products
from support import nests
from support.backends import need

import libnodes
from libnodes import blas, change_default, explain, jit
from libnodes.build import toolchain
from libnodes.extend import needs

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
# Batch, m, n and k: for each kernel, and for sums and sides that take several blocks.
SHAPES = [(1, 1, 70, 333), (2, 3, 45, 4200), (1, 2, 300, 9), (1, 13, 130, 41), (3, 33, 47, 65), (1, 70, 150, 1100)]
M, N, K = (dace.symbol(name) for name in "MNK")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are instructions of x86")


def operands(rng, shape, low, high):
    """In all four layouts."""
    batch, m, n, k = shape
    a, b = rng.integers(low, high, (batch, m, k)), rng.integers(low, high, (batch, k, n))
    return [
        (x, y) for x in (a, a.swapaxes(1, 2).copy().swapaxes(1, 2)) for y in (b, b.swapaxes(1, 2).copy().swapaxes(1, 2))
    ]


def assert_exact(a, b):
    """The sums must be exact in float32, whatever their order."""
    a, b = a.astype(BFLOAT16), b.astype(BFLOAT16)
    with np.errstate(invalid="ignore"):
        expected = (a.astype(float) @ b.astype(float)).astype(np.float32).astype(BFLOAT16)
    with change_default(blas, "native", strict=True):
        found = libnodes.matmul(a, b)
    assert found.dtype == BFLOAT16
    np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize(
    "scales",
    [(1, 1), (2.0**-133, 2.0**60), (2.0**60, 2.0**-130), (2.0**-66, 2.0**-66)],
    ids=["ordinary", "subnormal a", "subnormal b", "subnormal products"],
)
def test_bfloat16_in_every_layout(scales):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for a, b in operands(rng, shape, -3, 4):
            assert_exact(a * scales[0], b * scales[1])


def test_an_infinity_reaches_only_its_own_sums():
    """Padding, and vectors that overlap, must not multiply it by zero."""
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for a, b in operands(rng, shape, 1, 3):
            a, b = a.astype(float), b.astype(float)
            a[-1, -1, -8], b[0, -7, -1], b[0, 0, 0] = np.inf, np.inf, np.nan
            assert_exact(a, b)


def test_int8_wraps_around():
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        for a, b in operands(rng, shape, -128, 128):
            with change_default(blas, "native", strict=True):
                found = libnodes.matmul(a.astype(np.int8), b.astype(np.int8))
            np.testing.assert_array_equal(found, (a @ b).astype(np.int8), strict=True)


def test_wider_results_and_epilogues_under_jit():
    def several(x: dace.bfloat16[M, K], w: dace.bfloat16[N, K], i: dace.int8[M, K], j: dace.int8[N, K]):
        unsigned = i.view(np.uint8)
        wide = (
            np.matmul(i, j.T, dtype=np.int32),
            np.matmul(unsigned, j.T, dtype=np.int32),
            unsigned @ j.view(np.uint8).T,
        )
        return *wide, np.matmul(x, w.T, dtype=np.float32), np.maximum(x @ w.T, 0)

    rng, compiled = np.random.default_rng(0), jit(several)
    for _, m, n, k in SHAPES:
        x, w = (rng.integers(-3, 4, (rows, k)).astype(BFLOAT16) for rows in (m, n))
        i, j = (rng.integers(-128, 128, (rows, k), np.int8) for rows in (m, n))
        *expected, positive = several(x.astype(np.float32), w.astype(np.float32), i, j)
        with change_default(blas, "native", strict=True):
            found = compiled(x, w, i, j)
        for got, right in zip(found, [*expected, positive.astype(BFLOAT16)], strict=True):
            np.testing.assert_array_equal(got, right, strict=True)


@pytest.mark.skipif("amx_bf16" not in products.cpu_description(), reason="this processor has no AMX")
def test_a_small_signal_stack():
    """With one, Linux refuses AMX to a process that has not used it yet."""
    script = """
import ctypes, libnodes, ml_dtypes, numpy as np
stack = ctypes.create_string_buffer(8192)
assert ctypes.CDLL(None).sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, len(stack)), None) == 0
a = np.ones((128, 128), ml_dtypes.bfloat16)
assert (libnodes.matmul(a, a) == 128).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("dtype", "features", "libraries"),
    [
        (BFLOAT16, "", ["bfloat16"]),
        (np.uint8, "avx512_vnni", ["int8"]),
        (np.int8, "", []),
        (np.float16, "amx_bf16", []),
    ],
)
def test_a_library_is_built_only_where_it_can_help(dtype, features, libraries, monkeypatch):
    def multiply(a, b):
        return a @ b

    monkeypatch.setattr(products, "cpu_description", lambda: features)
    with change_default(blas, "native"):
        sdfg = jit(multiply).to_sdfg(np.ones((40, 50), dtype), np.ones((50, 60), dtype))
        sdfg.expand_library_nodes()
    assert needs.declared(sdfg, environment.NARROW) == libraries


@pytest.mark.parametrize(("features", "chosen"), [("amx_bf16", "native"), ("", "MKL")])
def test_auto_prefers_amx_to_copies_in_float32(features, chosen, monkeypatch):
    def multiply(a, b):
        return np.matmul(a, b, dtype=np.float32)

    leader = type(blas.expansions()[need("MKL")])
    monkeypatch.setattr(leader, "preference", lambda _: (99, "it leads"))
    monkeypatch.setattr(leader, "uses_all_lanes", lambda _: True)
    monkeypatch.setattr(products, "cpu_description", lambda: features)
    a = np.empty((1024, 1024), BFLOAT16)
    assert [row.implementation for row in explain(multiply, a, a) if row.node != "Elementwise"] == [chosen]


@pytest.mark.extended
def test_random_nests_on_the_model_of_the_instructions(thorough):
    flags = ["-O1", "-ftree-vectorize", "-march=native", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    program = nests.build(toolchain.cxx_compiler(), "", flags, "narrow_contractions.cpp")
    count = 1000 if thorough else 60
    for first, refusal in ((0, {}), (count, {"REFUSE_TILES": "1"})):
        variables = {"OMP_WAIT_POLICY": "passive", **refusal}
        run = subprocess.run([program, str(first), str(count)], capture_output=True, text=True, env=variables)
        assert run.returncode == 0, run.stdout + run.stderr
        taken, on_tiles, on_vectors = map(int, run.stdout.split())
        assert taken > count / 2 and (bool(on_tiles), bool(on_vectors)) == (not refusal, bool(refusal))


@on_x86
@pytest.mark.extended
@pytest.mark.parametrize(("processor", "name"), [("sapphirerapids", "bfloat16"), ("cascadelake", "int8")])
def test_the_real_instructions_assemble(processor, name):
    library = environment.narrow_library(name, toolchain.cxx_compiler(), f"-march={processor} -O1")
    code = subprocess.run(["objdump", "-d", library], capture_output=True, text=True, check=True).stdout
    assert [x in code for x in ("tdpbf16ps", "vdpbf16ps", "vpdpbusd")] == [name == "bfloat16"] * 2 + [name == "int8"]
