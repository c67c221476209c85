"""The FusedSelect node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.formulas import Formula, sources
from ..planning.contraction import Shape
from ..planning.steps import Strided
from ..planning.traversal import Selection
from ..sdfg.site import Site
from .arrangement import Arranged
from .formula_property import FormulaProperty, symbols_of, text
from .fused import FUSION
from .pointwise import as_written, evaluate, require_broadcast
from .primitive import Reader, TraversalProblem
from .select import Select


@dataclass(frozen=True)
class FusedSelectProblem(TraversalProblem):
    """A selection whose traversal gives the flat indices of the points, and the formula to compute at each."""

    formula: Formula

    @property
    def shape(self) -> Shape:
        return self.operands["_mask"].shape

    @property
    def inputs(self) -> dict[str, Arranged]:
        return {name: arranged for name, arranged in self.operands.items() if name != "_c"}


class FusedSelect(Select):
    """`_c` gets the values of a formula at the points that `_mask` selects, in row-major order.

    The capacity and `relation` are as in `primitives.Select`.

    Args:
        name: The node's label.
        formula: A typed scalar formula, whose loads name further inputs. Those broadcast to the mask.
    """

    library = FUSION
    required = ("_mask", "_c")
    optional = ("_bound",)

    formula: Any = FormulaProperty(desc="What it computes for one selected point")

    def __init__(self, name: str, formula: Formula, **options: Any) -> None:
        super().__init__(name, **{"inputs": dict.fromkeys(["_mask", *sources(formula)]), **options})
        self.formula = formula

    @property
    def free_symbols(self) -> set[str]:
        return super().free_symbols | symbols_of(self.formula)

    @property
    def needed(self) -> set[str]:
        return {*self.required, *sources(self.formula)}

    def read(self, reader: Reader) -> Selection:
        if taken := sorted({*sources(self.formula)} & {"_a", "_bound", "_c", "_count", "_mask"}):
            raise ValueError(f"the formula cannot load {', '.join(taken)}")
        selection = super().read(reader)
        for connector in sources(self.formula):
            reader.operand(connector)
            require_broadcast(reader, connector, reader.operands["_mask"].shape)
        return selection

    def problem(self, site: Site) -> FusedSelectProblem:
        found, reader = super().problem(site), Reader(site)
        reader.operands = found.operands
        formula = as_written(self.formula, reader, len(found.operands["_mask"].shape))
        return FusedSelectProblem(found.traversal, found.operands, found.requirements, formula)

    def _item_type(self, source: Strided) -> np.dtype:
        dtype: np.dtype = self.formula.dtype
        return dtype

    def operation(self, site: Site) -> str:
        return f"selection of {text(self.formula)}"

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        views = {connector: arranged.view(arrays, symbols) for connector, arranged in site.problem.operands.items()}
        shape, output = views["_mask"].shape, views["_c"]
        items, mask = (evaluate(x, views, shape, symbols) for x in (site.problem.formula, self.condition(site)))
        found = np.broadcast_to(items, shape)[mask][: len(output)]
        output[: len(found)] = found
        return True
