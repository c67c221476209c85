"""The nodes of `linalg` as calls of lapack.h and decompositions.h."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from libnodes import linalg
from libnodes.extend import Expansion, Site, Work, cpp, register
from libnodes.extend.problems import Decomposer, Solver

from .. import dense
from ..solving import JOB, deciding_at_run_time, native_call, native_kernel, prefers_own_kernels, scratch_bytes, solving
from .base import CblasExpansion


class LapackExpansion(Expansion):
    """An expansion that calls the LAPACK in a BLAS backend's library."""

    blas: ClassVar[CblasExpansion]
    delegates_small = False  # Whether matrices that turn out to be small go to our own kernels.

    @classmethod
    def of(cls, blas: CblasExpansion) -> Expansion:
        """Return an expansion of this class with the name and the environments of a BLAS backend."""
        fields = {"blas": blas, "name": blas.name, "environments": blas.environments}
        expansion: Expansion = type(f"{blas.name}{cls.__name__}", (cls,), fields)()
        return expansion

    def preference(self) -> tuple[float, str]:
        return self.blas.preference()

    def variants(self, site: Site) -> Mapping[str, Expansion]:
        return deciding_at_run_time(self, site)


class LapackSolver(LapackExpansion):
    def code(self, site: Site) -> str:
        systems = site.problem.traversal
        call = f"libnodes::lapack::factorise({JOB}, {self.blas.library_and_threads()})"
        if self.delegates_small:
            call = f"{cpp.condition(prefers_own_kernels(systems, self))} ? {native_call(systems)} : {call}"
        return solving(site, call)

    def shared_kernels(self, site: Site) -> list[str]:
        return [native_kernel(site.problem.traversal)] * self.delegates_small

    def work(self, site: Site) -> Work:
        systems = site.problem.traversal
        routine = ("z" if systems.dtype.kind == "c" else "d") + ("gesv" if systems.method == "LU" else "potrf")
        steps = [f"{routine} of order {systems.order}, batch of {systems.count}"]
        steps += [f"native's kernels instead if {prefers_own_kernels(systems, self)}"] * self.delegates_small
        return Work(tuple(steps), scratch_bytes(systems))


class LapackDecomposer(LapackExpansion):
    def code(self, site: Site) -> str:
        work = site.problem.traversal
        call = f"libnodes::lapack::decompose<{dense.kernel(work)}>({dense.JOB}, {self.blas.library_and_threads()})"
        if self.delegates_small:
            call = f"{cpp.condition(prefers_own_kernels(work, self))} ? {dense.native_call(work)} : {call}"
        return dense.checked(site, call)

    def shared_kernels(self, site: Site) -> list[str]:
        work = site.problem.traversal
        parameters = "const libnodes::dense::Job&, const libnodes::Cblas&, libnodes::host::Threads"
        lapack = f"bool libnodes::lapack::decompose<{dense.kernel(work)}>({parameters})"
        return [lapack, *[dense.native_kernel(work)] * self.delegates_small]

    def work(self, site: Site) -> Work:
        work = site.problem.traversal
        steps = [dense.step(work, dense.routines(work, "gesdd"))]
        steps += [f"native's kernels instead if {prefers_own_kernels(work, self)}"] * self.delegates_small
        return Work(tuple(steps), dense.workspace_size(work) * work.dtype.itemsize)


def register_lapack(blas: CblasExpansion) -> None:
    register(linalg, LapackSolver.of(blas), Solver)
    register(linalg, LapackDecomposer.of(blas), Decomposer)
