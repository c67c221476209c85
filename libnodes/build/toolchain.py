"""Finds the compilers and the GPUs of this machine. Nothing here runs a compiler."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import shutil
import sysconfig
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import dace
from dace.codegen.common import get_gpu_backend

from ..measure.hardware import cores
from . import cuda_wheels

COMPILER_ADVICE = "install one, for example with `apt install g++` or `conda install -c conda-forge cxx-compiler`"
NO_COMPILER = f"no C++ compiler was found; {COMPILER_ADVICE}"
NVCC_ADVICE = "install the extra cuda13, or the CUDA toolkit, or set CUDA_HOME"

_path_lock = threading.Lock()
_builds: list[str] = []  # One entry for each build in progress. Each holds PATH as it was before the first build.
_FIRST_PROCESS = os.getpid()
_NOT_INITIALIZED = 3  # CUDA_ERROR_NOT_INITIALIZED
_COMPUTE_CAPABILITY = (75, 76)  # The driver's attributes for the major and the minor number.
_AMD_DEVICES = Path("/sys/class/kfd/kfd/topology/nodes")

os.register_at_fork(before=_path_lock.acquire, after_in_parent=_path_lock.release, after_in_child=_path_lock.release)


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str  # Such as "90" or "gfx90a".


@dataclass(frozen=True)
class GpuPlatform:
    """The tools behind one of DaCe's GPU backends."""

    name: str
    advice: str
    compiler: Callable[[], str | None]
    architectures: Callable[[], list[str]]
    gpu: Callable[[], Gpu | None]


def gpu_backend() -> str:
    """DaCe's GPU backend, "cuda" or "hip". DaCe is asked only if necessary: it runs programs, and caches its answer."""
    if get_gpu_backend.cache_info().currsize:
        return str(get_gpu_backend())
    if (configured := dace.Config.get("compiler", "cuda", "backend")) and configured != "auto":
        return str(configured)
    if amd_gpu() or os.environ.get("HIP_PLATFORM") == "amd":
        with contextlib.suppress(RuntimeError):
            return str(get_gpu_backend())
    return "cuda"


def gpu() -> Gpu | None:
    """The first visible NVIDIA GPU, which is the one that DaCe uses."""
    return next(iter(gpus()), None)


@functools.cache
def gpus() -> tuple[Gpu, ...]:
    """The visible NVIDIA GPUs."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ()
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return ()
    return tuple(filter(None, (_describe(driver, number) for number in range(count.value))))


def _describe(driver: ctypes.CDLL, number: int) -> Gpu | None:
    device, digits, name = ctypes.c_int(), [ctypes.c_int(), ctypes.c_int()], ctypes.create_string_buffer(256)
    if driver.cuDeviceGet(ctypes.byref(device), number) or driver.cuDeviceGetName(name, len(name), device):
        return None
    for digit, attribute in zip(digits, _COMPUTE_CAPABILITY):
        driver.cuDeviceGetAttribute(ctypes.byref(digit), attribute, device)
    return Gpu(name.value.decode(), "".join(str(digit.value) for digit in digits))


def gpu_lost_by_fork() -> str | None:
    """The message for a forked child that cannot use CUDA because its parent has, or None."""
    if os.getpid() != _FIRST_PROCESS and (driver := _loaded_driver()) and driver.cuInit(0) == _NOT_INITIALIZED:
        return "CUDA cannot be used after a fork of a process that has used it; start workers with the method 'spawn'"
    return None


def _loaded_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def architectures() -> list[str]:
    """The architectures that DaCe is set to build for, or else those of all GPUs, since `jit` may run on any."""
    configured = re.findall(r"\d+a?", str(dace.Config.get("compiler", "cuda", "cuda_arch") or ""))
    return configured or sorted({found.architecture for found in gpus()})


def nvcc() -> str | None:
    roots = (dace.Config.get("compiler", "cuda", "path"), os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"))
    places = [*(os.path.join(root, "bin") for root in roots if root), None, "/usr/local/cuda/bin"]
    return next(filter(None, (shutil.which("nvcc", path=place) for place in places)), None) or cuda_wheels.nvcc()


@functools.cache
def amd_gpu() -> Gpu | None:
    """The first AMD GPU that the Linux driver lists. The driver also lists CPUs, whose version is 0."""
    for device in sorted(_AMD_DEVICES.glob("[0-9]*"), key=lambda path: int(path.name)):
        with contextlib.suppress(OSError):  # A container may see a GPU that it has not been given.
            if found := re.search(r"gfx_target_version ([1-9]\d*)(\d\d)(\d\d)", (device / "properties").read_text()):
                return Gpu("AMD GPU", f"gfx{found[1]}{int(found[2]):x}{int(found[3]):x}")
    return None


def amd_architectures() -> list[str]:
    configured = re.findall(r"gfx[\w:+-]+", str(dace.Config.get("compiler", "cuda", "hip_arch") or ""))
    found = None if configured else amd_gpu()
    return [found.architecture] if found else configured


def rocm_roots() -> list[str]:
    """The ROCm folders that the user has named in DaCe's settings or the environment."""
    roots = (dace.Config.get("compiler", "cuda", "path"), os.environ.get("ROCM_PATH"), os.environ.get("HIP_PATH"))
    return [root for root in roots if root]


def hipcc() -> str | None:
    places = [*(os.path.join(root, "bin") for root in rocm_roots()), None, "/opt/rocm/bin"]
    return next(filter(None, (shutil.which("hipcc", path=place) for place in places)), None)


CUDA = GpuPlatform("CUDA", NVCC_ADVICE, nvcc, architectures, gpu)
HIP = GpuPlatform("HIP", "install ROCm 6.3 or later, or set ROCM_PATH", hipcc, amd_architectures, amd_gpu)


def gpu_platform() -> GpuPlatform:
    return HIP if gpu_backend() == "hip" else CUDA


def cxx_compiler() -> str | None:
    named = dace.Config.get("compiler", "cpu", "executable") or os.environ.get("CXX")
    return next(filter(None, map(shutil.which, named.split()[:1] if named else ("c++", "g++", "clang++"))), None)


def most_compilers() -> int:
    """How many compilers may run at once. Each may take a core and a gigabyte."""
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    return max(1, min(cores(), gigabytes, 16))


@contextlib.contextmanager
def tools_on_path() -> Iterator[None]:
    """A context in which PATH has pip's scripts and nvcc.

    DaCe looks for CMake and Ninja on PATH, which lacks pip's if the virtual environment is not activated. CMake looks
    for nvcc there too.
    """
    beside_nvcc = [os.path.dirname(found)] if (found := nvcc()) else []
    with _path_lock:
        _builds.append(_builds[0] if _builds else os.environ.get("PATH", os.defpath))
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), _builds[0], *beside_nvcc])
    try:
        yield
    finally:
        with _path_lock:
            original = _builds.pop()
            if not _builds:
                os.environ["PATH"] = original
