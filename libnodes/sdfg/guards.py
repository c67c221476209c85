"""Adds run-time checks for the requirements that symbolic shapes leave undecided.

A check runs in a state of its own, as far outside the node's maps as possible, because an exception can neither leave
an OpenMP region nor be raised in a GPU kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import dace
import sympy

from ..planning.extents import Extent, Requirement, substitute
from . import cpp
from .graphs import state_before
from .operand import canonical
from .site import Place, Site, enclosing_maps, maps_in_state


@dataclass(frozen=True)
class _Check:
    """A requirement that must hold in every iteration of `loops`."""

    requirement: Requirement
    loops: tuple[tuple[sympy.Symbol, Extent, Extent, Extent], ...] = ()  # Outermost first: variable, first, last, step.

    @property
    def symbols(self) -> set[str]:
        parts = (self.requirement.condition, *self.requirement.values, *(x for loop in self.loops for x in loop[1:]))
        return {s.name for part in parts for s in sympy.sympify(part).free_symbols} - {x[0].name for x in self.loops}

    def rewritten(self, mapping: dict[str, Extent]) -> _Check:
        rewrite = functools.partial(substitute, values=mapping)
        old = self.requirement
        new = replace(old, condition=rewrite(old.condition), values=tuple(map(rewrite, old.values)))
        return _Check(new, tuple((x, rewrite(a), rewrite(b), rewrite(c)) for x, a, b, c in self.loops))


def guard(site: Site, requirements: Iterable[Requirement]) -> None:
    """Make the program raise, before the node runs, where a requirement does not hold."""
    placed: dict[dace.SDFGState, list[_Check]] = {}
    for requirement in dict.fromkeys(requirements):
        if found := _hoist(_Check(requirement), site.state, site.node):
            placed.setdefault(found[0], []).append(found[1])
    for state, checks in placed.items():
        sdfg = state.sdfg
        is_in_map = any(enclosing_maps(sdfg.parent, sdfg.parent_nsdfg_node))
        code = _code(site.where, checks, in_kernel=is_in_map and site.place is Place.KERNEL, in_map=is_in_map)
        symbols = set().union(*(check.symbols for check in checks))
        before = state_before(state, "check_shapes")
        before.add_node(cpp.tasklet("check_shapes", code, symbols, side_effects=True))


def check_in(state: dace.SDFGState, where: str, requirement: Requirement, in_map: bool) -> None:
    """Make an empty state raise where a requirement does not hold."""
    check = _Check(requirement)
    state.add_node(cpp.tasklet("check_shapes", _code(where, [check], False, in_map), check.symbols, side_effects=True))


def _hoist(check: _Check, state: dace.SDFGState, node: dace.nodes.Node) -> tuple[dace.SDFGState, _Check] | None:
    """Move a check out of the maps around a node, to the outermost state where it has the same meaning.

    The maps become loops of the check. Returns None if a map's range is read from memory.
    """
    while True:
        sdfg = state.sdfg
        for entry in maps_in_state(state, node):
            for name, bounds in reversed(list(zip(entry.map.params, entry.map.range.ranges))):
                if name in check.symbols:
                    first, last, step = (canonical(bound, sdfg) for bound in bounds)
                    check = replace(check, loops=((sympy.Symbol(name), first, last, step), *check.loops))
            if check.symbols & set(entry.in_connectors):
                return None
        nested = sdfg.parent_nsdfg_node
        if nested is None or not any(enclosing_maps(sdfg.parent, nested)):
            return state, check
        assigned = {name for edge in sdfg.all_interstate_edges() for name in edge.data.assignments}
        if not _always_runs(state) or not check.symbols <= set(nested.symbol_mapping) - assigned:
            return state, check
        outer = {name: canonical(nested.symbol_mapping[name], sdfg.parent_sdfg) for name in check.symbols}
        check, state, node = check.rewritten(outer), sdfg.parent, nested


def _always_runs(state: dace.SDFGState) -> bool:
    sdfg = state.sdfg
    leaves_early = any(isinstance(block, dace.sdfg.state.ReturnBlock) for block in sdfg.all_control_flow_blocks())
    return state.parent_graph is sdfg and not leaves_early and all(e.data.is_unconditional() for e in sdfg.edges())


def _code(where: str, checks: Sequence[_Check], in_kernel: bool, in_map: bool) -> str:
    lines = []
    for check in checks:
        requirement = check.requirement
        for variable, *bounds in check.loops:
            first, last, step = map(cpp.index, bounds)
            goes_on = f"({step} > 0 ? {variable} <= {last} : {variable} >= {last})"
            lines.append(f"for (int64_t {variable} = {first}; {goes_on}; {variable} += {step})")
        text = f"{where.replace('%', '%%')}: {requirement.message.replace('%', '%%').replace('{}', '%lld')}"
        message = ", ".join([cpp.literal(text), *(f"(long long)({cpp.index(v)})" for v in requirement.values)])
        if in_kernel:
            fail = f"printf({message}); __trap();"
        else:
            # Inside a map the tasklet's SDFG is a function of its own, and `return` skips the rest of the iteration.
            fail = f"libnodes::fail(__state, {cpp.literal(requirement.error.__name__)}, {message});"
            fail += " return;" if in_map else ""
        lines.append(f"if (!{cpp.condition(requirement.condition)}) {{ {fail} }}")
    return "\n".join(lines)
