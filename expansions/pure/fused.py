"""Expands a fused node into a node for each formula, gather, reduction, scan and selection, joined by arrays."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dace
import numpy as np

from libnodes.elementwise import Elementwise, Gather
from libnodes.extend import Place, Site, cpp
from libnodes.extend.formulas import Formula, Load, Stage, rewritten, sources
from libnodes.extend.graphs import AxisOrigin, is_named, remapped
from libnodes.extend.problems import Arranged, Arrangement, FusedProblem
from libnodes.primitives import Reduce, Scan, Select

from .maps import STORAGE


class Unfused:
    def __init__(self, site: Site) -> None:
        self.site, self.state = site, site.state
        self.problem: FusedProblem = site.problem
        self.storage, self.entry = STORAGE[site.place], site.state.entry_node(site.node)
        # Even if `auto` has only `pure` for the fused node, it may have something better for the parts.
        self.implementation = "pure" if site.place is Place.HOST or is_named(site) else None
        self.arrays: dict[str, dace.nodes.AccessNode] = {}

    def build(self) -> None:
        stages, outputs = self.problem.stages, self.problem.outputs
        read = {source for stage in stages for source in stage.reads}
        for stage in stages:
            target = stage.name if stage.name in outputs and stage.name not in read else None
            if stage.indices:
                self._gather(stage)
                stage = replace(stage, formula=Load(f"entries of {stage.name}", stage.dtype))
            node = self._computing(stage.formula)
            if stage.reducer:
                self._write(node, terms := f"terms of {stage.name}", stage.looped, stage.formula.dtype)
                node = self._add(self._reduction(stage), {"_a": terms})
            if not target:
                self._write(node, stage.name, stage.axes, stage.dtype)
                if stage.name not in outputs:
                    continue
                node = self._computing(Load(stage.name, stage.dtype))
            edge = (output := outputs[stage.name]).operand.edge
            self.state.add_edge(node, "_c", edge.dst, edge.dst_conn, copy.deepcopy(edge.data))
            node.arrangements["_c"] = output.arrangement
        self.state.remove_node(self.site.node)

    def _computing(self, formula: Formula) -> Elementwise:
        """Add an Elementwise node for a formula, and connect its inputs."""
        connectors = {source: f"_x{position}" for position, source in enumerate(sources(formula))}
        renamed = rewritten(formula, lambda x: Load(connectors[x.source], x.dtype) if isinstance(x, Load) else x)
        self._add(node := Elementwise(self.site.node.name, renamed), {new: old for old, new in connectors.items()})
        return node

    def _gather(self, stage: Stage) -> None:
        """Add the Gather of a stage, with its operands' axes reordered as that node expects.

        A Gather's result has the axes of the indices first, and then the table's remaining axes.
        """
        table, count, rank = stage.reads[0], len(stage.indices), len(self.problem.shape)
        indices = {f"_i{position}": index.source for position, index in enumerate(stage.indices)}
        node = self._add(Gather(self.site.node.name, count), {"_a": table, **indices})
        self._write(node, f"entries of {stage.name}", stage.axes, stage.dtype)
        operands = Site(node, self.state)
        rest = [axis for axis in range(rank) if self.problem.inputs[table].shape[count + axis] != 1]
        first = [axis for axis in range(rank) if axis not in rest]
        orders = {"_a": [*range(count), *(count + x for x in rest)], "_c": first + rest} | dict.fromkeys(indices, first)
        for operand in operands.operands:
            arranged = Arranged(operand, node.arrangements[operand.connector])
            origins = tuple(map(AxisOrigin, orders[operand.connector]))
            node.arrangements[operand.connector] = remapped(arranged, origins).arrangement

    def _reduction(self, stage: Stage) -> Reduce | Scan:
        reducer: Any = stage.reducer
        if stage.scanned:
            return Scan(self.site.node.name, reducer, stage.scanned[0])
        node = Reduce(self.site.node.name, reducer, keepdims=True)
        node.axes, node.may_be_empty = list(stage.reduced), True
        return node

    def _add(self, node: Any, inputs: Mapping[str, str]) -> Any:
        """Connect a new node to its inputs, and give it the ordering edges of the fused node."""
        state, old = self.state, self.site.node
        node.implementation, node.is_checked, node.schedule = self.implementation, True, old.schedule
        state.add_node(node)
        node.debuginfo, node.arrangements = old.debuginfo, {}
        for connector, source in inputs.items():
            if array := self.arrays.get(source):
                state.add_edge(array, None, node, connector, state.sdfg.make_array_memlet(array.data))
                node.arrangements[connector] = self._whole(array)
            else:
                edge = (arranged := self.problem.inputs[source]).operand.edge
                state.add_edge(edge.src, edge.src_conn, node, connector, copy.deepcopy(edge.data))
                node.arrangements[connector] = arranged.arrangement
        for edge in state.all_edges(old):
            if edge.data.is_empty():
                state.add_nedge(*(node if end is old else end for end in (edge.src, edge.dst)), dace.Memlet())
        if self.entry and state.in_degree(node) == 0:
            state.add_nedge(self.entry, node, dace.Memlet())
        return node

    def _write(self, node: Any, name: str, axes: Any, dtype: np.dtype) -> None:
        """Send a node's result to a new temporary array, which later nodes read under `name`."""
        shape = [extent if axis in axes else 1 for axis, extent in enumerate(self.problem.shape)]
        sdfg = self.state.sdfg
        data, _ = sdfg.add_transient("__ln_stage", shape or [1], cpp.typeclass(dtype), self.storage, find_new_name=True)
        self.arrays[name] = array = self.state.add_access(data)
        self.state.add_edge(node, "_c", array, None, sdfg.make_array_memlet(data))
        node.arrangements["_c"] = self._whole(array)

    def _whole(self, array: dace.nodes.AccessNode) -> Arrangement:
        return Arrangement.plain(array.desc(self.state.sdfg).shape[: len(self.problem.shape)])


class UnfusedSelect(Unfused):
    def build(self) -> None:
        old, problem = self.site.node, self.site.problem
        self._write(self._computing(problem.formula), "items", range(len(problem.shape)), problem.formula.dtype)
        tested = {name: name for name in ("_mask", "_bound") if name in problem.inputs}
        node = self._add(Select(old.name, inputs=dict.fromkeys(["_a", *tested])), {"_a": "items", **tested})
        edge = (output := problem.operands["_c"]).operand.edge
        self.state.add_edge(node, "_c", edge.dst, edge.dst_conn, copy.deepcopy(edge.data))
        node.relation, node.arrangements["_c"] = old.relation, output.arrangement
        self.state.remove_node(old)
