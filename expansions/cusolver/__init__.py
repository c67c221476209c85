"""NVIDIA's cuSOLVER, with cuBLAS's LU for batches."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from libnodes import linalg
from libnodes.extend import Expansion, Installation, Site, Work, cpp, cpp_literal, register
from libnodes.extend.problems import Decomposer, Solver

from ..cublas import cuBLAS
from ..cuda.calls import RoutineExpansion
from ..cuda.routines import RoutineEnvironment
from ..cuda.solvers import RoutineDecomposer, RoutineSolver
from ..shared import dense
from ..shared.gpu import nvidia_advice, nvidia_library
from ..shared.solving import JOB, deciding_at_run_time, prefers_own_kernels, scratch_bytes

_HANDLES = "__state->libnodes_cusolver"


class cuSOLVER(RoutineEnvironment):
    """The environment of cuSOLVER. Its routines copy the matrices to and from the form that the library takes."""

    folder = Path(__file__).parent
    namespace = "libnodes::cuda::with_cusolver"
    headers = [*RoutineEnvironment.headers, str(folder / "cusolver.h")]
    state_fields = ["void* libnodes_cusolver;"]
    finalize_code = f"delete static_cast<libnodes::cuda::Cusolver*>({_HANDLES});"
    advice = nvidia_advice("nvidia-cusolver")

    @classmethod
    def find(cls) -> Installation | None:
        return nvidia_library("cusolver")

    @classmethod
    def init_code(cls, sdfg: Any) -> str:
        paths = ", ".join(cpp_literal(library.require().path) for library in (cls, cuBLAS))
        return f"{super().init_code(sdfg)}\n{_HANDLES} = new libnodes::cuda::Cusolver({paths});"


class _Cusolver(RoutineExpansion):
    name = "cuSOLVER"
    environments = [cuSOLVER]
    delegates_small = False  # Whether matrices that turn out to be small go to our own kernels.

    def preference(self) -> tuple[float, str]:
        return 40, "cuSOLVER is the LAPACK for operands on an NVIDIA GPU"

    def variants(self, site: Site) -> Mapping[str, Expansion]:
        return deciding_at_run_time(self, site)

    def library(self, site: Site) -> str:
        """Return the C++ pointer to the library, which is null if our own kernels should run instead."""
        is_left = cpp.condition(self.delegates_small and prefers_own_kernels(site.problem.traversal, self))
        return f"{is_left} ? nullptr : static_cast<libnodes::cuda::Cusolver*>({_HANDLES})"


class CusolverSolver(_Cusolver, RoutineSolver):
    def job(self, site: Site) -> str:
        return f"libnodes::cuda::LibrarySystems{{{JOB}, {self.library(site)}}}"

    def work(self, site: Site) -> Work:
        systems = site.problem.traversal
        routines = "getrf and getrs" if systems.method == "LU" else "potrf"
        steps = [f"{routines} of order {systems.order}, batch of {systems.count}", "wait for the status"]
        steps += [f"CUDA's kernels instead if {prefers_own_kernels(systems, self)}"] * self.delegates_small
        return Work(tuple(steps), systems.count * scratch_bytes(systems))


class CusolverDecomposer(_Cusolver, RoutineDecomposer):
    def job(self, site: Site) -> str:
        return f"libnodes::cuda::LibraryJob{{{dense.JOB}, {self.library(site)}}}"

    def work(self, site: Site) -> Work:
        work = site.problem.traversal
        steps = [
            dense.step(work, dense.routines(work, "gesvd (or gesvdp, for vectors from 48 columns on)")),
            *["wait for the status"] * bool(work.failure),
        ]
        steps += [f"CUDA's kernels instead if {prefers_own_kernels(work, self)}"] * self.delegates_small
        return Work(tuple(steps), work.count * dense.workspace_size(work) * work.dtype.itemsize)


register(linalg, CusolverSolver(), Solver)
register(linalg, CusolverDecomposer(), Decomposer)
