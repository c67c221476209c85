"""The `return` statements that DaCe gets wrong."""

from __future__ import annotations

import ast
from collections.abc import Sequence

import dace

from ..core.program import Program


def copy_repeats(program: Program, statement: ast.stmt) -> None:
    """DaCe cannot return one array twice."""
    if isinstance(statement, ast.Return) and isinstance(statement.value, ast.Tuple):
        results, seen = statement.value.elts, set()
        for position, result in enumerate(results):
            name = program.visitor.variables.get(result.id) if isinstance(result, ast.Name) else None
            if name in seen and isinstance(program.sdfg.arrays.get(name), dace.data.Array):
                call = ast.Call(ast.Attribute(result, "copy", ast.Load()), [], [])
                results[position] = ast.fix_missing_locations(ast.copy_location(call, result))
            seen.add(name)


def require_on_every_path(function: ast.FunctionDef) -> None:
    """On a path without one, DaCe would return memory that was never written."""
    if any(map(_may_return_value, function.body)) and not _always_returns(function.body):
        raise NotImplementedError(f"jit cannot compile {function.name}, which returns a value on some paths only")


def _may_return_value(node: ast.AST) -> bool:
    if isinstance(node, ast.Return):
        return node.value is not None
    return not isinstance(node, ast.FunctionDef) and any(map(_may_return_value, ast.iter_child_nodes(node)))


def _always_returns(block: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(statement, ast.Return)
        or (isinstance(statement, ast.If) and _always_returns(statement.body) and _always_returns(statement.orelse))
        or (isinstance(statement, ast.For | ast.While) and _always_returns(statement.orelse))
        or (isinstance(statement, ast.While) and isinstance(statement.test, ast.Constant))
        or (isinstance(statement, ast.With) and _always_returns(statement.body))
        for statement in block
    )
