"""Tunes a whole graph, and reports on it."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any

import dace

from ..nodes.node import nodes_of
from ..planning.extents import is_fixed, substitute
from ..registry.choice import implementation_of
from ..registry.library import AUTO, TUNED
from ..sdfg.site import Site
from ..transformations.lift import lift
from ..tuning.tuner import tuned
from .explain import Explanation, in_order, row_of


def tune(sdfg: dace.SDFG, /, *, budget: float | None = None, **sizes: Any) -> Explanation:
    """Time the implementations of each node, and pin the node to the quickest. Returns the rows of `explain`.

    Args:
        sdfg: The graph, which is changed in place. DaCe's own nodes are lifted first, and the caller's pins stay.
        budget: The most seconds to spend on each node. By default `LIBNODES_TUNING_BUDGET`, or else 60.
        **sizes: The values of the graph's symbols.
    """
    if not isinstance(sdfg, dace.SDFG):
        raise TypeError(f"tune needs an SDFG, not {type(sdfg).__name__}; a dace.program gives one with to_sdfg()")
    for name, value in sizes.items():
        if name not in sdfg.symbols:
            raise TypeError(f"{sdfg.name} has no symbol {name}; it has {', '.join(sorted(sdfg.symbols)) or 'none'}")
        is_size = sdfg.symbols[name].as_numpy_dtype().kind in "iu"
        if not isinstance(value, numbers.Integral if is_size else numbers.Number):
            raise TypeError(f"{name} must be {'an integer' if is_size else 'a number'}, not {value!r}")
    for name, array in sdfg.arrays.items():
        shape = tuple(substitute(extent, sizes) for extent in array.shape)
        if not array.transient and any(is_fixed(extent) and extent < 0 for extent in shape):
            raise ValueError(f"these sizes give {name} the shape {shape}, and an extent cannot be negative")
    lift(sdfg)
    rows = []
    for node, state in in_order(nodes_of(sdfg)):
        known, result = _within(state.sdfg, sizes), None
        if node.implementation in (None, "specialize", AUTO, TUNED, implementation_of(node.tuning)):
            node.declare_reads(state)
            node.validate(state.sdfg, state)
            result = tuned(Site(node, state), known, budget)
            node.tuning = {} if isinstance(result, str) else result
            node.implementation = implementation_of(node.tuning) or AUTO
        row = row_of(node, state, known)
        rows.append(
            dataclasses.replace(row, reason=f"not tuned, since {result}; {row.reason}")
            if isinstance(result, str)
            else row
        )
    return Explanation(rows)


def _within(sdfg: dace.SDFG, sizes: dict[str, Any]) -> dict[str, Any]:
    """The outermost graph's sizes, under the names that a nested one has for them."""
    if sdfg.parent_nsdfg_node is None:
        return sizes
    outer = _within(sdfg.parent_sdfg, sizes)
    values = {name: substitute(value, outer) for name, value in sdfg.parent_nsdfg_node.symbol_mapping.items()}
    return {name: value for name, value in values.items() if is_fixed(value)}
