"""NVIDIA's cuBLAS."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import dace

from libnodes import blas
from libnodes.extend import INCLUDE, Installation, Site, cpp_literal, needs, plans, register
from libnodes.extend.building import cache
from libnodes.extend.dtypes import BLAS_TYPES, HALVES
from libnodes.extend.plans import FinishingExpansion

from ..shared import gpu
from ..shared.gpu import RUNTIME, CudaRuntime, GpuEnvironment, nvidia_advice, nvidia_library

_FOLDER = Path(__file__).parent
_HANDLE = "__state->libnodes_cublas"


class cuBLAS(GpuEnvironment):
    headers = [str(_FOLDER / name) for name in ("vendors.h", "cublas.h", "cublas_lt.h")]
    dependencies = [CudaRuntime]
    state_fields = ["void* libnodes_cublas;"]
    finalize_code = f"delete static_cast<libnodes::cuda::Cublas*>({_HANDLE});"
    advice = nvidia_advice("nvidia-cublas")

    @classmethod
    def find(cls) -> Installation | None:
        return nvidia_library("cublas")

    @classmethod
    def sources(cls, sdfg: dace.SDFG) -> dict[str, cache.Source]:
        folders = _FOLDER, gpu.FOLDER, INCLUDE
        lt = cache.Source("the calls of cuBLASLt", "cpp", '#include "lt_library.h"\n', folders)
        return {"lt": lt} if needs.declared(sdfg, needs.EPILOGUE, cls) else {}

    @classmethod
    def init_code(cls, sdfg: dace.SDFG) -> str:
        path, source = Path(cls.require().path), cls.sources(sdfg).get("lt")
        lt = path.with_name(re.sub(r"^libcublas(\.so(\.\d+)?).*", r"libcublasLt\1", path.name))
        opener = cpp_literal(str(CudaRuntime.builder()(source))) if source else "nullptr"
        return f"{_HANDLE} = new libnodes::cuda::Cublas({cpp_literal(str(path))}, {cpp_literal(str(lt))}, {opener});"


class CublasExpansion(FinishingExpansion):
    name = "cuBLAS"
    environments: ClassVar[Sequence[type[GpuEnvironment]]] = [cuBLAS]
    memory = "gpu"
    dtypes = (*HALVES, *BLAS_TYPES)
    machine = plans.GPU

    def preference(self) -> tuple[float, str]:
        return 40, "cuBLAS is the BLAS for operands on an NVIDIA GPU"

    def engine(self, site: Site) -> str:
        return f"libnodes::cuda::CublasEngine({_HANDLE}, {RUNTIME}, __dace_current_stream)"


register(blas, CublasExpansion())
