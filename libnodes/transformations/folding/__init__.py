"""Transformations that move the work around a node into it."""

from __future__ import annotations

import itertools

import dace

from .chain import FoldChain
from .coefficients import FoldCoefficients
from .comparison import FoldComparison
from .copies import FoldCopy
from .link import Link

__all__ = ["FoldChain", "FoldCoefficients", "FoldComparison", "FoldCopy", "fold"]


def fold(sdfg: dace.SDFG) -> int:
    """Apply all the kinds to a simplified graph until none applies; return how often."""
    count = 0
    for state in [state for nested in sdfg.all_sdfgs_recursive() for state in nested.states()]:
        while _fold_one(state):
            count += 1
    return count


def _fold_one(state: dace.SDFGState) -> bool:
    links = [link for node in state.data_nodes() if (link := Link.at(state, node))]
    edits = (kind.edit(link) for kind in (FoldCopy, FoldCoefficients, FoldChain) for link in links)
    comparisons = (FoldComparison.edit(state, node) for node in state.data_nodes())
    if edit := next(filter(None, itertools.chain(edits, comparisons)), None):
        edit()
    return edit is not None
