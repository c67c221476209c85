"""Products on our own GPU kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from libnodes.extend import Expansion, Site
from libnodes.lowering.expansion import FinishingExpansion
from libnodes.planning import cost
from libnodes.planning.steps import Contract, Either, Gemm

from ..cublas import CublasExpansion
from ..cuda import RUNTIME
from .routines import RoutineEnvironment


class KernelProduct(FinishingExpansion):
    environments: ClassVar[Sequence[type[RoutineEnvironment]]]
    memory = "gpu"
    dtypes = None
    machine = cost.GPU_KERNELS
    blas: CublasExpansion | None = None  # For the pairs that it runs sooner, under `auto`.

    def preference(self) -> tuple[float, str]:
        return 30, "our kernels take any strides and types, and copy nothing"

    def refusal(self, site: Site) -> str | None:
        dtype, tensors = site.node.dtype(site), (*site.problem.contraction.operands, site.problem.contraction.output)
        kinds = {"b": "b", "i": "biu", "u": "biu"}.get(dtype.kind)
        other = next((tensor.dtype for tensor in tensors if kinds and tensor.dtype.kind not in kinds), None)
        return None if other is None else f"{self.name} cannot mix {other} with arithmetic in {dtype}"

    def variants(self, site: Site) -> dict[str, Expansion]:
        return {}

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        if not isinstance(leader, CublasExpansion):
            return None
        environments = [*self.environments, *leader.environments]
        both = self.varied(blas=leader, environments=environments, machine=cost.GPU_WITH_KERNELS)
        steps = both.plan(site).usual.steps
        if not any(isinstance(step, Contract) for step in steps):
            return None
        if not any(isinstance(step, Gemm | Either) for step in steps):
            return self, f"our kernel needs no copies, and is estimated to be quicker than {leader.name}"
        return both, f"{leader.name} for the large GEMMs, and our own kernel for the rest"

    def engine(self, site: Site) -> str:
        base = (
            self.blas.engine(site) if self.blas else f"libnodes::cuda::open_kernels({RUNTIME}, __dace_current_stream)"
        )
        steps = (step for branch in self.plan(site).branches for step in branch.steps)
        dtype = next((step.dtype for step in steps if isinstance(step, Contract)), None)
        if dtype is None:
            return base
        call = self.environments[0].call(f"contract<{_multiplied_as(dtype)}>", "step")
        return f"libnodes::cuda::Contracting({base}, [&](const libnodes::cuda::Direct& step) {{ {call}; }})"


def _multiplied_as(dtype: np.dtype) -> str:
    """Integers wrap around, so their low bits are those of a wider unsigned sum."""
    return dtype.name if dtype.kind in "fc" else "uint64" if dtype.itemsize == 8 else "uint32"
