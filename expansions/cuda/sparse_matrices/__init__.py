"""Writes a sparse product as the call of the routine in sparse_product.cuh."""

from __future__ import annotations

from libnodes.extend import Site, Work

from ...shared import compressed
from ..calls import RoutineExpansion


class OwnSparseProduct(RoutineExpansion):
    def preference(self) -> tuple[float, str]:
        return 50, "our kernels check the matrix as they multiply, where a library needs a pass of its own"

    def code(self, site: Site) -> str:
        product, job = site.problem.work, compressed.JOB
        findings = f'libnodes::sparse::Remembered({job}, "checked {product.matrix.indices.dtype}").findings()'
        routine = f"sparse_product<{compressed.type_names(product)}>"
        call = self.environments[0].call(site, routine, f"libnodes::cuda::SparseProduct{{{job}, {findings}}}")
        return compressed.checked(site, call)

    def work(self, site: Site) -> Work:
        is_by_rows = site.problem.work.matrix.format == "csr"
        step = "sum the rows" if is_by_rows else "add the columns to the result atomically"
        waiting = "wait for the check" + ", once in a run" * site.node.has_fixed_pattern
        return Work((f"{step}, in tiles of equal work", waiting))
