"""Base classes for backends that have a GEMM."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..planning import cost
from ..planning.dtypes import BLAS_TYPES
from ..planning.planner import plan
from ..planning.steps import Direct, Gemm, Plan
from ..registry.environment import Environment
from ..registry.expansion import Expansion, Work
from ..sdfg.site import Site
from .emitter import emit

INCLUDE = Path(__file__).with_name("include")


class HostBlasEnvironment(Environment, abstract=True):
    """The base of the environment of a BLAS on the host. A subclass's `headers` are included after the engine's."""

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.headers = list(dict.fromkeys([str(INCLUDE / "host_engine.h"), *cls.headers]))
        super().__init_subclass__(abstract)


class PlannedExpansion(Expansion):
    """Runs the planner's steps on an engine: a C++ object with `scratch`, `direct` and `gemm`."""

    machine: ClassVar[cost.Machine]
    dtypes: ClassVar[Sequence[np.dtype | type] | None] = BLAS_TYPES

    def engine(self, site: Site) -> str:
        """The C++ expression that makes the engine."""
        raise NotImplementedError

    def plan(self, site: Site) -> Plan:
        """The planner's steps for the node's contraction, chosen for the costs in `machine`."""
        contraction = site.problem.contraction
        if site.is_eager:
            return plan(contraction, replace(self.machine, compiles_shapes=False))
        return plan(contraction if self.applies_folds(site) else replace(contraction, epilogue=None), self.machine)

    def variants(self, site: Site) -> Mapping[str, Expansion]:
        """The plans for a machine on which copies cost much more, or much less."""
        ratios = {"fewer copies": 1 / 8, "more copies": 8}
        machines = {
            name: replace(self.machine, copy_bandwidth=self.machine.copy_bandwidth * x) for name, x in ratios.items()
        }
        return {name: self.varied(machine=machine) for name, machine in machines.items()}

    def for_eager_calls(self, site: Site) -> Expansion:
        """This expansion itself, since its engine can also run the plans of eager calls."""
        return self

    def code(self, site: Site) -> str:
        """The C++ that makes the engine and runs the plan's steps on it."""
        return emit(self.plan(site), self.engine(site), site)

    def work(self, site: Site) -> Work:
        """The steps and the scratch memory of the plan, for `explain`."""
        usual = self.plan(site).usual
        computing = (step for step in usual.steps if isinstance(step, Direct | Gemm))
        steps = [f"{step}, with {step.finish}" if step.finish else str(step) for step in computing]
        for operand in sorted(site.operands, key=lambda operand: -len(operand.pointer)):
            steps = [step.replace(operand.pointer, operand.connector) for step in steps]
        return Work(tuple(steps), usual.scratch_bytes)


class FinishingExpansion(PlannedExpansion):
    """A PlannedExpansion whose engine has `finish`, and takes an epilogue as the last argument of a product."""

    def applies_folds(self, site: Site) -> bool:
        return bool(site.problem.contraction.output.is_dense)


class HostBlasExpansion(PlannedExpansion):
    """The base of the expansion of a BLAS on the host. A subclass only has to write the call of one GEMM."""

    machine = cost.CPU

    def gemm(self, site: Site) -> str:
        """A C++ statement that runs `g`, a column-major `libnodes::Gemm<T>` (see include/steps.h)."""
        raise NotImplementedError

    def engine(self, site: Site) -> str:
        """The C++ expression for the host's engine, with the statement of `gemm` as its GEMM."""
        return f"libnodes::host::Engine([&](const auto& g) {{ {self.gemm(site)} }})"
