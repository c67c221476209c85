"""Reads an elementwise map, and a linear one as a sum of its inputs, each times a coefficient."""

from __future__ import annotations

import ast
import numbers
from dataclasses import dataclass, replace
from typing import Any, Self

import dace
import numpy as np
import sympy

from ...sdfg.operand import Operand
from ...planning.contraction import Coefficient


@dataclass(frozen=True)
class Term:
    """An array as the map reads or writes it."""

    operand: Operand  # Of one element.
    outer: Any  # The edge outside the map.
    memlet: dace.Memlet  # All the elements.
    axes: tuple[str | None, ...]  # The map's parameter along each axis; None where the extent is 1.
    coefficient: Coefficient = 1

    @property
    def order(self) -> list[str]:
        return [axis for axis in self.axes if axis]


@dataclass(frozen=True)
class ElementwiseMap:
    """One tasklet, which writes each element of one array once."""

    nodes: tuple[dace.nodes.Node, ...]
    inputs: tuple[Term, ...]
    output: Term

    @classmethod
    def at(cls, state: dace.SDFGState, border: dace.nodes.Node) -> Self | None:
        """From its entry or its exit."""
        entry = state.entry_node(border) if isinstance(border, dace.nodes.MapExit) else border
        if not isinstance(entry, dace.nodes.MapEntry):
            return None
        exit_ = state.exit_node(entry)
        tasklet, *others = (node for node in state.scope_children()[entry] if node is not exit_)
        if others or not isinstance(tasklet, dace.nodes.Tasklet) or tasklet.language != dace.Language.Python:
            return None
        reads, writes = state.in_edges(tasklet), state.out_edges(tasklet)
        if (state.in_degree(entry), len(writes), state.out_degree(exit_)) != (len(reads), 1, 1):
            return None
        output, inputs = _term(state, entry, writes[0], True), [_term(state, entry, edge, False) for edge in reads]
        if not output or not all(inputs) or len(output.order) != sum(extent != 1 for extent in entry.map.range.size()):
            return None
        return cls((entry, tasklet, exit_), tuple(filter(None, inputs)), output)


class LinearMap(ElementwiseMap):
    """All its arrays have one type."""

    @classmethod
    def at(cls, state: dace.SDFGState, border: dace.nodes.Node) -> Self | None:
        found = super().at(state, border)
        if not found or any(term.operand.dtype != found.output.operand.dtype for term in found.inputs):
            return None
        factors = _coefficients(found.nodes[1], found.output.operand.dtype)
        if not factors or set(factors) != {term.operand.connector for term in found.inputs}:
            return None
        return replace(found, inputs=tuple(replace(x, coefficient=factors[x.operand.connector]) for x in found.inputs))


def _term(state: dace.SDFGState, entry: Any, edge: Any, is_output: bool) -> Term | None:
    if edge.data.is_empty() or edge.data.wcr or edge.data.dynamic or edge.data.subset.num_elements() != 1:
        return None
    spans, ranges, axes = dict(zip(entry.map.params, entry.map.range)), [], []
    for index in map(sympy.sympify, edge.data.subset.min_element()):
        used = [symbol for symbol in index.free_symbols if symbol.name in spans]
        if len(used) > 1 or (used and ((index - used[0]).has(used[0]) or spans[used[0].name][2] != 1)):
            return None
        first, last = (index.subs(used[0], end) for end in spans[used[0].name][:2]) if used else (index, index)
        ranges.append((first, last, 1))
        axes.append(used[0].name if first != last else None)
    memlet = dace.Memlet(data=edge.data.data, subset=dace.subsets.Range(ranges))
    outer = state.memlet_path(edge)[-1 if is_output else 0]
    term = Term(Operand(state, edge, is_output), outer, memlet, tuple(axes))
    return term if len(set(term.order)) == len(term.order) else None


def _coefficients(tasklet: dace.nodes.Tasklet, dtype: np.dtype) -> dict[str, Coefficient] | None:
    """By connector. None unless the tasklet is linear, with numbers as coefficients: a symbol may be zero."""

    def value(tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(number) if isinstance(number, numbers.Number) and not isinstance(number, bool):
                return number
            case ast.Name(name) if name in tasklet.in_connectors:
                return {name: 1}
            case ast.Call(ast.Attribute(ast.Name("dace"), name), [argument]) if name == dtype.name:
                return value(argument)
            case ast.UnaryOp(ast.USub(), operand):
                return scaled(value(operand), -1)
            case ast.BinOp(left, ast.Mult(), right):
                return scaled(*sorted((value(left), value(right)), key=lambda x: not isinstance(x, dict)))
            case ast.BinOp(left, ast.Div(), right) if dtype.kind in "fc":
                return scaled(value(left), 1 / value(right))
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                return dict(**value(left), **scaled(value(right), 1 if isinstance(sign, ast.Add) else -1))
        raise TypeError

    def scaled(x: Any, factor: Any) -> Any:
        return {name: coefficient * factor for name, coefficient in x.items()} if isinstance(x, dict) else x * factor

    try:
        (statement,) = tasklet.code.code
        return dict(**value(statement.value)) if isinstance(statement, ast.Assign) else None
    except (TypeError, ValueError, ZeroDivisionError):  # Also from a product of two inputs, or a sum with a number.
        return None
