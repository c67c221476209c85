"""`x = x @ w` makes a new array in NumPy. DaCe writes the old one, even if that is the caller's."""

from __future__ import annotations

import ast
from collections.abc import Iterable

import dace

from ...spellings.broadcasting import copied
from . import mirrors
from .program import Program


def prepare(program: Program, statement: ast.stmt) -> None:
    """Before a statement of a function's own body, give a new name to each array that it assigns again.

    In a loop or a branch a name must stay one array, so there only one that is shared is replaced, by a copy.
    """
    visitor, assigned = program.visitor, _assigned(statement)
    body = visitor.program_ast.body
    if isinstance(visitor.program_ast, ast.FunctionDef) and not visitor.map_symbols and statement in body:
        later = body[body.index(statement) + 1 :]
        for variable in sorted(assigned):
            name = _bound_to(program, variable)
            if name is None or variable in visitor.annotated_types:
                continue
            new = f"{variable}__{statement.lineno}_{statement.col_offset}"
            if isinstance(statement, ast.Assign):
                _rename([*_targets(statement), *later], variable, new)
            elif _is_shared(program, name, variable):
                visitor.variables[new] = _copy(program, name)
                _rename([statement, *later], variable, new)
    mirrors.forget(program, _assigned(statement))
    _keep_old_values(program, statement)


def _bound_to(program: Program, variable: str) -> str | None:
    """The array that one of the user's names stands for, here or in an enclosing scope."""
    name = program.visitor.variables.get(variable, program.visitor.scope_vars.get(variable))
    is_array = program.is_array(name) and not isinstance(program.sdfg.arrays[name], dace.data.Reference)
    return str(name) if is_array else None


def _copy(program: Program, name: str) -> str:
    return str(program.run(lambda: copied(program.value(name), order="C")))


def _is_shared(program: Program, name: str, variable: str) -> bool:
    is_argument = not program.sdfg.arrays[program.root(name)].transient
    return is_argument or name in program.visitor.views or any(x != variable for x in program.variables(name))


def _keep_old_values(program: Program, statement: ast.stmt) -> None:
    """`old = x` and `a, b = b, a` take copies where a later assignment would write what they name."""
    function = program.visitor.program_ast
    if (
        not isinstance(statement, ast.Assign)
        or not isinstance(function, ast.FunctionDef)
        or program.visitor.map_symbols
    ):
        return
    target, values = statement.targets[0], getattr(statement.value, "elts", [statement.value])
    if isinstance(target, ast.Subscript) or (isinstance(target, ast.Name) and _bound_to(program, target.id)):
        return
    nested = set().union(*(_assigned(outer) for outer in function.body if not isinstance(outer, ast.Assign)))
    for node in (node for node in values if isinstance(node, ast.Name)):
        is_rebound = statement not in function.body and not nested.isdisjoint({node.id, *_assigned(statement)})
        if is_rebound and (name := _bound_to(program, node.id)):
            node.id = _copy(program, name)
            program.visitor.variables[node.id] = node.id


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
