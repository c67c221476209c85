"""Keeps the copy of an alias and its original equal, as a view and its base are in NumPy."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from typing import Any

import dace
from dace.sdfg.state import ConditionalBlock, LoopRegion

from ..core import mirrors
from ..core.program import Program, Value


def forget(program: Program, variables: Collection[str]) -> None:
    """DaCe turns a second `x = ...` into a write to the first array, which must not reach through an alias."""

    def is_assigned(name: str, original: Value) -> bool:
        root = program.root(original.name)
        return any(variable in variables for variable in (*program.variables(name), *program.variables(root), root))

    program.aliases = {name: alias for name, alias in program.aliases.items() if not is_assigned(name, alias)}
    program.mirrors = {name: x for name, x in program.mirrors.items() if not is_assigned(name, x.whole)}


def settle(program: Program, statement: ast.stmt, blocks: Iterable[Any]) -> None:
    """After a statement, which added `blocks`, copy what it wrote to the other side of each alias."""
    views = {name: alias for name, alias in program.aliases.items() if not alias.arrangement.conjugate}
    has_copies = views or program.mirrors
    written = _written(program, blocks) if has_copies and not isinstance(statement, ast.Return) else set()
    through = [program.root(alias.name) for name, alias in views.items() if name in written]
    if len({*through} - written) < len(through):
        raise NotImplementedError(
            f"{program.where}this statement writes one array through two views, at least one of "
            "them transposed or reversed; write through one at a time"
        )
    for name in sorted(written.intersection(views)):
        program.copy(program.stored(name), views[name])
    written |= mirrors.settle(program, {*written, *through})
    program.aliases = {name: alias for name, alias in views.items() if program.variables(name)}
    for name, alias in program.aliases.items():
        if program.root(alias.name) in {*written, *through} and name not in written:
            program.copy(alias, program.stored(name))
    program.placed.clear()


def _written(program: Program, blocks: Iterable[Any]) -> set[str]:
    """Loops and branches are left out: their statements have been settled one by one. So are new temporaries."""
    states: list[dace.SDFGState] = []
    for block in blocks:
        if not isinstance(block, LoopRegion | ConditionalBlock):
            states += [block] if isinstance(block, dace.SDFGState) else getattr(block, "states", list)()
    making = {x.state for x in program.placed.values()}.union(*(x.made_in for x in program.mirrors.values()))
    return {
        program.root(node.data)
        for state in set(states) - making
        for node in state.data_nodes()
        if any(edge.dst_conn != "views" and not edge.data.is_empty() for edge in state.in_edges(node))
    }
