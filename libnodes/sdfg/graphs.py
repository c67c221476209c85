"""Queries and edits of a whole graph that DaCe lacks: the environments that it uses, and its control flow."""

from __future__ import annotations

from typing import Any

import dace
from dace.sdfg.state import ConditionalBlock, LoopRegion


def environment_names(graph: dace.SDFG | dace.SDFGState) -> set[str]:
    """The names of the environments on a graph's tasklets, without their dependencies."""
    return {name for node, _ in graph.all_nodes_recursive() for name in getattr(node, "environments", ())}


def environments_of(sdfg: dace.SDFG) -> list[Any]:
    """The environment classes that a graph uses, with their dependencies."""
    return list(dace.library.get_environments_and_dependencies(environment_names(sdfg)))


def read_by_control_flow(sdfg: dace.SDFG) -> set[str]:
    """The names that conditions and the assignments between states read."""
    names = {name for edge in sdfg.all_interstate_edges() for name in edge.data.free_symbols}
    steering = (
        region for region in sdfg.all_control_flow_regions() if isinstance(region, LoopRegion | ConditionalBlock)
    )
    return names | {read.data for region in steering for read in region.get_meta_read_memlets(include_scalars=True)}


def state_before(block: Any, label: str | None = None, **options: Any) -> dace.SDFGState:
    """Add a state before a block. If the block was the start of its region, the new state becomes the start."""
    region = block.parent_graph
    return region.add_state_before(block, label, is_start_block=region.start_block is block, **options)
