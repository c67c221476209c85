"""Removes the nodes whose results nothing reads."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from dace.sdfg.nodes import AccessNode

from .assignments import replaceable_site
from .dataflow import Flow


def remove_unused(flow: Flow, arrays: Iterable[Any]) -> int:
    """Remove the writers of these unread arrays, and then whatever only they needed. Returns the number of writers."""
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
    """The graph nodes that make up a writer, or an empty tuple if it must stay, as when it may raise."""
    if site := replaceable_site(flow.state, writer):
        checks = (
            [] if writer.is_checked else [*writer.requirements(site), *(x for y in site.operands for x in y.bounds())]
        )
        return () if checks or writer.has_side_effects(site.sdfg) else (writer,)
    found = flow.assignment(writer)
    return found.nodes if found else ()
