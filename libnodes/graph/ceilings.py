"""Keeps DaCe from printing too small a size for a result that has the length of a slice with a step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace

from .. import dace_hooks
from .cpp import is_ours, printable


@dace_hooks.hook("frame code")
def _mend_ceilings(generate: Callable[..., Any], generator: Any, sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    if sdfg.parent is None and any(is_ours(node) for node, _ in sdfg.all_nodes_recursive()):
        for _, _, array in sdfg.arrays_recursive():
            if isinstance(array, dace.data.Array):
                array.shape, array.strides = tuple(map(printable, array.shape)), tuple(map(printable, array.strides))
                array.total_size = printable(array.total_size)
        subsets = [node.map.range for node, _ in sdfg.all_nodes_recursive() if isinstance(node, dace.nodes.MapEntry)]
        for edge, _ in sdfg.all_edges_recursive():
            subsets += [edge.data.subset, edge.data.other_subset] if isinstance(edge.data, dace.Memlet) else []
        for subset in subsets:
            if isinstance(subset, dace.subsets.Range):
                subset.ranges = [tuple(map(printable, bounds)) for bounds in subset.ranges]
    return generate(generator, sdfg, *args, **kwargs)
