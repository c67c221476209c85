"""Launches jit's maps on a one-dimensional grid, in which neighbouring threads write neighbouring elements.

DaCe would give a block 32 threads along the last axis however short that is, and the other axes at most 65,535 blocks.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dace
import sympy
from dace.sdfg import infer_types
from dace.symbolic import int_ceil, int_floor, symstr

from ..planning.extents import Extent, estimate, is_fixed, same
from ..sdfg.cpp import printable
from ..sdfg.elementwise import INDEX_PREFIX, mark_of, tasklets_of
from ..sdfg.graphs import state_before
from ..sdfg.operand import Operand, canonical
from ..sdfg.site import maps_in_state

_THREADS = 256
_ITEMS = 4  # The points of each thread. With only one, too few loads are in flight to keep the memory busy.
BLOCK, THREAD, POINT = (dace.symbol(f"__ln_{name}", dace.int64) for name in ("block", "thread", "point"))
_QUOTIENT = sympy.Function("libnodes_quotient", integer=True)  # kernels.h defines it.

Schedule = dace.ScheduleType


def flatten_our_kernels(sdfg: dace.SDFG) -> None:
    """Flatten only the kernels of `libnodes.elementwise`, for a program that DaCe compiles by itself."""
    marked = [(state, node) for node, state in sdfg.all_nodes_recursive() if mark_of(node)]
    scopes = [(state, entry) for state, node in marked for entry in maps_in_state(state, node)]
    ours = [(state, entry) for state, entry in scopes if entry.map.params[0].startswith(INDEX_PREFIX)]
    kernels = [(state, entry) for state, entry in ours if _is_plain_kernel(state, entry)]
    for state, entry in kernels:
        _flatten(state, entry)
    if kernels:
        sdfg.append_global_code(f'#include "{Path(__file__).with_name("kernels.h")}"\n', "cuda")


def flatten_kernels(sdfg: dace.SDFG) -> None:
    """Flatten every GPU map whose launch shape nobody has set, for a program of `jit`."""
    infer_types.set_default_schedule_and_storage_types(sdfg, None)
    kernels = [(state, node) for node, state in sdfg.all_nodes_recursive() if _is_plain_kernel(state, node)]
    for state, entry in kernels:
        _flatten(state, entry)


def _is_plain_kernel(state: dace.SDFGState, entry: Any) -> bool:
    """Whether a node is a GPU map of several independent iterations, whose launch shape nobody has set."""
    if not isinstance(entry, dace.nodes.MapEntry) or entry.schedule is not Schedule.GPU_Device:
        return False
    if entry.map.gpu_block_size or state.entry_node(entry) or dace.sdfg.has_dynamic_map_inputs(state, entry):
        return False
    if entry.map.range.num_elements() == 1 or entry.map.range.free_symbols & set(entry.map.params):
        return False
    if dace.sdfg.is_devicelevel_gpu(state.sdfg, state, entry):
        return False
    return not any(edge.data.wcr for edge in state.in_edges(state.exit_node(entry))) and not any(
        getattr(node, "schedule", None) in dace.dtypes.GPU_SCHEDULES
        or (isinstance(node, dace.nodes.AccessNode) and node.desc(parent).storage is dace.StorageType.GPU_Shared)
        for node, parent in state.scope_subgraph(entry, False, False).all_nodes_recursive()
    )


def _flatten(state: dace.SDFGState, entry: dace.nodes.MapEntry) -> None:
    """Shrink a map to one iteration, and wrap it in maps over the blocks, the threads and each thread's points.

    A point is a position in the flattened iteration space. For the extents (M, N), point p runs the iteration
    (p // N, p % N).
    """
    sizes = [printable(canonical(size, state.sdfg)) for size in entry.map.range.size()]
    if any(is_fixed(size) and size <= 0 for size in sizes):
        return
    total = math.prod(sizes)
    if not is_fixed(total):  # The lengths of two empty slices may have a positive product.
        total = _on_the_host(state, "points", total, [size for size in sizes if not is_fixed(size)])
    is_elementwise = bool(tasklets_of(state, entry))
    *inner, (outermost, _) = _merged_axes(state, entry, sizes) if is_elementwise else list(enumerate(sizes))[::-1]
    counts: list[Extent] = [0] * len(sizes)
    rest = POINT
    for axis, size in inner:
        quotient = _divided(state, rest, size)
        counts[axis], rest = rest - quotient * size, quotient
    counts[outermost] = rest
    at = [first + step * count for (first, _, step), count in zip(entry.map.range, counts)]
    entry.map.range, entry.map.schedule = dace.subsets.Range([(i, i, 1) for i in at]), Schedule.Sequential

    items = _ITEMS if is_elementwise else 1
    tile, label = _THREADS * items, entry.map.label
    points = (BLOCK * tile + THREAD, sympy.Min(total, (BLOCK + 1) * tile) - 1, _THREADS)
    entry = _surround(state, entry, "points", POINT, points, Schedule.Sequential)
    entry.map.unroll, entry.map.unroll_factor = True, items
    entry = _surround(state, entry, "threads", THREAD, (0, _THREADS - 1, 1), Schedule.GPU_ThreadBlock)
    _surround(state, entry, label, BLOCK, (0, int_ceil(total, tile) - 1, 1), Schedule.GPU_Device)


def _merged_axes(
    state: dace.SDFGState, entry: dace.nodes.MapEntry, sizes: Sequence[Extent]
) -> list[tuple[int, Extent]]:
    """The map's axes with their lengths, the output's fastest first.

    Two axes are merged if they are contiguous in every operand, and no tasklet uses their indices as values.
    """
    tasklets = tasklets_of(state, entry)
    edges = [edge for tasklet in tasklets for edge in state.all_edges(tasklet) if not edge.data.is_empty()]
    stores = [edge for edge in state.in_edges(state.exit_node(entry)) if not edge.data.is_empty()]
    copies = [edge for edge in state.out_edges(entry) if not edge.data.is_empty()]
    strides = [_strides(state, entry, edge) for edge in (*stores, *copies, *edges)]
    axes = [axis for axis in reversed(range(len(sizes))) if sizes[axis] != 1] or [0]
    if not stores or None in strides:
        return [(axis, sizes[axis]) for axis in axes]
    known = [found for found in strides if found is not None]
    named = {name for tasklet in tasklets for name in tasklet.free_symbols}
    if any(mark and mark.names_indices for mark in map(mark_of, tasklets)):
        named = set(entry.map.params)
    runs: list[tuple[int, Extent]] = []
    for axis in sorted(axes, key=lambda axis: abs(estimate(known[0][axis]))):
        last, length = runs[-1] if runs else (axis, 0)
        are_unused = not named & {entry.map.params[axis], entry.map.params[last]}
        if runs and are_unused and all(same(found[axis], found[last] * length) for found in known):
            runs[-1] = last, length * sizes[axis]
        else:
            runs.append((axis, sizes[axis]))
    return runs


def _strides(state: dace.SDFGState, entry: dace.nodes.MapEntry, edge: Any) -> list[Extent] | None:
    """The stride of an access along each of the map's axes, or None if the strides are not constant."""
    operand, parameters = Operand(state, edge, False), entry.map.params
    strides = (canonical(stride, state.sdfg) for stride in operand.descriptor.strides)
    offset = sympy.sympify(sum(start * stride for start, stride in zip(operand.starts, strides)))
    symbols = [dace.symbol(name, state.sdfg.symbols.get(name)) for name in parameters]
    if edge.data.other_subset is not None or not offset.is_polynomial(*symbols):
        return None
    found = [canonical(offset.diff(x) * step, state.sdfg) for x, (_, _, step) in zip(symbols, entry.map.range)]
    return None if any(sympy.sympify(stride).has(*symbols) for stride in found) else found


def _divided(state: dace.SDFGState, dividend: Extent, divisor: Extent) -> Extent:
    """The quotient, in a form that needs no division on the GPU.

    The compiler turns a fixed divisor into a multiplication. For a symbolic one, the host computes the reciprocal.
    """
    if is_fixed(divisor):
        return int_floor(dividend, divisor)
    return _QUOTIENT(dividend, divisor, _on_the_host(state, "reciprocal", int_floor(2**63 - 1, divisor), [divisor]))


def _on_the_host(state: dace.SDFGState, label: str, value: Extent, positive: Sequence[Extent]) -> Extent:
    """A new symbol that the host sets to `value` before the state, or to 0 unless all of `positive` are positive."""
    name = state.sdfg.add_symbol(f"__ln_{label}", dace.int64, find_new_name=True)
    code = f"{symstr(value)} if {' and '.join(f'{symstr(extent)} > 0' for extent in positive)} else 0"
    state_before(state, label, assignments={name: code})
    return dace.symbol(name, dace.int64)


def _surround(
    state: dace.SDFGState, entry: dace.nodes.MapEntry, label: str, index: Any, bounds: Any, schedule: Any
) -> dace.nodes.MapEntry:
    """Put a map around another, and return its entry."""
    exit_ = state.exit_node(entry)
    before, after = state.add_map(label, {index.name: dace.subsets.Range([bounds])}, schedule)
    for new, old in ((before, entry), (after, exit_)):
        new.in_connectors, new.out_connectors = dict(old.in_connectors), dict(old.out_connectors)
    for edge in state.in_edges(entry):
        state.remove_edge(edge)
        state.add_edge(edge.src, edge.src_conn, before, edge.dst_conn, edge.data)
        passed = edge.dst_conn and "OUT_" + edge.dst_conn.removeprefix("IN_")
        state.add_edge(before, passed, entry, edge.dst_conn, copy.deepcopy(edge.data))
    for edge in state.out_edges(exit_):
        state.remove_edge(edge)
        state.add_edge(after, edge.src_conn, edge.dst, edge.dst_conn, edge.data)
        passed = edge.src_conn and "IN_" + edge.src_conn.removeprefix("OUT_")
        state.add_edge(exit_, edge.src_conn, after, passed, copy.deepcopy(edge.data))
    for source, target in ((before, entry), (exit_, after)):
        if not state.edges_between(source, target):
            state.add_nedge(source, target, dace.Memlet())
    return before
