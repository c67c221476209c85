"""Compiles and calls an SDFG that was passed to `jit`."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np

from ..build.entry_point import Slot
from ..compat.parser.arguments import first_use
from ..nodes.node import nodes_of
from ..planning.extents import Extent
from ..registry.library import defaults_key
from ..sdfg import cpp
from ..sdfg.operand import MEMORY
from ..transformations.lift import lift
from ..transformations.loops import transform_loops
from ..transformations.pipeline import optimise
from ..transformations.to_gpu import place_on_gpu
from . import binding, layouts
from .binary import Call, Irregularities, irregularities_of
from .compilable import Arguments, Compilable
from .prepared_graphs import PreparedGraph

Parameter = inspect.Parameter


@dataclass(frozen=True)
class _GraphKey:
    """What a binary depends on, apart from the order of contractions."""

    on_gpu: bool
    strides: tuple[tuple[str, tuple[Extent, ...]], ...]
    overlapping: tuple[str, ...]
    symbols: tuple[str, ...]
    defaults: object


class CompilableGraph(Compilable):
    """An SDFG under `jit`. Its non-transient containers are the parameters, and `__return` holds the result."""

    def __init__(self, sdfg: dace.SDFG) -> None:
        super().__init__()
        self._original, self.name = copy.deepcopy(sdfg), sdfg.name
        arrays = self._original.arrays
        self.declared = {name: x for name, x in arrays.items() if not x.transient and not name.startswith("__return")}
        positional = [name for name in sdfg.arg_names if name in self.declared]
        self.signature = inspect.Signature(
            [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in positional]
            + [Parameter(name, Parameter.KEYWORD_ONLY) for name in self.declared if name not in positional]
        )
        count = sum(name.startswith("__return_") and not x.transient for name, x in arrays.items())
        self._results = ["__return"] if "__return" in arrays else [f"__return_{i}" for i in range(count)]
        self._lifted: dict[object, dace.SDFG] = {}
        self._graphs: dict[_GraphKey, PreparedGraph] = {}

    def prepare(self, call: Arguments, named: Mapping[str, Any], irregular: Irregularities | None) -> Call:
        graph, symbols, staged, device = self._graph(call, named, irregular or Irregularities())
        sdfg, names = self._sdfg(), call.names
        types = {name: sdfg.symbols.get(name, dace.int64) for name in sorted(symbols)}
        numbers = [(i, x) for i, x in enumerate(call.leaves) if names[i] not in call.arrays]
        return Call(
            *graph.loaded(symbols, device),
            given=call.given,
            allows_irregular=irregular is not None,
            symbols=tuple(np.array(symbols[s], np.int64 if t == dace.int32 else t.type) for s, t in types.items()),
            numbers=[(i, self.checked_type(names[i], number)) for i, number in numbers],
            written=self._written(call),
            staged=[(names.index(name), layouts.allocation_for(sdfg.arrays[name], symbols)) for name in staged],
            results=[layouts.allocation_for(sdfg.arrays[name], symbols) for name in self._results],
            finish=self._finish,
            shortcut=self._finish,
        )

    def graph_for(self, call: Arguments, named: Mapping[str, Any]) -> tuple[dace.SDFG, dict[str, Any]]:
        graph, symbols, *_ = self._graph(call, named, irregularities_of(call.given, self._written(call)))
        return graph.sdfg_for(symbols), symbols

    def _finish(self, results: list[Any]) -> Any:
        return None if not results else results[0] if self._results == ["__return"] else tuple(results)

    def _sdfg(self) -> dace.SDFG:
        """The SDFG with our nodes in place of DaCe's. Nodes remember their default, so each default has a copy."""
        if (defaults := defaults_key()) not in self._lifted:
            lift(sdfg := copy.deepcopy(self._original))
            for node, state in nodes_of(sdfg):
                node.declare_reads(state)
            self._lifted[defaults] = sdfg
        return self._lifted[defaults]

    def _written(self, call: Arguments) -> list[tuple[int, str]]:
        written = layouts.written_arrays(self._sdfg())
        return [(position, name) for position, name in enumerate(call.names) if name in written and name in call.arrays]

    def _graph(
        self, call: Arguments, named: Mapping[str, Any], irregular: Irregularities
    ) -> tuple[PreparedGraph, dict[str, Any], list[str], int | None]:
        """The graph for a call, the values of the symbols, the arguments to copy, and the device."""
        sdfg = self._sdfg()
        for name, form in zip(self.signature.parameters, call.form):
            if form != ("leaf",):
                raise TypeError(f"argument {name} of an SDFG must be an array or a number")
        for name, leaf in zip(call.names, call.leaves):
            self.checked_type(name, leaf)
        binding.require_known(named, sdfg.symbols, self.name)
        device = binding.device(call.arrays, self.declared)
        symbols = binding.symbol_values(self.declared, call.arrays, named, lambda name: first_use(sdfg, name))
        overlapping = tuple(call.names[position] for position in irregular.overlapping)
        strides, staged, takes_any = {}, [], layouts.used_only_by_nodes(sdfg)
        for name, array in call.arrays.items():
            needs_copy = layouts.needs_a_copy(name, array, call.names.index(name), irregular)
            if needs_copy or not layouts.has_strides(array, self.declared[name].strides, symbols):
                if not needs_copy and (name in takes_any or name in overlapping):
                    strides[name] = layouts.strides_for(name, array, self.declared[name].shape, symbols)
                else:
                    staged.append(name)
        key = _GraphKey(device is not None, tuple(strides.items()), overlapping, tuple(sorted(symbols)), defaults_key())
        if key not in self._graphs:
            is_array = {name: isinstance(array, dace.data.Array) for name, array in sdfg.arrays.items()}
            names = (*call.names, *self._results, *key.symbols)
            slots = [Slot(cpp.unreserved(name), key.on_gpu and is_array.get(name, False)) for name in names]
            self._graphs[key] = PreparedGraph(self._transformed(key), slots, key.on_gpu)
        return self._graphs[key], symbols, staged, device

    def _transformed(self, key: _GraphKey) -> dace.SDFG:
        """A copy of the SDFG with the arguments' strides, optimised and placed on the call's device."""
        sdfg = copy.deepcopy(self._sdfg())
        layouts.apply(sdfg, dict(key.strides), key.overlapping)
        # DaCe's passes reorder the accesses to different arrays, which may be the same memory.
        may_simplify = not key.overlapping and not any(MEMORY in x.location for x in sdfg.arrays.values())
        if may_simplify:
            sdfg.simplify(validate=False)
        if not key.on_gpu:
            transform_loops(sdfg)
        optimise(sdfg, True, (lambda graph: place_on_gpu(graph, may_simplify)) if key.on_gpu else None)
        if renamed := {name: new for name in sdfg.arrays if (new := cpp.unreserved(name)) != name}:
            sdfg.replace_dict(renamed)
        return sdfg
