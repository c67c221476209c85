"""Products and permutes as calls of engine.h, and when `auto` takes them rather than a BLAS."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

import dace

from libnodes.extend import Expansion, Site, plans
from libnodes.extend.extents import is_fixed
from libnodes.extend.graphs import choose
from libnodes.extend.plans import Allocate, ContractOrGemm, FinishingExpansion, Gemm, Release
from libnodes.extend.problems import Decomposer, Solver

from ..shared.cblas.base import CblasExpansion, cpu_description
from .base import Native
from .environment import LIBRARIES, NARROW

_NO_GEMM = "libnodes::host::Engine(nullptr, libnodes::host::Threads::openmp)"
# `least_gemm` is the shortest side for which a BLAS is used. With shorter sides it spends much of its time packing.
_WITH_GEMM = replace(plans.NATIVE, least_gemm=256, rows_for_each_byte=12)
_WITH_SLOW_PACKING = replace(plans.NATIVE, least_gemm=512)
_WORTH_COPIES = 1024  # With sides this long, MKL gains more over our microkernel than its permutes cost.


class NativeProduct(Native, FinishingExpansion):
    machine = plans.NATIVE
    dtypes = None
    blas: CblasExpansion | None = None  # For large plain GEMMs, under `auto`.

    def engine(self, site: Site) -> str:
        if _multiplies(site, "bfloat16"):
            site.declare(NARROW, "bfloat16")
        if _multiplies(site, "int8", "uint8") and "avx512_vnni" in cpu_description():
            site.declare(NARROW, "int8")
        gemms = self.blas.engine(site) if self.blas else _NO_GEMM
        return f"libnodes::native::Engine({LIBRARIES}, {gemms})"

    def variants(self, site: Site) -> dict[str, Expansion]:
        return {}

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        """Choose among the BLAS `leader` (by returning None), our own kernels, and a plan that uses both."""
        if not isinstance(leader, CblasExpansion):
            return None
        if site.is_eager and site.node.flops(site) < plans.WORTH_COMPARING:
            return self, "comparing plans would not pay in so short a call, and our own kernels need no copies"
        if _multiplies(site, "bfloat16") and "amx_bf16" in cpu_description():
            return self, f"our own kernels multiply bfloat16 with AMX, and {leader.name} would need copies in float32"
        if not leader.uses_all_lanes():
            return self, f"{leader.name} has no kernels for the widest vectors of this CPU"
        if leader.threads == "openmp" and _outweighs_its_copies(leader, site):
            return None
        environments = [*self.environments, *leader.environments]
        machine = _WITH_SLOW_PACKING if leader.packs_slowly() else _WITH_GEMM
        both = self.varied(blas=leader, environments=environments, machine=machine)
        steps = [step for step in both.plan(site).usual.steps if not isinstance(step, Allocate | Release)]
        gemms = [step for step in steps if isinstance(step, Gemm | ContractOrGemm)]
        if not gemms:
            return self, "no step is a large GEMM without copies, and our own kernels need none"
        if leader.threads != "openmp" and (len(gemms) < len(steps) or not _may_use_pool(leader, site)):
            return self, f"the threads of {leader.name} would fight those of the rest of the program"
        if all(isinstance(step, Gemm) for step in steps):
            return None
        return (
            both,
            f"{leader.name} for the steps that are large GEMMs without copies, and our own kernels for the rest",
        )


def _multiplies(site: Site, *dtypes: str) -> bool:
    """Whether a step may multiply two tensors of these types. An eager call first converts its operands."""
    if site.node.dtype(site).name in dtypes:
        return True
    return not site.is_eager and sum(x.dtype.name in dtypes for x in site.problem.contraction.operands) > 1


def _outweighs_its_copies(leader: CblasExpansion, site: Site) -> bool:
    """Whether the BLAS's plan for two operands is one very large GEMM, with whatever permutes it needs."""
    if site.node.has_folds or len(site.problem.contraction.operands) != 2:
        return False
    gemms = [step for step in leader.plan(site).usual.steps if isinstance(step, Gemm)]
    sides = [side for gemm in gemms for side in (gemm.m, gemm.n, gemm.k)]
    return bool(sides) and all(is_fixed(side) and side >= _WORTH_COPIES for side in sides)


def _may_use_pool(leader: CblasExpansion, site: Site) -> bool:
    """Whether a library's own pool of threads can run the node without adding contention with OpenMP's threads."""
    return _is_alone(site) or _is_pool_in_use(leader, site)


def _is_alone(site: Site) -> bool:
    """Whether nothing else in the program may run on OpenMP's threads."""
    if site.is_eager:  # An eager call that gets here runs for longer than those threads spin.
        return True
    nodes = (node for node, _ in site.sdfg.root_sdfg.all_nodes_recursive() if node is not site.node)
    return not site.node.has_folds and not any(
        isinstance(node, dace.nodes.MapEntry | dace.nodes.LibraryNode) or "native" in getattr(node, "environments", ())
        for node in nodes
    )


def _is_pool_in_use(leader: CblasExpansion, site: Site) -> bool:
    """Whether another node uses the library's threads anyway."""
    names = {environment.full_class_path() for environment in leader.environments}

    def is_theirs(node: Any, state: Any) -> bool:
        if isinstance(node, Decomposer | Solver):
            return choose(Site(node, state)).expansion.name == leader.name
        return isinstance(node, dace.nodes.Tasklet) and names <= set(node.environments)

    return not site.node.has_folds and any(itertools.starmap(is_theirs, site.sdfg.root_sdfg.all_nodes_recursive()))
