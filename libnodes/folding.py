"""Transformations that move scalings, additions, copies and other products into a node. `jit` applies them all."""

from .transformations.folding import FoldChain, FoldCoefficients, FoldCopy, fold

__all__ = ["FoldChain", "FoldCoefficients", "FoldCopy", "fold"]
