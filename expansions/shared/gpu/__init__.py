"""What GPU backends share: the environment that brings our kernels and scratch memory, for CUDA and for HIP."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import ClassVar

import dace

from libnodes.extend import INCLUDE, Environment, Installation, MissingLibraryError, cpp_literal, needs
from libnodes.extend.building import cache, toolchain
from libnodes.extend.graphs import environments_of

from .. import prebuilt

#: The C++ for a program's libnodes::cuda::Runtime.
RUNTIME = "__state->libnodes_cuda"
#: The C++ for an engine that has our kernels, and no GEMM.
KERNELS = f"libnodes::cuda::open_kernels({RUNTIME}, __dace_current_stream)"
#: The libraries of kernels that run a plan's plain loops, in the order of `Part` in device.h.
PARTS = ("permute", "float32", "float64", "complex64", "complex128", "integers")
FOLDER = Path(__file__).parent


class GpuEnvironment(Environment, abstract=True):
    """An environment that works with only one of DaCe's GPU backends, CUDA or HIP."""

    backend: ClassVar[str] = "cuda"

    @classmethod
    def is_installed(cls) -> bool:
        return cls._mismatch() is None and cls.is_present()

    @classmethod
    def is_present(cls) -> bool:
        return cls.find() is not None

    @classmethod
    def missing(cls) -> str | None:
        return cls._mismatch() or super().missing()

    @classmethod
    def not_found(cls) -> str:
        return cls._mismatch() or super().not_found()

    @classmethod
    def sources(cls, sdfg: dace.SDFG) -> dict[str, cache.Source]:
        """Return, by name, the sources of the libraries that a graph opens for this environment."""
        return {}

    @classmethod
    def _architectures_of(cls, runtime: type[GpuRuntime]) -> list[str]:
        """Return the architectures to build for. Raise if there are none, or if DaCe uses the other backend."""
        if mismatch := cls._mismatch():
            raise MissingLibraryError(f"the graph was expanded for {runtime.platform.name}: {mismatch}")
        if not (found := runtime.platform.architectures()):
            setting = f"DACE_compiler_cuda_{cls.backend}_arch"
            raise MissingLibraryError(f"{runtime.no_gpu}, or set {setting} to build for one")
        return found

    @classmethod
    def _mismatch(cls) -> str | None:
        """Return a message if DaCe is configured for the other GPU backend."""
        if (current := toolchain.gpu_backend()) == cls.backend:
            return None
        setting = f"start Python with DACE_compiler_cuda_backend={cls.backend}"
        return (
            f"{cls.label or cls.__name__} is for DaCe's GPU backend {cls.backend!r}, and that is {current!r}; {setting}"
        )


class GpuRuntime(GpuEnvironment, abstract=True):
    """The environment of a GPU platform: its compiler, scratch memory, and the kernels for copies and plain loops."""

    platform: ClassVar[toolchain.GpuPlatform]
    no_gpu: ClassVar[str]
    version_pattern: ClassVar[str]
    variables: ClassVar[dict[str, str]] = {}  # Environment variables for the compiler.

    headers = [str(INCLUDE / "steps.h"), str(FOLDER / "device.h"), str(FOLDER / "engine.h")]
    state_fields = ["void* libnodes_cuda;"]
    finalize_code = f"delete static_cast<libnodes::cuda::Runtime*>({RUNTIME});"

    @classmethod
    def flags(cls, architectures: Sequence[str]) -> list[str]:
        """Return the compiler's flags for a library of kernels that runs on these architectures."""
        raise NotImplementedError

    @classmethod
    def is_present(cls) -> bool:
        return cls.platform.compiler() is not None

    @classmethod
    def find(cls) -> Installation | None:
        if (path := cls.platform.compiler()) is None:
            return None
        found = re.search(cls.version_pattern, _version_text(path, cache.tool_digest(path), **cls.variables))
        return Installation(path, found[1] if found else "unknown")

    @classmethod
    def builder(cls) -> Callable[[cache.Source], Path]:
        """Return a function that builds and caches a library, with the DaCe settings of the calling thread."""
        architectures = cls._architectures_of(cls)
        compiler, flags, missing = cls.platform.compiler(), cls.flags(architectures), cls.not_found()
        return lambda source: cache.compiled(source, compiler, flags, missing, variables=cls.variables)

    @classmethod
    def source(cls, name: str) -> cache.Source:
        """Return the source of one of PARTS, or of "device", which has no kernels and builds quickly."""
        if name == "device":
            return cache.Source("the GPU's memory", "cpp", '#include "cuda_device.h"\n', (FOLDER, INCLUDE))
        text = f'#include "parts.cuh"\nLIBNODES_EXPORT_PART({name})\n'
        return cache.Source(f"the GPU kernels ({name})", "cu", text, (FOLDER, INCLUDE))

    @classmethod
    def sources(cls, sdfg: dace.SDFG) -> dict[str, cache.Source]:
        with_dependencies = dace.library.get_environments_and_dependencies
        users = [x for x in environments_of(sdfg) if cls in with_dependencies({x.full_class_path()})]
        loops = {name for user in users for name in needs.declared(sdfg, needs.PLAIN_LOOPS, user)}
        parts = {name if name in PARTS else "integers" for name in loops}
        return {name: cls.source(name) for name in ("device", *sorted(parts))}

    @classmethod
    def init_code(cls, sdfg: dace.SDFG) -> str:
        """Build the libraries, and return the code that opens them.

        DaCe calls this before the environments that depend on it, so it builds their libraries too, in parallel.
        """
        build, own = cls.builder(), cls.sources(sdfg)
        others = [x for x in environments_of(sdfg) if issubclass(x, GpuEnvironment) and cls in x.dependencies]
        theirs = [source for other in others for source in other.sources(sdfg).values()]
        # Their builds take longer, so they start first.
        built = prebuilt.side_by_side(build, [*theirs, *own.values()])[len(theirs) :]
        paths = {name: cpp_literal(str(path)) for name, path in zip(own, built)}
        parts = ", ".join(paths.get(name, "nullptr") for name in PARTS)
        return f"{RUNTIME} = new libnodes::cuda::Runtime{{{paths['device']}, {{{parts}}}, libnodes::process}};"


class CudaRuntime(GpuRuntime):
    platform = toolchain.CUDA
    cmake_libraries = ["dl"]
    label = "nvcc"
    advice = platform.advice
    no_gpu = "no NVIDIA GPU was found; check that `nvidia-smi` lists one"
    version_pattern = r"V([\d.]+)"

    @classmethod
    def flags(cls, architectures: Sequence[str]) -> list[str]:
        targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures]
        return ["-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden", *targets]

    @classmethod
    def devices(cls) -> dict[str, tuple[str, bool]]:
        found = toolchain.gpu()
        return {"GPU": (f"{found.name} (sm_{found.architecture})", True) if found else (cls.no_gpu, False)}


class HipRuntime(GpuRuntime):
    backend = "hip"
    platform = toolchain.HIP
    label = "hipcc"
    advice = platform.advice
    no_gpu = "no AMD GPU was found; check that `rocm-smi` lists one"
    version_pattern = r"HIP version: (\d+\.\d+)"
    variables = {"HIP_PLATFORM": "amd"}  # Without this, hipcc may hand the work to nvcc.
    caveat = (
        "HIP has never run on an AMD GPU. Its kernels compile for gfx90a, and give NumPy's numbers\n"
        "in an emulator with wavefronts of 64."
    )

    # These flags let the host compiler build a program that has no kernels of its own.
    cmake_compile_flags = ["-DWITH_CUDA", "-DWITH_HIP", "-D__HIP_PLATFORM_AMD__"]

    @staticmethod
    def cmake_includes() -> list[str]:
        return [str(header.parents[1]) for header in rocm_files("include/hip/hip_runtime.h")[:1]]

    @staticmethod
    def cmake_libraries() -> list[str]:
        return ["dl", str(next(iter(rocm_files("lib*/libamdhip64.so")), "amdhip64"))]

    @classmethod
    def flags(cls, architectures: Sequence[str]) -> list[str]:
        wavefront = 64 if all(name.startswith("gfx9") for name in architectures) else 32
        options = ["-std=c++17", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", f"-DLIBNODES_WAVEFRONT={wavefront}"]
        return [*options, *(f"--offload-arch={name}" for name in architectures)]

    @classmethod
    def devices(cls) -> dict[str, tuple[str, bool]]:
        found = toolchain.amd_gpu()
        return {"AMD GPU": (found.architecture, True) if found else (cls.no_gpu, False)}


@functools.cache
def _version_text(path: str, digest: str | None, **variables: str) -> str:
    """Return the compiler's version text. `digest` is only a cache key, which changes if the compiler is replaced."""
    return subprocess.run([path, "--version"], capture_output=True, text=True, env=os.environ | variables).stdout


def nvidia_advice(wheel: str) -> str:
    """How to install an NVIDIA library, given the name of its wheel for CUDA 13."""
    return f"install libnodes with its extra `cuda13` or `cuda12`, or `pip install {wheel}`, or set CUDA_HOME"


@functools.cache
def nvidia_library(name: str) -> Installation | None:
    """Find an NVIDIA library with cuda-pathfinder, which searches wheels, conda, the system and CUDA_HOME.

    It also loads the library's dependencies.
    """
    from cuda.pathfinder import load_nvidia_dynamic_lib

    try:
        path = load_nvidia_dynamic_lib(name).abs_path
    except RuntimeError:
        return None
    library, parts = ctypes.CDLL(path), [ctypes.c_int() for _ in range(3)]
    for which, part in enumerate(parts):
        library[f"{name}GetProperty"](which, ctypes.byref(part))
    return Installation(path, ".".join(str(part.value) for part in parts))


def rocm_files(pattern: str) -> list[Path]:
    """Return the matching files in the ROCm folders that the user has named, then in hipcc's own ROCm."""
    hipcc = toolchain.hipcc()
    roots = [*map(Path, toolchain.rocm_roots()), *([Path(hipcc).resolve().parents[1]] if hipcc else [])]
    return [path for root in roots for path in sorted(root.glob(pattern))]
