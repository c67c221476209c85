"""The Elementwise node."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..ir.formulas import Formula, sources
from ..sdfg.operand import Operand
from ..sdfg.site import Site
from .formula_property import FormulaProperty, symbols_of, text
from .pointwise import Pointwise, PointwiseProblem, as_written, evaluate, is_same_elements, require_broadcast


class Elementwise(Pointwise):
    """Each element of `_c` is the value of a formula.

    Inputs broadcast along missing axes and fixed extents of 1. All reads happen before any write.

    Args:
        name: The node's label.
        formula: A typed scalar formula, whose loads name the input connectors.
    """

    formula: Any = FormulaProperty(desc="What it computes for one element")

    def __init__(self, name: str, formula: Formula, **options: Any) -> None:
        super().__init__(name, **{"inputs": dict.fromkeys(sources(formula)), "outputs": {"_c": None}, **options})
        self.formula = formula

    @property
    def free_symbols(self) -> set[str]:
        return super().free_symbols | symbols_of(self.formula)

    def problem(self, site: Site) -> PointwiseProblem:
        loaded = sources(self.formula)
        reader = self.reader(site, loaded, ignored={*site.inputs} - {*loaded})
        shape = reader.operands["_c"].shape
        for connector in loaded:
            require_broadcast(reader, connector, shape)
        formula = as_written(self.formula, reader, len(shape))
        return PointwiseProblem(shape, reader.operands, formula, reader.requirements)

    def overwritten(self, site: Site) -> list[Operand]:
        operands = site.problem.operands
        return [x for x in super().overwritten(site) if not is_same_elements(operands[x.connector], operands["_c"])]

    def operation(self, site: Site) -> str:
        return text(self.formula)

    def emulate(self, site: Site, arrays: Mapping[str, np.ndarray], symbols: Mapping[str, Any]) -> bool:
        views = {connector: arranged.view(arrays, symbols) for connector, arranged in site.problem.operands.items()}
        views["_c"][...] = evaluate(site.problem.formula, views, views["_c"].shape, symbols)
        return True
