"""Under `jit`, a call that cannot be compiled is an error that names the function and the line."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from dace.frontend.python import astutils
from dace.frontend.python.common import DaceSyntaxError

from ....registry.library import is_active
from ... import hooks
from . import python_numbers
from .program import Program


def refusal(program: Program, name: str, reason: object = "") -> NotImplementedError:
    because = f": {reason}" if str(reason) else ""
    return NotImplementedError(f"{program.where}cannot compile this call of {name}{because}")


@hooks.hook("parsed call", when=python_numbers.is_on)
def _refuse_unknown_calls(visit: Callable[..., Any], visitor: Any, node: ast.Call, *args: Any, **kwargs: Any) -> Any:
    """DaCe would call back into Python, and stumble later over a result whose type it does not know."""
    callbacks = visitor.closure.callbacks
    if isinstance(node.func, ast.Name) and node.func.id in callbacks:
        raise refusal(Program.of(visitor), callbacks[node.func.id][0])
    try:
        return visit(visitor, node, *args, **kwargs)
    except DaceSyntaxError as error:
        if error.node is node and "is not registered" in str(error.message):
            raise refusal(Program.of(visitor), astutils.rname(node)) from None
        raise


@hooks.hook("parsed call", when=is_active)
def _note_line(visit: Callable[..., Any], visitor: Any, node: ast.Call, *args: Any, **kwargs: Any) -> Any:
    """DaCe does not note where a call is that is a whole statement."""
    stack = visitor.current_ast_stack
    if stack and stack[-1] is node:
        return visit(visitor, node, *args, **kwargs)
    stack.append(node)
    result = visit(visitor, node, *args, **kwargs)
    stack.pop()
    return result


@hooks.hook("statement", when=python_numbers.is_on)
def _refuse_writing_parts(visit: Callable[..., Any], visitor: Any, statement: ast.stmt) -> Any:
    """DaCe would drop an assignment to `z.real` or `z.imag`."""
    targets = [statement.target] if isinstance(statement, ast.AugAssign) else getattr(statement, "targets", [])
    for target in (part for x in targets for part in getattr(x, "elts", [x])):
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Attribute) and target.attr in ("real", "imag"):
            where = f"{visitor.filename}:{statement.lineno}"
            raise NotImplementedError(f"{where}: cannot assign to `.{target.attr}`; give it a name first")
    return visit(visitor, statement)
