"""The GPU and NVIDIA's compiler, as far as this machine has them."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import dace

from libnodes.extend import Installation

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


def nvcc() -> Installation | None:
    roots = (dace.Config.get("compiler", "cuda", "path"), os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"))
    places = [*(os.path.join(root, "bin") for root in roots if root), None, "/usr/local/cuda/bin"]
    path = next(filter(None, (shutil.which("nvcc", path=place) for place in places)), None)
    return _describe(path) if path else None


@functools.cache
def _describe(path: str) -> Installation:
    found = re.search(r"V([\d.]+)", subprocess.run([path, "--version"], capture_output=True, text=True).stdout)
    return Installation(path, found[1] if found else "unknown")
