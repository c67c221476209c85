"""Results whose shapes only a run can tell. The program asks its caller for their memory once it knows them."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import dace

from ..planning.extents import Extent, is_fixed
from . import cpp
from .whole import state_before

#: Starts the name of each symbol that holds the length of a selection.
LENGTH_PREFIX = "__ln_length"


def is_late(shape: Iterable[Extent], among: Collection[str] | None = None) -> bool:
    """Whether it depends on the length of a selection, or of one of these."""
    names = (symbol.name for extent in shape if not is_fixed(extent) for symbol in extent.free_symbols)
    return any(name.startswith(LENGTH_PREFIX) and (among is None or name in among) for name in names)


def allocate_in_program(sdfg: dace.SDFG, name: str, slot: int) -> None:
    """Before each state that uses a result, point it at what the function in the entry point's slot returns."""
    array = sdfg.arrays[name]
    sizes = ", ".join(map(cpp.index, array.shape))
    code = f"{name} = static_cast<{array.dtype.ctype}*>(libnodes::call::late_result({slot}, {sizes}));"
    for state in [state for state in sdfg.states() if any(node.data == name for node in state.data_nodes())]:
        before = state_before(state, "allocate_result")
        before.add_node(cpp.tasklet("allocate_result", code, map(str, array.free_symbols), side_effects=True))
