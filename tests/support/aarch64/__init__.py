"""Builds for aarch64 with Debian's cross compiler, and runs the binaries under qemu-user."""

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import dace
import numpy as np
import pytest

import libnodes
from libnodes.build import binaries, cache
from libnodes.build.entry_point import Slot
from libnodes.build.settings import settings
from libnodes.compat.parser.arguments import symbol_values
from libnodes.planning.extents import substitute
from libnodes.sdfg.failures import exception_for

COMPILER, EMULATOR = shutil.which("aarch64-linux-gnu-g++"), shutil.which("qemu-aarch64")
#: libnodes adds the second flag only if the host itself is aarch64.
_FLAGS = "-march=armv8-a -DDACE_HALF_NO_NATIVE"


@contextlib.contextmanager
def cross_compiling():
    """Make DaCe use the cross compiler. The test skips if that or the emulator is missing."""
    if not (COMPILER and EMULATOR):
        pytest.skip("needs a cross compiler and an emulator: apt install g++-aarch64-linux-gnu qemu-user")
    flags = dace.Config.get("compiler", "cpu", "args").replace("-march=native", "")
    with (
        dace.config.set_temporary("compiler", "cpu", "executable", value=COMPILER),
        dace.config.set_temporary("compiler", "cpu", "args", value=f"{flags} {_FLAGS}"),
    ):
        yield


def run(*command):
    """Run an aarch64 program and return its output. It gets several threads on any machine."""
    variables = {"OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}
    command = [EMULATOR, "-L", _system_folder(), *command]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def call(library, function, arrays):
    """Call a library's function with the addresses of dense arrays, and copy its writes back into them."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(number)) for number in range(len(arrays))]
        for file, array in zip(files, arrays):
            file.write_bytes(array.tobytes() + b"\0")  # An empty file cannot be mapped.
        output = run(_caller(), library, function, *files)
        for file, array in zip(files, arrays):
            array[...] = np.frombuffer(file.read_bytes()[:-1], array.dtype).reshape(array.shape)
    return output


class CrossCompiled:
    """An SDFG, built as jit builds it. It takes all its arrays and symbols by keyword."""

    def __init__(self, sdfg):
        self.names = sorted({name for name, data in sdfg.arrays.items() if not data.transient} | sdfg.free_symbols)
        with settings():
            self.path = binaries.binary_for(sdfg, [Slot(name, is_address=True) for name in self.names], False).path

    def __call__(self, **arguments):
        if failure := call(self.path, "libnodes_call", [np.asarray(arguments[name]) for name in self.names]):
            raise exception_for(failure.encode())


def jitted(function, *examples):
    """A `run` for `oracle.agree`. The function takes row-major arrays, and returns a tuple of arrays."""
    sdfg = libnodes.jit(function).to_sdfg(*examples)
    declared, program = dace.SDFG.from_json(sdfg.to_json()), CrossCompiled(sdfg)  # Building changes the graph.
    count = sum(name.startswith("__return_") for name in declared.arrays)

    def run_function(_, *args):
        named = dict(zip(declared.arg_names, args, strict=True))
        symbols, results = symbol_values(declared, named), {}
        for name in (f"__return_{number}" for number in range(count)):
            data = declared.arrays[name]
            results[name] = np.zeros([substitute(n, symbols) for n in data.shape], data.dtype.as_numpy_dtype())
        program(**named, **symbols, **results)
        return tuple(results.values())

    return run_function


@functools.cache
def _system_folder():
    """The root of the aarch64 system, whose `lib` holds the loader and the C library."""
    library = subprocess.check_output([COMPILER, "-print-file-name=libc.so.6"], text=True)
    return Path(library.strip()).resolve().parents[1]


def _caller():
    package = Path(libnodes.__file__).parent
    text = Path(__file__).with_name("caller.cpp").read_text()
    source = cache.Source("the caller for aarch64", "cpp", text, [package, package / "build", package / "sdfg"])
    return cache.compiled(source, COMPILER, ["-std=c++20"], "")
