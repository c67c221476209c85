"""The stages of a fused node: formulas and reductions over shared axes, each of which may read earlier results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..planning.traversal import Reducer
from .formulas import Formula, Load, sources


@dataclass(frozen=True, eq=False)
class Stage:
    """Evaluates a formula at each point of `axes`. A reducer applies NumPy's function of that name over `reduced`.

    A load names an input or an earlier stage, and a Position counts the axes that all stages share. A reduction
    converts its terms to `result` first, as the Reduce node does.

    With `scanned`, which holds one of its axes, the stage is the running sum, product or extreme along that axis, and
    reduces nothing.

    With `indices`, the stage is a gather, like the Gather node. Its formula is then one load from an input that has an
    extra leading axis for each index.
    """

    name: str
    formula: Formula
    axes: tuple[int, ...]
    reducer: Reducer | None = None
    reduced: tuple[int, ...] = ()
    result: np.dtype | None = None  # The default is the formula's type.
    indices: tuple[Load, ...] = ()
    scanned: tuple[int, ...] = ()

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
        """Whether the terms must be reduced in order.

        A product of floats may overflow in another order, and a position over several axes must be the first.
        """
        is_product = self.reducer == "prod" and not self.scanned and self.dtype.kind not in "biu"
        return is_product or (self.finds_position and len(self.reduced) > 1)


def shared_axes(stages: Sequence[Stage]) -> frozenset[int]:
    """The axes along which one loop can run all the stages. No stage may read a reduction along such an axis."""
    read = {source for stage in stages for source in stage.reads}
    awaited = {axis for stage in stages if stage.name in read for axis in stage.reduced}
    return frozenset.intersection(*(stage.looped for stage in stages)) - awaited


def may_write_in_place(stages: Sequence[Stage], name: str) -> bool:
    """Whether the stage `name` may overwrite an input: it writes each element after the last read of that element."""
    read = {source for stage in stages for source in stage.reads}
    is_last = [stage.name for stage in stages if stage.name not in read] == [name]
    return is_last and not stages[-1].reduced
