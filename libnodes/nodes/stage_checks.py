"""Validates the stages of a Fused node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import dace
import numpy as np

from ..ir.formulas import Formula, Integer, Leaf, Load, Position, integer, leaves
from ..ir.stages import Stage
from ..planning.contraction import Shape
from ..planning.traversal import OPERATORS, REDUCERS
from ..sdfg.operand import canonical
from .formula_property import rewritten
from .formula_types import check_types
from .reduce import check_result_type


def _check_gather(stage: Stage, known: Mapping[str, tuple[set[int], np.dtype]], shape: Shape) -> None:
    if stage.reducer or not isinstance(stage.formula, Load) or any(x.dtype.kind not in "iu" for x in stage.indices):
        raise TypeError(f"the gather {stage.name} must be one load with indices that are integers, and no reducer")
    own, *others = (known.get(x.source, (set(),))[0] for x in (stage.formula, *stage.indices))
    if any(own & axes for axes in others) or own.union(*others) != {axis for axis in stage.axes if shape[axis] != 1}:
        raise ValueError(f"each axis of {stage.name} must belong either to its indices or to what it gathers from")


def checked(stage: Stage, known: Mapping[str, tuple[set[int], np.dtype]], shape: Shape, sdfg: dace.SDFG) -> Stage:
    """Validate a stage, and return it without axes of extent 1 and with the graph's own symbols.

    `known` has the axes and the type of each input and earlier stage.
    """
    check_types(stage.formula)
    listed = (*stage.axes, *stage.reduced)
    if stage.name in known:
        raise ValueError(f"the name {stage.name} is taken")
    if len(stage.looped) != len(listed) or not stage.looped <= set(range(len(shape))):
        raise ValueError(f"the axes of {stage.name} must be distinct ones among those of {shape}, not {listed}")
    if stage.reducer is None and (stage.reduced or stage.dtype != stage.formula.dtype):
        raise ValueError(f"{stage.name} has no reducer, so it can neither reduce an axis nor change its type")
    if stage.reducer is not None:
        if stage.reducer not in REDUCERS:
            raise ValueError(f"the reducer must be one of {', '.join(REDUCERS)}, not {stage.reducer!r}")
        check_result_type(stage.reducer, stage.dtype)
    if stage.scanned and (
        stage.reducer not in OPERATORS or stage.reduced or stage.scanned not in [(axis,) for axis in stage.axes]
    ):
        raise ValueError(f"the scan {stage.name} must have one of {', '.join(OPERATORS)}, along one of its own axes")
    if stage.indices:
        _check_gather(stage, known, shape)
    for leaf in (*leaves(stage.formula), *stage.indices):
        if isinstance(leaf, Load) and leaf.source not in known:
            raise ValueError(f"{stage.name} loads {leaf.source}, which is neither connected nor an earlier stage")
        if isinstance(leaf, Load) and leaf.dtype != known[leaf.source][1]:
            raise TypeError(f"{stage.name} loads {leaf.dtype} from {leaf.source}, which holds {known[leaf.source][1]}")
        used = known[leaf.source][0] if isinstance(leaf, Load) else {leaf.axis} if isinstance(leaf, Position) else set()
        if not used <= stage.looped:
            raise ValueError(f"{stage.name} depends on axis {min(used - stage.looped)}, which is not one of its own")

    def resolved(leaf: Leaf) -> Formula:
        if isinstance(leaf, Position) and shape[leaf.axis] == 1:
            return integer(0)
        return Integer(canonical(leaf.value, sdfg)) if isinstance(leaf, Integer) else leaf

    listings = stage.axes, stage.reduced, stage.scanned
    axes, reduced, scanned = (tuple(sorted(axis for axis in found if shape[axis] != 1)) for found in listings)
    return replace(stage, formula=rewritten(stage.formula, resolved), axes=axes, reduced=reduced, scanned=scanned)
