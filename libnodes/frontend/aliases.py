"""Keeps the copy of an alias and its original equal, as a view and its base are in NumPy."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable

import dace
from dace.sdfg.state import ConditionalBlock, LoopRegion

from .program import Program


def settle(program: Program, statement: ast.stmt, blocks: Iterable[object]) -> None:
    """After a statement, which added `blocks`, copy what it wrote to the other side of each alias."""
    if program.aliases and not isinstance(statement, ast.Return | ast.Break | ast.Continue):
        _forget_rebound(program)
        written = _written(program, blocks)
        views = {name: alias for name, alias in program.aliases.items() if not alias.arrangement.conjugate}
        for name, alias in views.items():
            if name in written:
                program.copy(program.stored(name), alias)
        changed = written | {program.root(alias.name) for name, alias in views.items() if name in written}
        program.aliases = {name: alias for name, alias in views.items() if program.variables(name)}
        for name, alias in program.aliases.items():
            if program.root(alias.name) in changed and name not in written:
                program.copy(alias, program.stored(name))
    elif isinstance(statement, ast.Return):  # Another `return` writes the same array.
        for name in [name for name in program.aliases if name in program.placed or _is_returned(program, name)]:
            del program.aliases[name]
    program.placed.clear()


def _is_returned(program: Program, name: str) -> bool:
    return any(variable.startswith("__return") for variable in program.variables(name))


def _forget_rebound(program: Program) -> None:
    """DaCe turns a second `x = ...` into a write to the first array, which must not reach through an alias."""
    visitor = program.visitor
    augmented = {id(node.target) for node in ast.walk(visitor.program_ast) if isinstance(node, ast.AugAssign)}
    stores = (
        node for node in ast.walk(visitor.program_ast) if isinstance(node, ast.Name) and id(node) not in augmented
    )
    bindings = Counter(node.id for node in stores if isinstance(getattr(node, "ctx", None), ast.Store))
    bindings.update(visitor.scope_vars.keys())
    for name, alias in list(program.aliases.items()):
        root = program.root(alias.name)
        if any(bindings[variable] > 1 for variable in (*program.variables(name), *program.variables(root), root)):
            del program.aliases[name]


def _written(program: Program, blocks: Iterable[object]) -> set[str]:
    """Loops and branches are left out: their statements have been settled one by one."""
    creations = {placed.state for name, placed in program.placed.items() if name in program.aliases}
    states = []
    for block in blocks:
        if isinstance(block, dace.SDFGState):
            states.append(block)
        elif hasattr(block, "all_states") and not isinstance(block, LoopRegion | ConditionalBlock):
            states += block.all_states()
    return {
        program.root(node.data)
        for state in set(states) - creations
        for node in state.data_nodes()
        if any(edge.dst_conn != "views" and not edge.data.is_empty() for edge in state.in_edges(node))
    }
