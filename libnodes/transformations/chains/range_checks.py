"""Expands a chain stage by stage. After each stage, a map recomputes what overflowed or underflowed.

range_checks.h holds the code of those maps.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dace
import numpy as np

from ...nodes.arrangement import Arranged, Arrangement
from ...nodes.einsum import Einsum
from ...nodes.product import BIAS
from ...planning import paths
from ...planning.contraction import Coefficient, Tensor
from ...planning.extents import Extent, dense_strides, estimate
from ...sdfg import cpp, rewiring
from ...sdfg.site import Place, Site, enclosing_maps
from ..assignments import inherit
from ..axis_maps import AxisOrigin, along, remapped, wide_axes

_HEADER = Path(__file__).with_name("range_checks.h")
_SPILLED_NUMBERS = 3  # The doubles that a spill array holds for each element.
_LEAST_FOR_THREADS = 10_000  # A check of fewer elements runs on one thread.


@dataclass(frozen=True)
class _Array:
    """A factor or an intermediate, without its axes of extent 1."""

    end: tuple[Any, str | None]  # The node and the connector that it is read from.
    memlet: dace.Memlet
    arrangement: Arrangement
    tensor: Tensor
    spill: dace.nodes.AccessNode | None = None


def expand_in_stages(site: Site, implementation: str | None) -> str:
    """Replace a chain by its stages and their checks. Returns the name of the implementation of the last product."""
    if site.place is Place.GPU:
        rewiring.stage_on_gpu(site, site.operands)
    rewiring.isolate_conflict_resolution(Site(site.node, site.state))
    builder = _Builder(Site(site.node, site.state), implementation)
    *inner, last = paths.stages(builder.contraction)
    for stage in inner:
        builder.intermediate(stage)
    builder.result(last)
    site.state.remove_node(site.node)
    return [node.expand(site.state) for node in builder.nodes][len(inner)]


class _Builder:
    """Adds an Einsum node and a checking map for each stage of a chain."""

    def __init__(self, site: Site, implementation: str | None) -> None:
        self.site, self.state, self.implementation = site, site.state, implementation
        self.contraction, self.operands = site.problem.contraction, site.problem.operands
        self.extents = self.contraction.sizes.extents
        self.arrays = {t.name: _given(t, self.operands[t.name]) for t in self.contraction.inputs}
        self.nodes: list[Einsum] = []
        is_nested = any(enclosing_maps(site.state, site.node))
        self.is_on_one_thread = is_nested and site.place is not Place.GPU

    def intermediate(self, stage: paths.PathStage) -> None:
        """Add an inner stage. Its check moves the elements that are out of range into a spill array."""
        found = self._product(stage)
        size = _SPILLED_NUMBERS * math.prod(found.tensor.shape)
        kept, spill = self.state.add_access(found.memlet.data), self._temporary("spill", [size], np.dtype(np.float64))
        element = self._element(found.memlet.data, found.tensor.labels)
        place = f"__spill + {_SPILLED_NUMBERS} * ({cpp.index(self._address(found.tensor, found.tensor.labels))})"
        outputs = {"__to": (kept, None, element), "__spill": (spill, None, self._whole(spill))}
        self._add_check(stage, found, "keep", place, outputs)
        self.arrays[stage.output.name] = _Array((kept, None), found.memlet, found.arrangement, found.tensor, spill)

    def result(self, stage: paths.PathStage) -> None:
        """Add the last stage. Its check applies alpha, and writes the output directly if nothing else remains to do."""
        c, found = self.contraction, self._product(stage)
        output, alpha = self.operands[c.output.name], _coefficient(c.alpha, c.dtype)
        is_direct = not (c.output.conjugate or output.window) and c.output.dtype == c.dtype
        if is_direct and c.beta == 0 and not (c.epilogue or c.overlapping):
            memlet = output.element([_index(x) if x in c.output.spanned else 0 for x in c.output.labels])
            edge = output.operand.edge
            self._add_check(stage, found, "finish", alpha, {"__to": (edge.dst, edge.dst_conn, memlet)})
            return
        checked = self.state.add_access(found.memlet.data)
        element = self._element(checked.data, found.tensor.labels)
        self._add_check(stage, found, "finish", alpha, {"__to": (checked, None, element)})
        self._write(checked, found.tensor)

    def _write(self, checked: dace.nodes.AccessNode, tensor: Tensor) -> None:
        """Add a last pass that writes the output, with the chain's addend and epilogue."""
        chain, labels = self.site.node, self.contraction.output.labels
        node = self._einsum(f"{labels}->{labels}")
        node.beta, node.bias_axis, node.activation = chain.beta, chain.bias_axis, chain.activation
        origins = [AxisOrigin(tensor.labels.index(x)) if x in tensor.labels else None for x in labels]
        output = self.operands[self.contraction.output.name]
        node.arrangements = {"_x0": along(origins, tensor.shape or (1,)), "_c": output.arrangement}
        self._read(node, "_x0", (checked, None), self._whole(checked))
        for connector in sorted(self.site.inputs.keys() & {BIAS, "_cin"}):
            operand = self.site.inputs[connector]
            node.arrangements = {**node.arrangements, connector: self.operands[operand.pointer].arrangement}
            self._read(node, connector, (operand.edge.src, operand.edge.src_conn), operand.edge.data)
        edge = output.operand.edge
        self.state.add_edge(node, "_c", edge.dst, edge.dst_conn, edge.data)

    def _product(self, stage: paths.PathStage) -> _Array:
        factors, labels = [self.arrays[term.name] for term in stage.inputs], stage.output.labels
        node = self._einsum(f"{','.join(factor.tensor.labels for factor in factors)}->{labels}")
        shape, dtype = tuple(self.extents[label] for label in labels), self.contraction.dtype
        result = self._temporary("stage", shape, dtype)
        node.arrangements = {f"_x{position}": factor.arrangement for position, factor in enumerate(factors)}
        node.arrangements = {**node.arrangements, "_c": Arrangement.plain(shape)}
        for position, factor in enumerate(factors):
            self._read(node, f"_x{position}", factor.end, factor.memlet)
        self.state.add_edge(node, "_c", result, None, self._whole(result))
        tensor = Tensor(result.data, dtype, labels, shape, dense_strides(shape) if shape else ())
        return _Array((result, None), self._whole(result), Arrangement.plain(shape), tensor)

    def _add_check(
        self, stage: paths.PathStage, found: _Array, function: str, argument: str, outputs: Mapping[str, Any]
    ) -> None:
        """Add a map that calls `function` of range_checks.h on each element of the stage's result, `found`."""
        labels, summed = found.tensor.labels, stage.summed
        inputs = {"__found": (*found.end, self._element(found.memlet.data, labels))}
        factors = []
        for position, term in enumerate(stage.inputs):
            factor, name = self.arrays[term.name], f"__factor{position}"
            tensor, spill = factor.tensor, f"{name}_spill" if factor.spill else "nullptr"
            inputs[name] = (*factor.end, dace.Memlet.from_memlet(factor.memlet))
            inputs |= {spill: (factor.spill, None, self._whole(factor.spill))} if factor.spill else {}
            fields = [name, spill, str(tensor.conjugate).lower(), cpp.index(self._address(tensor, labels))]
            fields.append(_list([_stride(tensor, label) for label in summed] or [0]))
            factors.append(f"Factor<{_element_type(tensor.dtype)}, {len(summed) or 1}>{{{', '.join(fields)}}}")
        arguments = ", ".join(["__found", "__to", argument, "__extents", *factors])
        code = (
            "using namespace libnodes::range_checks;\n"
            f"const int64_t __extents[] = {_list([self.extents[label] for label in summed] or [1])};\n"
            f"{function}<{_element_type(self.contraction.dtype)}>({arguments});"
        )
        self._add_map(labels, code, inputs, outputs)

    def _add_map(self, labels: str, code: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        state, sdfg = self.state, self.site.sdfg
        ranges = {_index(x).name: dace.subsets.Range([(0, self.extents[x] - 1, 1)]) for x in labels}
        entry, exit_ = state.add_map("check_range", ranges or {"__ln_once": "0:1"}, self._schedule(labels))
        if not ranges:
            entry.map.gpu_block_size = [1, 1, 1]
        pointers = [
            {name: dace.pointer(sdfg.arrays[memlet.data].dtype) for name, (_, _, memlet) in side.items()}
            for side in (inputs, outputs)
        ]
        symbols = {*ranges, *state.symbols_defined_at(self.site.node)}
        header = f'#include "{_HEADER}"'
        tasklet = cpp.tasklet("check_range", code, symbols, inputs=pointers[0], outputs=pointers[1], code_global=header)
        state.add_node(tasklet)
        # DaCe can find the scopes inside a map only while the path is connected, so temporary edges hold it together.
        path = (entry, tasklet, exit_, outputs["__to"][0])
        temporary = [state.add_nedge(first, second, dace.Memlet()) for first, second in itertools.pairwise(path)]
        for name, (node, connector, memlet) in inputs.items():
            state.add_memlet_path(node, entry, tasklet, src_conn=connector, dst_conn=name, memlet=memlet)
        for name, (node, connector, memlet) in outputs.items():
            state.add_memlet_path(tasklet, exit_, node, src_conn=name, dst_conn=connector, memlet=memlet)
        for edge in temporary:
            state.remove_edge(edge)

    def _schedule(self, labels: str) -> dace.ScheduleType:
        if self.site.place is Place.GPU:
            return dace.ScheduleType.GPU_Device
        is_small = estimate(math.prod(self.extents[label] for label in labels)) < _LEAST_FOR_THREADS
        return dace.ScheduleType.Sequential if is_small or self.is_on_one_thread else dace.ScheduleType.CPU_Multicore

    def _einsum(self, text: str) -> Einsum:
        node = Einsum(self.site.node.name, text, outputs={"_c": None})
        inherit(node, self.site.node)
        node.implementation, node.is_checked = self.implementation, self.site.node.is_checked
        node.instrument = self.site.node.instrument
        self.state.add_node(node)
        self.nodes.append(node)
        return node

    def _read(self, node: Einsum, connector: str, end: tuple[Any, str | None], memlet: dace.Memlet) -> None:
        node.add_in_connector(connector)
        self.state.add_edge(*end, node, connector, dace.Memlet.from_memlet(memlet))

    def _temporary(self, name: str, shape: Sequence[Extent], dtype: np.dtype) -> dace.nodes.AccessNode:
        storages = {Place.GPU: dace.StorageType.GPU_Global, Place.KERNEL: dace.StorageType.Register}
        storage = storages.get(self.site.place, dace.StorageType.Default)
        name, _ = self.site.sdfg.add_transient(
            f"__ln_{name}", shape or [1], cpp.typeclass(dtype), storage, find_new_name=True
        )
        return self.state.add_access(name)

    def _whole(self, array: dace.nodes.AccessNode) -> dace.Memlet:
        return self.site.sdfg.make_array_memlet(array.data)

    @staticmethod
    def _element(name: str, labels: str) -> dace.Memlet:
        return dace.Memlet(data=name, subset=dace.subsets.Range([(i, i, 1) for i in [*map(_index, labels)] or [0]]))

    @staticmethod
    def _address(tensor: Tensor, labels: str) -> Extent:
        """The offset of the first element that the sum reads, at a point of the map."""
        return tensor.offset + sum(_index(label) * _stride(tensor, label) for label in labels)


def _given(tensor: Tensor, arranged: Arranged) -> _Array:
    axes, edge = wide_axes(tensor.shape), arranged.operand.edge
    squeezed = remapped(arranged, tuple(map(AxisOrigin, axes)))
    labels = "".join(tensor.labels[axis] for axis in axes)
    return _Array((edge.src, edge.src_conn), edge.data, squeezed.arrangement, squeezed.tensor(labels))


def _index(label: str) -> dace.symbol:
    return dace.symbol(f"__ln_at{ord(label)}", dace.int64)


def _stride(tensor: Tensor, label: str) -> Extent:
    return sum(stride for own, stride in zip(tensor.labels, tensor.strides) if own == label)


def _list(extents: Sequence[Extent]) -> str:
    return f"{{{', '.join(map(cpp.index, extents))}}}"


def _element_type(dtype: np.dtype) -> str:
    return f"Element<{cpp.ctype(np.finfo(dtype).dtype)}, {2 if dtype.kind == 'c' else 1}>"


def _coefficient(value: Coefficient, dtype: np.dtype) -> str:
    return cpp.coefficient(value, f"{cpp.ctype(dtype)}({{}})".format)
