"""A Fused node as one Elementwise node for each formula, one Reduce node for each reduction, and arrays between."""

from __future__ import annotations

import copy
from typing import Any

import dace
import numpy as np

from libnodes.elementwise import Elementwise
from libnodes.extend import Place, Site
from libnodes.ir.formulas import Formula, Load, sources
from libnodes.ir.stages import Stage
from libnodes.nodes.arrangement import Arrangement
from libnodes.nodes.fused import FusedProblem
from libnodes.primitives import Reduce
from libnodes.registry.choice import is_named
from libnodes.sdfg import cpp

_STORAGE = {
    Place.HOST: dace.StorageType.Default,
    Place.GPU: dace.StorageType.GPU_Global,
    Place.KERNEL: dace.StorageType.Register,
}


class Unfused:
    def __init__(self, site: Site) -> None:
        self.site, self.state = site, site.state
        self.problem: FusedProblem = site.problem
        self.storage, self.entry = _STORAGE[site.place], site.state.entry_node(site.node)
        # Where `auto` has nothing else for the whole, it may still have something better for the parts.
        self.implementation = "pure" if site.place is Place.HOST or is_named(site) else None
        self.arrays: dict[str, dace.nodes.AccessNode] = {}

    def build(self) -> None:
        stages, outputs = self.problem.stages, self.problem.outputs
        read = {source for stage in stages for source in sources(stage.formula)}
        for stage in stages:
            target = stage.name if stage.name in outputs and stage.name not in read else None
            node = self._add(Elementwise(self.site.node.name, stage.formula), stage.formula)
            if stage.reducer:
                self._write(node, terms := f"terms of {stage.name}", stage.looped, stage.formula.dtype)
                node = self._add(self._reduction(stage), Load(terms, stage.formula.dtype), "_a")
            if not target:
                self._write(node, stage.name, stage.axes, stage.dtype)
                if stage.name not in outputs:
                    continue
                load = Load(stage.name, stage.dtype)
                node = self._add(Elementwise(self.site.node.name, load), load)
            edge = (output := outputs[stage.name]).operand.edge
            self.state.add_edge(node, "_c", edge.dst, edge.dst_conn, copy.deepcopy(edge.data))
            node.arrangements["_c"] = output.arrangement
        self.state.remove_node(self.site.node)

    def _reduction(self, stage: Stage) -> Reduce:
        assert stage.reducer
        node = Reduce(self.site.node.name, stage.reducer, keepdims=True)
        node.axes, node.may_be_empty = list(stage.reduced), True
        return node

    def _add(self, node: Any, formula: Formula, connector: str | None = None) -> Any:
        """Connect a new node to what the formula loads, and give it the old one's place in the order."""
        state, old = self.state, self.site.node
        node.implementation, node.is_checked, node.schedule = self.implementation, True, old.schedule
        state.add_node(node)
        node.debuginfo, node.arrangements = old.debuginfo, {}
        for source in sources(formula):
            if array := self.arrays.get(source):
                state.add_edge(array, None, node, connector or source, state.sdfg.make_array_memlet(array.data))
                node.arrangements[connector or source] = self._whole(array)
            else:
                edge = (arranged := self.problem.inputs[source]).operand.edge
                state.add_edge(edge.src, edge.src_conn, node, source, copy.deepcopy(edge.data))
                node.arrangements[source] = arranged.arrangement
        for edge in state.all_edges(old):
            if edge.data.is_empty():
                state.add_nedge(*(node if end is old else end for end in (edge.src, edge.dst)), dace.Memlet())
        if self.entry and state.in_degree(node) == 0:
            state.add_nedge(self.entry, node, dace.Memlet())
        return node

    def _write(self, node: Any, name: str, axes: Any, dtype: np.dtype) -> None:
        shape = [extent if axis in axes else 1 for axis, extent in enumerate(self.problem.shape)]
        sdfg = self.state.sdfg
        data, _ = sdfg.add_transient("__ln_stage", shape or [1], cpp.typeclass(dtype), self.storage, find_new_name=True)
        self.arrays[name] = array = self.state.add_access(data)
        self.state.add_edge(node, "_c", array, None, sdfg.make_array_memlet(data))
        node.arrangements["_c"] = self._whole(array)

    def _whole(self, array: dace.nodes.AccessNode) -> Arrangement:
        return Arrangement.plain(array.desc(self.state.sdfg).shape[: len(self.problem.shape)])
