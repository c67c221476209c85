"""One parse of a function, and the binaries that its calls have needed."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dace
import numpy as np
import sympy

from ..frontend.arguments import first_use
from ..graph import cpp
from ..graph.late_results import is_late
from ..graph.operand import GPU_STORAGE
from ..nodes.node import nodes_of
from ..planning.contraction import Contraction
from ..planning.extents import Extent, dense_strides, is_fixed, substitute
from ..transformations.folding import fold
from ..transformations.fusion import fuse_maps
from ..transformations.gpu_copies import keep_counts_on_host, narrow_copies_out, plan_strided_copies
from ..transformations.lift import lift
from ..transformations.reuse import reuse_temporaries
from ..transformations.to_gpu import move_to_gpu
from . import layouts, orders, values
from .binary import Binary, Call, Layout, States
from .build import binary_for
from .entry_point import Slot
from .late import LateLayout
from .sources import Constant, Graph, Kind, Number

_MOST_WORK = 10_000  # For NumPy's exact test of overlap, which can take exponential time.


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
        overlapping = {name for pair in pairs if _share_memory(*(arrays[name] for name in pair)) for name in pair}
        misaligned = (name for name, array in arrays.items() if values.address(array) % _alignment(array))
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
        return Call(
            binary,
            States(binary) if is_sized else binary.states,
            module=values.module_of(next(iter(arrays.values()), None)),
            spans=np.array([*spans, [-1] * 5], np.int64),
            closure=tuple(self.graph.closure.values()),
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
        on_gpu, symbols = self._is_on_gpu(arrays), self._symbols(arrays, named)
        strides, staged = self._layouts(arrays, symbols, irregular)
        return _Variant(on_gpu, tuple(strides.items()), irregular.overlapping, tuple(sorted(symbols))), symbols, staged

    def _arrays(self, given: Sequence[Any]) -> dict[str, Any]:
        named = {**dict(zip(self.kinds, given)), **self.graph.closure}
        return {name: value for name, value in named.items() if values.is_array(value)}

    def _is_on_gpu(self, arrays: Mapping[str, Any]) -> bool:
        places = {name: f"GPU {a.device.id}" if values.is_on_gpu(a) else "the host" for name, a in arrays.items()}
        if len(set(places.values())) > 1:
            listed = ", ".join(f"{name.removeprefix('__g_')} is on {place}" for name, place in places.items())
            raise ValueError(f"all arrays must be on one device, but {listed}")
        if not set(places.values()) <= {"the host", "GPU 0"}:
            raise ValueError("DaCe runs on GPU 0; choose another with CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES")
        on_gpu = "GPU 0" in places.values()
        for name in arrays:
            if self.sdfg.arrays[name].storage in GPU_STORAGE and not on_gpu:
                raise ValueError(f"argument {name} is on the host, but is declared in GPU memory")
        return on_gpu

    def _symbols(self, arrays: Mapping[str, Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """Each symbol's value, from the shapes and strides that hold it."""
        for name in named:
            if name not in self.sdfg.symbols:
                raise TypeError(f"{self.sdfg.name}() got an unexpected keyword argument {name!r}")
        symbols, declared = dict(named), self.sdfg.arrays
        equations = [pair for name, array in arrays.items() for pair in zip(declared[name].shape, array.shape)]
        for name, array in arrays.items():
            equations += [
                (s, max(0, t // array.itemsize))
                for s, t in zip(declared[name].strides, array.strides)
                if _is_own_stride(s, equations)
            ]
        for expression, value in sorted(equations, key=lambda pair: not isinstance(pair[0], sympy.Symbol)) * 2:
            rest = substitute(expression, symbols)
            if not is_fixed(rest) and len(rest.free_symbols) == 1:
                (symbol,) = rest.free_symbols
                with contextlib.suppress(NotImplementedError):
                    solutions = [value] if rest == symbol else sympy.solve(rest - value, symbol)
                    symbols.update((symbol.name, int(x)) for x in solutions if is_fixed(x) and x >= 0)
        for name, array in arrays.items():
            shape = tuple(substitute(extent, symbols) for extent in declared[name].shape)
            if shape != array.shape:
                here = f", which is {shape} in this call" if shape != declared[name].shape else ""
                fault = f"has the shape {array.shape}, but is declared as {declared[name].shape}{here}"
                raise ValueError(f"{first_use(self.sdfg, name)}: argument {name} {fault}")
        return symbols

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
        return [self.names.index(name), low, high, _alignment(array), name in self.written]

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
            fold(sdfg)
            fuse_maps(sdfg)
            reuse_temporaries(sdfg)
        given = [array for name, array in sdfg.arrays.items() if not array.transient and self._is_array(name)]
        if variant.on_gpu and not all(array.storage in GPU_STORAGE for array in given):
            move_to_gpu(sdfg)
            narrow_copies_out(sdfg)
            keep_counts_on_host(sdfg)
            if may_simplify:
                sdfg.simplify()
        if variant.on_gpu:
            plan_strided_copies(sdfg)
        if renamed := {name: new for name in sdfg.arrays if (new := cpp.unreserved(name)) != name}:
            sdfg.replace_dict(renamed)
        return sdfg


def _is_own_stride(stride: Extent, equations: Sequence[tuple[Extent, int]]) -> bool:
    """Whether a stride is a symbol that no extent gives a value."""
    return isinstance(stride, sympy.Symbol) and not any(stride in sympy.sympify(e).free_symbols for e, _ in equations)


def _alignment(array: Any) -> int:
    return int(array.dtype.alignment)


def _share_memory(a: Any, b: Any) -> bool:
    if values.is_on_gpu(a):
        return bool(values.module_of(a).may_share_memory(a, b))
    try:
        return bool(np.shares_memory(a, b, _MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
