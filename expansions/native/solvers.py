"""The nodes of `linalg` as calls of solvers.h."""

from __future__ import annotations

from libnodes.extend import Expansion, Site, Work

from ..solving import for_small_matrices, native_call, scratch_bytes, solving
from .base import Native


class NativeSolver(Native):
    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        return for_small_matrices(self, site, leader, "with SIMD")

    def code(self, site: Site) -> str:
        return solving(site, native_call(site.problem.traversal))

    def work(self, site: Site) -> Work:
        systems = site.problem.traversal
        step = f"{systems.method} of order {systems.order}, for each of {systems.count}; small ones share a vector"
        return Work((step,), scratch_bytes(systems))
