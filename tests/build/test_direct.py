"""Programs for the host are built without CMake, from headers and kernels that they share."""

import ctypes

import dace
import numpy as np
import pytest

from libnodes import blas, change_default, jit, primitives
from libnodes.build import cache, settings, toolchain
from libnodes.build.host_compiler import HostCompiler


@pytest.fixture
def without_cmake(monkeypatch):
    monkeypatch.setattr("dace.codegen.compiler.run_cmake", None)
    monkeypatch.setattr("dace.codegen.command_db.load", None)


@pytest.mark.optimised
def test_jit_links_the_shared_kernels(without_cmake):
    a = np.array([[3, 1, 2], [9, 7, 8]], np.int16)
    found = jit(lambda a: (np.sort(a), a.cumsum(axis=1), a.max(axis=0), a.argmin(), a.mean(), np.count_nonzero(a)))(a)
    assert [x.tolist() for x in found] == [[[1, 2, 3], [7, 8, 9]], [[3, 4, 6], [9, 16, 24]], [9, 7, 8], 1, 5.0, 6]


@pytest.mark.optimised
def test_a_plain_program_links_the_shared_kernels_that_its_tasklets_declare(without_cmake, monkeypatch):
    asked, link = [], HostCompiler.link
    monkeypatch.setattr(
        HostCompiler, "link", lambda self, *args: asked.extend(self.shared_kernels) or link(self, *args)
    )

    @dace.program
    def running(a: dace.int64[3]):
        return np.cumsum(a)

    with change_default(primitives, "native"):
        assert running(np.array([3, 1, 2])).tolist() == [3, 4, 6]
    assert len(asked) == 1 and "scan" in asked[0]


def test_a_plain_program_under_a_default_needs_no_cmake(without_cmake):
    @dace.program
    def square(a: dace.float64[2, 2]):
        return a @ a

    with change_default(blas, "OpenBLAS"):
        assert square(np.array([[1.0, 2.0], [3.0, 4.0]])).tolist() == [[7, 10], [15, 22]]


def test_a_program_that_needs_all_of_daces_headers_is_built_too():
    @dace.program
    def square(a: dace.float64[2, 2]):
        return a @ a

    with change_default(blas, "pure"):
        sdfg = square.to_sdfg()
        sdfg.instrument = dace.InstrumentationType.Timer
        assert sdfg(np.eye(2) * 3).tolist() == [[9, 0], [0, 9]]
    assert sdfg.get_latest_report().events


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Links a library around a template in a header. Gives its answer, and counts of compiled files and headers."""
    monkeypatch.setenv("LIBNODES_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "a folder").mkdir()
    template = "template <class T> T scaled(T x) { return N * x; }"
    (tmp_path / "outer.h").write_text(f'#include "a folder/inner.h"\n{template}\n')
    (tmp_path / "a folder" / "inner.h").write_text("#define N 2\n")
    runs, run = [], cache.run_compiler
    monkeypatch.setattr(cache, "run_compiler", lambda command: runs.append(" ".join(command)) or run(command))

    def built(number):
        runs.clear()
        (scratch := tmp_path / f"build {number}").mkdir()
        text = f'#include "{tmp_path}/outer.h"\n'
        text += f'extern "C" int answer() {{ return scaled({number}); }}\n'
        library = HostCompiler(toolchain.cxx_compiler(), ["-O1", "-fPIC"], shared_kernels=["int scaled(int)"]).link(
            text, scratch
        )
        return ctypes.CDLL(str(library)).answer(), sum(" -c " in x for x in runs), sum("c++-header" in x for x in runs)

    return built


def test_headers_and_kernels_are_compiled_once_and_follow_a_change(build, tmp_path):
    assert [build(1), build(2), build(3)] == [(2, 2, 0), (4, 1, 1), (6, 1, 0)]
    (tmp_path / "a folder" / "inner.h").write_text("#define N 10\n")
    assert [build(4), build(5)] == [(40, 2, 0), (50, 1, 1)]


def test_a_damaged_precompiled_header_is_replaced(build):
    build(1), build(2)
    (header,) = cache.folder().glob("*.gch")
    header.write_bytes(header.read_bytes()[:5000])
    assert build(3)[0] == 6
    assert build(4)[0] == 8
    assert all(map(cache.is_undamaged, cache.folder().glob("*.gch")))


def test_a_small_cache_holds_no_precompiled_header(build, monkeypatch):
    monkeypatch.setenv("LIBNODES_CACHE_SIZE", "50M")
    assert [build(1), build(2)] == [(2, 2, 0), (4, 1, 0)]


def test_arm_gets_the_flag_that_gcc_12_needs(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with settings.settings():
        assert settings.exact_flags().split().count("-DDACE_HALF_NO_NATIVE") == 1
