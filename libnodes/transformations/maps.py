"""Reads DaCe's elementwise maps and scalar tasklets, and lifts them to Elementwise nodes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import dace
import sympy
from dace.sdfg.graph import MultiConnectorEdge

from ..ir.formulas import Formula, Integer, Load, Position, integer, same_type, sources
from ..nodes.arrangement import Arranged
from ..planning.dtypes import ALL_TYPES
from ..planning.extents import Extent, is_fixed, plain, same, substitute, symbols_in
from ..sdfg.operand import Operand, canonical
from . import tasklets
from .assignments import Assignment, end_of
from .axis_maps import AxisOrigin, along, wide_axes
from .tasklets import UnreadableError

_UNORDERED = (dace.ScheduleType.Default, dace.ScheduleType.CPU_Multicore, dace.ScheduleType.GPU_Device)
_CONTAINERS = (dace.data.Array, dace.data.Scalar)

_Axes = Mapping[str, tuple[Extent, Extent]]  # The first value and the extent of each of a map's parameters.


def lift_maps(sdfg: dace.SDFG) -> int:
    """Replace each map or tasklet outside other maps that `read_map` understands; return their number."""
    count = 0
    for state in [state for nested in sdfg.all_sdfgs_recursive() for state in nested.states()]:
        outermost = [node for node in state.scope_children()[None] if not isinstance(node, dace.nodes.AccessNode)]
        for found in list(filter(None, (read_map(state, node) for node in outermost))):
            found.add_node(state)
            state.remove_nodes_from(found.nodes)
            count += 1
    return count


def read_map(state: dace.SDFGState, node: Any) -> Assignment | None:
    """Read an elementwise map, given its entry or exit, or a tasklet outside any map. None if it is not elementwise."""
    try:
        if isinstance(node, dace.nodes.Tasklet):
            return _read(state, (node,), {})
        if isinstance(node, dace.nodes.MapEntry | dace.nodes.MapExit):
            return _read_scope(state, node)
    except UnreadableError:
        pass
    return None


def _read_scope(state: dace.SDFGState, border: Any) -> Assignment:
    tasklet = _only((state.successors if isinstance(border, dace.nodes.MapEntry) else state.predecessors)(border))
    entry, exit_ = _only(state.predecessors(tasklet)), _only(state.successors(tasklet))
    _require(isinstance(entry, dace.nodes.MapEntry) and isinstance(exit_, dace.nodes.MapExit))
    _require(_only(state.successors(entry)) is _only(state.predecessors(exit_)) and state.out_degree(exit_) == 1)
    _require(entry.map.schedule in _UNORDERED and not entry.map.gpu_block_size)
    _require(entry.map.instrument is dace.InstrumentationType.No_Instrumentation)
    _require(all((edge.dst_conn or "").startswith("IN_") for edge in state.in_edges(entry)))
    axes = {}
    for name, bounds in zip(entry.map.params, entry.map.range.ranges):
        first, last, step = (canonical(bound, state.sdfg) for bound in bounds)
        _require(step == 1 and not entry.map.range.free_symbols & {*entry.map.params})
        axes[name] = first, plain(last - first + 1)
    return _read(state, (entry, tasklet, exit_), axes)


def _read(state: dace.SDFGState, nodes: tuple[Any, ...], axes: _Axes) -> Assignment:
    tasklet = nodes[len(nodes) // 2]
    _require(isinstance(tasklet, dace.nodes.Tasklet) and tasklet.language is dace.Language.Python)
    _require(not (tasklet.side_effects or tasklet.code_global.as_string) and state.out_degree(tasklet) == 1)
    edges = [edge for edge in state.in_edges(tasklet) if not (axes and edge.data.is_empty())]
    loads = {edge.dst_conn: _arranged(state, edge, axes, is_output=False) for edge in edges}
    store = _arranged(state, state.out_edges(tasklet)[0], axes, is_output=True)
    _require(wide_axes(store.shape) == wide_axes(tuple(extent for _, extent in axes.values())))
    leaf = functools.partial(_leaf, sdfg=state.sdfg, loads=loads, axes=axes)
    formula = tasklets.read(tasklet.code.code, store.operand.connector, store.operand.dtype, leaf)
    found = Assignment(nodes, formula, loads, store)
    _require(set(sources(formula)) == set(loads) and not found.overwrites_a_load)
    # On one element, `max` is more likely Python's than NumPy's, and the two differ in NaN.
    _require(bool(axes) or not {"max", "min"} & tasklet.code.get_free_symbols())
    return found


def _leaf(name: str, sdfg: dace.SDFG, loads: Mapping[str, Arranged], axes: _Axes) -> Formula:
    if name in loads:
        return Load(name, loads[name].operand.dtype)
    if name in axes:
        position, first = Position(list(axes).index(name)), axes[name][0]
        return position if first == 0 else same_type("add", position, integer(first))
    _require(sdfg.symbols.get(name) in (dace.int32, dace.int64) and name not in sdfg.constants)
    return Integer(dace.symbol(name, sdfg.symbols[name]))


def _arranged(state: dace.SDFGState, edge: Any, axes: _Axes, is_output: bool) -> Arranged:
    """All the elements that an edge of the tasklet carries, along the map's axes."""
    memlet, sdfg = edge.data, state.sdfg
    _require(not (memlet.is_empty() or memlet.wcr or memlet.dynamic) and memlet.subset.num_elements() == 1)
    array = sdfg.arrays[memlet.data]
    declared = edge.src.out_connectors[edge.src_conn] if is_output else edge.dst.in_connectors[edge.dst_conn]
    _require(isinstance(array, _CONTAINERS) and type(array.dtype) is dace.typeclass)
    _require(array.dtype.as_numpy_dtype() in ALL_TYPES and (declared.type is None or declared == array.dtype))
    _require(not memlet.subset.free_symbols & sdfg.arrays.keys())
    ranges: list[tuple[Extent, Extent, Extent]] = []
    origins: dict[str, AxisOrigin] = {}
    starts = {name: first for name, (first, _) in axes.items()}
    for axis, index in enumerate(canonical(x, sdfg) for x in memlet.subset.min_element()):
        first = substitute(index, starts)
        used = [symbol for symbol in symbols_in(index) if symbol.name in axes and axes[symbol.name][1] != 1]
        if not used:
            ranges.append((first, first, 1))
            continue
        step, name = plain(sympy.diff(index, used[0]) if index.is_polynomial(*used) else index), used[0].name
        _require(len(used) == 1 and is_fixed(step) and step != 0 and name not in origins)
        last = first + step * (axes[name][1] - 1)
        ranges.append((first, last, step) if step > 0 else (last, first, -step))
        origins[name] = AxisOrigin(axis, step < 0)
    whole = dace.Memlet(data=memlet.data, subset=dace.subsets.Range(ranges))
    operand = Operand(state, MultiConnectorEdge(edge.src, edge.src_conn, edge.dst, edge.dst_conn, whole, 0), is_output)
    _require(all(same(operand.shape[origin.axis], axes[name][1]) for name, origin in origins.items()))
    arranged = Arranged(operand, along([origins.get(name) for name in axes], operand.shape))
    end, outer = end_of(arranged), state.memlet_path(edge)[-1 if is_output else 0]
    _require(isinstance(end, dace.nodes.AccessNode) and end.data == memlet.data)
    _require(len(state.memlet_path(edge)) == 1 + bool(axes) and not (outer.dst_conn if is_output else outer.src_conn))
    return arranged


def _only(nodes: list[Any]) -> Any:
    _require(len(set(nodes)) == 1)
    return nodes[0]


def _require(condition: bool) -> None:
    if not condition:
        raise UnreadableError
