"""`x = x @ w` makes a new array in NumPy. DaCe writes the old one, even if that is the caller's."""

from __future__ import annotations

import ast
from collections.abc import Iterable

import dace

from ..core import formulas, python_numbers
from ..core.program import Program
from . import aliases


def prepare(program: Program, statement: ast.stmt) -> None:
    """Before a statement of a function's own body, give a new name to each array that it assigns again.

    In a loop or a branch a name must stay one array, so there only one that is shared is replaced, by a copy.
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
            elif _is_shared(program, name, variable):
                value = program.value(name)
                visitor.variables[new] = program.converted(value, value.dtype).name
                program.placed.clear()
                _rename([statement, *later], variable, new)
    if program.aliases or program.mirrors:
        aliases.forget(program, _assigned(statement))


def _is_shared(program: Program, name: str, variable: str) -> bool:
    is_argument = not program.sdfg.arrays[program.root(name)].transient
    return is_argument or name in program.visitor.views or any(x != variable for x in program.variables(name))


def keep_old_values(program: Program, statement: ast.stmt) -> None:
    """`old = x` and `a, b = b, a` take copies where a later assignment would write what they name."""
    function = program.visitor.program_ast
    if (
        not isinstance(statement, ast.Assign)
        or not isinstance(function, ast.FunctionDef)
        or program.visitor.map_symbols
    ):
        return
    target, values = statement.targets[0], getattr(statement.value, "elts", [statement.value])
    if isinstance(target, ast.Subscript) or (isinstance(target, ast.Name) and program.bound_to(target.id) is not None):
        return
    nested = set().union(*(_assigned(outer) for outer in function.body if not isinstance(outer, ast.Assign)))
    for node in (node for node in values if isinstance(node, ast.Name)):
        name = program.bound_to(node.id)
        array = program.sdfg.arrays.get(name) if isinstance(name, str) else None
        is_rebound = statement not in function.body and not nested.isdisjoint({node.id, *_assigned(statement)})
        is_array = type(array) in (dace.data.Array, dace.data.ArrayView)
        if (type(array) is dace.data.Scalar and python_numbers.is_on()) or (is_array and is_rebound):
            value = program.stored(name)
            node.id = formulas.broadcast(program, value, value.shape).name
            program.visitor.variables[node.id] = node.id
            if python_numbers.example(array) is not None:
                python_numbers.marked(program.sdfg.arrays[node.id])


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
