"""The nodes of `linalg` as calls of lapack.h."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from libnodes.extend import Expansion, Site, Work
from libnodes.graph import cpp

from ..solving import EITHER, JOB, is_small, native_call, scratch_bytes, solving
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
        is_known = isinstance(is_small(site.problem.traversal), bool)
        return {} if is_known else {EITHER["host"]: self.varied(leaves_small=True)}

    def code(self, site: Site) -> str:
        systems = site.problem.traversal
        library = f"libnodes::Cblas::of({self.blas.environments[0].field()})"
        call = f"libnodes::lapack::factorise({JOB}, {library}, libnodes::host::Threads::{self.blas.threads})"
        if self.leaves_small:
            call = f"{cpp.condition(is_small(systems))} ? {native_call(systems)} : {call}"
        return solving(site, call)

    def work(self, site: Site) -> Work:
        systems = site.problem.traversal
        routine = ("z" if systems.dtype.kind == "c" else "d") + ("gesv" if systems.method == "LU" else "potrf")
        steps = [f"{routine} of order {systems.order}, for each of {systems.count}"]
        steps += [f"native's kernels instead if {is_small(systems)}"] * self.leaves_small
        return Work(tuple(steps), scratch_bytes(systems))
