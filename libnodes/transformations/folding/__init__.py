"""Transformations that move the work around a node into it."""

from __future__ import annotations

import itertools

import dace

from .chain import FoldChain
from .coefficients import FoldCoefficients
from .comparison import FoldComparison
from .copies import FoldCopy
from .epilogue import FoldEpilogue

__all__ = ["FoldChain", "FoldCoefficients", "FoldComparison", "FoldCopy", "FoldEpilogue", "fold"]


def fold(sdfg: dace.SDFG) -> int:
    """Apply all the kinds to a simplified graph until none applies; return how often."""
    count = 0
    for state in [state for nested in sdfg.all_sdfgs_recursive() for state in nested.states()]:
        while _fold_one(state):
            count += 1
    return count


def _fold_one(state: dace.SDFGState) -> bool:
    kinds = (FoldCopy, FoldEpilogue, FoldCoefficients, FoldChain)
    edits = (kind.edit(link) for kind in kinds for node in state.data_nodes() if (link := kind.link(state, node)))
    comparisons = (FoldComparison.edit(state, node) for node in state.data_nodes())
    if edit := next(filter(None, itertools.chain(edits, comparisons)), None):
        edit()
    return edit is not None
