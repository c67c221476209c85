"""Plain programs as graphs, before anything is folded."""

import dace

from libnodes import blas, change_default
from libnodes.nodes.node import nodes_of

N = dace.symbol("N")
Matrix, Vector = dace.float64[N, N], dace.float64[N]


def graph(function):
    with change_default(blas, "auto"):
        return dace.program(function).to_sdfg(simplify=True)


def counts(sdfg):
    """The number of nodes and the number of maps."""
    return len(nodes_of(sdfg)), sum(isinstance(node, dace.nodes.MapEntry) for node, _ in sdfg.all_nodes_recursive())
