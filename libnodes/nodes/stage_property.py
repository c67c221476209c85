"""Stores the axes and the stages of a Fused node as one property."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..ir.formulas import Formula, Integer, Leaf, integer
from ..ir.stages import Stage
from ..planning.contraction import Shape
from .formula_property import formula_from_json, formula_to_json, rewritten
from .properties import ReplacedProperty, extent_from_json, extent_to_json, replaced


@dataclass(eq=False)
class Stages:
    shape: Shape
    stages: tuple[Stage, ...]

    def replace(self, replacements: Mapping[Any, Any]) -> None:
        def leaf(old: Leaf) -> Formula:
            return integer(replaced(old.value, replacements)) if isinstance(old, Integer) else old

        self.shape = tuple(replaced(extent, replacements) for extent in self.shape)
        self.stages = tuple(replace(stage, formula=rewritten(stage.formula, leaf)) for stage in self.stages)

    def __deepcopy__(self, memo: Any) -> Stages:
        return Stages(self.shape, self.stages)  # Stages never change, and may be too deep to copy by recursion.


class StagesProperty(ReplacedProperty):
    dtype = object

    def to_json(self, region: Stages | None) -> Any:
        if region is None:
            return None
        stages = list(map(_stage_to_json, region.stages))
        return json.dumps({"shape": list(map(extent_to_json, region.shape)), "stages": stages})

    def from_json(self, stored: Any, context: Any = None) -> Stages | None:
        if not stored:
            return None
        found = json.loads(stored)
        return Stages(tuple(map(extent_from_json, found["shape"])), tuple(map(_stage_from_json, found["stages"])))


def _stage_to_json(stage: Stage) -> dict[str, Any]:
    formulas = {"formula": formula_to_json(stage.formula), "indices": list(map(formula_to_json, stage.indices))}
    return {**vars(stage), **formulas, "result": stage.dtype.name}


def _stage_from_json(stored: Mapping[str, Any]) -> Stage:
    indices: Any = tuple(map(formula_from_json, stored["indices"]))
    formula, axes, reduced = formula_from_json(stored["formula"]), tuple(stored["axes"]), tuple(stored["reduced"])
    dtype, scanned = np.dtype(stored["result"]), tuple(stored["scanned"])
    return Stage(stored["name"], formula, axes, stored["reducer"], reduced, dtype, indices, scanned)
