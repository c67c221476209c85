"""Keeps DaCe's GPU transformation right for graphs with our nodes."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import dace
from dace.sdfg.state import ReturnBlock

from ...nodes.node import nodes_of
from ...sdfg import cpp, needs
from ...sdfg.graphs import state_before
from .. import hooks


@hooks.hook("gpu transformation")
def _to_gpu(apply: Callable[..., None], transformation: Any, graph: Any, sdfg: dace.SDFG) -> None:
    if any(_calls_the_host(node) for node, _ in sdfg.all_nodes_recursive()):
        raise ValueError("a library call cannot be moved into a GPU kernel; apply GPU transformations before expanding")
    ours = list(nodes_of(sdfg))
    for node, state in ours:
        node.declare_reads(state)  # Only what an edge reads is copied to the GPU.
    returns = [block for block in sdfg.all_control_flow_blocks() if isinstance(block, ReturnBlock)]
    if not (ours and returns):
        return apply(transformation, graph, sdfg)
    simplify, transformation.simplify = transformation.simplify, False
    apply(transformation, graph, sdfg)
    transformation.simplify = simplify
    (last,) = sdfg.sink_nodes()
    for block in returns:
        _repeat_before(last, block)
    if simplify:
        sdfg.simplify()
    return None


def _calls_the_host(node: Any) -> bool:
    """Whether a tasklet calls a library, or needs the host and reads data, for which DaCe would put it in a kernel."""
    if not cpp.is_ours(node):
        return False
    return bool(node.environments or (node.in_connectors and any(kind == needs.HOST for kind, _ in needs.of(node))))


def _repeat_before(copies: dace.SDFGState, block: ReturnBlock) -> None:
    """Copy the results to the host before an early `return`. DaCe does so only in its last state."""
    state = state_before(block, "copy_out")
    for edge in copies.edges():
        state.add_nedge(state.add_read(edge.src.data), state.add_write(edge.dst.data), copy.deepcopy(edge.data))
