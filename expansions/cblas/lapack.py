"""The nodes of `linalg` as calls of lapack.h."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from libnodes.extend import Expansion, Site, Work
from libnodes.sdfg import cpp

from ..solving import JOB, deciding_at_run_time, is_small, native_call, scratch_bytes, solving
from .base import CblasExpansion


class LapackExpansion(Expansion):
    """The LAPACK in the library of a BLAS."""

    blas: ClassVar[CblasExpansion]
    leaves_small = False  # Whether matrices that turn out to be small go to our own kernels.

    @classmethod
    def of(cls, blas: CblasExpansion) -> Expansion:
        fields = {"blas": blas, "name": blas.name, "environments": blas.environments}
        expansion: Expansion = type(f"{blas.name}Lapack", (cls,), fields)()
        return expansion

    def preference(self) -> tuple[float, str]:
        return self.blas.preference()

    def variants(self, site: Site) -> Mapping[str, Expansion]:
        return deciding_at_run_time(self, site)

    def code(self, site: Site) -> str:
        systems = site.problem.traversal
        call = f"libnodes::lapack::factorise({JOB}, {self.blas.library_and_threads()})"
        if self.leaves_small:
            call = f"{cpp.condition(is_small(systems))} ? {native_call(systems)} : {call}"
        return solving(site, call)

    def work(self, site: Site) -> Work:
        systems = site.problem.traversal
        routine = ("z" if systems.dtype.kind == "c" else "d") + ("gesv" if systems.method == "LU" else "potrf")
        steps = [f"{routine} of order {systems.order}, for each of {systems.count}"]
        steps += [f"native's kernels instead if {is_small(systems)}"] * self.leaves_small
        return Work(tuple(steps), scratch_bytes(systems))
