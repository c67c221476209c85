"""Keeps the sizes and offsets that DaCe prints around our nodes right."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import dace

from .. import dace_hooks
from .cpp import has_our_code, printable


@dace_hooks.hook("code generator")
def _mend_sizes(initialize: Callable[..., None], generator: Any, sdfg: dace.SDFG) -> None:
    if has_our_code(sdfg):
        widen_symbols(sdfg)
        _mend_ceilings(sdfg)
    initialize(generator, sdfg)


def widen_symbols(sdfg: dace.SDFG) -> None:
    """DaCe's symbols have 32 bits by default, and so has its arithmetic on them."""
    sizes = {str(symbol) for _, _, array in sdfg.arrays_recursive() for symbol in array.free_symbols}
    for nested in sdfg.all_sdfgs_recursive():
        nested.symbols.update({name: dace.int64 for name in sizes if nested.symbols.get(name) == dace.int32})


def _mend_ceilings(sdfg: dace.SDFG) -> None:
    """Or a result that has the length of a slice with a step would be allocated too small."""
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
