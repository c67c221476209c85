"""`np.nonzero` gives a tuple, which DaCe has no variables for. So it is spelt out in the statements that use it."""

from __future__ import annotations

import ast
from typing import Any

from dace.frontend.python import astutils

from ..core.program import Program
from ..indices import selections


def spelt_out(program: Program, statement: ast.stmt) -> ast.stmt | None:
    """The statement with each such tuple as one of names; None if all that it does is to name one."""
    if not isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return | ast.Expr):
        return statement
    speller = _Speller(program)
    speller.generic_visit(statement)
    names = [target.id for target in getattr(statement, "targets", ()) if isinstance(target, ast.Name)]
    for name in names:
        program.index_tuples.pop(name, None)
    if names and statement.value in speller.made:
        program.index_tuples.update(dict.fromkeys(names, speller.made[statement.value]))
        return None
    return statement


class _Speller(ast.NodeTransformer):
    def __init__(self, program: Program) -> None:
        self.program = program
        self.made: dict[Any, list[str]] = {}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_tuple = node.id in self.program.index_tuples and not isinstance(getattr(node, "ctx", None), ast.Store)
        return self._tuple(self.program.index_tuples[node.id], node) if is_tuple else node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if node.value not in self.made:
            return node
        with self.program.located():
            return node.value.elts[ast.literal_eval(node.slice)]  # type: ignore[attr-defined]

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        function, program = node.func, self.program
        if not isinstance(function, ast.Attribute) or function.attr not in ("nonzero", "where") or node.keywords:
            return node
        is_function = astutils.unparse(function.value) == "numpy"
        if len(node.args) != is_function or not (is_function or function.attr == "nonzero"):
            return node
        given = program.visitor.visit(node.args[0] if is_function else function.value)
        with program.located():
            names = [value.name for value in selections.nonzero(program, given)]
        variables = [f"{name}_index" for name in names]
        program.visitor.variables.update(zip(variables, names))
        return self._tuple(variables, node)

    def _tuple(self, names: list[str], at: ast.expr) -> ast.Tuple:
        spelt = ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
        self.made[spelt] = names
        return ast.fix_missing_locations(ast.copy_location(spelt, at))
