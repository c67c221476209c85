"""Our own GPU kernels for products, attention, primitives, linear systems and sparse matrices."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from libnodes import attention as attention_library
from libnodes import blas, elementwise, fusion, linalg, primitives, sparse
from libnodes.extend import Installation, PlannedExpansion, Reduction, Scanning, Site, Work, plans, register
from libnodes.extend.problems import Decomposer, Solver

from ..shared.gpu import KERNELS, CudaRuntime, HipRuntime
from .attention import KernelAttention
from .calls import RoutineExpansion, extents
from .generated import CudaGenerated, HipGenerated
from .products import KernelProduct
from .routines import RoutineEnvironment
from .solvers import OwnDecomposer, OwnSolver
from .sparse_matrices import OwnSparseProduct

_PREFERENCE = 50, "our kernels take any layout in one pass over GPU memory"


class _OwnKernels(RoutineEnvironment, abstract=True):
    folder = Path(__file__).parent
    namespace = "libnodes::cuda"

    @classmethod
    def is_present(cls) -> bool:
        return cls.runtime.is_present()

    @classmethod
    def find(cls) -> Installation | None:
        return cls.runtime.find()


class CUDA(_OwnKernels):
    label, advice = CudaRuntime.label, CudaRuntime.advice


class HIP(_OwnKernels):
    runtime = HipRuntime
    label, advice = HipRuntime.label, HipRuntime.advice


class CudaTraversal(RoutineExpansion):
    name = "CUDA"
    environments: ClassVar[Sequence[type[RoutineEnvironment]]] = [CUDA]

    def preference(self) -> tuple[float, str]:
        return _PREFERENCE

    def answers_on_host(self, site: Site) -> bool:
        """A count of a whole array goes straight to a host scalar, through the routine in count.cuh."""
        traversal, (output, *_) = site.problem.traversal, site.outputs.values()
        is_count = isinstance(traversal, Reduction) and traversal.reducer == "count_nonzero"
        return is_count and not traversal.outer_loops() and not output.on_gpu and output.dtype == np.int64

    def routine(self, site: Site) -> str:
        traversal = site.problem.traversal
        if self.answers_on_host(site):
            return f"count<{traversal.source.dtype.name}{', true' * site.node.is_check}>"
        usual = super().routine(site)
        return usual.replace("scan<", "scan_in_order<") if getattr(traversal, "in_order", False) else usual

    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        if isinstance(traversal, Scanning):
            return Work((f"scan {extents(traversal)} in one pass" + ", in NumPy's order" * traversal.in_order,))
        if isinstance(traversal, Reduction):
            return Work((f"reduce {extents(traversal)} as a tree",))
        if traversal.outer_loops():
            return Work(("find the offsets that the mask selects", f"gather from {extents(traversal)}"))
        return Work((f"select from {extents(traversal)} in one pass",))


class CudaPermute(PlannedExpansion):
    name = "CUDA"
    environments: ClassVar[Sequence[type[RoutineEnvironment]]] = [CUDA]
    memory = "gpu"
    dtypes = None
    machine = plans.GPU

    def preference(self) -> tuple[float, str]:
        return _PREFERENCE

    def engine(self, site: Site) -> str:
        return KERNELS


class CudaProduct(KernelProduct):
    name = "CUDA"
    environments = [CUDA]


class HipProduct(KernelProduct):
    name = "HIP"
    environments = [HIP]


class HipTraversal(CudaTraversal):
    name = "HIP"
    environments = [HIP]


class HipPermute(CudaPermute):
    name = "HIP"
    environments = [HIP]


class CudaSolver(OwnSolver):
    name = "CUDA"
    environments = [CUDA]


class CudaDecomposer(OwnDecomposer):
    name = "CUDA"
    environments = [CUDA]


class HipDecomposer(OwnDecomposer):
    name = "HIP"
    environments = [HIP]


class HipSolver(OwnSolver):
    name = "HIP"
    environments = [HIP]


class CudaSparseProduct(OwnSparseProduct):
    name = "CUDA"
    environments = [CUDA]


class HipSparseProduct(OwnSparseProduct):
    name = "HIP"
    environments = [HIP]


register(attention_library, KernelAttention())
register(blas, CudaProduct())
register(blas, HipProduct())
register(elementwise, CudaGenerated())
register(elementwise, HipGenerated())
register(fusion, CudaGenerated())
register(fusion, HipGenerated())
register(linalg, CudaSolver(), Solver)
register(linalg, HipSolver(), Solver)
register(linalg, CudaDecomposer(), Decomposer)
register(linalg, HipDecomposer(), Decomposer)
register(primitives, CudaTraversal(), primitives.Scan, primitives.Reduce, primitives.Select)
register(primitives, CudaPermute(), primitives.Permute)
register(primitives, HipTraversal(), primitives.Scan, primitives.Reduce, primitives.Select)
register(primitives, HipPermute(), primitives.Permute)
register(sparse, CudaSparseProduct(), sparse.SparseMatMul)
register(sparse, HipSparseProduct(), sparse.SparseMatMul)
