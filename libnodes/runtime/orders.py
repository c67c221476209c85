"""Chooses the order of contractions of three or more operands, for the sizes of a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dace

from ..nodes.einsum import Einsum
from ..nodes.node import nodes_of
from ..planning import paths
from ..planning.contraction import Contraction, Path
from ..planning.extents import estimate, is_fixed, substitute
from ..sdfg.site import Site

PathChoice = tuple[Path, ...]  # One path for each of a graph's symbolic networks.

# A binary is reused while its order costs at most this many times the best one, plus the overhead of a call.
_TOLERATED_RATIO = 2
_NEGLIGIBLE_FLOPS = 100_000


def symbolic_networks(sdfg: dace.SDFG) -> list[tuple[Einsum, Contraction]]:
    """The nodes whose best order depends on symbols."""
    candidates = [
        (n, state) for n, state in nodes_of(sdfg) if isinstance(n, Einsum) and n.path is None and state.in_degree(n) > 2
    ]
    found = [(node, Site(node, state).problem.contraction) for node, state in candidates]
    return [(node, c) for node, c in found if len(c.inputs) > 2 and not all(map(is_fixed, c.sizes.extents.values()))]


def choose(networks: Sequence[Contraction], symbols: Mapping[str, Any], compiled: Sequence[PathChoice]) -> PathChoice:
    """One of the orders that are already compiled, unless all of them are much worse than the best."""

    def flops(order: PathChoice) -> int:
        counts = (paths.flops(replace(network, path=path)) for network, path in zip(networks, order))
        return sum(estimate(substitute(count, symbols)) for count in counts)

    best = tuple(paths.best_path(network, symbols) for network in networks)
    kept = min(compiled, key=flops, default=best)
    return kept if flops(kept) <= _TOLERATED_RATIO * flops(best) + _NEGLIGIBLE_FLOPS else best
