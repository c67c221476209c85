"""The Fused node."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.formulas import Apply, sources
from ..ir.stages import Stage, may_write_in_place
from ..planning.contraction import Shape
from ..planning.dtypes import accumulator
from ..planning.extents import Extent, Requirement, at_least, equal, substitute, symbols_in
from ..registry.library import Library
from ..sdfg.operand import Operand, canonical
from ..sdfg.printing import parts_of
from ..sdfg.site import Site
from .arrangement import Arranged, Arrangement
from .formula_property import symbols_of, text
from .indexing import entries_inside
from .node import Node
from .pointwise import evaluate, is_same_elements
from .primitive import Reader, check_element_types
from .properties import ArrangementsProperty
from .reduce import reduced_rows
from .scan import UFUNCS
from .stage_checks import checked
from .stage_property import Stages, StagesProperty

FUSION = Library("libnodes.fusion")


@dataclass(frozen=True)
class FusedProblem:
    shape: Shape
    stages: tuple[Stage, ...]
    #: The operands by connector. Each has all the axes, with extent 1 along those that it does not use.
    inputs: dict[str, Arranged]
    outputs: dict[str, Arranged]
    requirements: Sequence[Requirement]

    @property
    def operands(self) -> dict[str, Arranged]:
        return {**self.inputs, **self.outputs}


class Fused(Node):
    """Stages of formulas, reductions and scans that run in one pass over shared axes.

    An input connector is named by the loads that read it, and an output connector by the stage that it stores. Each
    operand has all the axes, with extent 1 along those that it does not use. All reads happen before any write. An
    empty maximum or minimum is the extreme of its type.

    Args:
        name: The node's label.
        shape: The extents of the shared axes.
        stages: The stages, each of which may load the earlier ones by name.
        results: The names of the stages to store. By default it stores the last.
    """

    library = FUSION

    region: Any = StagesProperty(allow_none=True, default=None, desc="The extents of its axes, and its stages")
    arrangements = ArrangementsProperty(desc="The axes of each operand, by connector")

    def __init__(
        self, name: str, shape: Shape = (), stages: Sequence[Stage] = (), results: Iterable[str] = (), **options: Any
    ) -> None:
        names = [stage.name for stage in stages]
        inputs = dict.fromkeys(x for stage in stages for x in stage.reads if x not in names)
        super().__init__(name, **{"inputs": inputs, "outputs": dict.fromkeys([*results] or names[-1:]), **options})
        self.region = Stages(tuple(shape), tuple(stages))

    @property
    def free_symbols(self) -> set[str]:
        in_shape = {symbol.name for extent in self.region.shape for symbol in symbols_in(extent)}
        return super().free_symbols.union(in_shape, *(symbols_of(stage.formula) for stage in self.region.stages))

    def problem(self, site: Site) -> FusedProblem:
        shape, reader = tuple(canonical(extent, site.sdfg) for extent in self.region.shape), Reader(site)
        inputs, outputs = (
            {x.connector: self._arranged(x, shape, reader) for x in xs.values()} for xs in (site.inputs, site.outputs)
        )
        known = {name: (_spanned(x, shape), x.operand.dtype) for name, x in inputs.items()}
        stages = []
        for stage in self.region.stages:
            stages.append(stage := checked(stage, known, shape, site.sdfg))
            if stage.indices and stage.reads[0] not in inputs:
                raise ValueError(f"{stage.name} must gather from an input")
            known[stage.name] = set(stage.axes), stage.dtype
            for axis in stage.reduced if stage.finds_position else ():
                reader.require(Requirement(at_least(shape[axis], 1), f"an empty sequence has no {stage.reducer}"))
        for name, output in outputs.items():
            if name in inputs or name not in known:
                raise ValueError(f"no stage is named {name}")
            if (_spanned(output, shape), output.operand.dtype) != known[name]:
                axes, dtype = known[name]
                raise ValueError(f"the output {name} must hold {dtype}, along the axes {sorted(axes)} of {shape}")
        return FusedProblem(shape, tuple(stages), inputs, outputs, reader.requirements)

    def _arranged(self, operand: Operand, shape: Shape, reader: Reader) -> Arranged:
        check_element_types([operand])
        gathers = (x for x in self.region.stages if operand.connector in sources(x.formula))
        if len(counts := {len(stage.indices) for stage in gathers} or {0}) > 1:
            raise ValueError(f"{operand.connector} must have the same number of indices wherever it is loaded")
        rank = len(shape) + (leading := counts.pop())
        usual = Arrangement.plain((1,) * (rank - len(operand.shape)) + operand.shape)
        found = Arranged(operand, self.arrangements.get(operand.connector, usual))
        if len(found.shape) != rank:
            raise ValueError(f"{operand.connector} has the shape {found.shape}, but must have {rank} axes")
        if found.is_conjugated or (operand.is_output and found.window):
            raise ValueError("this node cannot conjugate an operand, or write through a window")
        for axis in _spanned(found, shape):
            sizes = found.shape[leading + axis], shape[axis]
            message = f"axis {axis} of {operand.connector} has size {{}}, but must match {{}}"
            reader.require(Requirement(equal(*sizes), message, sizes))
        return found

    def requirements(self, site: Site) -> Iterable[Requirement]:
        return list(site.problem.requirements)

    def dtype(self, site: Site) -> np.dtype:
        dtype: np.dtype = site.problem.stages[-1].dtype
        return dtype

    def signature(self, site: Site) -> list[tuple[Shape, np.dtype]]:
        operands = site.problem.operands.values()
        return [(tuple(n for n in x.shape if n != 1), x.operand.dtype) for x in operands]

    def operation(self, site: Site) -> str:
        def described(stage: Stage) -> str:
            value = text(stage.formula) + f"[{', '.join(map(text, stage.indices))}]" * bool(stage.indices)
            if stage.scanned:
                return f"running {stage.reducer} along axis {stage.scanned[0]} of {value}"
            return f"{stage.reducer} over axes {stage.reduced} of {value}" if stage.reducer else value

        return "\n".join([f"axes {site.problem.shape}", *(f"{x.name} = {described(x)}" for x in site.problem.stages)])

    def flops(self, site: Site) -> Extent:
        def count(stage: Stage) -> Extent:
            operations = sum(isinstance(part, Apply) for part in parts_of(stage.formula)) + bool(stage.reducer)
            return operations * math.prod(site.problem.shape[axis] for axis in stage.looped)

        return sum(map(count, site.problem.stages))

    def overwritten(self, site: Site) -> list[Operand]:
        problem: FusedProblem = site.problem
        return [x.operand for x in overwritten_inputs(problem.stages, problem.inputs.values(), problem.outputs)]

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        problem: FusedProblem = site.problem
        values = {name: arranged.view(arrays, symbols).copy() for name, arranged in problem.inputs.items()}
        extents = [int(substitute(extent, symbols)) for extent in problem.shape]
        for stage in problem.stages:
            shape = [extent if axis in stage.looped else 1 for axis, extent in enumerate(extents)]
            if stage.indices:
                table, *indices = (values[x] for x in (*sources(stage.formula), *(y.source for y in stage.indices)))
                values[stage.name] = _gathered(table, indices, shape)
                continue
            value = np.broadcast_to(evaluate(stage.formula, values, shape, symbols), shape)
            if stage.scanned:
                terms = value.astype(stage.dtype).astype(wide := accumulator(stage.dtype))
                value = UFUNCS[str(stage.reducer)].accumulate(terms, stage.scanned[0], wide).astype(stage.dtype)
            elif stage.reducer:
                kept = [1 if axis in stage.reduced else extent for axis, extent in enumerate(shape)]
                rows = np.moveaxis(value, stage.reduced, range(-len(stage.reduced), 0))
                rows = rows.reshape(math.prod(kept), math.prod(shape[axis] for axis in stage.reduced))
                value = reduced_rows(stage.reducer, rows, stage.dtype).astype(stage.dtype).reshape(kept)
            values[stage.name] = value
        for name, arranged in problem.outputs.items():
            arranged.view(arrays, symbols)[...] = values[name]
        return True


def overwritten_inputs(
    stages: Sequence[Stage], inputs: Iterable[Arranged], outputs: Mapping[str, Arranged]
) -> list[Arranged]:
    """The inputs of which an element may be overwritten before its last read."""

    def is_lost(load: Arranged, name: str, store: Arranged) -> bool:
        if not load.operand.may_overlap(store.operand):
            return False
        is_gathered = len(load.shape) > len(store.shape)
        return is_gathered or not (is_same_elements(load, store) and may_write_in_place(stages, name))

    return [load for load in inputs if any(is_lost(load, name, store) for name, store in outputs.items())]


def _spanned(arranged: Arranged, shape: Shape) -> set[int]:
    """The shared axes along which an operand varies. They are its last axes."""
    return {axis for axis, extent in enumerate(arranged.shape[len(arranged.shape) - len(shape) :]) if extent != 1}


def _gathered(table: np.ndarray, indices: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    table = np.broadcast_to(table, (*table.shape[: len(indices)], *shape))
    is_inside, entries = entries_inside([np.broadcast_to(index, shape) for index in indices], table.shape)
    found = np.zeros(shape, table.dtype)
    found[is_inside] = table[(*entries, *(x[is_inside] for x in np.indices(shape)))]
    return found
