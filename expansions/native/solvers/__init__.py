"""The nodes of `linalg` as calls of factorise.h and of dense/host.h."""

from __future__ import annotations

from libnodes.extend import Expansion, Site, Work

from ...shared import dense
from ...shared.solving import for_small_matrices, native_call, native_kernel, scratch_bytes, solving
from ..base import Native


class NativeSolver(Native):
    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        return for_small_matrices(self, site, leader, "with SIMD")

    def code(self, site: Site) -> str:
        return solving(site, native_call(site.problem.traversal))

    def shared_kernels(self, site: Site) -> list[str]:
        return [native_kernel(site.problem.traversal)]

    def work(self, site: Site) -> Work:
        systems = site.problem.traversal
        step = (
            f"{systems.method} of order {systems.order}, batch of {systems.count}; small matrices use a SIMD lane each"
        )
        return Work((step,), scratch_bytes(systems))


class NativeDecomposer(Native):
    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        return for_small_matrices(self, site, leader, "with SIMD")

    def code(self, site: Site) -> str:
        return dense.checked(site, dense.native_call(site.problem.traversal))

    def shared_kernels(self, site: Site) -> list[str]:
        return [dense.native_kernel(site.problem.traversal)]

    def work(self, site: Site) -> Work:
        work = site.problem.traversal
        return Work(
            (f"{dense.step(work)}; small matrices use a SIMD lane each",),
            dense.workspace_size(work) * work.dtype.itemsize,
        )
