"""What DaCe lacks for a graph as a whole: the environments that it uses, and its control flow."""

from __future__ import annotations

from typing import Any

import dace
from dace.sdfg.state import ConditionalBlock, LoopRegion


def environment_names(graph: dace.SDFG | dace.SDFGState) -> set[str]:
    """Those that its tasklets hold, without their dependencies."""
    return {name for node, _ in graph.all_nodes_recursive() for name in getattr(node, "environments", ())}


def environments_of(sdfg: dace.SDFG) -> list[Any]:
    """The classes, with their dependencies."""
    return list(dace.library.get_environments_and_dependencies(environment_names(sdfg)))


def read_by_control_flow(sdfg: dace.SDFG) -> set[str]:
    """The names in conditions, and in the assignments between states."""
    names = {name for edge in sdfg.all_interstate_edges() for name in edge.data.free_symbols}
    steering = (
        region for region in sdfg.all_control_flow_regions() if isinstance(region, LoopRegion | ConditionalBlock)
    )
    return names | {read.data for region in steering for read in region.get_meta_read_memlets(include_scalars=True)}


def state_before(block: Any, label: str | None = None, **options: Any) -> dace.SDFGState:
    """A new state, at which the region starts if it started at the block."""
    region = block.parent_graph
    return region.add_state_before(block, label, is_start_block=region.start_block is block, **options)
