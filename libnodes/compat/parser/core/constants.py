"""Under `jit`, a name that is assigned a size, a shape, a type or a Python number just once stands for that value.

DaCe would make a variable of it: one that cannot be an extent, and that widens the float32 array which it meets.
"""

from __future__ import annotations

import ast
import collections
import operator
from typing import Any

import dace
import sympy

from .program import Program, unwrap

_ATTRIBUTES = ("shape", "size", "ndim", "dtype")
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.FloorDiv: lambda a, b: dace.symbolic.int_floor(a, b) if dace.symbolic.issymbolic(a / b) else a // b,
}


def substituted(program: Program, statement: ast.stmt) -> bool:
    """Whether a statement of the function's own body only named such values, which later ones now spell out."""
    function = program.visitor.program_ast
    is_own = isinstance(function, ast.FunctionDef) and statement in function.body and not program.visitor.map_symbols
    if not is_own or not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
        return False
    (target,), value = statement.targets, statement.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
        left = [pair for pair in zip(target.elts, value.elts) if not _substitute(program, statement, *pair)]
        target.elts, value.elts = [pair[0] for pair in left], [pair[1] for pair in left]
        return not left
    return _substitute(program, statement, target, value)


def _substitute(program: Program, statement: ast.stmt, target: ast.expr, expression: ast.expr) -> bool:
    function, names = program.visitor.program_ast, target.elts if isinstance(target, ast.Tuple) else [target]
    try:
        value = evaluate(program, expression)
    except (LookupError, TypeError, ArithmeticError):
        return False
    values, fixed = value if isinstance(target, ast.Tuple) else (value,), _assigned_once(function)
    if not isinstance(values, tuple) or len(values) != len(names) or not all(map(_is_exact, values)):
        return False
    if not all(isinstance(name, ast.Name) and name.id in fixed for name in names):
        return False
    replacer = _Replacer(dict(zip(map(ast.unparse, names), values)))
    for later in function.body[function.body.index(statement) + 1 :]:
        replacer.visit(later)
    return True


def _assigned_once(function: ast.FunctionDef) -> set[str]:
    """A tasklet writes by `>>`, and a subscript may stand for all of a scalar."""
    counts: collections.Counter[str] = collections.Counter()
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and isinstance(getattr(node, "ctx", None), ast.Store):
            counts[node.id] += node.id != "_"
        elif isinstance(node, ast.arg):
            counts[node.arg] += 2
        elif isinstance(node, ast.Subscript) and isinstance(getattr(node, "ctx", None), ast.Store):
            counts[getattr(node.value, "id", "")] += 2
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.BinOp):
            counts.update(2 * [part.id for part in ast.walk(node) if isinstance(part, ast.Name)])
    return {name for name, count in counts.items() if count <= 1}


def evaluate(program: Program, node: Any) -> Any:
    """Raises LookupError for anything that takes data."""
    match node:
        case ast.Constant(value=value) if type(value) in (int, float, complex) or isinstance(value, dace.typeclass):
            return value
        case ast.Name(id=name) if isinstance(program.visitor.globals.get(name), dace.symbol):
            if name not in program.visitor.variables:
                return program.visitor.globals[name]
        case ast.Tuple(elts=elements):
            return tuple(evaluate(program, element) for element in elements)
        case ast.Attribute(value=ast.Name() as array, attr=attribute) if attribute in _ATTRIBUTES:
            return _attribute(program, array, attribute)
        case ast.Call(func=ast.Name(id="len"), args=[ast.Name() as array]):
            return _attribute(program, array, "shape")[0]
        case ast.Call(func=ast.Name(id="float"), args=[ast.Constant(value=str(text))]):
            return float(text)
        case ast.Subscript(value=value, slice=index):
            return evaluate(program, value)[evaluate(program, index)]
        case ast.Slice():
            return slice(*(part and evaluate(program, part) for part in (node.lower, node.upper, node.step)))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -evaluate(program, operand)
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](evaluate(program, left), evaluate(program, right))
    raise LookupError(node)


def _attribute(program: Program, array: ast.Name, attribute: str) -> Any:
    name = unwrap(program.bound_to(array.id))
    if not isinstance(name, str):
        raise LookupError(name)
    descriptor, value = program.sdfg.arrays[name], program.stored(name)
    found = {"shape": value.shape, "size": sympy.prod(value.shape), "ndim": value.ndim, "dtype": descriptor.dtype}
    return found[attribute]


def _is_exact(value: Any) -> bool:
    """DaCe's symbolic arithmetic is that of integers."""
    if isinstance(value, tuple):
        return all(map(_is_exact, value))
    return not isinstance(value, sympy.Basic) or bool(value.is_integer)


class _Replacer(ast.NodeTransformer):
    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_read = not isinstance(getattr(node, "ctx", None), ast.Store) and not hasattr(node, "is_spelt")
        if not is_read or node.id not in self.values:
            return node
        spelt = _spelt(self.values[node.id])
        for part in ast.walk(spelt):
            ast.copy_location(part, node).is_spelt = True  # type: ignore[attr-defined]
        return spelt


def _spelt(value: Any) -> ast.expr:
    if isinstance(value, tuple):
        return ast.Tuple([_spelt(part) for part in value], ast.Load())
    if isinstance(value, sympy.Basic):
        return _FloorDivisions().visit(ast.parse(str(value), mode="eval").body)
    if type(value) in (int, float) and value < 0:  # Or its text would bind too loosely.
        return ast.UnaryOp(ast.USub(), ast.Constant(-value))
    return ast.Constant(value)


class _FloorDivisions(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        return ast.BinOp(node.args[0], ast.FloorDiv(), node.args[1]) if ast.unparse(node.func) == "int_floor" else node
