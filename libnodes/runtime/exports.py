"""A function's graph for DaCe itself to transform and run: in a script, or as a part of a `dace.program`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dace

from ..interpreter.exports import Maker, constant
from ..interpreter.flow import Interpreter
from ..interpreter.joins import is_number
from ..ir.formulas import Load
from ..ir.memory import Buffer
from ..sdfg.operand import GPU_STORAGE
from ..sdfg.whole import state_before
from ..spellings.broadcasting import stored
from ..spellings.numbers import formula_of
from ..spellings.values import Array
from ..transformations.from_ir import lower
from . import binding
from .binary import Irregularities
from .functions import FunctionSource
from .sources import Arguments
from .specialisation import Specialisation, global_name

_RESULTS = "a graph returns one array or number, or a tuple of them, alike on all paths"


@dataclass
class Exported:
    sdfg: dace.SDFG
    globals: dict[str, Any]  # The arrays that it takes beside the function's arguments, by name.


def exported(source: FunctionSource, call: Arguments, named: Mapping[str, Any]) -> Exported:
    """Results are copies, in DaCe's arrays `__return` or `__return_0` and so on. A number is an array of one element."""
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

    translation = source.translated(call, source.kinds(call, named, Irregularities()), finish)
    binding.require_known(named, translation.symbols, source.name)
    if len(translation.makers) > 1:
        raise NotImplementedError(f"{source.name}: {_RESULTS}")
    own = Specialisation(translation, source.name, source.declared)
    own.raise_if_certain()
    wanted = dict(zip(translation.program.results, names))
    wanted |= {buffer: global_name(translation, owner) for buffer, owner in translation.captured.items()}
    lowered = lower(own.program, own.name, translation.symbols.values(), own.is_on_gpu(call), names=wanted)
    sdfg = lowered.sdfg
    sdfg.specialize(lowered.constants)
    sdfg.arg_names = [lowered.names[leaf] for leaf in translation.leaves if leaf is not None]
    for buffer, array in translation.constants.items():
        _embed(sdfg, lowered.names[buffer], array)
    return Exported(sdfg, {lowered.names[buffer]: owner for buffer, owner in translation.captured.items()})


def _embed(sdfg: dace.SDFG, name: str, array: Any) -> None:
    data, array = sdfg.arrays[name], array.reshape(array.shape or (1,))
    data.transient = True
    if data.storage not in GPU_STORAGE:
        sdfg.add_constant(name, array, data)
        return
    on_host, description = sdfg.add_transient(f"{name}_on_host", data.shape, data.dtype)
    sdfg.add_constant(on_host, array, description)
    state = state_before(sdfg.start_block, "upload")
    state.add_nedge(state.add_read(on_host), state.add_write(name), sdfg.make_array_memlet(on_host))
