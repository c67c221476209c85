"""What GPU backends share: the environment that brings our kernels and scratch memory."""

from __future__ import annotations

from libnodes.extend import INCLUDE, Environment, Installation, MissingLibraryError, cpp_literal

from . import toolkit
from .build import FOLDER, runtime_library

#: The C++ for a program's libnodes::cuda::Runtime.
RUNTIME = "__state->libnodes_cuda"
_NO_GPU = "no NVIDIA GPU was found; check that `nvidia-smi` lists one"


class CudaRuntime(Environment):
    headers = [str(INCLUDE / "steps.h"), str(FOLDER / "device.h")]
    cmake_libraries = ["dl"]
    state_fields = ["void* libnodes_cuda;"]
    finalize_code = f"delete static_cast<libnodes::cuda::Runtime*>({RUNTIME});"
    label = "nvcc"
    advice = "install the CUDA toolkit (`conda install -c conda-forge cuda-toolkit`), or set CUDA_HOME"

    @classmethod
    def find(cls) -> Installation | None:
        return toolkit.nvcc()

    @classmethod
    def devices(cls) -> dict[str, tuple[str, bool]]:
        found = toolkit.gpu()
        return {"GPU": (f"{found.name} (sm_{found.architecture})", True) if found else (_NO_GPU, False)}

    @staticmethod
    def init_code(sdfg: object) -> str:
        architectures = toolkit.architectures()
        if not architectures:
            raise MissingLibraryError(f"{_NO_GPU}, or set DACE_compiler_cuda_cuda_arch to build for one")
        library = runtime_library(CudaRuntime.require(), architectures)
        return f"{RUNTIME} = new libnodes::cuda::Runtime({cpp_literal(str(library))});"
