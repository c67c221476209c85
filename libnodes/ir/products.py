"""Describes a MatMul or Einsum routine as an einsum, with a label for each axis of each operand."""

from __future__ import annotations

from dataclasses import dataclass

from ..planning.extents import Extent
from ..planning.subscripts import labels
from .operations import Routine


@dataclass(frozen=True)
class Labelled:
    inputs: dict[str, str]  # The labels of each input, by connector.
    output: str
    extents: dict[str, Extent]
    exact: str  # The labels that may not broadcast, as in the Einsum node.


def labelled(routine: Routine) -> Labelled | None:
    """The routine as an einsum, or None if it is not a product."""
    if routine.node == "MatMul":
        a, b = (view.ndim for view in routine.inputs.values())
        row, inner, column, *batch = list(labels(3 + max(a, b)))
        stack = "".join(batch[: max(a, b, 2) - 2])
        terms = [
            stack[len(stack) + 2 - n :] + own if n > 1 else inner for n, own in ((a, row + inner), (b, inner + column))
        ]
        output, exact = stack + row * (a > 1) + column * (b > 1), inner
    elif routine.node == "Einsum":
        left, _, output = routine.properties["einsum_str"].partition("->")
        terms, exact = left.split(","), routine.properties["exact"]
    else:
        return None
    extents: dict[str, Extent] = {}
    for term, view in zip((*terms, output), (*routine.inputs.values(), routine.output), strict=True):
        for label, extent in zip(term, view.shape, strict=True):
            extents[label] = extent if extents.get(label, 1) == 1 else extents[label]
    return Labelled(dict(zip(routine.inputs, terms)), output, extents, exact)
