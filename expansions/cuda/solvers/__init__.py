"""Writes the nodes of `linalg` as calls of routines; systems.h and dense/operands.h describe their arguments."""

from __future__ import annotations

from libnodes.extend import Expansion, Site, Systems, Work

from ...shared import dense
from ...shared.solving import JOB, checked, fields, for_small_matrices, task
from ..calls import RoutineExpansion


class RoutineSolver(RoutineExpansion):
    def job(self, site: Site) -> str:
        return JOB

    def code(self, site: Site) -> str:
        systems = site.problem.traversal
        call = self.environments[0].call(site, routine(systems), self.job(site))
        return checked(site, f"const libnodes::cuda::Systems {JOB}{fields(systems)};", call)


class OwnSolver(RoutineSolver):
    def preference(self) -> tuple[float, str]:
        return 30, "our kernels give each matrix a team of threads, which suits small ones"

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        return for_small_matrices(self, site, leader, "in shared memory")

    def work(self, site: Site) -> Work:
        systems = site.problem.traversal
        how = "; small ones share a block" + ", and others go by panels" * (systems.method == "LU")
        step = f"{systems.method} of order {systems.order}, batch of {systems.count}{how}"
        return Work((step, "wait for the status"))


class RoutineDecomposer(RoutineExpansion):
    unrolls = False

    def job(self, site: Site) -> str:
        return dense.JOB

    def code(self, site: Site) -> str:
        name = f"decompose<{dense.kernel(site.problem.traversal, self.unrolls)}>"
        return dense.checked(site, self.environments[0].call(site, name, self.job(site)))


class OwnDecomposer(RoutineDecomposer):
    unrolls = True

    def preference(self) -> tuple[float, str]:
        return 30, "our kernels give each matrix one thread, which suits a batch of small ones"

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        return for_small_matrices(self, site, leader, "with a thread for each")

    def work(self, site: Site) -> Work:
        work = site.problem.traversal
        return Work((f"{dense.step(work)}; each has one thread", *["wait for the status"] * bool(work.failure)))


def routine(systems: Systems) -> str:
    """Such as `factorise<Task::invert, float64, int32>`."""
    return f"factorise<Task::{task(systems)}, {', '.join(tensor.dtype.name for tensor in systems.tensors)}>"
