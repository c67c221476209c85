"""`x, y, z = points.T` takes the rows of an array."""

from __future__ import annotations

import ast
from typing import Any

from ....planning.extents import Requirement, equal
from ..core.program import Program


def spell_out(program: Program, statement: Any) -> None:
    """Parse the right side of an assignment to several targets, and leave DaCe one value for each."""
    match statement:
        case ast.Assign(targets=[ast.Name()], value=ast.List(elts=[_, _, *_]) | ast.Tuple(elts=[_, _, *_])):
            where = f"{program.visitor.filename}:{statement.lineno}"
            raise NotImplementedError(f"{where}: a variable cannot hold this list or tuple; write it where it is used")
    if not isinstance(statement, ast.Assign) or not isinstance(statement.targets[0], ast.Tuple | ast.List):
        return
    if isinstance(statement.value, ast.Tuple | ast.List):
        return
    count, value = len(statement.targets[0].elts), program.right_side(statement)
    if program.is_array(value):
        length, variable = program.stored(value).shape[0], f"{value}_rows"
        program.visitor.variables[variable] = value
        with program.located():
            program.require(Requirement(equal(length, count), "cannot unpack {} values into {}", (length, count)))
        rows: Any = [ast.Subscript(ast.Name(variable, ast.Load()), ast.Constant(i), ast.Load()) for i in range(count)]
        statement.value = ast.fix_missing_locations(ast.copy_location(ast.Tuple(rows, ast.Load()), statement))
