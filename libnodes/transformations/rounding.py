"""Marks the scans whose rounding errors could change more than the last bits of a result."""

from __future__ import annotations

import functools
import itertools

import dace
import networkx

from ..nodes.einsum import Einsum
from ..nodes.node import nodes_of
from ..nodes.permute import Permute
from ..nodes.scan import Scan


def order_deciding_scans(sdfg: dace.SDFG) -> None:
    """`cumsum(p) < 0.9` may select another element than in NumPy, unless the sums are made in NumPy's order.

    It looks for truths or integers that are made of a scan's result, so it comes before any folding or fusion.
    """
    flow_in = functools.cache(_elementwise_flow)
    for scan, state in nodes_of(sdfg):
        if isinstance(scan, Scan) and scan.operator in ("sum", "prod"):
            flow, arrays = flow_in(state.sdfg), state.sdfg.arrays
            for name in (edge.data.data for edge in state.out_edges(scan) if not edge.data.is_empty()):
                if arrays[name].dtype in (dace.float32, dace.float64):
                    made = (arrays[x].dtype.as_numpy_dtype() for x in networkx.descendants(flow, name))
                    scan.in_order |= any(dtype.kind in "biu" for dtype in made)


def _elementwise_flow(sdfg: dace.SDFG) -> networkx.DiGraph:
    """From each array to those that a tasklet or a copy makes of it."""
    flow = networkx.DiGraph()
    flow.add_nodes_from(sdfg.arrays)
    for state in sdfg.states():
        for node in state.nodes():
            if isinstance(node, dace.nodes.Tasklet | Permute) or (
                isinstance(node, Einsum) and state.in_degree(node) == 1
            ):
                sides = state.in_edges(node), state.out_edges(node)
                flow.add_edges_from(itertools.product(*({e.data.data for e in side} - {None} for side in sides)))
            elif isinstance(node, dace.nodes.AccessNode):
                flow.add_edges_from((node.data, x.data) for x in state.successors(node) if isinstance(x, type(node)))
    return flow
