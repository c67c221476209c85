"""Lowers a batch of computations and routines to the library nodes of one state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dace

from ...ir import formulas
from ...ir.batches import Batched
from ...ir.formulas import Formula, Integer, Leaf, Load
from ...ir.memory import Buffer, View
from ...ir.operations import Allocate, Compute, Line, Routine
from ...nodes.elementwise import Elementwise
from ...nodes.formula_property import rewritten
from ...nodes.node import Node
from ...nodes.permute import Permute
from ...nodes.select import Select
from ...planning.extents import dense_strides, estimate
from ...registry.library import node_class
from .containers import Containers, is_slice_of_array


def with_usable_operands(routine: Routine) -> Iterator[Batched]:
    """The routine, surrounded by copies of the operands that its node cannot take as they are."""
    is_pointwise = routine.node in ("Gather", "Scatter")
    inputs = dict(routine.inputs)
    for connector, view in inputs.items():
        takes_window = view.buffer.shape and (is_pointwise or view.buffer.whole.is_row_major)
        if (0 in view.shape and view != view.buffer.whole) or not (is_slice_of_array(view) or takes_window):
            inputs[connector] = copy = _dense_like(view)
            yield Allocate(copy.buffer)
            yield from [Compute(copy, Load(view, view.dtype), routine.line)] * (0 not in view.shape)
    copies = {
        name: _dense_like(view)
        for name, view in routine.outputs.items()
        if not (is_pointwise or is_slice_of_array(view))
    }
    outputs = routine.outputs | copies
    yield from (Allocate(copy.buffer) for copy in copies.values())
    yield replace(routine, inputs=inputs, output=outputs.pop(next(iter(outputs))), further=outputs)
    for name, copy in copies.items():
        yield Compute(routine.outputs[name], Load(copy, copy.dtype), routine.line)


def _dense_like(view: View) -> View:
    return Buffer("__dense", "temporary", view.dtype, view.shape, dense_strides(view.shape)).whole


def fill(state: dace.SDFGState, containers: Containers, batch: Sequence[Batched]) -> None:
    """Add a node to the state for each operation of a batch."""
    dataflow = _Dataflow(state, containers)
    for work in batch:
        if isinstance(work, Allocate):
            dataflow.fresh.add(work.buffer)
        elif isinstance(work, Routine):
            dataflow.add_routine(work)
        elif is_permutation(work) and not containers.in_kernel:
            node = Permute("copy", range(work.target.ndim))
            dataflow.add(node, {"_a": formulas.sources(work.formula)[0]}, {"_c": work.target}, work.line)
        else:
            dataflow.add_formula(work)


def is_permutation(work: Compute) -> bool:
    """Whether a computation is a copy that changes the fastest axis. Such a copy needs a tiled kernel to be quick."""
    if not isinstance(work.formula, Load):
        return False
    source: Any = work.formula.source
    if source.shape != work.target.shape or not (is_slice_of_array(source) and is_slice_of_array(work.target)):
        return False
    wide = [axis for axis, extent in enumerate(source.shape) if extent != 1]
    fastest = {min(wide, key=lambda axis: abs(estimate(x.strides[axis])), default=0) for x in (source, work.target)}
    return len(fastest) > 1


class _Dataflow:
    """Adds nodes to a state, and connects each input to the latest access node of its buffer."""

    def __init__(self, state: dace.SDFGState, containers: Containers) -> None:
        self.state, self.containers = state, containers
        self.fresh: set[Buffer] = set()  # The buffers that are allocated for this state.
        self._latest: dict[Buffer, dace.nodes.AccessNode] = {}

    def add_formula(self, work: Compute) -> None:
        connectors: dict[View, str] = {}

        def leaf(old: Leaf) -> Formula:
            if isinstance(old, Load):
                return Load(connectors.setdefault(_without_broadcast(old.source), f"_x{len(connectors)}"), old.dtype)
            return formulas.integer(self.containers.extent(old.value)) if isinstance(old, Integer) else old

        name = getattr(work.formula, "operation", "copy" if isinstance(work.formula, Load) else "fill")
        node = Elementwise(name, rewritten(work.formula, leaf))
        self.add(node, {connector: view for view, connector in connectors.items()}, {"_c": work.target}, work.line)

    def add_routine(self, routine: Routine) -> None:
        node = (routine.foreign[0] if routine.foreign else node_class(routine.node))(routine.name)
        for name, value in routine.properties.items():
            setattr(node, name, value)
        if isinstance(node, Select):
            node.is_counted = True
        inputs = {**routine.inputs, **({"_cin": routine.output} if routine.node == "Scatter" else {})}
        self.add(node, inputs, routine.outputs, routine.line, routine.conjugated)

    def add(
        self,
        node: Node,
        inputs: Mapping[str, View],
        outputs: Mapping[str, View],
        line: Line,
        conjugated: Sequence[str] = (),
    ) -> None:
        state, arrangements = self.state, {}
        state.add_node(node)
        node.debuginfo = dace.dtypes.DebugInfo(line.number, filename=line.file or None)
        node.is_checked = True
        for connector, view in inputs.items():
            memlet, arrangement = self.containers.operand(view)
            arrangements[connector] = replace(arrangement, conjugate=connector in conjugated)
            if view.buffer not in self._latest:
                self._latest[view.buffer] = add_access(state, memlet.data)
            node.add_in_connector(connector)
            state.add_edge(self._latest[view.buffer], None, node, connector, memlet)
        for connector, view in outputs.items():
            memlet, arrangements[connector] = self.containers.operand(view)
            # The rest of the array may hold what an earlier iteration of a loop wrote.
            memlet.dynamic = view.buffer.kind == "temporary" and not (view.is_whole or view.buffer in self.fresh)
            self._latest[view.buffer] = add_access(state, memlet.data)
            node.add_out_connector(connector, force=True)
            state.add_edge(node, connector, self._latest[view.buffer], None, memlet)
        node.arrangements = arrangements
        node.declare_reads(state)


def add_access(state: dace.SDFGState, name: str) -> dace.nodes.AccessNode:
    """Add an access node. Unlike DaCe's method, this does not walk Python's stack to find a source line."""
    state.add_node(node := dace.nodes.AccessNode(name))
    return node


def _without_broadcast(view: Any) -> View:
    """Shrink a view's broadcast axes to extent 1, since an elementwise node broadcasts by itself."""
    for axis, (extent, stride) in enumerate(zip(view.shape, view.strides)):
        if stride == 0 and extent != 1:
            view = view.sliced(axis, 0, 1)
    result: View = view
    return result
