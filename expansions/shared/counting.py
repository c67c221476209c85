"""What the expansions of histograms and rankings share: their arguments in C++."""

from __future__ import annotations

from libnodes.extend import Strided
from libnodes.extend.cpp import nest, pointer
from libnodes.extend.problems import Binning, PartialSorting


def operands(traversal: Binning | PartialSorting) -> list[Strided | None]:
    """Return the operands in the order of the C++ arguments, the output first."""
    if isinstance(traversal, PartialSorting):
        return list(traversal.tensors)
    return [traversal.output, traversal.source, traversal.weights, traversal.edges]


def arguments(traversal: Binning | PartialSorting) -> str:
    """Return the C++ arguments: loops over the lines, along a line and over its bins or ranks, then the operands."""
    single = (nest([loop])[1:-1] for loop in (traversal.along(), traversal.across()))
    pointers = (pointer(tensor) if tensor else "nullptr" for tensor in operands(traversal))
    return ", ".join([nest(traversal.outer_loops()), *single, *pointers])
