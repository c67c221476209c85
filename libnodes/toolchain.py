"""The compilers and the GPU, as far as this machine has them. Nothing here runs a compiler."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import shutil
import sysconfig
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import dace

COMPILER_ADVICE = "install one, for example with `apt install g++` or `conda install -c conda-forge cxx-compiler`"
NVCC_ADVICE = "install the CUDA toolkit (`conda install -c conda-forge cuda-toolkit`), or set CUDA_HOME"

_path_lock = threading.Lock()
_builds: list[str] = []  # For each build in progress, PATH as it was before the first.
_COMPUTE_CAPABILITY = (75, 76)  # The driver's attributes for the major and the minor number.


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str  # Such as "90".


@functools.cache
def gpu() -> Gpu | None:
    """The first visible GPU, which is the one that DaCe uses."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, digits, name = ctypes.c_int(), [ctypes.c_int(), ctypes.c_int()], ctypes.create_string_buffer(256)
    if (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    ):
        return None
    for digit, attribute in zip(digits, _COMPUTE_CAPABILITY):
        driver.cuDeviceGetAttribute(ctypes.byref(digit), attribute, device)
    return Gpu(name.value.decode(), "".join(str(digit.value) for digit in digits))


def architectures() -> list[str]:
    """Those that DaCe is set to build for, else the GPU's."""
    configured = re.findall(r"\d+a?", str(dace.Config.get("compiler", "cuda", "cuda_arch") or ""))
    found = None if configured else gpu()
    return [found.architecture] if found else configured


def nvcc() -> str | None:
    roots = (dace.Config.get("compiler", "cuda", "path"), os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"))
    places = [*(os.path.join(root, "bin") for root in roots if root), None, "/usr/local/cuda/bin"]
    return next(filter(None, (shutil.which("nvcc", path=place) for place in places)), None)


def cxx_compiler() -> str | None:
    named = dace.Config.get("compiler", "cpu", "executable") or os.environ.get("CXX")
    return next(filter(None, map(shutil.which, named.split()[:1] if named else ("c++", "g++", "clang++"))), None)


@contextlib.contextmanager
def tools_on_path() -> Iterator[None]:
    """DaCe looks for CMake and Ninja on PATH, which lacks pip's when the environment is not activated."""
    with _path_lock:
        _builds.append(_builds[0] if _builds else os.environ.get("PATH", os.defpath))
        os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + _builds[0]
    try:
        yield
    finally:
        with _path_lock:
            original = _builds.pop()
            if not _builds:
                os.environ["PATH"] = original
