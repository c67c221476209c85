"""A comparison with one number, as the test of the selections that it feeds."""

from __future__ import annotations

import ast
import copy
from dataclasses import dataclass
from typing import Any

import dace
import networkx
import numpy as np

from ...sdfg import cpp
from ...sdfg.elementwise import tasklets_of
from ...sdfg.operand import Operand
from ...sdfg.temporaries import is_single_use
from ...sdfg.whole import read_by_control_flow
from ...nodes.arrangement import Arrangement
from ...nodes.reduce import Reduce
from ...nodes.select import Select
from ...planning.dtypes import ALL_TYPES, accumulator, can_cast, promote
from ...planning.extents import same
from .link import Edit, Fold

_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = str.maketrans("<>", "><")
_CASTS = {f"dace.{dtype.name}": dtype for dtype in ALL_TYPES}

_Reading = tuple[dace.SDFGState, Any]  # An edge from the mask.


@dataclass(frozen=True)
class _Test:
    """What a map computes: `compared <relation> bound`, in a type."""

    entry: dace.nodes.MapEntry
    tasklet: dace.nodes.Tasklet
    compared: Any  # The edge into the map.
    relation: str
    bound: str
    dtype: np.dtype


class FoldComparison(Fold):
    """`x[y > t]` compares as it counts and as it selects, so that no mask is written."""

    @classmethod
    def edit_at(cls, state: dace.SDFGState, mask: dace.nodes.AccessNode) -> Edit | None:
        test = _test_in(state, mask)
        readings = test and _readings(state, mask)
        if not test or not readings or not _stays_the_same(state, test, readings):
            return None

        def edit() -> None:
            shape, bound = mask.desc(state.sdfg).shape, _compute_bound(state, test)
            for later, edge in readings:
                if later is state:
                    _rewire(state, edge, test, shape, test.compared.src, bound)
                else:
                    _rewire(
                        later, edge, test, shape, later.add_read(test.compared.src.data), later.add_read(bound.data)
                    )
            state.remove_nodes_from([*state.scope_subgraph(test.entry).nodes(), mask])
            for later in {state, *(later for later, _ in readings)}:
                later.remove_nodes_from([node for node in later.data_nodes() if later.degree(node) == 0])
            state.sdfg.remove_data(mask.data, validate=False)

        return edit


def _test_in(state: dace.SDFGState, mask: dace.nodes.AccessNode) -> _Test | None:
    """The comparison that fills a temporary mask, element for element."""
    array, writers = mask.desc(state.sdfg), state.predecessors(mask)
    if type(array) is not dace.data.Array or not array.transient or array.dtype != dace.bool_ or state.entry_node(mask):
        return None
    if [type(node) for node in writers] != [dace.nodes.MapExit] or state.out_degree(writers[0]) != 1:
        return None
    entry = state.entry_node(writers[0])
    if len(tasklets := tasklets_of(state, entry)) != 1 or len(state.scope_children()[entry]) != 2:
        return None
    (tasklet,), whole = tasklets, dace.subsets.Range.from_array(array)
    loads = [edge for edge in state.in_edges(tasklet) if edge.data.free_symbols & set(entry.map.params)]
    if len(loads) != 1 or tasklet.free_symbols & set(entry.map.params) or state.out_degree(tasklet) != 1:
        return None
    (load,), (store,), (written,) = loads, state.out_edges(tasklet), state.in_edges(mask)
    if store.data.wcr or store.data.dynamic or written.data.subset != whole or entry.map.range != whole:
        return None
    compared = state.memlet_path(load)[0]
    if len(state.memlet_tree(load).root().children) != 1 or any(edge.data.is_empty() for edge in state.in_edges(entry)):
        return None
    indices = [name for name, extent in zip(entry.map.params, array.shape) if extent != 1]
    if any(_indices(*pair) != indices for pair in ((load, compared), (store, written))):
        return None
    match tasklet.code.code:
        case [ast.Assign(value=ast.Compare(left=left, ops=[operator], comparators=[right]))]:
            relation = _RELATIONS.get(type(operator), "")
        case _:
            return None
    if _uncast(right) == load.dst_conn:
        left, right, relation = right, left, relation.translate(_MIRRORED)
    is_apart = load.dst_conn not in {node.id for node in ast.walk(right) if isinstance(node, ast.Name)}
    types = {edge.dst_conn: Operand(state, edge, False).dtype for edge in state.in_edges(tasklet)}
    types.update((name, dtype.as_numpy_dtype()) for name, dtype in state.symbols_defined_at(entry).items())
    if not relation or _uncast(left) != load.dst_conn or not is_apart:
        return None
    dtype = _common_type(types[load.dst_conn], left, right, types)
    return None if dtype is None else _Test(entry, tasklet, compared, relation, ast.unparse(right), dtype)


def _indices(inner: Any, outer: Any) -> list[str]:
    """Those of an element, counted from the start of the part of its array that the map covers."""
    pairs = zip(inner.data.subset.min_element(), outer.data.subset, outer.data.subset.size())
    return [str((at - first) / step) for at, (first, _, step), size in pairs if not same(size, 1)]


def _uncast(operand: ast.expr) -> str:
    is_cast = isinstance(operand, ast.Call) and ast.unparse(operand.func) in _CASTS and len(operand.args) == 1
    return ast.unparse(operand.args[0] if is_cast else operand)  # type: ignore[attr-defined]


def _common_type(stored: np.dtype, left: ast.expr, right: ast.expr, types: dict[str, np.dtype]) -> np.dtype | None:
    """One in which real numbers compare as they do in the tasklet."""
    own, other = (_type(operand, types) for operand in (left, right))
    if own is None or other is None or not can_cast(stored, own):
        return None
    if isinstance(right, ast.Constant | ast.UnaryOp) and other.kind == "i" and own.kind in "iuf":
        number = ast.literal_eval(right)
        other = own if own.kind == "f" or np.iinfo(own).min <= number <= np.iinfo(own).max else other
    dtype = accumulator(promote([own, other]))
    is_rounded = dtype.kind == "f" and {own.kind, other.kind} == {"i", "u"}
    return None if dtype.kind not in "iuf" or is_rounded else dtype


def _type(operand: ast.expr, types: dict[str, np.dtype]) -> np.dtype | None:
    match operand:
        case ast.Call(func=function, args=[_]):
            return _CASTS.get(ast.unparse(function))
        case ast.Constant(value=float()) | ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=float())):
            return np.dtype(np.float64)
        case ast.Constant(value=int(n)) | ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(n))) if n < 2**63:
            return np.dtype(np.int64)
    return types.get(ast.unparse(operand))


def _readings(state: dace.SDFGState, mask: dace.nodes.AccessNode) -> list[_Reading]:
    """All uses of the mask, if it is only counted and selected by."""
    sdfg, whole = state.sdfg, dace.subsets.Range.from_array(mask.desc(state.sdfg))
    nodes = [(later, node) for later in sdfg.states() for node in later.data_nodes() if node.data == mask.data]
    if any(node is not mask and (later is state or later.in_degree(node)) for later, node in nodes):
        return []
    found = [(later, edge) for later, node in nodes for edge in later.out_edges(node)]
    selections = [edge for _, edge in found if isinstance(edge.dst, Select) and edge.dst_conn == "_mask"]
    if not selections or any(edge.dst.relation for edge in selections) or mask.data in read_by_control_flow(sdfg):
        return []
    are_fit = (edge in selections or _is_count(later, edge.dst) for later, edge in found)
    return found if all(are_fit) and all(edge.data.subset == whole and not edge.dst.tuning for _, edge in found) else []


def _is_count(state: dace.SDFGState, node: Any) -> bool:
    if not isinstance(node, Reduce) or (node.reducer, node.axes) != ("count_nonzero", None) or state.degree(node) != 2:
        return False
    (written,) = state.out_edges(node)
    return state.sdfg.arrays[written.data.data].dtype == dace.int64 and not written.data.wcr


def _stays_the_same(state: dace.SDFGState, test: _Test, readings: list[_Reading]) -> bool:
    """Whether each reader of the mask would find the compared array as the map does."""
    source, sdfg, region = test.compared.src, state.sdfg, state.parent_graph
    if not isinstance(source, dace.nodes.AccessNode) or type(source.desc(sdfg)) is not dace.data.Array:
        return False
    if is_single_use(state, source) and isinstance(state.predecessors(source)[0], dace.nodes.MapExit):
        return False  # Fusion spares that array, which is larger than the mask.
    passed, symbols = [state], test.compared.data.free_symbols
    while not {later for later, _ in readings} <= set(passed):
        onward = region.out_edges(passed[-1])
        if len(onward) != 1 or not isinstance(later := onward[0].dst, dace.SDFGState) or later in passed:
            return False
        if region.in_degree(later) != 1 or symbols & set(onward[0].data.assignments):
            return False
        passed.append(later)
    earlier, read = networkx.ancestors(state.nx, test.entry), Operand(state, test.compared, False)
    written = {
        node.data for later in passed for node in later.data_nodes() if later.in_degree(node) and node not in earlier
    }
    has_alias = read.descriptor.may_alias or any(isinstance(x, dace.data.Reference) for x in sdfg.arrays.values())
    return read.data not in written and not has_alias


def _compute_bound(state: dace.SDFGState, test: _Test) -> dace.nodes.AccessNode:
    name, _ = state.sdfg.add_scalar("__ln_bound", cpp.typeclass(test.dtype), transient=True, find_new_name=True)
    tasklet = state.add_tasklet("bound", {}, {"__bound": None}, f"__bound = dace.{test.dtype.name}({test.bound})")
    for edge in state.in_edges(test.tasklet):
        if (first := state.memlet_path(edge)[0]) is not test.compared:
            tasklet.add_in_connector(edge.dst_conn)
            state.add_edge(first.src, first.src_conn, tasklet, edge.dst_conn, copy.deepcopy(edge.data))
    bound = state.add_access(name)
    state.add_edge(tasklet, "__bound", bound, None, dace.Memlet(f"{name}[0]"))
    return bound


def _rewire(state: dace.SDFGState, edge: Any, test: _Test, shape: Any, compared: Any, bound: Any) -> None:
    node = edge.dst
    arrangement = node.arrangements.get(edge.dst_conn, Arrangement.plain(shape))
    state.remove_edge(edge)
    if isinstance(node, Reduce):
        count, (written,) = Select(node.name, outputs={"_count": None}), state.out_edges(node)
        count.made_under, count.made_strictly = node.made_under, node.made_strictly
        state.add_edge(count, "_count", written.dst, written.dst_conn, written.data)
        count.implementation, count.debuginfo = node.implementation, node.debuginfo
        state.remove_node(node)
        node = count
    node.relation, node.arrangements = test.relation, {**node.arrangements, "_mask": arrangement}
    node.folded = [*node.folded, f"the comparison {test.relation}"]
    node.add_in_connector("_bound")
    state.add_edge(compared, None, node, "_mask", copy.deepcopy(test.compared.data))
    state.add_edge(bound, None, node, "_bound", dace.Memlet(f"{bound.data}[0]"))
