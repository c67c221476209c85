"""Transformations that move the work around a node into it."""

from __future__ import annotations

import dace

from .chain import FoldChain
from .coefficients import FoldCoefficients
from .copies import FoldCopy
from .link import Link

__all__ = ["FoldChain", "FoldCoefficients", "FoldCopy", "fold"]


def fold(sdfg: dace.SDFG) -> int:
    """Apply FoldCopy, FoldCoefficients and FoldChain to a simplified graph until none applies; return how often."""
    count = 0
    for state in [state for nested in sdfg.all_sdfgs_recursive() for state in nested.states()]:
        while _fold_one(state):
            count += 1
    return count


def _fold_one(state: dace.SDFGState) -> bool:
    links = [link for node in state.data_nodes() if (link := Link.at(state, node))]
    edits = (kind.edit(link) for kind in (FoldCopy, FoldCoefficients, FoldChain) for link in links)
    if edit := next(filter(None, edits), None):
        edit()
    return edit is not None
