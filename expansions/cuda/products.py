"""Products on our own GPU kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from libnodes.extend import Expansion, Site, plans
from libnodes.extend.building import toolchain
from libnodes.extend.dtypes import accumulator
from libnodes.extend.plans import Contract, ContractOrGemm, DenseBatch, FinishingExpansion, Gemm

from ..cublas import CublasExpansion
from ..shared.gpu import KERNELS, CudaRuntime
from .routines import RoutineEnvironment

_WITH_FAST_DOUBLES = (80, 90, 100)  # The architectures of the A100, the H100 and the B200.


class KernelProduct(FinishingExpansion):
    environments: ClassVar[Sequence[type[RoutineEnvironment]]]
    memory = "gpu"
    dtypes = None
    machine = plans.GPU_KERNELS
    blas: CublasExpansion | None = None  # Under `auto`, the library for the pairs that it runs faster.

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
        """Replace the BLAS `leader` for those pairs of operands that our kernels are estimated to run faster."""
        if not isinstance(leader, CublasExpansion):
            return None
        environments = [*self.environments, *leader.environments]
        is_quick = self._has_matrix_units(np.dtype(np.float64))
        machine = plans.GPU_WITH_MATRIX_UNITS if is_quick else plans.GPU_WITH_KERNELS
        both = self.varied(blas=leader, environments=environments, machine=machine)
        steps = both.plan(site).usual.steps
        if not any(isinstance(step, Contract) for step in steps):
            return None
        if not any(isinstance(step, Gemm | ContractOrGemm) for step in steps):
            return self, f"our kernels need no copies, and are estimated to be quicker than {leader.name}"
        return both, f"{leader.name} for the large GEMMs, and our own kernels for the rest"

    def engine(self, site: Site) -> str:
        base = self.blas.engine(site) if self.blas else KERNELS
        if not (routines := self._routines(site)):
            return base
        calls = " || ".join(self.environments[0].call(site, name, "step") for name in routines)
        return f"libnodes::cuda::Contracting({base}, [&](const libnodes::cuda::Direct& step) {{ return {calls}; }})"

    def _routines(self, site: Site) -> list[str]:
        """Return the routines in the order in which a step tries them.

        Eager calls of all shapes share one program, so they get no routine that is specialised for a shape.
        """
        if site.is_eager:
            dtype = site.node.dtype(site)
            names = [self._large(dtype), f"contract<{_multiplied_as(accumulator(dtype))}>"]
        else:
            steps = [x for branch in self.plan(site).branches for x in branch.steps if isinstance(x, Contract)]
            large = filter(plans.MATRIX_UNITS.may_take, steps)
            names = [*map(_small, steps), *(self._large(step.inputs[0].dtype) for step in large)]
            names += [f"contract<{_multiplied_as(step.dtype)}>" for step in steps]
        return [name for name in dict.fromkeys(names) if name]

    def _large(self, dtype: np.dtype) -> str | None:
        return f"contract_large<{dtype.name}>" if self._has_matrix_units(dtype) else None

    def _has_matrix_units(self, dtype: np.dtype) -> bool:
        """Whether every target GPU has fast matrix units for this type. float32 is multiplied as float64."""
        if self.environments[0].runtime is not CudaRuntime or accumulator(dtype).kind not in "fc":
            return False
        numbers = [int(name.rstrip("a")) for name in toolchain.architectures()]
        return all(x >= 80 if dtype.itemsize == 2 else x in _WITH_FAST_DOUBLES for x in numbers)


def _small(step: Contract) -> str | None:
    """Return the routine of small.cuh for a step that is a dense batch of small matrices, and otherwise None."""
    if not isinstance(step, DenseBatch):
        return None
    (batch, m, n), (k,) = step.nest, step.sums
    strides = (batch.strides[1], m.strides[1], k.strides[1], batch.strides[2], k.strides[2], n.strides[2])
    return f"small<{step.dtype.name}, Sides<{', '.join(map(str, (m.extent, n.extent, k.extent, *strides)))}>>"


def _multiplied_as(dtype: np.dtype) -> str:
    """Return the type of a kernel's arithmetic. Integers wrap, so a wider unsigned sum has the right low bits."""
    return dtype.name if dtype.kind in "fc" else "uint64" if dtype.itemsize == 8 else "uint32"
