"""Marks the scans whose rounding errors could change more than the last bits of a result."""

from __future__ import annotations

import functools
import itertools

import dace
import networkx

from ..ir.formulas import Apply, sources
from ..nodes.einsum import Einsum
from ..nodes.elementwise import Elementwise
from ..nodes.node import nodes_of
from ..nodes.permute import Permute
from ..nodes.pointwise import Pointwise
from ..nodes.scan import Scan
from ..sdfg.printing import parts_of

_DECISION = object()  # In the graph of dependences, this node follows every bool and integer.


def order_deciding_scans(sdfg: dace.SDFG) -> None:
    """Mark the scans from whose results a bool or an integer is computed, so that they add in NumPy's order.

    Otherwise `cumsum(p) < 0.9` could select another element than in NumPy. This pass must run before folding hides
    those comparisons.
    """
    deciding_in = functools.cache(_deciding)
    for scan, state in nodes_of(sdfg):
        if isinstance(scan, Scan) and scan.operator in ("sum", "prod"):
            for name in (edge.data.data for edge in state.out_edges(scan) if not edge.data.is_empty()):
                if state.sdfg.arrays[name].dtype in (dace.float32, dace.float64):
                    scan.in_order |= name in deciding_in(state.sdfg)


def _deciding(sdfg: dace.SDFG) -> set[str]:
    """The arrays from which formulas, tasklets and copies lead to a bool or an integer."""
    flow = networkx.DiGraph()
    flow.add_node(_DECISION)
    flow.add_edges_from((name, _DECISION) for name, x in sdfg.arrays.items() if x.dtype.as_numpy_dtype().kind in "biu")
    for state in sdfg.states():
        for node in state.nodes():
            is_copy = isinstance(node, Permute) or (isinstance(node, Einsum) and state.in_degree(node) == 1)
            if is_copy or isinstance(node, dace.nodes.Tasklet | Pointwise):
                sides = state.in_edges(node), state.out_edges(node)
                flow.add_edges_from(itertools.product(*({e.data.data for e in side} - {None} for side in sides)))
            elif isinstance(node, dace.nodes.AccessNode):
                flow.add_edges_from((node.data, x.data) for x in state.successors(node) if isinstance(x, type(node)))
            if isinstance(node, Elementwise):
                decisions = (x for x in parts_of(node.formula) if isinstance(x, Apply) and x.dtype.kind in "biu")
                tested = {source for decision in decisions for source in sources(decision)}
                flow.add_edges_from((e.data.data, _DECISION) for e in state.in_edges(node) if e.dst_conn in tested)
    return set(networkx.ancestors(flow, _DECISION))
