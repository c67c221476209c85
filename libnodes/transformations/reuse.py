"""Lets a result take the memory of a temporary that is consumed element by element, as NumPy does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import dace
from dace.sdfg.nodes import AccessNode

from ..ir.stages import may_write_in_place
from ..nodes.arrangement import Arranged
from ..nodes.fused import Fused
from ..nodes.node import Node
from ..nodes.product import Product
from ..sdfg.operand import MEMORY
from .assignments import end_of, replaceable_site
from .axis_maps import wide_axes
from .dataflow import Flow, is_filled
from .folding.outputs import addend_of, result_of


def reuse_temporaries(sdfg: dace.SDFG) -> None:
    """Make each such temporary share its result's array, since touching fresh pages costs more than arithmetic."""
    for flow in Flow.all_of(sdfg):
        order = flow.in_order()
        may_fail = any(isinstance(node, Node) and node.has_side_effects(flow.state.sdfg) for node in order)
        later: dict[str, int] = {}  # The access nodes of each container, as a bit set of `flow.order`.
        for node in flow.state.data_nodes():
            later[node.data] = later.get(node.data, 0) | flow.order.bit[node]
        for result in reversed(order):
            if not isinstance(result, AccessNode) or later[result.data] & ~flow.order.after[result]:
                continue
            if _may_be_written_early(flow, result, may_fail) and (temporary := next(_consumed(flow, result), None)):
                later[result.data] |= flow.order.bit[temporary]
                flow.rename(temporary, result.data)


def _may_be_written_early(flow: Flow, result: AccessNode, may_fail: bool) -> bool:
    """Whether nothing needs the result's old value, not even a caller who catches an exception."""
    sdfg = flow.state.sdfg
    array = result.desc(sdfg)
    if type(array) is not dace.data.Array or array.may_alias or MEMORY in array.location:
        return False
    is_new = flow.uses.is_local(result.data) or result.data.startswith("__return")
    if result.data in flow.uses.exposed or (may_fail and not is_new) or (sdfg.parent and not array.transient):
        return False
    return is_filled(flow.state, result)


def _consumed(flow: Flow, result: AccessNode) -> Iterator[AccessNode]:
    """The temporaries that can be overwritten by the result, because each element is last read where it is stored."""
    (writer,) = flow.state.predecessors(result)
    store: Arranged | None
    if isinstance(writer, Fused):
        if not (site := replaceable_site(flow.state, writer)) or any(stage.indices for stage in site.problem.stages):
            return
        ((name, store),) = site.problem.outputs.items()
        loads = [*site.problem.inputs.values()] if may_write_in_place(site.problem.stages, name) else []
    elif not isinstance(writer, Product):
        found = flow.assignment(writer)
        loads, store = (list(found.loads.values()), found.store) if found else ([], None)
    elif (site := replaceable_site(flow.state, writer)) and (addend := addend_of(site)):
        is_a_factor_too = sum(edge.src is end_of(addend) for edge in flow.state.in_edges(writer)) > 1
        loads, store = [] if is_a_factor_too else [addend], result_of(site)
    else:
        return
    for array in dict.fromkeys(map(end_of, loads)):
        is_in_step = store and all(_have_same_layout(load, store) for load in loads if end_of(load) is array)
        if is_in_step and _fits(flow, array, result):
            yield array


def _have_same_layout(load: Arranged, store: Arranged) -> bool:
    first, second = (
        replace(x, strides=tuple(x.strides[axis] for axis in wide_axes(x.shape)))
        for x in (load.layout_in_array, store.layout_in_array)
    )
    return first == second


def _fits(flow: Flow, temporary: AccessNode, result: AccessNode) -> bool:
    """Whether a temporary can share the result's memory: it has the same layout, and its other readers finish first."""
    state, order = flow.state, flow.order
    if not (flow.uses.is_private(temporary.data) and flow.is_link(temporary)):
        return False
    if not all(
        order.after[x] & order.before[result] and not isinstance(x, AccessNode) for x in state.successors(temporary)
    ):
        return False
    own, other = temporary.desc(state.sdfg), result.desc(state.sdfg)
    return (
        type(own) is type(other)
        and all(getattr(own, x) == getattr(other, x) for x in ("dtype", "shape", "strides", "offset"))
        and _storage(own) == _storage(other)
    )


def _storage(array: dace.data.Array) -> dace.StorageType:
    return dace.StorageType.CPU_Heap if array.storage is dace.StorageType.Default else array.storage
