"""The nodes of `linalg` as calls of solvers.h."""

from __future__ import annotations

from libnodes.extend import Expansion, Site, Work

from ..solving import EITHER, is_small, native_call, scratch_bytes, solving
from .base import Native


class NativeSolver(Native):
    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        if is_small(site.problem.traversal) is True:
            return self, "the matrices are small, so our own kernels work on several at once with SIMD"
        if either := leader.variants(site).get(EITHER):
            return either, f"{leader.name} for large matrices, and our own kernels for those that turn out small"
        return None

    def code(self, site: Site) -> str:
        return solving(site, native_call(site.problem.traversal))

    def work(self, site: Site) -> Work:
        systems = site.problem.traversal
        step = f"{systems.method} of order {systems.order}, for each of {systems.count}; small ones share a vector"
        return Work((step,), scratch_bytes(systems))
