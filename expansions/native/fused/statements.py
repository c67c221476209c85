"""The stages of a Fused node as statements."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Literal

from libnodes.extend.formulas import Stage, cost_of

from ...shared import regions
from ...shared.regions import RegionTensor


@dataclass(frozen=True, eq=False)
class Statement:
    """One step of a stage. A reduction has an `accumulate` and a `finish` statement; any other stage has one."""

    stage: Stage
    kind: Literal["compute", "accumulate", "finish", "scan"]
    needs: tuple[Statement, ...]

    @property
    def axes(self) -> frozenset[int]:
        return self.stage.looped if self.kind == "accumulate" else frozenset(self.stage.axes)

    @property
    def reduced(self) -> tuple[int, ...]:
        return self.stage.reduced if self.kind == "accumulate" else ()

    @property
    def carried(self) -> tuple[int, ...]:
        """The axes along which an iteration depends on the previous one."""
        return self.reduced + self.stage.scanned

    @property
    def loads(self) -> list[str]:
        return [] if self.kind == "finish" else self.stage.reads

    @property
    def cost(self) -> int:
        return 2 if self.kind == "finish" else cost_of(self.stage.formula) + (self.kind != "compute")


class StatementRegion(regions.FusedRegion):
    """A FusedRegion whose stages are split into statements."""

    def tensors_of(self, statement: Statement) -> dict[str, RegionTensor]:
        """Return the operands that a statement reads or writes."""
        read = {name: self.inputs[name] for name in statement.loads if name in self.inputs}
        is_stored = statement.kind != "accumulate" and statement.stage.name in self.outputs
        return {**read, **({statement.stage.name: self.outputs[statement.stage.name]} if is_stored else {})}

    @functools.cached_property
    def statements(self) -> list[Statement]:
        statements, producers = [], dict[str, Statement]()
        for stage in self.stages:
            needs = tuple(producers[name] for name in stage.reads if name in producers)
            if stage.reducer and not stage.scanned:
                statements.append(first := Statement(stage, "accumulate", needs))
                statements.append(Statement(stage, "finish", (first,)))
            else:
                statements.append(Statement(stage, "scan" if stage.scanned else "compute", needs))
            producers[stage.name] = statements[-1]
        return statements
