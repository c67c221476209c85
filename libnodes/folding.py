"""Transformations that move the work around a node into it. `jit` applies them."""

from .transformations.folding import FoldChain, FoldCoefficients, FoldComparison, FoldCopy, FoldEpilogue, fold

__all__ = ["FoldChain", "FoldCoefficients", "FoldComparison", "FoldCopy", "FoldEpilogue", "fold"]
