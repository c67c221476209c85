"""Under `jit`, `M / N` and `N ** -0.5` are Python floats. DaCe would compute them in the integers of its symbols."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

import dace
import numpy as np
import sympy

from ....sdfg.tasklets import literal
from . import constants, python_numbers
from .formulas import computed
from .program import Program


def without_fractions(program: Program, given: Any) -> Any:
    """The name of a scalar in place of such an expression; anything else as it is."""
    if not python_numbers.is_on() or not isinstance(given, sympy.Expr) or not given.free_symbols:
        return given
    if given.is_integer and given.has(dace.symbolic.int_floor):  # DaCe cannot write its own `//` into a tasklet.
        return _scalar(program, given, np.dtype(np.int64))
    return given if given.is_integer or given.atoms(sympy.Function) else _scalar(program, given, np.dtype(np.float64))


def prepare(program: Program, statement: ast.stmt) -> None:
    """Mend those that reach no operator or call: in a condition, a tuple or a result."""

    def named(node: Any) -> Any:
        with contextlib.suppress(LookupError, TypeError, ArithmeticError):
            value = without_fractions(program, constants.evaluate(program, node))
            if isinstance(value, sympy.Expr) and value.is_integer and isinstance(statement, ast.Return):
                value = _scalar(program, value, np.dtype(np.int64))
            if isinstance(value, float) and not np.isfinite(value):  # DaCe would take `inf` for a symbol.
                value = _scalar(program, value, np.dtype(np.float64))
            if isinstance(value, str):
                program.visitor.variables[value] = value
                return ast.copy_location(ast.Name(value, ast.Load()), node)
        return node

    if isinstance(statement, ast.Assign | ast.Return) and isinstance(statement.value, ast.Tuple):
        statement.value.elts = list(map(named, statement.value.elts))
    elif isinstance(statement, ast.Return) or (isinstance(statement, ast.Assign) and _is_number(statement.value)):
        statement.value = named(statement.value)
    elif isinstance(statement, ast.If | ast.While):
        for node in ast.walk(statement.test):
            if isinstance(node, ast.Compare):
                node.left, *node.comparators = (
                    named(x) if _is_number(x) else x for x in (node.left, *node.comparators)
                )
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and _has_only_integers(program, node):
                node.left = ast.copy_location(ast.BinOp(ast.Constant(1.0), ast.Mult(), node.left), node)
                ast.fix_missing_locations(node)


def _is_number(expression: ast.expr) -> bool:
    return all(node.id == "float" for node in ast.walk(expression) if isinstance(node, ast.Name))


def _has_only_integers(program: Program, expression: ast.expr) -> bool:
    names = (program.bound_to(node.id) for node in ast.walk(expression) if isinstance(node, ast.Name))
    arrays = (program.sdfg.arrays[name] for name in names if isinstance(name, str) and name in program.sdfg.arrays)
    return all(np.dtype(array.dtype.as_numpy_dtype()).kind in "iu" for array in arrays)


def _scalar(program: Program, expression: sympy.Expr | float, dtype: np.dtype) -> str:
    name = computed(program, "number", (), dtype, lambda point: literal(expression, dtype)).name
    python_numbers.marked(program.sdfg.arrays[name])
    return name
