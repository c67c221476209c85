"""Our own GPU kernels for scans, reductions, selections and permutes."""

from __future__ import annotations

from pathlib import Path

from libnodes import primitives
from libnodes.extend import Installation, PlannedExpansion, Site, Work, register
from libnodes.planning import cost
from libnodes.planning.traversal import Reduction, Scanning

from ..cuda import RUNTIME, CudaRuntime
from .calls import RoutineExpansion, extents
from .routines import RoutineEnvironment

_PREFERENCE = 50, "our kernels take any layout in one pass over GPU memory"


class CUDA(RoutineEnvironment):
    folder = Path(__file__).parent
    namespace = "libnodes::cuda"
    label = CudaRuntime.label
    advice = CudaRuntime.advice

    @classmethod
    def is_installed(cls) -> bool:
        return CudaRuntime.is_installed()

    @classmethod
    def find(cls) -> Installation | None:
        return CudaRuntime.find()


class CudaTraversal(RoutineExpansion):
    name = "CUDA"
    environments = [CUDA]

    def preference(self) -> tuple[float, str]:
        return _PREFERENCE

    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        if isinstance(traversal, Scanning):
            return Work((f"scan {extents(traversal)} in one pass",))
        if isinstance(traversal, Reduction):
            return Work((f"reduce {extents(traversal)} as a tree",))
        if traversal.outer_loops():
            return Work(("find the offsets that the mask selects", f"gather from {extents(traversal)}"))
        return Work((f"select from {extents(traversal)} in one pass",))


class CudaPermute(PlannedExpansion):
    name = "CUDA"
    environments = [CUDA]
    memory = "gpu"
    dtypes = None
    machine = cost.GPU

    def preference(self) -> tuple[float, str]:
        return _PREFERENCE

    def engine(self, site: Site) -> str:
        return f"libnodes::cuda::open_kernels({RUNTIME}, __dace_current_stream)"


register(primitives, CudaTraversal(), primitives.Scan, primitives.Reduce, primitives.Select)
register(primitives, CudaPermute(), primitives.Permute)
