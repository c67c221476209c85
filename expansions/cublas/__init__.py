"""NVIDIA's cuBLAS."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from libnodes import blas
from libnodes.engines.expansion import FinishingExpansion
from libnodes.extend import Installation, Site, cpp_literal, register
from libnodes.planning import cost
from libnodes.planning.dtypes import BLAS_TYPES, HALVES

from ..cuda import RUNTIME, CudaRuntime, GpuEnvironment, nvidia_library

_HANDLE = "__state->libnodes_cublas"


class cuBLAS(GpuEnvironment):
    headers = [str(Path(__file__).with_name(name)) for name in ("cublas.h", "cublas_lt.h")]
    dependencies = [CudaRuntime]
    state_fields = ["void* libnodes_cublas;"]
    finalize_code = f"delete static_cast<libnodes::cuda::Cublas*>({_HANDLE});"
    advice = (
        "install it with `pip install nvidia-cublas` (CUDA 13) or `pip install nvidia-cublas-cu12`, or set CUDA_HOME"
    )

    @classmethod
    def find(cls) -> Installation | None:
        return nvidia_library("cublas")

    @staticmethod
    def init_code(sdfg: object) -> str:
        path = Path(cuBLAS.require().path)
        light = path.with_name(re.sub(r"^libcublas(\.so(\.\d+)?).*", r"libcublasLt\1", path.name))
        return f"{_HANDLE} = new libnodes::cuda::Cublas({cpp_literal(str(path))}, {cpp_literal(str(light))});"


class CublasExpansion(FinishingExpansion):
    name = "cuBLAS"
    environments: ClassVar[Sequence[type[GpuEnvironment]]] = [cuBLAS]
    memory = "gpu"
    dtypes = (*HALVES, *BLAS_TYPES)
    machine = cost.GPU

    def preference(self) -> tuple[float, str]:
        return 40, "cuBLAS is the BLAS for operands on an NVIDIA GPU"

    def engine(self, site: Site) -> str:
        return f"libnodes::cuda::CublasEngine({_HANDLE}, {RUNTIME}, __dace_current_stream)"


register(blas, CublasExpansion())
