"""One parse of a function, and the binaries that its calls have needed."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dace
import numpy as np

from ..sdfg import cpp
from ..sdfg.late_results import is_late
from ..sdfg.operand import GPU_STORAGE
from ..nodes.node import nodes_of
from ..planning.contraction import Contraction
from ..planning.extents import Extent, dense_strides, is_fixed, substitute
from ..transformations.gpu_copies import keep_counts_on_host, narrow_copies_out, plan_strided_copies
from ..transformations.lift import lift
from ..transformations.pipeline import optimise
from ..transformations.to_gpu import move_to_gpu
from . import binding, layouts, orders, values
from .binary import Binary, Call, Layout, States
from .build import binary_for
from .entry_point import Slot
from .late import LateLayout
from .sources import Constant, Graph, Kind, Number


@dataclass(frozen=True)
class Irregularities:
    overlapping: tuple[str, ...] = ()
    misaligned: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Variant:
    """What a binary depends on, beyond the parse and the order of contractions."""

    on_gpu: bool
    strides: tuple[tuple[str, tuple[Extent, ...]], ...]
    overlapping: tuple[str, ...]
    symbols: tuple[str, ...]


class _Compiled(NamedTuple):
    """A variant's graph before its expansion, and a binary for each order of its networks so far."""

    sdfg: dace.SDFG
    networks: Sequence[Contraction]
    binaries: dict[orders.Order, Binary]


class Specialisation:
    def __init__(self, graph: Graph, kinds: Mapping[str, Kind]) -> None:
        self.graph, self.kinds, self.sdfg = graph, kinds, graph.sdfg
        lift(self.sdfg)
        for node, state in nodes_of(self.sdfg):
            node.declare_reads(state)
        self.closure = {name: values.convert(name, value) for name, value in graph.closure.items()}
        self.names = [*kinds, *graph.closure]
        self.written = layouts.written_arrays(self.sdfg) & set(self.names)
        self.takes_any_strides = layouts.used_only_by_nodes(self.sdfg)
        count = sum(name.startswith("__return_") for name in self.sdfg.arrays)
        self.results = ["__return"] if "__return" in self.sdfg.arrays else [f"__return_{i}" for i in range(count)]
        self.late = [name for name in self.results if is_late(self.sdfg.arrays[name].shape)]
        self.variants: dict[_Variant, _Compiled] = {}

    def irregularities(self, given: Sequence[Any]) -> Irregularities:
        arrays = self._arrays(given)
        pairs = [pair for pair in itertools.combinations(arrays, 2) if self.written.intersection(pair)]
        overlapping = {name for pair in pairs if values.share_memory(*(arrays[name] for name in pair)) for name in pair}
        misaligned = (name for name, array in arrays.items() if values.address(array) % values.alignment(array))
        return Irregularities(tuple(sorted(overlapping)), tuple(misaligned))

    def prepare(self, given: Sequence[Any], named: Mapping[str, Any], irregular: Irregularities | None) -> Call:
        """`named` holds the symbols that the caller gave. Until `irregular` is known, the call checks for it."""
        arrays = self._arrays(given)
        variant, symbols, staged = self._variant(arrays, named, irregular or Irregularities())
        results = [self._late(name) if name in self.late else self._layout(name, symbols) for name in self.results]
        binary = self._binary(variant, symbols)
        types = {name: self.sdfg.symbols.get(name, dace.int64) for name in variant.symbols}
        direct = {name: array for name, array in arrays.items() if name not in staged and irregular is None}
        spans = [self._span(name, array) for name, array in direct.items() if array.size]
        is_sized = any(a.lifetime is dace.AllocationLifetime.Persistent for _, _, a in self.sdfg.arrays_recursive())
        may_hide_overlap = staged and self.written and irregular is None
        device = binding.device(self.sdfg, arrays)
        return Call(
            binary,
            States(binary, device) if is_sized else binary.states(device),
            spans=np.array([*spans, [-1] * 5], np.int64),
            closure=tuple(self.closure.values()),
            closure_owners=self.graph.closure,
            symbols=tuple(np.array(symbols[s], np.int64 if t == dace.int32 else t.type) for s, t in types.items()),
            numbers=[(i, kind.dtype) for i, kind in enumerate(self.kinds.values()) if isinstance(kind, Number)],
            written=[(self.names.index(name), name) for name in arrays if name in self.written],
            staged=[(self.names.index(name), self._layout(name, symbols)) for name in staged],
            check_staged=(lambda given: bool(self.irregularities(given).overlapping)) if may_hide_overlap else None,
            results=results,
            scalars=[i for i, name in enumerate(self.results) if name in self.graph.scalar_results],
            late=[self.results.index(name) for name in self.late],
            is_tuple="__return" not in self.results,
        )

    def graph_for(self, given: Sequence[Any], named: Mapping[str, Any]) -> tuple[dace.SDFG, dict[str, Any]]:
        """What a call would compile, before its expansion, and the values of its symbols."""
        variant, symbols, _ = self._variant(self._arrays(given), named, self.irregularities(given))
        sdfg = self._transformed(variant)
        networks = list(orders.open_networks(sdfg))
        for (node, _), path in zip(networks, orders.choose([found for _, found in networks], symbols, [])):
            node.path = path
        return sdfg, symbols

    def _variant(
        self, arrays: Mapping[str, Any], named: Mapping[str, Any], irregular: Irregularities
    ) -> tuple[_Variant, dict[str, Any], list[str]]:
        """With the values of the symbols, and the arguments to copy."""
        on_gpu = binding.device(self.sdfg, arrays) is not None
        symbols = binding.symbol_values(self.sdfg, arrays, named)
        strides, staged = self._layouts(arrays, symbols, irregular)
        return _Variant(on_gpu, tuple(strides.items()), irregular.overlapping, tuple(sorted(symbols))), symbols, staged

    def _arrays(self, given: Sequence[Any]) -> dict[str, Any]:
        named = {**dict(zip(self.kinds, given)), **self.closure}
        return {name: value for name, value in named.items() if values.is_array(value)}

    def _layouts(
        self, arrays: Mapping[str, Any], symbols: dict[str, Any], irregular: Irregularities
    ) -> tuple[dict[str, tuple[Extent, ...]], list[str]]:
        """The strides to compile for where they are not the declared ones, and the arguments to copy instead."""
        strides, staged = {}, []
        for name, array in arrays.items():
            declared = self.sdfg.arrays[name]
            is_odd = name in irregular.misaligned or not array.dtype.isnative
            is_odd = is_odd or any(n > 1 and stride % array.itemsize for n, stride in zip(array.shape, array.strides))
            if is_odd and name in irregular.overlapping:
                raise ValueError(f"argument {name} overlaps another, and is misaligned or byte-swapped; pass a copy")
            if not is_odd and layouts.has_strides(array, declared.strides, symbols):
                continue
            if not is_odd and (name in self.takes_any_strides or name in irregular.overlapping):
                strides[name] = layouts.strides_for(name, array, declared.shape, symbols)
            else:
                staged.append(name)
        return strides, staged

    def _layout(self, name: str, symbols: Mapping[str, Any]) -> Layout:
        declared = self.sdfg.arrays[name]
        shape, strides = ([substitute(x, symbols) for x in part] for part in (declared.shape, declared.strides))
        if unknown := {str(symbol) for x in shape + strides if not is_fixed(x) for symbol in x.free_symbols}:
            raise TypeError(
                f"the shape of a result needs a value for {', '.join(sorted(unknown))}; pass it as a keyword"
            )
        dtype, shape = declared.dtype.as_numpy_dtype(), [max(0, extent) for extent in shape]
        is_dense = 0 in shape or tuple(strides) == dense_strides(shape)
        return Layout(tuple(shape), dtype, None if is_dense else tuple(stride * dtype.itemsize for stride in strides))

    def _late(self, name: str) -> LateLayout:
        return LateLayout(len(self.sdfg.arrays[name].shape), self.sdfg.arrays[name].dtype.as_numpy_dtype())

    def _span(self, name: str, array: Any) -> list[int]:
        reach = [(n - 1) * stride for n, stride in zip(array.shape, array.strides)]
        low, high = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + array.itemsize
        return [self.names.index(name), low, high, values.alignment(array), name in self.written]

    def _binary(self, variant: _Variant, symbols: Mapping[str, Any]) -> Binary:
        if variant not in self.variants:
            sdfg = self._transformed(variant)
            self.variants[variant] = _Compiled(sdfg, [found for _, found in orders.open_networks(sdfg)], {})
        sdfg, networks, compiled = self.variants[variant]
        order = orders.choose(networks, symbols, list(compiled))
        if order not in compiled:
            slots = [
                None
                if isinstance(self.kinds.get(name), Constant)
                else Slot(
                    cpp.unreserved(name),
                    name in self.late or (variant.on_gpu and self._is_array(name)),
                    name in self.late,
                )
                for name in (*self.names, *self.results, *variant.symbols)
            ]
            sdfg = copy.deepcopy(sdfg)
            for (node, _), path in zip(orders.open_networks(sdfg), order):
                node.path = path
            compiled[order] = Binary(binary_for(sdfg, slots, variant.on_gpu), slots)
        return compiled[order]

    def _is_array(self, name: str) -> bool:
        return isinstance(self.sdfg.arrays.get(name), dace.data.Array)

    def _transformed(self, variant: _Variant) -> dace.SDFG:
        sdfg = copy.deepcopy(self.sdfg)
        layouts.apply(sdfg, dict(variant.strides), variant.overlapping)
        may_simplify = not variant.overlapping  # DaCe's passes reorder the accesses to different arrays.
        if may_simplify:
            sdfg.simplify(validate=False)
        optimise(sdfg)
        given = [array for name, array in sdfg.arrays.items() if not array.transient and self._is_array(name)]
        if variant.on_gpu and not all(array.storage in GPU_STORAGE for array in given):
            move_to_gpu(sdfg)
            narrow_copies_out(sdfg)
            if may_simplify:
                sdfg.simplify()
        if variant.on_gpu:
            keep_counts_on_host(sdfg)
            plan_strided_copies(sdfg)
        if renamed := {name: new for name in sdfg.arrays if (new := cpp.unreserved(name)) != name}:
            sdfg.replace_dict(renamed)
        return sdfg
