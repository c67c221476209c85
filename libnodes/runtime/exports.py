"""Exports a function's SDFG for DaCe to transform and run, in a script or as a part of a `dace.program`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dace
from dace.frontend.python.common import SDFGClosure
from dace.sdfg.analysis.cfg import blockorder_topological_sort

from ..interpreter.exports import Maker, constant
from ..interpreter.flow import Interpreter
from ..interpreter.joins import is_number
from ..interpreter.translation import NumberKind
from ..ir.formulas import Load
from ..ir.memory import Buffer
from ..sdfg.graphs import state_before
from ..sdfg.operand import GPU_STORAGE
from ..spellings.broadcasting import stored
from ..spellings.numbers import formula_of
from ..spellings.values import Array
from ..transformations.from_ir import lower
from . import binding
from .binary import Irregularities
from .compilable import Arguments
from .functions import CompilableFunction
from .specialisation import Specialisation, global_name

_RESULTS = "an SDFG must return an array, a number or a tuple of them, of the same form on all paths"


@dataclass
class Exported:
    sdfg: dace.SDFG
    globals: dict[str, Any]  # The global arrays that the SDFG takes besides the function's arguments, by name.
    needs_jit: bool  # Whether the SDFG asks its caller for memory or for a callback.


def exported(
    compilable: CompilableFunction, call: Arguments, named: Mapping[str, Any], omitted: Collection[str]
) -> Exported:
    """Build the SDFG. Results are copied to `__return`, or `__return_0` and so on, and a number is a 1-element array.

    The default numbers of the `omitted` parameters are compiled in, as they are in a `dace.program`.
    """
    names: list[str] = []

    def finish(it: Interpreter, value: Any, results: list[Buffer]) -> Maker:
        items = () if value is None else value if isinstance(value, tuple) else (value,)
        if not all(isinstance(item, Array) or is_number(item) for item in items):
            raise NotImplementedError(_RESULTS)
        names[:] = [f"__return_{i}" for i in range(len(items))] if isinstance(value, tuple) else ["__return"]
        for item in items:
            formula = Load(stored(item), item.dtype) if isinstance(item, Array) else formula_of(item)
            result = it.builder.temporary(item.shape if isinstance(item, Array) else (), formula.dtype)
            it.builder.compute(result, formula)
            results.append(result.buffer)
        return constant(None)

    found = compilable.kinds(call, named, Irregularities(), omitted)
    # The SDFG must accept any integer.
    found.kinds = [replace(x, is_small=False) if isinstance(x, NumberKind) else x for x in found.kinds]
    translation = compilable.translated(call, found, finish)
    binding.require_known(named, translation.symbols, compilable.name)
    if len(translation.makers) > 1:
        raise NotImplementedError(f"{compilable.name}: {_RESULTS}")
    own = Specialisation(translation, compilable.name, compilable.declared)
    own.raise_if_certain()
    wanted = dict(zip(translation.program.results, names))
    wanted |= {buffer: global_name(translation, owner) for buffer, owner in translation.captured.items()}
    lowered = lower(own.program, own.name, translation.symbols.values(), own.is_on_gpu(call), names=wanted)
    sdfg = lowered.sdfg
    sdfg.specialize({**lowered.constants, **translation.lengths})
    sdfg.arg_names = [lowered.names[leaf] for leaf in translation.leaves if leaf is not None]
    for buffer, array in translation.constants.items():
        _embed(sdfg, lowered.names[buffer], array)
    for graph in sdfg.all_sdfgs_recursive():
        _zero_early_reads(graph)
    arrays = {lowered.names[buffer]: owner for buffer, owner in translation.captured.items()}
    return Exported(sdfg, arrays, bool(lowered.requests))


def global_arrays(function: Any, *call: Any) -> SDFGClosure:
    """Find the global arrays with DaCe's own search. A calling `dace.program` needs them before it has arguments."""
    closure = SDFGClosure()
    # DaCe cannot read every function that jit can.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        closure.closure_arrays = dace.program(function).closure_resolver(*call).closure_arrays
    return closure


def _zero_early_reads(sdfg: dace.SDFG) -> None:
    """Start a variable as zero if a loop reads it above its first write. DaCe would warn that it is uninitialised.

    Such a read is in a branch that the first iteration does not take.
    """
    written: set[str] = set()
    for state in (x for x in blockorder_topological_sort(sdfg, recursive=True) if isinstance(x, dace.SDFGState)):
        for node in state.data_nodes():
            data = sdfg.arrays[node.data]
            if data.transient and data.total_size == 1 and not (node.data in written or state.in_degree(node)):
                node.setzero = node.data not in sdfg.constants_prop
        written.update(node.data for node in state.data_nodes() if state.in_degree(node))


def _embed(sdfg: dace.SDFG, name: str, array: Any) -> None:
    """Turn an argument of the SDFG into a constant with this value. For a GPU, a first state uploads it."""
    data, array = sdfg.arrays[name], array.reshape(array.shape or (1,))
    data.transient = True
    if data.storage not in GPU_STORAGE:
        sdfg.add_constant(name, array, data)
        return
    on_host, description = sdfg.add_transient(f"{name}_on_host", data.shape, data.dtype)
    sdfg.add_constant(on_host, array, description)
    state = state_before(sdfg.start_block, "upload")
    state.add_nedge(state.add_read(on_host), state.add_write(name), sdfg.make_array_memlet(on_host))
