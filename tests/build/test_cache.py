"""The cache on disk, with real processes and the real compiler."""

import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support.caches import store

from libnodes.build import cache
from libnodes.cli import main

SCRIPT = """
import dace, numpy as np
from libnodes import blas, jit
blas.default_implementation = "OpenBLAS"
N = dace.symbol("N")
@jit
def f(a: dace.float64[N, N], b):
    t = np.einsum("ij,jk,kl->il", a, a, a) + 1
    return (t.T @ a[:, ::-1]).sum() * b
print(f(np.ones((3, 3)), 2.0))
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts the script, with a compiler that notes each run and can be made to stall."""
    compiler = tmp_path / "c++"
    compiler.write_text(
        f'#!/bin/sh\necho "$@" >> "{tmp_path}/runs"\n'
        f'while [ -e "{tmp_path}/stall" ]; do sleep 0.1; done\nexec {shutil.which("c++")} "$@"\n'
    )
    compiler.chmod(0o755)
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("LIBNODES_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("DACE_BUILD_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("DACE_compiler_precompiled_header", "0")
    monkeypatch.setenv("DACE_compiler_cpu_executable", str(compiler))

    def start_script(**variables):
        command, environment = [sys.executable, "script.py"], {**os.environ, **variables}
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True)

    return start_script


def builds():
    with open("runs") as runs:
        return sum(" -c " in line and line.rstrip().endswith("source.o") for line in runs)


def libraries():
    return [entry.path for entry in cache.entries() if entry.path.suffix == ".so"]


def succeeds(process):
    return (process.communicate()[0].strip(), process.returncode) == ("540.0", 0)


def test_one_build_serves_every_process_until_something_changes(start):
    assert all(map(succeeds, [start(PYTHONHASHSEED=str(seed)) for seed in range(2)]))
    runs = os.path.getsize("runs")
    assert all(map(succeeds, [start(PYTHONHASHSEED=str(seed)) for seed in range(2, 4)]))
    assert (builds(), os.path.getsize("runs"), len(libraries())) == (1, runs, 1)

    (library,) = libraries()
    library.write_bytes(library.read_bytes()[:1000])
    assert succeeds(start())
    assert (builds(), len(libraries())) == (2, 1)

    assert succeeds(start(DACE_compiler_cpu_args="-O0"))
    assert (builds(), len(libraries())) == (3, 2)


BACKEND = """
import os
from libnodes import extend, primitives

class Constants(extend.Environment):
    headers, cmake_includes = ["outer.h"], [os.path.abspath("include")]

class Constant(extend.Expansion):
    name, environments = "constant", [Constants]

    def code(self, site):
        return f"*{site.outputs['_c'].pointer} = ANSWER;"

extend.register(primitives, Constant(), primitives.Reduce)
"""
USER = """
import numpy as np
from libnodes import jit, primitives
primitives.default_implementation = "constant"
def total(x):
    return x.sum()
print(jit(total)(np.ones(3)))
"""


def test_an_edit_of_any_header_of_a_backend_is_noticed(start, tmp_path):
    """The backend is installed, so that later processes find the binary through its record."""
    files = {
        "constants.py": BACKEND,
        "constants-1.dist-info/METADATA": "Name: constants\nVersion: 1\n",
        "constants-1.dist-info/entry_points.txt": "[libnodes.expansions]\nconstants = constants\n",
        "include/outer.h": "#include <detail/inner.h>\n",
        "include/detail/inner.h": "",
        "script.py": USER,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for answer in ("1.0", "2.0"):
        (tmp_path / "include/detail/inner.h").write_text(f"#define ANSWER {answer}\n")
        assert start().communicate()[0].strip() == answer
    assert any(b"fallbacks" in entry.path.read_bytes() for entry in cache.entries() if entry.path.suffix == ".json")


def test_a_killed_build_is_built_again(start, tmp_path):
    (tmp_path / "stall").touch()
    process = start()
    while not (tmp_path / "runs").exists() or not list(cache.folder().glob("*.build-*")):
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    (tmp_path / "stall").unlink()
    assert not libraries()
    assert succeeds(start())
    assert not list(cache.folder().glob("*.build-*"))


@pytest.fixture
def small(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBNODES_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("LIBNODES_CACHE_SIZE", "3k")


def test_the_least_recently_used_goes_first(small):
    paths = [store(number) for number in range(3)]
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    store(0)
    newest = store(3)
    assert {entry.path for entry in cache.entries()} == {paths[0], paths[2], newest}


def test_another_compiler_builds_anew_and_none_takes_what_there_is(small):
    first = store(0)
    assert store(0, None) == first != store(0, "d" * 16)


def test_the_command_clears_only_its_own_files(small, tmp_path, capsys):
    store(0)
    (tmp_path / "mine.so").touch()
    assert main(["cache"]) == 0 and "entries: 1" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0 and "entries: 0" in capsys.readouterr().out
    assert os.listdir(tmp_path) == ["mine.so"]


def test_bad_settings_are_named(small, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LIBNODES_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.raises(OSError, match="set LIBNODES_CACHE_DIR"):
        store(0)
    monkeypatch.setenv("LIBNODES_CACHE_SIZE", "plenty")
    with pytest.raises(ValueError, match="LIBNODES_CACHE_SIZE"):
        store(0)
