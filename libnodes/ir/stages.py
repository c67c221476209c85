"""Formulas and reductions over shared axes, each of which may read the results of those before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..planning.traversal import Reducer
from .formulas import Formula, Load, sources


@dataclass(frozen=True, eq=False)
class Stage:
    """The formula at each point of `axes`; with a reducer, NumPy's function of that name over the `reduced` axes.

    A load names an input or an earlier stage, and a Position counts the axes that all stages share. A reduction
    converts its terms to `result` first, as the Reduce node does.

    With `indices` it is a gather, as the node of that name is. Its formula is then one load, of an input that has
    a further leading axis for each index.
    """

    name: str
    formula: Formula
    axes: tuple[int, ...]
    reducer: Reducer | None = None
    reduced: tuple[int, ...] = ()
    result: np.dtype | None = None  # By default the formula's type.
    indices: tuple[Load, ...] = ()

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys([*sources(self.formula), *(index.source for index in self.indices)]))

    @property
    def dtype(self) -> np.dtype:
        return self.formula.dtype if self.result is None else np.dtype(self.result)

    @property
    def looped(self) -> frozenset[int]:
        """The axes along which its formula is evaluated."""
        return frozenset((*self.axes, *self.reduced))

    @property
    def finds_position(self) -> bool:
        return self.reducer in ("argmax", "argmin")

    @property
    def keeps_order(self) -> bool:
        """Whether the terms must be taken in their order. A product in another one may overflow."""
        is_product = self.reducer == "prod" and self.dtype.kind not in "biu"
        return is_product or (self.finds_position and len(self.reduced) > 1)


def shared_axes(stages: Sequence[Stage]) -> frozenset[int]:
    """Those of which one loop can run all the stages: none may need the end of a reduction along it."""
    read = {source for stage in stages for source in stage.reads}
    awaited = {axis for stage in stages if stage.name in read for axis in stage.reduced}
    return frozenset.intersection(*(stage.looped for stage in stages)) - awaited


def may_write_in_place(stages: Sequence[Stage], name: str) -> bool:
    """Whether each element of an input is read for the last time when that stage writes the same element."""
    read = {source for stage in stages for source in stage.reads}
    is_last = [stage.name for stage in stages if stage.name not in read] == [name]
    return is_last and stages[-1].reducer is None
