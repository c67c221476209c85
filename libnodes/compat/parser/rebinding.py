"""Makes `x = x @ w` bind a new array, as in NumPy. DaCe would write the old one, even if that is the caller's."""

from __future__ import annotations

import ast
from collections.abc import Iterable

import dace

from ...spellings.broadcasting import copied
from . import mirrors
from .adapter import Adapter


def prepare(adapter: Adapter, statement: ast.stmt) -> None:
    """Before a top-level statement of a function, rename each array variable that the statement assigns again.

    After `x = x @ w` on line 7, for example, the function uses `x__7_4`. Inside a loop or a branch a name must stay one
    array, which DaCe overwrites. So if that array is the caller's or has another name, it is first copied.
    """
    visitor, assigned = adapter.visitor, _assigned(statement)
    body = visitor.program_ast.body
    if isinstance(visitor.program_ast, ast.FunctionDef) and not visitor.map_symbols and statement in body:
        later = body[body.index(statement) + 1 :]
        for variable in sorted(assigned):
            name = _bound_to(adapter, variable)
            if name is None or variable in visitor.annotated_types:
                continue
            new = f"{variable}__{statement.lineno}_{statement.col_offset}"
            if isinstance(statement, ast.Assign):
                _rename([*_targets(statement), *later], variable, new)
            elif _is_shared(adapter, name, variable):
                visitor.variables[new] = _copy(adapter, name)
                _rename([statement, *later], variable, new)
    mirrors.forget(adapter, _assigned(statement))
    _keep_old_values(adapter, statement)


def _bound_to(adapter: Adapter, variable: str) -> str | None:
    """The array that one of the user's names stands for, here or in an enclosing scope."""
    name = adapter.visitor.variables.get(variable, adapter.visitor.scope_vars.get(variable))
    is_array = adapter.is_array(name) and not isinstance(adapter.sdfg.arrays[name], dace.data.Reference)
    return str(name) if is_array else None


def _copy(adapter: Adapter, name: str) -> str:
    return str(adapter.run(lambda: copied(adapter.value(name), order="C")))


def _is_shared(adapter: Adapter, name: str, variable: str) -> bool:
    is_argument = not adapter.sdfg.arrays[adapter.root(name)].transient
    return is_argument or name in adapter.visitor.views or any(x != variable for x in adapter.variables(name))


def _keep_old_values(adapter: Adapter, statement: ast.stmt) -> None:
    """Make `old = x` and `a, b = b, a` copy an array, if a later assignment would overwrite it."""
    function = adapter.visitor.program_ast
    if (
        not isinstance(statement, ast.Assign)
        or not isinstance(function, ast.FunctionDef)
        or adapter.visitor.map_symbols
    ):
        return
    target, values = statement.targets[0], getattr(statement.value, "elts", [statement.value])
    if isinstance(target, ast.Subscript) or (isinstance(target, ast.Name) and _bound_to(adapter, target.id)):
        return
    nested = set().union(*(_assigned(outer) for outer in function.body if not isinstance(outer, ast.Assign)))
    for node in (node for node in values if isinstance(node, ast.Name)):
        is_rebound = statement not in function.body and not nested.isdisjoint({node.id, *_assigned(statement)})
        if is_rebound and (name := _bound_to(adapter, node.id)):
            node.id = _copy(adapter, name)
            adapter.visitor.variables[node.id] = node.id


def _targets(statement: ast.Assign | ast.AnnAssign) -> list[ast.Name]:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    found = (node for target in targets for node in ast.walk(target))
    return [node for node in found if isinstance(node, ast.Name) and isinstance(getattr(node, "ctx", None), ast.Store)]


def _assigned(statement: ast.AST) -> set[str]:
    """The variables that a statement rebinds. In a map or a tasklet of DaCe's, an assignment is a write instead."""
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
