"""The environments that a graph uses."""

from __future__ import annotations

import copy

import dace

from ..sdfg.graphs import environment_names


def used_environments(sdfg: dace.SDFG) -> set[str]:
    """The names of the environments that a graph's tasklets use, such as {"MKL"}.

    Args:
        sdfg: The graph, which is not changed. Library nodes count as they would expand now.
    """
    if not isinstance(sdfg, dace.SDFG):
        raise TypeError(f"expected an SDFG, not {type(sdfg).__name__}; a dace.program gives one with to_sdfg()")
    if any(isinstance(node, dace.nodes.LibraryNode) for node, _ in sdfg.all_nodes_recursive()):
        sdfg = copy.deepcopy(sdfg)
        sdfg.expand_library_nodes()
    return environment_names(sdfg)
