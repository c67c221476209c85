"""Orders a kernel's steps and nests them in loops. A value that two loops need is computed in both."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .mappings import ThreadMapping
from .regions import Scattering
from .tasks import Dimension


@dataclass(frozen=True)
class KernelStep:
    """One operation on all the points that a thread holds. A reduction has the steps start, accumulate and finish."""

    kind: Literal["load", "compute", "start", "accumulate", "finish", "store"]
    name: str


@dataclass(frozen=True)
class TileLoop:
    """A loop over the tiles of a dimension."""

    dimension: Dimension
    body: list[Item]


Item: TypeAlias = KernelStep | TileLoop


class NoLoopOrderError(Exception):
    """No loop order computes the named stage only once, so that stage needs a kernel of its own."""


def nest_of(mapping: ThreadMapping) -> list[Item]:
    goals = [KernelStep("compute" if isinstance(x, Scattering) else "store", x.name) for x in mapping.task.targets]
    return _Scheduler(mapping).body(goals, frozenset(), frozenset())


class _Scheduler:
    def __init__(self, mapping: ThreadMapping) -> None:
        self.mapping, self.task = mapping, mapping.task

    def body(
        self, goals: Sequence[KernelStep], bound: frozenset[Dimension], before: frozenset[KernelStep]
    ) -> list[Item]:
        """Schedule `goals` inside the loops over `bound`. A phase's loads come first, so that they overlap."""
        waits: dict[KernelStep, list[KernelStep]] = {}
        inner: dict[KernelStep, list[KernelStep]] = {}
        pending = list(goals)
        while pending:
            if (step := pending.pop(0)) not in waits:
                waits[step], inner[step] = self._traced(step, bound, before)
                pending += waits[step]
        position = {name: number for number, name in enumerate(self.task.stages)}
        left = sorted((x for x in waits if x.kind != "load"), key=lambda x: position[x.name])
        body, done = list[Item](), set(before)

        def ready(also: Iterable[KernelStep] = ()) -> list[KernelStep]:
            known = done.union(also)
            return [x for x in left if x not in known and all(y in known or y.kind == "load" for y in waits[x])]

        def load_for(steps: Sequence[KernelStep]) -> None:
            loads = [x for x in dict.fromkeys(y for step in steps for y in waits[step]) if x.kind == "load"]
            body.extend(x for x in loads if x not in done)
            done.update(loads)

        while ready():
            phase = list[KernelStep]()
            while more := [x for x in ready(phase) if self._loops(x) <= bound and x.kind != "finish"]:
                phase += more
            phase = sorted(phase, key=lambda x: x.kind == "store") or [x for x in ready() if self._loops(x) <= bound]
            if phase:
                load_for(phase)
                body += phase
            else:
                choices = {x: self._outer_loops(x, inner[x], bound) for x in ready()}
                dimension = next(iter(choices.values()))[0]
                load_for(phase := [x for x, dimensions in choices.items() if dimension in dimensions])
                body.append(TileLoop(dimension, self.body(phase, bound | {dimension}, frozenset(done))))
            done.update(phase)
        return body

    def _traced(
        self, step: KernelStep, bound: frozenset[Dimension], done: frozenset[KernelStep]
    ) -> tuple[list[KernelStep], list[KernelStep]]:
        """Split a step's dependencies into those at this depth and those inside the step's own loops."""
        outer, inner, pending = list[KernelStep](), list[KernelStep](), self._needs(step)
        while pending:
            if (found := pending.pop(0)) in done or found in outer or found in inner:
                continue
            if self._loops(found) <= bound or (step.kind == "finish" and self._loops(step) <= bound):
                outer.append(found)
            else:
                inner.append(found)
                pending += self._needs(found)
        return outer, inner

    def _outer_loops(
        self, step: KernelStep, inner: Sequence[KernelStep], bound: frozenset[Dimension]
    ) -> list[Dimension]:
        """Return the dimensions that can be the next loop around a step, slowest in memory first."""
        choices = self._loops(step) - bound
        for other in inner:
            stage, loops = self.task.stages.get(other.name), self._loops(other) - bound
            if stage and other.kind in ("finish", "compute") and stage.reducer:
                # A scan carries one line at a time.
                last = {x for x in loops if x.is_in(stage.scanned) and len(loops) > 1}
                if not (choices := choices & loops - last):
                    raise NoLoopOrderError(stage.name)
        return [dimension for dimension in reversed(self.mapping.dimensions) if dimension in choices]

    def _needs(self, step: KernelStep) -> list[KernelStep]:
        match step.kind:
            case "store":
                return [self._producer(step.name)]
            case "finish":
                return [KernelStep("accumulate", step.name)]
            case "compute" | "accumulate":
                names = self.task.stages[step.name].reads
                is_loaded = (x for x in names if x not in self.task.loads or not self.task.loads[x].indexed)
                return [
                    *map(self._producer, is_loaded),
                    *[KernelStep("start", step.name)] * (step.kind == "accumulate"),
                ]
        return []

    def _producer(self, name: str) -> KernelStep:
        if (stage := self.task.stages.get(name)) is None:
            return KernelStep("load", name)
        return KernelStep("finish" if stage.reducer and not stage.scanned else "compute", name)

    def _loops(self, step: KernelStep) -> frozenset[Dimension]:
        if step.kind == "load":
            axes: Iterable[int] = self.task.loads[step.name].strides
        else:
            stage = self.task.stages[step.name]
            axes = stage.looped if step.kind == "accumulate" else stage.axes
        return frozenset(x for x in self.mapping.along(axes) if x.role in ("loop", "split"))
