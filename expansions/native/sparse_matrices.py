"""The nodes of `sparse` as calls of sparse.h."""

from __future__ import annotations

from libnodes.extend import Site, Work, cpp_type
from libnodes.extend.problems import Diagonal, SparseProduct

from ..shared.compressed import JOB, checked, tensors
from .base import Native


class NativeSparse(Native):
    def preference(self) -> tuple[float, str]:
        return 20, "our own kernels share the entries among all cores, and check the matrix as they read it"

    def code(self, site: Site) -> str:
        return checked(site, f"{_kernel(site.problem.work)}({JOB})")

    def shared_kernels(self, site: Site) -> list[str]:
        job = "Diagonal" if isinstance(site.problem.work, Diagonal) else "Product"
        return [f"bool {_kernel(site.problem.work)}(const libnodes::sparse::{job}&)"]

    def work(self, site: Site) -> Work:
        work = site.problem.work
        if isinstance(work, Diagonal):
            return Work((f"search each of {work.matrix.lines} lines",), 0)
        if work.matrix.format == "csr":
            return Work((f"a sum for each of {work.rows} rows",))
        return Work((f"add each of {work.columns} columns to its thread's sums", "add the threads' sums in order"))


def _kernel(work: SparseProduct | Diagonal) -> str:
    types = ", ".join(cpp_type(tensor.dtype) for tensor in tensors(work))
    if isinstance(work, Diagonal):
        return f"libnodes::sparse::diagonal<{types}>"
    lines = "rows" if work.matrix.format == "csr" else "columns"
    return f"libnodes::sparse::multiply_by_{lines}<{types}, {str(work.conjugate).lower()}>"
