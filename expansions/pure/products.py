"""A contraction as maps, built in place of its node: one map for each stage."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
import sympy

from libnodes.extend import Place, Site, Tensor, Work, cpp
from libnodes.extend.dtypes import accumulator
from libnodes.extend.extents import Extent, dense_strides, estimate, is_fixed, same
from libnodes.extend.graphs import disconnect
from libnodes.extend.plans import PathOperand, PathStage, stages
from libnodes.extend.problems import Coefficient

from . import arithmetic
from .maps import Indices, Maps, Storage


@dataclass(frozen=True)
class _Port:
    """The graph node and connector through which a map reads or writes a tensor."""

    node: dace.nodes.Node
    connector: str | None
    tensor: Tensor
    element: Callable[[Sequence[Extent]], dace.Memlet]


class PureProduct(Maps):
    def __init__(self, site: Site) -> None:
        self.contraction = contraction = site.problem.contraction
        super().__init__(site, contraction.sizes.extents)
        self.dtype = accumulator(contraction.dtype)
        self.is_empty = any(extent == 0 for extent in self.extents.values())
        self.stages = stages(contraction)
        if self.is_empty:
            self.stages = [PathStage((), self.stages[-1].output)]
        reads_operands = contraction.addend or any(
            term.name in site.problem.operands for term in self.stages[-1].inputs
        )
        #: Whether the result must be complete before any of the output is written.
        self.is_buffered = bool(contraction.overlapping and reads_operands)

    def work(self) -> Work:
        scratch = self.stages if self.is_buffered else self.stages[:-1]
        size = sum(math.prod(self.extents[label] for label in stage.output.labels) for stage in scratch)
        steps = [f"map {stage}" for stage in self.stages] + ["copy to the output"] * self.is_buffered
        return Work(tuple(steps), size * self.dtype.itemsize)

    def build(self) -> None:
        site, contraction = self.site, self.contraction
        if 0 in contraction.output.shape:
            site.replace_by_tasklet("")
            return
        if self.is_empty:
            for tensor in contraction.inputs:
                disconnect(site, site.problem.operands[tensor.name].operand)
        ports = {tensor.name: self._given(tensor) for tensor in (*contraction.operands, contraction.output)}
        for stage in self.stages[:-1]:
            ports[stage.output.name] = self._scratch(stage.output)
            self._map(stage, ports, ports[stage.output.name])
        last, output = self.stages[-1], ports[contraction.output.name]
        addend = ports[contraction.addend.name] if contraction.addend else self._old_output()
        result = self._scratch(last.output) if self.is_buffered else output
        final = self._map(last, ports, result, contraction.alpha, addend)
        if self.is_buffered:
            final = self._map(PathStage((last.output,), last.output), {last.output.name: result}, output)
        self.remove_node(final)

    def _map(
        self,
        stage: PathStage,
        ports: Mapping[str, _Port],
        output: _Port,
        alpha: Coefficient = 1,
        addend: _Port | None = None,
    ) -> dace.nodes.Node:
        """Add the map that computes `output = alpha * stage + beta * addend`, and return its exit."""
        state, inputs = self.state, [ports[term.name] for term in stage.inputs]
        # Sums of float32 are kept in double precision, since they are not summed pairwise.
        is_widened = stage.summed and self.dtype.kind in "fc"
        dtype = np.promote_types(self.dtype, np.float64) if is_widened else self.dtype
        lane = self._lane(stage, inputs)
        entry, exit_, at = self.outer_map("product", stage.output.labels.replace(lane, ""), stage.summed + lane)
        loads = [arithmetic.load(f"__x{i}", p.tensor.dtype, p.tensor.conjugate, dtype) for i, p in enumerate(inputs)]
        value = arithmetic.product(loads, dtype) if inputs else arithmetic.number(0, dtype)
        sums = self._sum(stage, inputs, value, dtype, lane, entry, at) if stage.summed else None

        value = arithmetic.scaled("__sum" if sums else value, alpha if inputs else 1, dtype)
        if addend:
            beta = self.contraction.beta
            added = arithmetic.scaled(
                arithmetic.load("__old", addend.tensor.dtype, addend.tensor.conjugate, dtype), beta, dtype
            )
            if isinstance(beta, sympy.Expr):  # As in BLAS, a beta of zero hides even NaN.
                zero = arithmetic.number(0, dtype)
                added = f"({zero} if {arithmetic.number(beta, dtype)} == {zero} else {added})"
            value = arithmetic.total([value, added], dtype)
        code = f"__value = {value}\n" if output.tensor.conjugate or dtype.kind == "c" else ""
        stored = arithmetic.load("__value" if code else value, dtype, output.tensor.conjugate, output.tensor.dtype)
        store = self.tasklet("store", f"{code}__y = {stored}")
        entries, exits, at = self.inner_map("store", lane, at)
        if sums:
            self.read([sums, *entries, store], "__sum", dace.Memlet(f"{sums.data}[{at.get(lane, 0)}]"))
        for position, port in enumerate([] if sums else inputs):
            self._read(port, [entry, store], f"__x{position}", at)
        if addend:
            self._read(addend, [entry, *entries, store], "__old", at)
        if state.in_degree(store) == 0:
            state.add_nedge(entry, store, dace.Memlet())
        self.write([store, *exits, exit_, output.node], "__y", self._element(output, at), output.connector)
        return exit_

    def _sum(
        self, stage: PathStage, inputs: Sequence[_Port], value: str, dtype: np.dtype, lane: str, entry: Any, at: Indices
    ) -> dace.nodes.AccessNode:
        """Add the loops that sum `value` into private memory, one sum for each point of `lane`."""
        state, sdfg = self.state, self.site.sdfg
        if lane:
            name, _ = sdfg.add_transient(
                "__ln_sums", [self.extents[lane]], cpp.typeclass(dtype), Storage.CPU_Heap, find_new_name=True
            )
        else:
            name, _ = sdfg.add_scalar("__ln_sum", cpp.typeclass(dtype), Storage.Register, True, find_new_name=True)
        zeros, sums = state.add_access(name), state.add_access(name)
        entries, exits, inner = self.inner_map("zero", lane, at)
        zero = self.tasklet("zero", f"__y = {arithmetic.number(0, dtype)}")
        state.add_memlet_path(entry, *entries, zero, memlet=dace.Memlet())
        self.write([zero, *exits, zeros], "__y", dace.Memlet(f"{name}[{inner.get(lane, 0)}]"))

        entries, exits, inner = self.inner_map("sum", stage.summed + lane, at)
        term = self.tasklet("multiply", f"__y = {value}")
        state.add_nedge(zeros, entries[0], dace.Memlet())
        for position, port in enumerate(inputs):
            self._read(port, [entry, *entries, term], f"__x{position}", inner)
        adding = "lambda a, b: a or b" if dtype.kind == "b" else "lambda a, b: a + b"
        memlet = dace.Memlet(f"{name}[{inner.get(lane, 0)}]", wcr=adding, wcr_nonatomic=True)
        self.write([term, *exits, sums], "__y", memlet)
        return sums

    def _lane(self, stage: PathStage, inputs: Sequence[_Port]) -> str:
        """Choose an output label to loop over inside the sum, if the inputs are then read contiguously."""
        if self.site.place is not Place.HOST or not stage.summed:
            return ""
        for label in reversed(stage.output.labels):
            strides = [s for port in inputs for x, s in zip(port.tensor.labels, port.tensor.strides) if x == label]
            if strides and all(stride == 1 for stride in strides) and estimate(self.extents[label]) >= 8:
                return label
        return ""

    def _element(self, port: _Port, at: Indices) -> dace.Memlet:
        """Return the memlet for a tensor's element at a point. A symbolic extent may turn out to be 1 and broadcast."""

        def index(label: str, extent: Extent) -> Extent:
            if extent == 1 or label not in at:
                return 0
            may_broadcast = not is_fixed(extent) and not same(extent, self.extents[label])
            return sympy.Min(at[label], extent - 1) if may_broadcast else at[label]

        return port.element([index(*axis) for axis in zip(port.tensor.labels, port.tensor.shape)])

    def _read(self, port: _Port, path: Sequence[Any], connector: str, at: Indices) -> None:
        self.read([port.node, *path], connector, self._element(port, at), port.connector)

    def _given(self, tensor: Tensor) -> _Port:
        arranged = self.site.problem.operands[tensor.name]
        edge = arranged.operand.edge
        end = (edge.dst, edge.dst_conn) if arranged.operand.is_output else (edge.src, edge.src_conn)
        return _Port(*end, tensor, arranged.element)

    def _old_output(self) -> _Port | None:
        """Return the port that reads the output's old value, if the node accumulates into it."""
        used = {tensor.name for tensor in (*self.contraction.inputs, self.contraction.output)}
        for name, arranged in self.site.problem.operands.items():
            if name not in used:
                return self._given(arranged.tensor(self.contraction.output.labels))
        return None

    def _scratch(self, term: PathOperand) -> _Port:
        shape = tuple(self.extents[label] for label in term.labels)
        storage = {Place.HOST: Storage.CPU_Heap, Place.GPU: Storage.GPU_Global, Place.KERNEL: Storage.Register}
        name, _ = self.site.sdfg.add_transient(
            "__ln_scratch", shape or [1], cpp.typeclass(self.dtype), storage[self.site.place], find_new_name=True
        )
        tensor = Tensor(name, self.dtype, term.labels, shape, dense_strides(shape))

        def element(indices: Sequence[Extent]) -> dace.Memlet:
            return dace.Memlet(data=name, subset=dace.subsets.Range([(i, i, 1) for i in indices or [0]]))

        return _Port(self.state.add_access(name), None, tensor, element)
