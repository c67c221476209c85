"""`rocBLAS`: products with AMD's rocBLAS. It shares its C++ with cuBLAS, in cublas.h."""

from __future__ import annotations

import ctypes
import functools

from libnodes import blas
from libnodes.extend import Installation, Site, cpp_literal, register

from ..cublas import CublasExpansion, cuBLAS
from ..shared.gpu import RUNTIME, GpuEnvironment, HipRuntime, rocm_files

_HANDLE = "__state->libnodes_rocblas"
_SONAMES = ("librocblas.so", "librocblas.so.5", "librocblas.so.4")


class rocBLAS(GpuEnvironment):
    backend = "hip"
    headers = cuBLAS.headers[:2]
    dependencies = [HipRuntime]
    state_fields = ["void* libnodes_rocblas;"]
    finalize_code = f"delete static_cast<libnodes::cuda::Rocblas*>({_HANDLE});"
    advice = "install rocBLAS from ROCm 6.3 or later, or set ROCM_PATH"
    caveat = "rocBLAS itself has never been called. Its calls give NumPy's numbers with a mock library on the host."

    @classmethod
    def find(cls) -> Installation | None:
        return next(filter(None, map(_open, [*map(str, rocm_files("lib*/librocblas.so*")), *_SONAMES])), None)

    @staticmethod
    def init_code(sdfg: object) -> str:
        return f"{_HANDLE} = new libnodes::cuda::Rocblas({cpp_literal(rocBLAS.require().path)});"


class RocblasExpansion(CublasExpansion):
    name = "rocBLAS"
    environments = [rocBLAS]

    def preference(self) -> tuple[float, str]:
        return 40, "rocBLAS is the BLAS for operands on an AMD GPU"

    def engine(self, site: Site) -> str:
        return f"libnodes::cuda::RocblasEngine({_HANDLE}, {RUNTIME}, __dace_current_stream)"


@functools.cache
def _open(path: str) -> Installation | None:
    """Open a library, and return None unless it has the functions with 64-bit sizes."""
    try:
        library = ctypes.CDLL(path)
    except OSError:
        return None
    if not hasattr(library, "rocblas_gemm_strided_batched_ex_64"):
        return None
    version = ctypes.create_string_buffer(256)
    library.rocblas_get_version_string(version, ctypes.c_size_t(len(version)))
    return Installation(path, ".".join(version.value.decode().split(".")[:3]) or "unknown")


register(blas, RocblasExpansion())
