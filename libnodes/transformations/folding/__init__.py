"""Transformations that move the work around a node into it."""

from __future__ import annotations

import dace

from ..dataflow import Flow
from .attention import FoldAttention
from .chain import FoldChain
from .coefficients import FoldCoefficients
from .comparison import FoldComparison
from .copies import FoldCopy
from .epilogue import FoldEpilogue
from .link import Fold

__all__ = ["FoldAttention", "FoldChain", "FoldCoefficients", "FoldComparison", "FoldCopy", "FoldEpilogue", "fold"]

_KINDS: tuple[type[Fold], ...] = (FoldAttention, FoldCopy, FoldEpilogue, FoldCoefficients, FoldChain, FoldComparison)


def fold(sdfg: dace.SDFG) -> int:
    """Apply all folds to a simplified graph until none matches. Returns the number of folds that were applied."""
    count = 0
    for flow in Flow.all_of(sdfg):
        while folded := next(filter(None, (_sweep(flow, kind) for kind in _KINDS)), 0):
            count += folded
    return count


def _sweep(flow: Flow, kind: type[Fold]) -> int:
    """Apply one kind of fold in one pass over a state. Restarting after each edit would take quadratic time."""
    count = 0
    for node in flow.in_order():
        if isinstance(node, dace.nodes.AccessNode) and node in flow.state.nx and (edit := kind.edit_at(flow, node)):
            edit()
            count += 1
    return count
