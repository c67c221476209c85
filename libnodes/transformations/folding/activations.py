"""Finds the maps that together apply ReLU or GELU to a temporary array, however the formula is arranged."""

from __future__ import annotations

import ast
import operator
from dataclasses import dataclass
from typing import Any

import dace
import numpy as np
import sympy

from ...sdfg.temporaries import is_private
from ...planning.activations import GELU_CUBIC, GELU_SCALE
from ...planning.dtypes import accumulator
from .linear import ElementwiseMap, Term

_MOST_MAPS = 12
_X, _MAXIMUM, _TANH = sympy.Symbol("x"), sympy.Function("maximum"), sympy.Function("tanh")
_FUNCTIONS = {"max": _MAXIMUM, "tanh": _TANH, "sqrt": sympy.sqrt}
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


@dataclass(frozen=True)
class Activation:
    name: str
    maps: tuple[ElementwiseMap, ...]  # The last writes the result.

    @classmethod
    def of(cls, state: dace.SDFGState, array: dace.nodes.AccessNode) -> Activation | None:
        """None unless the result is all that is used of the array, and everything has the array's type."""
        values, maps = {array: _X}, list[ElementwiseMap]()
        while len(maps) < _MOST_MAPS and all(is_private(state, node) for node in values):
            done = [found.nodes[0] for found in maps]
            readers = (x for node in values for x in state.successors(node) if x not in done)
            step = next(filter(None, (_step(state, reader, values) for reader in readers)), None)
            if step is None:
                return None
            found, value = step
            if value == _X or value.is_number:  # Steps that cancel are there for their rounding or their NaN.
                return None
            maps.append(found)
            if name := _name(value, found.output.operand.dtype):
                is_closed = all(x in (*done, found.nodes[0]) for node in values for x in state.successors(node))
                return cls(name, tuple(maps)) if is_closed and all(map(state.out_degree, values)) else None
            values[found.output.outer.dst] = value
        return None


def _step(state: dace.SDFGState, reader: Any, values: dict[Any, sympy.Expr]) -> tuple[ElementwiseMap, Any] | None:
    """A map that reads only constants and known arrays, element for element, and what it computes."""
    found = ElementwiseMap.at(state, reader)
    if found is None:
        return None
    dtype, known = found.output.operand.dtype, {}
    for term in found.inputs:
        source = term.outer.src
        if source in values and not (
            _is_whole(term) and (term.order, term.operand.dtype) == (found.output.order, dtype)
        ):
            return None
        known[term.operand.connector] = values[source] if source in values else _constant(state, source, dtype)
    value = _evaluate(found.nodes[1], known, dtype)
    return None if value is None else (found, value)


def _is_whole(term: Term) -> bool:
    return bool(term.memlet.subset == dace.subsets.Range.from_array(term.operand.descriptor))


def _constant(state: dace.SDFGState, node: Any, dtype: np.dtype) -> Any:
    """The value of a scalar that tasklets compute from numbers alone."""
    match state.in_edges(node):
        case [edge] if isinstance(edge.src, dace.nodes.Tasklet) and is_private(state, node):
            array, loads = node.desc(state.sdfg), state.in_edges(edge.src)
            if array.total_size == 1 and array.dtype.as_numpy_dtype() in (dtype, np.float64):
                return _evaluate(edge.src, {x.dst_conn: _constant(state, x.src, dtype) for x in loads}, dtype)
    return None


def _evaluate(tasklet: Any, known: dict[str, Any], dtype: np.dtype) -> Any:
    def value(tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(int(number) | float(number)) if np.isfinite(float(number)):
                return sympy.Rational(number)
            case ast.Name(name) if known.get(name) is not None:
                return known[name]
            case ast.Call(ast.Attribute(ast.Name("dace"), name), [argument]) if name in (dtype.name, "float64"):
                return value(argument)
            case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value, arguments))
            case ast.IfExp(ast.Compare(x, [ast.NotEq()], [y]), nan, other) if value(x) == value(y) == value(nan):
                return value(other)  # An epilogue passes NaN on too.
            case ast.BinOp(left, ast.Pow(), right) if value(right) in (2, 3, sympy.S.Half):
                return value(left) ** value(right)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
        raise TypeError

    try:
        (statement,) = tasklet.code.code
        return value(statement.value) if isinstance(statement, ast.Assign) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _name(value: sympy.Expr, dtype: np.dtype) -> str | None:
    if value in (_MAXIMUM(_X, 0), _MAXIMUM(0, _X)):
        return "relu"
    match list(value.atoms(_TANH)):
        case [tanh] if sympy.expand(value.xreplace({tanh: (t := sympy.Dummy())}) - _X * (1 + t) / 2) == 0:
            inner = sympy.expand(tanh.args[0])
            linear, cubic = inner.coeff(_X, 1), inner.coeff(_X, 3)
            if linear.is_number and cubic.is_number and sympy.expand(inner - linear * _X - cubic * _X**3) == 0:
                found, wanted = [complex(linear), complex(cubic)], [GELU_SCALE, GELU_SCALE * GELU_CUBIC]
                return "gelu" if np.allclose(found, wanted, 4 * np.finfo(accumulator(dtype)).eps, 0) else None
    return None
