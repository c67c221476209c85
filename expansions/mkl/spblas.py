"""The products of `sparse` as calls of spblas.h."""

from __future__ import annotations

from pathlib import Path

from libnodes.extend import Expansion, Site, Work, cpp_type
from libnodes.extend.dtypes import BLAS_TYPES

from ..shared import compressed
from ..shared.cblas.base import PartEnvironment, wrapper_call


class SpblasEnvironment(PartEnvironment, abstract=True):
    wrapper = "libnodes::sparse::Spblas"
    headers = [*dict.fromkeys([*compressed.ON_HOST, *compressed.FOR_LIBRARIES]), str(Path(__file__).with_suffix(".h"))]


class SpblasExpansion(Expansion):
    dtypes = BLAS_TYPES

    def preference(self) -> tuple[float, str]:
        return 10, "MKL trusts a matrix, so a separate pass must check it first"

    def code(self, site: Site) -> str:
        types = ", ".join(cpp_type(x.dtype) for x in compressed.tensors(site.problem.work))
        return compressed.checked(site, wrapper_call(self, f"multiply<{types}>", compressed.JOB))

    def work(self, site: Site) -> Work:
        product = site.problem.work
        routine = "mkl_sparse_?_mv" if product.width == 1 else "mkl_sparse_?_mm"
        return Work((compressed.check_step(site), routine + ", transposed" * (product.matrix.format == "csc")))
