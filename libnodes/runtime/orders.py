"""The order of contractions of three or more operands, for the sizes that a call brings."""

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

Order = tuple[Path, ...]  # One path for each of a graph's open networks.

# A binary is kept while its order costs less than this many times the best, plus what a call costs anyway.
_TOLERATED_RATIO = 2
_NEGLIGIBLE_FLOPS = 100_000


def open_networks(sdfg: dace.SDFG) -> list[tuple[Einsum, Contraction]]:
    """The nodes whose best order depends on symbols."""
    candidates = [
        (n, state) for n, state in nodes_of(sdfg) if isinstance(n, Einsum) and n.path is None and state.in_degree(n) > 2
    ]
    found = [(node, Site(node, state).problem.contraction) for node, state in candidates]
    return [(node, c) for node, c in found if len(c.inputs) > 2 and not all(map(is_fixed, c.sizes.extents.values()))]


def choose(networks: Sequence[Contraction], symbols: Mapping[str, Any], compiled: Sequence[Order]) -> Order:
    """One of the orders that have been compiled, unless all are much worse than the best."""

    def flops(order: Order) -> int:
        counts = (paths.flops(replace(network, path=path)) for network, path in zip(networks, order))
        return sum(estimate(substitute(count, symbols)) for count in counts)

    best = tuple(paths.best_path(network, symbols) for network in networks)
    kept = min(compiled, key=flops, default=best)
    return kept if flops(kept) <= _TOLERATED_RATIO * flops(best) + _NEGLIGIBLE_FLOPS else best
