"""`x = x @ w` makes a new array in NumPy. DaCe writes the old one, even if that is the caller's."""

from __future__ import annotations

import ast
from collections.abc import Iterable

import dace

from . import aliases, python_numbers
from .program import Program


def prepare(program: Program, statement: ast.stmt) -> None:
    """Before a statement of a function's own body, give a new name to each array that it assigns again.

    In a loop or a branch a name must stay one array, so there only an argument is replaced, by a copy.
    """
    visitor, assigned = program.visitor, _assigned(statement)
    body = visitor.program_ast.body
    if isinstance(visitor.program_ast, ast.FunctionDef) and not visitor.map_symbols and statement in body:
        later = body[body.index(statement) + 1 :]
        for variable in sorted(assigned):
            name = program.bound_to(variable)
            array = program.sdfg.arrays.get(name) if isinstance(name, str) else None
            is_scalar = type(array) is dace.data.Scalar and python_numbers.is_on() and isinstance(statement, ast.Assign)
            is_array = type(array) in (dace.data.Array, dace.data.ArrayView)
            if not (is_scalar or is_array) or variable in visitor.annotated_types:
                continue
            new = f"{variable}__{statement.lineno}_{statement.col_offset}"
            if isinstance(statement, ast.Assign):
                _rename([*_targets(statement), *later], variable, new)
            elif not program.sdfg.arrays[program.root(name)].transient or name in visitor.views:
                value = program.value(name)
                visitor.variables[new] = program.converted(value, value.dtype).name
                program.placed.clear()
                _rename([statement, *later], variable, new)
    if program.aliases:
        aliases.forget(program, _assigned(statement))


def _targets(statement: ast.Assign | ast.AnnAssign) -> list[ast.Name]:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    found = (node for target in targets for node in ast.walk(target))
    return [node for node in found if isinstance(node, ast.Name) and isinstance(getattr(node, "ctx", None), ast.Store)]


def _assigned(statement: ast.AST) -> set[str]:
    """In a map or a tasklet of DaCe's an assignment is meant as a write."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return {target.id for target in _targets(statement)}
    is_map = isinstance(statement, ast.For) and isinstance(statement.iter, ast.Subscript | ast.BinOp)
    if is_map or not isinstance(statement, ast.For | ast.While | ast.If):
        return set()
    return set().union(*map(_assigned, statement.body + statement.orelse))


def _rename(trees: Iterable[ast.AST], old: str, new: str) -> None:
    for tree in trees:
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id == old:
                node.id = new
