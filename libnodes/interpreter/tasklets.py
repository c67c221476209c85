"""Rewrites `with dace.tasklet:` as an ordinary function, which does what DaCe does when Python runs the block.

The inputs are read first, and the outputs are written last. A dynamic memlet, whose volume is -1, is read at each use
and written at each assignment.
"""

from __future__ import annotations

import ast
import copy
import functools
from typing import Any, NamedTuple


class _Memlet(NamedTuple):
    """`connector << array(volume, resolve)[index]`, or the same with `>>`."""

    connector: str
    is_input: bool
    place: ast.Subscript
    is_dynamic: bool
    resolve: ast.expr | None  # A function of the old element and the value, which gives the new element.

    def written(self, value: ast.expr) -> ast.stmt:
        new = ast.Call(self.resolve, [self.place, value], []) if self.resolve else value
        return ast.Assign([ast.Subscript(self.place.value, self.place.slice, ast.Store())], new)


@functools.lru_cache(maxsize=1024)
def as_function(node: ast.With) -> ast.FunctionDef | None:
    """The tasklet as a function, or None if it needs DaCe's parser, as C++ or a memlet without an index does."""
    manager, statements = node.items[0].context_expr, copy.deepcopy(node.body)
    if len(node.items) > 1 or (isinstance(manager, ast.Call) and (manager.args or manager.keywords)):
        return None
    memlets = {statement: memlet for statement in statements if (memlet := _memlet(statement))}
    code = [statement for statement in statements if statement not in memlets]
    inputs, outputs = ({x.connector: x for x in memlets.values() if x.is_input == side} for side in (True, False))
    if not _is_plain(code, inputs, outputs):
        return None
    first, last = list[ast.stmt](), list[ast.stmt]()
    for statement, memlet in memlets.items():
        if memlet.is_dynamic:
            continue
        if memlet.is_input:
            first.append(_at(statement, ast.Assign([ast.Name(memlet.connector, ast.Store())], memlet.place)))
        else:
            last.append(_at(statement, memlet.written(ast.Name(memlet.connector, ast.Load()))))
    function: Any = ast.parse("def tasklet(): pass").body[0]
    function.body = [*first, *map(_Dynamic(inputs, outputs).visit, code), *last]
    return ast.copy_location(function, node)


def _at(original: ast.stmt, statement: ast.stmt) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(statement, original))


def _memlet(statement: ast.stmt) -> _Memlet | None:
    match statement:
        case ast.Expr(ast.BinOp(ast.Name(connector), ast.LShift() | ast.RShift() as arrow, ast.Subscript() as place)):
            options: list[ast.expr] = []
            if isinstance(place.value, ast.Call):
                options, place.value = place.value.args, place.value.func
            is_dynamic = bool(options) and ast.unparse(options[0]) == "-1"
            return _Memlet(connector, isinstance(arrow, ast.LShift), place, is_dynamic, next(iter(options[1:]), None))
    return None


def _is_plain(code: list[ast.stmt], inputs: dict[str, _Memlet], outputs: dict[str, _Memlet]) -> bool:
    """Whether Python can run the code. It must assign each output as a whole, and hold no string, which is C++."""
    for node in (node for statement in code for node in ast.walk(statement)):
        match node:
            case ast.Expr(ast.BinOp() | ast.Constant()):
                return False
            case ast.Subscript(ast.Name(name)) if name in outputs and name not in inputs:
                return False
            case ast.AugAssign(ast.Name(name)) | ast.AnnAssign(ast.Name(name)) if name in outputs:
                if outputs[name].is_dynamic:
                    return False
            case ast.Assign(targets) if len(targets) > 1 or isinstance(targets[0], ast.Tuple | ast.List):
                if any(memlet.is_dynamic for memlet in outputs.values()):
                    return False
    return True


class _Dynamic(ast.NodeTransformer):
    """Replaces the connectors of dynamic memlets with the memlets' subscripts."""

    def __init__(self, inputs: dict[str, _Memlet], outputs: dict[str, _Memlet]) -> None:
        self.inputs, self.outputs = ({x: m for x, m in side.items() if m.is_dynamic} for side in (inputs, outputs))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.inputs[node.id].place if isinstance(node.ctx, ast.Load) and node.id in self.inputs else node

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        match node.targets:
            case [ast.Name(name)] if name in self.outputs:
                return _at(node, self.outputs[name].written(node.value))
        return node
