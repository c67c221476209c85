"""Rewrites a reduction of a selection as a reduction of the whole array, with a neutral term at unselected points.

For example, `x[m].sum()` becomes `np.where(m, x, 0).sum()`, which needs neither the selection nor its count.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np

from ...ir.formulas import BOOL, INDEX, Constant, Formula, Load, cast, same_type, where
from ...nodes.arrangement import Arranged
from ...nodes.elementwise import Elementwise
from ...nodes.reduce import Reduce
from ...planning.dtypes import accumulator, identity
from ...planning.traversal import Reducer
from ...sdfg.site import Site
from ..assignments import Assignment, connect, end_of, inherit, replaceable_site
from ..axis_maps import between, wide_axes, with_rank
from ..dataflow import Flow
from .counts import Count, count_before, remove_if_unused
from .formulas import fuse
from .hoisting import hoist
from .pieces import note_not_fused, obstacle
from .selections import Selected, has_selections, selects_values, tested_by, through_selections
from .temporaries import add_formula, temporary

# The reducers that read bools, each with its neutral term.
_OF_BOOLS = {"any": False, "all": True, "count_nonzero": False}


@dataclass(frozen=True, eq=False)
class _Candidate:
    reduce: Site
    selected: Selected
    formulas: tuple[Any, ...]  # The node between the selections and the reduction, if there is one.

    @property
    def writers(self) -> list[Any]:
        return [*self.formulas, *(select.node for select in self.selected.selects)]


def mask_reductions(sdfg: dace.SDFG) -> int:
    """Rewrite the reductions, and return how many nodes that saves. Each moves to the state of its mask if it can."""
    saved = 0
    for state in [flow.state for flow in Flow.all_of(sdfg) if has_selections(flow)]:
        flow = Flow(state)
        candidates = _only_uses(flow, _candidates(flow))
        reductions: dict[Count | None, list[Reduce]] = collections.defaultdict(list)
        for candidate in candidates:
            count = count_before(state, candidate.selected.selects[0].problem.traversal.capacity)
            reductions[count] += _masked(flow, candidate)
        flow.remove(old := dict.fromkeys(x for y in candidates for x in (y.reduce.node, *y.writers)))
        saved += len(old) - len(candidates)
        for count in filter(None, reductions):
            is_beside = hoist(Flow(state), reductions[count], count.state)
            if not remove_if_unused(count) and is_beside:
                _make_count_fusible(count)
    return saved + fuse(sdfg) if saved else 0


def _candidates(flow: Flow) -> Iterable[_Candidate]:
    for node in flow.in_order():
        if isinstance(node, Reduce) and (site := replaceable_site(flow.state, node)):
            terms = _terms(flow, site.problem.operands["_a"])
            if (selected := through_selections(flow, terms)) is None:
                continue
            reason = selected if isinstance(selected, str) else _obstacle(flow, site, terms, selected)
            if reason:
                writers = (x for load in terms.loads.values() for x in flow.state.predecessors(end_of(load)))
                note_not_fused(node, next(filter(selects_values, writers)), reason)
            elif isinstance(selected, Selected):
                yield _Candidate(site, selected, terms.nodes)


def _terms(flow: Flow, source: Arranged) -> Assignment:
    """The formula that writes a reduction's input, or a plain load of that input if there is none."""
    array = end_of(source)
    if flow.is_link(array) and flow.uses.is_local(array.data):
        (node,) = flow.state.predecessors(array)
        if isinstance(node, Elementwise) and (found := flow.assignment(node)) and between(found.store, source):
            return found
    return Assignment((), Load("_a", source.operand.dtype), {"_a": source}, source)


def _obstacle(flow: Flow, site: Site, terms: Assignment, selected: Selected) -> str | None:
    node, store = site.node, site.problem.operands["_c"]
    if reason := next(filter(None, (obstacle(Site(x, flow.state)) for x in (node, *terms.nodes))), None):
        return reason
    if wide_axes(store.shape) or store.window:
        return "the reduction does not reduce the selection to one number"
    if node.reducer in ("argmax", "argmin"):
        return f"{node.reducer} counts only the selected elements"
    if node.reducer in ("max", "min") and not node.may_be_empty:
        return "an empty selection must raise an error"
    is_whole = store.operand.dtype.kind in "biu"
    if node.reducer == ("mean" if is_whole else "prod"):
        return f"a {node.reducer} in {store.operand.dtype} has no neutral term"
    if not selected.may_be_read_for(flow, end_of(store)):
        return "the selection's source is overwritten in between"
    return None


def _only_uses(flow: Flow, candidates: Iterable[_Candidate]) -> list[_Candidate]:
    """Keep the candidates whose selections have no other use. A stored selection is quicker to reduce."""
    state, kept = flow.state, list(candidates)
    while True:
        inside = {node for x in kept for node in (x.reduce.node, *x.formulas)}
        readers = {
            x: {z for y in x.writers for array in state.successors(y) for z in state.successors(array)} for x in kept
        }
        if not (unfit := [x for x in kept if not readers[x] <= inside]):
            return kept
        for candidate in unfit:
            note_not_fused(candidate.reduce.node, candidate.selected.selects[0].node, "the selection has another use")
            kept.remove(candidate)


def _masked(flow: Flow, candidate: _Candidate) -> list[Reduce]:
    """Add the nodes that replace a reduction, and return the reductions among them."""
    site, selected = candidate.reduce, candidate.selected
    node, store, select = site.node, with_rank(site.problem.operands["_c"], 0), selected.selects[0]
    dtype, condition, on_gpu = store.operand.dtype, select.node.condition(select), select.inputs["_mask"].on_gpu

    def reduced(reducer: Reducer, terms: Formula, neutral: Any, result: Arranged) -> Reduce:
        formula = where(condition, terms, Constant.of(neutral, terms.dtype))
        new = _add_reduction(flow, node, reducer, formula, {**selected.loads, **selected.tested}, result)
        inherit(new, node)
        return new

    if node.reducer != "mean":
        neutral = _OF_BOOLS[node.reducer] if node.reducer in _OF_BOOLS else identity(node.reducer, dtype)
        return [
            reduced(node.reducer, cast(selected.formula, BOOL if node.reducer in _OF_BOOLS else dtype), neutral, store)
        ]
    wide, exact = accumulator(dtype), np.promote_types(accumulator(dtype), np.float64)
    total, count = temporary(flow, "total", (), wide, on_gpu), temporary(flow, "count", (), INDEX, on_gpu)
    mean = same_type("divide", cast(Load("total", wide), exact), cast(Load("count", INDEX), exact))
    add_formula(flow, node, cast(mean, dtype), {"total": total[1], "count": count[1]}, store)
    return [
        reduced("sum", cast(cast(selected.formula, dtype), wide), 0, total[0]),
        _add_reduction(flow, node, "count_nonzero", condition, selected.tested, count[0]),
    ]


def _add_reduction(
    flow: Flow, origin: Any, reducer: Reducer, formula: Formula, loads: Mapping[Any, Arranged], result: Arranged
) -> Reduce:
    """Add a reduction of a formula over all axes of the load `_mask`."""
    terms = loads["_mask"]
    if formula != Load("_mask", terms.operand.dtype):
        store, terms = temporary(flow, "terms", terms.shape, formula.dtype, terms.operand.on_gpu)
        add_formula(flow, origin, formula, loads, store)
    flow.state.add_node(node := Reduce(origin.name, reducer))
    node.is_checked, node.may_be_empty, node.debuginfo = True, True, origin.debuginfo
    connect(node, "_a", terms)
    connect(node, "_c", result)
    return node


def _make_count_fusible(count: Count) -> None:
    """Rewrite a count as a Reduce that writes to the mask's device.

    A Fused node can neither contain a Select nor write from a GPU to the host.
    """
    flow = Flow(count.state)
    (node,) = flow.state.predecessors(count.array)
    if not (site := replaceable_site(flow.state, node)) or obstacle(site):
        return
    if isinstance(node, Reduce):
        tested, result = {"_mask": site.problem.operands["_a"]}, site.problem.operands["_c"]
        condition: Formula = Load("_mask", site.inputs["_a"].dtype)
    else:
        tested, result, condition = tested_by(site), site.problem.operands["_count"], node.condition(site)
    result = with_rank(result, 0)
    if tested["_mask"].operand.on_gpu and not result.operand.on_gpu:
        store, load = temporary(flow, "count", (), INDEX, on_gpu=True)
        add_formula(flow, node, Load("count", INDEX), {"count": load}, result)
        result = store
    _add_reduction(flow, node, "count_nonzero", condition, tested, result)
    flow.remove([node])
