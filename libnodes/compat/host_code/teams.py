"""Decides which programs keep one team of threads for their whole run. engines/include/team.h has the team."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import dace

from ...planning.extents import is_fixed, symbols_in
from ...sdfg import cpp, needs
from ...sdfg.site import outermost_loop
from .loops import is_shared_by_us

# Some array in a loop must have this many elements. For smaller ones, starting a team would cost too much.
_LEAST_ELEMENTS = 1 << 12
_OF_OPENMP = (dace.ScheduleType.CPU_Multicore, dace.ScheduleType.CPU_Persistent)


def condition(sdfg: dace.SDFG, arguments: Collection[str]) -> str | None:
    """The C++ condition on the arguments under which a program keeps a team, or None if it never does.

    A team pays if a loop has large arrays, since that loop would start threads again and again.
    """
    found = list(sdfg.all_nodes_recursive())
    if not all(_can_join(node, state) for node, state in found) or _takes_callbacks(sdfg):
        return None
    loops = {loop for node, state in found if _may_share(node) and (loop := outermost_loop(state))}
    nodes = (pair for loop in loops for pair in loop.all_nodes_recursive())
    arrays = (node.desc(state.sdfg) for node, state in nodes if isinstance(node, dace.nodes.AccessNode))
    given = {*arguments} - sdfg.arrays.keys()
    tests = set()
    for array in arrays:
        size = dace.symbolic.overapproximate(array.total_size)
        if is_fixed(size):
            tests.add("true" if size >= _LEAST_ELEMENTS else "")
        elif {symbol.name for symbol in symbols_in(size)} <= given:
            tests.add(f"{cpp.index(size)} >= {_LEAST_ELEMENTS}")
    return "true" if "true" in tests else " || ".join(sorted(tests - {""})) or None


def _can_join(node: Any, state: Any) -> bool:
    """Whether a node can run inside a team.

    A library or a callback cannot, since a parallel region that it opens would get only one thread.
    """
    if isinstance(node, dace.nodes.EntryNode) and node.schedule in _OF_OPENMP:
        return isinstance(node, dace.nodes.MapEntry) and is_shared_by_us(state, node)
    if not isinstance(node, dace.nodes.Tasklet) or node.language is dace.Language.Python:
        return True
    environments = map(dace.library.get_environment, node.environments)
    is_ours = cpp.is_ours(node) and needs.CALLS_PYTHON not in needs.of(node)
    return is_ours and all(getattr(environment, "joins_a_team", False) for environment in environments)


def _takes_callbacks(sdfg: dace.SDFG) -> bool:
    kinds = (*sdfg.symbols.values(), *(data.dtype for data in sdfg.arrays.values()))
    return any(isinstance(kind, dace.callback) for kind in kinds)


def _may_share(node: Any) -> bool:
    is_parallel = isinstance(node, dace.nodes.MapEntry) and node.schedule in _OF_OPENMP
    return is_parallel or (isinstance(node, dace.nodes.Tasklet) and bool(node.environments))
