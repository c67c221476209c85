"""Transformations that move scalings, additions, copies, comparisons and products into a node. `jit` applies them."""

from .transformations.folding import FoldChain, FoldCoefficients, FoldComparison, FoldCopy, fold

__all__ = ["FoldChain", "FoldCoefficients", "FoldComparison", "FoldCopy", "fold"]
