"""A fault around a build raises an exception that names the cause, and the process survives."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import dace
import pytest
from support.arrays import random
from support.caches import ODD, store
from support.graphs import graph_of, product_program
from support.processes import forks, in_child

from libnodes import FallbackError, MissingLibraryError, blas, change_default, jit, primitives, tune
from libnodes.build import cache, toolchain
from libnodes.cli import main
from libnodes.tuning import store as tuning_store


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def test_without_a_compiler_the_error_says_what_to_install(own_cache, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    for program in (product_program(), jit(product_program())):
        for name in ("pure", "native"):
            with change_default(blas, name), pytest.raises(MissingLibraryError, match=r"apt install g\+\+"):
                program(random(30, 30), random(30, 30))
    with pytest.raises(MissingLibraryError, match=r"^no C\+\+ compiler"):
        tune(graph_of(primitives.Scan("scan"), {"_a": (5,)}, {"_c": (5,)}))


def test_an_error_is_not_hidden_when_dace_cannot_save_the_failing_graph():
    Path("_dacegraphs").touch()
    sdfg = graph_of(blas.MatMul("product"), {"_a": (3, 4), "_b": (4, 5)}, {"_c": (3, 5)}, dace.int32)
    with change_default(blas, "OpenBLAS", strict=True), pytest.raises(FallbackError, match="no routine for int32"):
        sdfg.compile()


# The cache

SOURCE = cache.Source("the kernels", "cpp", "", [])


@forks
def test_a_read_only_cache_serves_what_it_has_and_says_why_it_cannot_build(own_cache):
    def use():
        if os.getuid() == 0:
            os.chroot(cache.folder())  # The folders above it are closed to other users.
            os.environ["LIBNODES_CACHE_DIR"] = "/"
            os.setuid(65534)
        assert store(0).name == entry.name
        store(1)

    entry = store(0)
    cache.folder().chmod(0o555)
    error = in_child(use)
    cache.folder().chmod(0o755)
    assert isinstance(error, PermissionError) and "set LIBNODES_CACHE_DIR" in str(error)


def test_a_full_disk_is_named_whichever_step_finds_it(own_cache, tmp_path):
    def write(*_):
        Path("/dev/full").write_text("x")

    compiler = script(tmp_path / "c++", "echo 'ld: final link failed: No space left on device'; exit 1")
    for attempt in (
        lambda: cache.fetch(cache.digest(), None, write, "a test"),
        lambda: cache.compiled(SOURCE, compiler, [], ""),
        lambda: tuning_store.fetch({}, bool, write),
    ):
        with pytest.raises(OSError, match=r"No space left.*free space.*LIBNODES_CACHE_DIR") as raised:
            attempt()
        assert raised.value.errno == errno.ENOSPC
    assert not list(cache.folder().glob("*.build-*")) and store(0).exists()


def test_a_small_cache_keeps_the_kernels_that_a_program_will_open(own_cache, monkeypatch):
    monkeypatch.setenv("LIBNODES_CACHE_SIZE", "0")
    kernels = cache.compiled(SOURCE, toolchain.cxx_compiler(), ["-shared"], "")
    first, second = store(0), store(1)
    assert [path.exists() for path in (kernels, first, second)] == [True, False, True]


def test_a_compilers_complaint_need_not_be_utf8(own_cache, tmp_path):
    with pytest.raises(RuntimeError, match="the kernels could not be compiled: caf"):
        cache.compiled(SOURCE, script(tmp_path / "c++", r"printf 'error: caf\351'; exit 1"), [], "")


# Ctrl-C

INTERRUPTED = """
import os, signal, numpy as np
from libnodes import blas, jit
from libnodes.build import cache
signal.signal(signal.SIGINT, signal.default_int_handler)
blas.default_implementation = "pure"
@jit
def square(a):
    return a @ a
a = np.ones((3, 3))
try:
    square(a)
except KeyboardInterrupt:
    os.remove("stall")
    finished = (".lock", ".json")  # The list of the headers is stored before the compiler starts.
    print("interrupted", [path.name for path in cache.folder().iterdir() if path.suffix not in finished])
print(square(a).sum(), a.sum())
"""


def test_ctrl_c_during_a_build_leaves_nothing_and_the_next_call_builds(own_cache, tmp_path, monkeypatch):
    stall = f'case "$*" in *source.cpp*) [ -e "{tmp_path}/stall" ] && touch "{tmp_path}/stalled" && sleep 100;; esac'
    compiler = script(tmp_path / "c++", f'{stall}\nexec {shutil.which("c++")} "$@"')
    monkeypatch.setenv("DACE_compiler_cpu_executable", compiler)
    monkeypatch.setenv("DACE_BUILD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("DACE_compiler_precompiled_header", "0")
    Path("stall").touch()
    Path(ODD).write_text(INTERRUPTED)
    process = subprocess.Popen([sys.executable, ODD], stdout=subprocess.PIPE, text=True, start_new_session=True)
    while not Path("stalled").exists():
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
    assert process.communicate()[0].splitlines() == ["interrupted []", "27.0 9.0"]


def test_ctrl_c_on_the_command_line(monkeypatch, capsys):
    monkeypatch.setattr(cache, "entries", lambda: signal.default_int_handler(signal.SIGINT, None))
    assert main(["cache"]) == 130 and capsys.readouterr().err == "libnodes: interrupted\n"
