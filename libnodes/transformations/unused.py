"""Removes the work whose result nobody reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dace.sdfg.nodes import AccessNode

from .assignments import sound_site
from .dataflow import Flow


def remove_unused(flow: Flow, arrays: Iterable[Any]) -> int:
    """Start from these nodes, and go on to whatever only they needed. Return the number of writers removed."""
    state, pending, count = flow.state, list(arrays), 0
    while pending:
        array = pending.pop()
        if not isinstance(array, AccessNode) or array not in state.nx or state.out_degree(array):
            continue
        if state.in_degree(array) == 1 and flow.uses.is_local(array.data):
            nodes = _removable(flow, *state.predecessors(array))
            pending += [before for node in nodes for before in state.predecessors(node)]
            flow.remove(nodes)
            count += bool(nodes)
    return count


def _removable(flow: Flow, writer: Any) -> tuple[Any, ...]:
    """Its nodes, unless it may raise."""
    if site := sound_site(flow.state, writer):
        checks = (
            [] if writer.is_checked else [*writer.requirements(site), *(x for y in site.operands for x in y.bounds())]
        )
        return () if checks or writer.has_side_effects(site.sdfg) else (writer,)
    found = flow.assignment(writer)
    return found.nodes if found else ()
