"""Keeps DaCe's GPU transformation, and the code made after it, right for graphs with our nodes."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import dace
from dace.sdfg.state import BreakBlock, ContinueBlock, ReturnBlock

from .. import dace_hooks
from ..nodes.node import nodes_of
from ..registry.library import is_active
from ..sdfg import cpp
from ..sdfg.operand import GPU_STORAGE
from ..sdfg.whole import state_before
from .gpu_copies import keep_counts_on_host, narrow_copies_out, plan_strided_copies


@dace_hooks.hook("gpu transformation")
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
    """Whether it calls a library, or raises an exception that depends on data."""
    return cpp.is_ours(node) and bool(node.environments or (node.in_connectors and "libnodes::" in node.code.as_string))


def _repeat_before(copies: dace.SDFGState, block: ReturnBlock) -> None:
    """DaCe copies the results to the host in its last state, which an early `return` never reaches."""
    state = state_before(block, "copy_out")
    for edge in copies.edges():
        state.add_nedge(state.add_read(edge.src.data), state.add_write(edge.dst.data), copy.deepcopy(edge.data))


@dace_hooks.hook("next states")
def _none_across_a_jump(find: Callable[..., set[Any]], sdfg: dace.SDFG, state: dace.SDFGState) -> set[Any]:
    """DaCe's search fails at a `return`, `break` or `continue`. Without a next state it waits for the GPU."""
    has_jump = any(isinstance(block, ReturnBlock | BreakBlock | ContinueBlock) for block in state.parent_graph.nodes())
    return set() if has_jump else find(sdfg, state)


@dace_hooks.hook("streams")
def _one_stream_with_views(assign: Callable[..., Any], target: Any, sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    """DaCe does not make a stream wait for another whose result it reads through a view."""
    setting, whole = ("compiler", "cuda", "max_concurrent_streams"), sdfg.root_sdfg
    has_several = int(dace.Config.get(*setting)) not in (-1, 1)
    has_views = any(isinstance(array, dace.data.View | dace.data.Reference) for _, _, array in whole.arrays_recursive())
    if has_several and has_views and (is_active() or cpp.has_our_code(whole)):
        with dace.config.set_temporary(*setting, value=1):
            return assign(target, sdfg, *args, **kwargs)
    return assign(target, sdfg, *args, **kwargs)


def place_on_gpu(sdfg: dace.SDFG, simplify: bool = True) -> None:
    """With the arrays that it is given, so that nothing is copied in or out."""
    given = [array for array in sdfg.arrays.values() if not array.transient and isinstance(array, dace.data.Array)]
    if not all(array.storage in GPU_STORAGE for array in given):
        for array in given:
            array.storage = dace.StorageType.GPU_Global
        sdfg.apply_gpu_transformations(simplify=False)
        narrow_copies_out(sdfg)
        if simplify:
            sdfg.simplify()
    keep_counts_on_host(sdfg)
    plan_strided_copies(sdfg)
