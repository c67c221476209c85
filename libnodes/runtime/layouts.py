"""Handles arguments that overlap, or whose strides differ from the declared ones.

Our nodes take any strides. DaCe's own code may assume the declared ones, so it gets a copy.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import dace

from ..nodes.einsum import Copy
from ..nodes.node import Node
from ..planning.extents import Extent, dense_strides, is_fixed, substitute
from ..sdfg.graphs import read_by_control_flow, state_before
from .binary import Allocation, Irregularities


def written_arrays(sdfg: dace.SDFG) -> set[str]:
    return {name for state in sdfg.states() for name in _written(state)}


def used_only_by_nodes(sdfg: dace.SDFG) -> set[str]:
    others = {node.data for state in sdfg.states() for node in state.data_nodes() if not _is_for_nodes(state, node)}
    return set(sdfg.arrays) - others - read_by_control_flow(sdfg)


def needs_a_copy(name: str, array: Any, position: int, irregular: Irregularities) -> bool:
    """Whether the array is misaligned, byte-swapped, or a field of packed records."""
    needs_copy = position in irregular.misaligned or not array.dtype.isnative
    needs_copy = needs_copy or any(n > 1 and stride % array.itemsize for n, stride in zip(array.shape, array.strides))
    if needs_copy and position in irregular.overlapping:
        raise ValueError(f"argument {name} overlaps another, and is misaligned or byte-swapped; pass a copy")
    return needs_copy


def allocation_for(declared: dace.data.Data, symbols: Mapping[str, Any]) -> Allocation:
    shape, strides = ([substitute(x, symbols) for x in part] for part in (declared.shape, declared.strides))
    if unknown := {str(symbol) for x in shape + strides if not is_fixed(x) for symbol in x.free_symbols}:
        raise TypeError(f"the shape of a result needs a value for {', '.join(sorted(unknown))}; pass it as a keyword")
    dtype, shape = declared.dtype.as_numpy_dtype(), [max(0, extent) for extent in shape]
    is_dense = 0 in shape or tuple(strides) == dense_strides(shape)
    return Allocation(tuple(shape), dtype, None if is_dense else tuple(stride * dtype.itemsize for stride in strides))


def has_strides(array: Any, strides: Sequence[Extent], symbols: Mapping[str, Any]) -> bool:
    found = zip(array.shape, array.strides, strides)
    return array.size == 0 or all(n == 1 or substitute(wanted, symbols) * array.itemsize == s for n, s, wanted in found)


def strides_for(name: str, array: Any, shape: Sequence[Extent], symbols: dict[str, Any]) -> tuple[Extent, ...]:
    """The strides to compile for: in terms of the shape if dense, and otherwise new symbols, added to `symbols`."""
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    dense = dict(zip(order, dense_strides([shape[axis] for axis in order])))
    if has_strides(array, permuted := tuple(dense[axis] for axis in range(array.ndim)), symbols):
        return permuted
    strides = []
    for axis, stride in enumerate(stride // array.itemsize for stride in array.strides):
        if stride == 1 or (stride >= 0 and all(map(is_fixed, shape))):
            strides.append(stride)
        else:
            strides.append(dace.symbol(f"__ln_{name}_stride{axis}", dace.int64))
            symbols[strides[-1].name] = stride
    return tuple(strides)


def apply(sdfg: dace.SDFG, strides: Mapping[str, Sequence[Extent]], overlapping: Collection[str]) -> None:
    """Give the arguments their strides, and make each statement read before it writes, as NumPy does."""
    for state in list(sdfg.states()) if overlapping else ():
        theirs = {
            node.data for node in state.data_nodes() if node.data in overlapping and not _is_for_nodes(state, node)
        }
        written = _written(state) & set(overlapping)
        for name in sorted(theirs):
            if name in strides or (written and name not in written):
                _stage(state, name, name in written)
    for name in overlapping:
        sdfg.arrays[name].may_alias = True
    for name, found in strides.items():
        sdfg.arrays[name].strides = found
        for symbol in {s for stride in found if not is_fixed(stride) for s in stride.free_symbols}:
            if symbol.name not in sdfg.symbols:
                sdfg.add_symbol(symbol.name, symbol.dtype)


def _stage(state: dace.SDFGState, name: str, is_written: bool) -> None:
    sdfg = state.sdfg
    descriptor = sdfg.arrays[name].clone()
    descriptor.transient = True
    copy = sdfg.add_datadesc(f"__ln_{name}", descriptor, find_new_name=True)
    for holder in (*state.data_nodes(), *(edge.data for edge in state.edges())):
        if holder.data == name:
            holder.data = copy
    _copy(state_before(state), name, copy)
    if is_written:
        _copy(state.parent_graph.add_state_after(state), copy, name)


def _copy(state: dace.SDFGState, source: str, target: str) -> None:
    node = Copy()
    node.debuginfo = None
    state.add_edge(state.add_read(source), None, node, "_a", state.sdfg.make_array_memlet(source))
    state.add_edge(node, "_c", state.add_write(target), None, state.sdfg.make_array_memlet(target))


def _written(state: dace.SDFGState) -> set[str]:
    return {node.data for node in state.data_nodes() if any(not e.data.is_empty() for e in state.in_edges(node))}


def _is_for_nodes(state: dace.SDFGState, access: dace.nodes.AccessNode) -> bool:
    return all(isinstance(edge.src if edge.dst is access else edge.dst, Node) for edge in state.all_edges(access))
