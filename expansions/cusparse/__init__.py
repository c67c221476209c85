"""NVIDIA's cuSPARSE. Our kernels check a matrix first, and bring its operands into the form that the library takes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from libnodes import sparse
from libnodes.extend import Expansion, Installation, Site, Work, cpp_literal, register
from libnodes.extend.dtypes import BLAS_TYPES

from ..cuda.routines import RoutineEnvironment
from ..shared import compressed
from ..shared.gpu import nvidia_advice, nvidia_library

_LIBRARY = "static_cast<libnodes::cuda::Cusparse*>(__state->libnodes_cusparse)"


class cuSPARSE(RoutineEnvironment):
    folder = Path(__file__).parent
    namespace = "libnodes::cuda::with_cusparse"
    headers = [
        *RoutineEnvironment.headers,
        str(folder / "library.h"),
        str(folder / "cusparse.h"),
    ]
    state_fields = ["void* libnodes_cusparse;"]
    finalize_code = f"delete {_LIBRARY};"
    advice = nvidia_advice("nvidia-cusparse")

    @classmethod
    def find(cls) -> Installation | None:
        return nvidia_library("cusparse")

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        library = f"new libnodes::cuda::Cusparse({cpp_literal(cls.require().path)})"
        return f"{super().init_code(sdfg)}\n__state->libnodes_cusparse = {library};"


class CusparseExpansion(Expansion):
    name = "cuSPARSE"
    environments = [cuSPARSE]
    memory = "gpu"
    dtypes = BLAS_TYPES

    def preference(self) -> tuple[float, str]:
        return 40, "cuSPARSE is the library of sparse products for operands on an NVIDIA GPU"

    def code(self, site: Site) -> str:
        product, job = site.problem.work, compressed.JOB
        findings = f'libnodes::sparse::Remembered({job}, "{product.matrix.indices.dtype} on a GPU").findings()'
        routine = f"product<{compressed.type_names(product)}>"
        call = cuSPARSE.call(site, routine, f"libnodes::cuda::LibraryProduct{{{job}, {findings}, *{_LIBRARY}}}")
        return compressed.checked(site, call)

    def work(self, site: Site) -> Work:
        product = site.problem.work
        steps = [f"{compressed.check_step(site)}, and wait for the answer"]
        steps += ["with the check, sort the entries by row"] * (product.matrix.format == "csc")
        steps += ["cusparseSpMV" if product.width == 1 else "cusparseSpMM"]
        return Work((*steps, "our own kernel instead if a row's indices do not rise"))


register(sparse, CusparseExpansion(), sparse.SparseMatMul)
