"""Products on our own GPU kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from libnodes.extend import Expansion, Site, plans
from libnodes.extend.dtypes import accumulator
from libnodes.extend.plans import Contract, DenseBatch, Either, FinishingExpansion, Gemm

from ..cublas import CublasExpansion
from ..shared.gpu import KERNELS
from .routines import RoutineEnvironment


class KernelProduct(FinishingExpansion):
    environments: ClassVar[Sequence[type[RoutineEnvironment]]]
    memory = "gpu"
    dtypes = None
    machine = plans.GPU_KERNELS
    blas: CublasExpansion | None = None  # For the pairs that it runs sooner, under `auto`.

    def preference(self) -> tuple[float, str]:
        return 30, "our kernels take any strides and types, and copy nothing"

    def refusal(self, site: Site) -> str | None:
        dtype, tensors = site.node.dtype(site), (*site.problem.contraction.operands, site.problem.contraction.output)
        kinds = {"b": "b", "i": "biu", "u": "biu"}.get(dtype.kind)
        other = next((tensor.dtype for tensor in tensors if kinds and tensor.dtype.kind not in kinds), None)
        return None if other is None else f"{self.name} cannot mix {other} with arithmetic in {dtype}"

    def variants(self, site: Site) -> dict[str, Expansion]:
        libraries = (x for x in site.node.library.expansions().values() if isinstance(x, CublasExpansion))
        bids = {x.name: self.outbid(site, x) for x in libraries if not (x.refusal(site) or x.missing())}
        return {f"with {name}": bid[0] for name, bid in bids.items() if bid and bid[0] is not self}

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        if not isinstance(leader, CublasExpansion):
            return None
        environments = [*self.environments, *leader.environments]
        both = self.varied(blas=leader, environments=environments, machine=plans.GPU_WITH_KERNELS)
        steps = both.plan(site).usual.steps
        if not any(isinstance(step, Contract) for step in steps):
            return None
        if not any(isinstance(step, Gemm | Either) for step in steps):
            return self, f"our kernels need no copies, and are estimated to be quicker than {leader.name}"
        return both, f"{leader.name} for the large GEMMs, and our own kernels for the rest"

    def engine(self, site: Site) -> str:
        base = self.blas.engine(site) if self.blas else KERNELS
        if not (routines := self._routines(site)):
            return base
        calls = " || ".join(self.environments[0].call(site, name, "step") for name in routines)
        return f"libnodes::cuda::Contracting({base}, [&](const libnodes::cuda::Direct& step) {{ return {calls}; }})"

    def _routines(self, site: Site) -> list[str]:
        """Eager calls of one type share an engine, so theirs has none that is compiled for a shape."""
        if site.is_eager:
            return [f"contract<{_multiplied_as(accumulator(site.node.dtype(site)))}>"]
        steps = [step for branch in self.plan(site).branches for step in branch.steps if isinstance(step, Contract)]
        names = [*map(_small, steps), *(f"contract<{_multiplied_as(step.dtype)}>" for step in steps)]
        return [name for name in dict.fromkeys(names) if name]


def _small(step: Contract) -> str | None:
    if not isinstance(step, DenseBatch):
        return None
    (batch, m, n), (k,) = step.nest, step.sums
    strides = (batch.strides[1], m.strides[1], k.strides[1], batch.strides[2], k.strides[2], n.strides[2])
    return f"small<{step.dtype.name}, Sides<{', '.join(map(str, (m.extent, n.extent, k.extent, *strides)))}>>"


def _multiplied_as(dtype: np.dtype) -> str:
    """Integers wrap around, so their low bits are those of a wider unsigned sum."""
    return dtype.name if dtype.kind in "fc" else "uint64" if dtype.itemsize == 8 else "uint32"
