"""Transformations that move the work around a node into it, and merge elementwise work. `jit` applies them."""

from .transformations.folding import (
    FoldAttention,
    FoldChain,
    FoldCoefficients,
    FoldComparison,
    FoldCopy,
    FoldEpilogue,
    fold,
)
from .transformations.fusion.formulas import FuseElementwise
from .transformations.fusion.regions import FuseReductions

__all__ = [
    "FoldAttention",
    "FoldChain",
    "FoldCoefficients",
    "FoldComparison",
    "FoldCopy",
    "FoldEpilogue",
    "FuseElementwise",
    "FuseReductions",
    "fold",
]
