"""The Fused node as one loop nest, whose intermediate values stay in registers or in the cache."""

from __future__ import annotations

from libnodes.extend import Expansion, Site, Work
from libnodes.extend.cpp import guarded
from libnodes.extend.formulas import printing

from ..base import Native
from .plan import NestPlan
from .statements import StatementRegion
from .writer import NestWriter


class NativeFused(Native):
    widening = 1.0  # A factor on the width of the tiles.

    def variants(self, site: Site) -> dict[str, Expansion]:
        return {"narrow tiles": self.varied(widening=0.25), "wide tiles": self.varied(widening=4.0)}

    def refusal(self, site: Site) -> str | None:
        ordered = next((stage for stage in site.problem.stages if stage.keeps_order), None)
        return ordered and f"native cannot keep the order of the terms of a fused {ordered.reducer}"

    def work(self, site: Site) -> Work:
        plan = NestPlan(StatementRegion.of(site.problem), self.widening)
        return Work(tuple(plan.described()), plan.scratch_bytes)

    def code(self, site: Site) -> str:
        return guarded(NestWriter(NestPlan(StatementRegion.of(site.problem), self.widening)).code(), site.where)

    def expand(self, site: Site) -> None:
        site.replace_by_tasklet(self.code(site), self.environments).code_global.code += printing.INCLUDE_LINE
