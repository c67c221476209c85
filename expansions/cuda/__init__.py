"""What GPU backends share: the environment that brings our kernels and scratch memory."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from libnodes import cache, toolchain
from libnodes.extend import INCLUDE, Environment, Installation, MissingLibraryError, cpp_literal

#: The C++ for a program's libnodes::cuda::Runtime.
RUNTIME = "__state->libnodes_cuda"
_FOLDER = Path(__file__).parent
_NO_GPU = "no NVIDIA GPU was found; check that `nvidia-smi` lists one"


class CudaRuntime(Environment):
    headers = [str(INCLUDE / "steps.h"), str(_FOLDER / "device.h")]
    cmake_libraries = ["dl"]
    state_fields = ["void* libnodes_cuda;"]
    finalize_code = f"delete static_cast<libnodes::cuda::Runtime*>({RUNTIME});"
    label = "nvcc"
    advice = toolchain.NVCC_ADVICE

    @classmethod
    def is_installed(cls) -> bool:
        return toolchain.nvcc() is not None

    @classmethod
    def find(cls) -> Installation | None:
        if (path := toolchain.nvcc()) is None:
            return None
        found = re.search(r"V([\d.]+)", subprocess.run([path, "--version"], capture_output=True, text=True).stdout)
        return Installation(path, found[1] if found else "unknown")

    @classmethod
    def devices(cls) -> dict[str, tuple[str, bool]]:
        found = toolchain.gpu()
        return {"GPU": (f"{found.name} (sm_{found.architecture})", True) if found else (_NO_GPU, False)}

    @staticmethod
    def init_code(sdfg: object) -> str:
        architectures = toolchain.architectures()
        if not architectures:
            raise MissingLibraryError(f"{_NO_GPU}, or set DACE_compiler_cuda_cuda_arch to build for one")
        return f"{RUNTIME} = new libnodes::cuda::Runtime({cpp_literal(str(runtime_library(architectures)))});"


def runtime_library(architectures: Sequence[str]) -> Path:
    """runtime.cu, built once for each compiler, GPU and version of its sources."""
    flags = ["-std=c++17", "-O3", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden"]
    flags += [f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures]
    sources = sorted([*_FOLDER.glob("*.cu*"), *_FOLDER.glob("*.h"), *INCLUDE.glob("*.h")], key=lambda path: path.name)
    nvcc, title = toolchain.nvcc(), "the GPU kernels"

    def build(folder: Path) -> Path:
        if nvcc is None:
            raise MissingLibraryError(CudaRuntime.not_found())
        command = [nvcc, *flags, "-I", str(INCLUDE), str(_FOLDER / "runtime.cu"), "-o", str(folder / "runtime.so")]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode:
            raise cache.report_failure(folder, title, result.stdout)
        return folder / "runtime.so"

    contents = cache.digest(flags, [source.read_bytes() for source in sources])
    return cache.fetch(contents, cache.tool_digest(nvcc), build, title)
