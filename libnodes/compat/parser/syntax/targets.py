"""The left side of an assignment to a subscript: its index is parsed once, and arrays in it are not left to DaCe."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from typing import Any

from dace.frontend.python import astutils

from ....planning.dtypes import can_cast
from ....planning.extents import same
from ... import hooks
from ..core import python_numbers, quotients
from ..core.program import Program, Value, unwrap
from ..indices import bounds, index_arrays, selections
from . import indexing


def assigned(program: Program, statement: Any, target: ast.Subscript, visit: Callable[..., Any]) -> bool:
    """Do an assignment, plain or augmented, if its index holds arrays; for any other, only resolve the index."""
    with indexing.located(program):
        if program.visitor.map_symbols:
            _refuse_pairs(program, target)
            return False
        array = _array(program, target)
        if array is None:
            return False
        index = hooks.parse_index(program.visitor, astutils.copy_tree(target.slice))
        if not any(index_arrays.is_advanced(program, entry) for entry in selections.entries_in(index)):
            _keep(target, bounds.resolved(program, array.shape, index))
            return False
        statement.value = _value(program, statement)
        if _is_plain_mask(program, array, index, statement.value) and isinstance(target.value, ast.Name):
            _keep(target, index)
            visit(program.visitor, statement)
        else:
            _scatter(program, statement, array, index)
    return True


def loaded(target: ast.expr) -> ast.expr:
    """The same expression, to be read."""
    copy: ast.expr = astutils.copy_tree(target)
    for node in ast.walk(copy):
        if hasattr(node, "ctx"):
            node.ctx = ast.Load()
    return copy


def _array(program: Program, target: ast.Subscript) -> Value | None:
    """What the last index applies to. DaCe merges the indices of `a[i][j]` by rules of its own, so it gets a view."""
    if isinstance(target.value, ast.Name):
        name = program.bound_to(target.value.id)
        return program.stored(name) if program.is_array(name) else None
    name = unwrap(program.visitor.visit(loaded(target.value)))
    if not program.is_array(name):
        return None
    array = program.value(name)
    if array.arrangement.is_plain and isinstance(target.value, ast.Subscript):
        target.value = ast.copy_location(ast.Name(program.as_variable(array), ast.Load()), target.value)
    return array


def _keep(target: ast.Subscript, index: Any) -> None:
    """For indexing.py to find. A second parse would repeat the work and the checks in it."""
    target.slice.libnodes_parsed = index  # type: ignore[attr-defined]


def _value(program: Program, statement: Any) -> Any:
    is_list = isinstance(statement.value, ast.List | ast.Tuple)
    value = program.visitor.visit(statement.value) if is_list else program.right_side(statement)
    return quotients.without_fractions(program, value)


def _is_plain_mask(program: Program, array: Value, index: Any, value: Any) -> bool:
    """Whether it is `x[mask] = number` with a mask of x's shape, which DaCe does in one pass."""
    if not isinstance(index, str) or not selections.is_mask(program, index) or math.prod(array.shape) == 1:
        return False
    shapes = [program.stored(name).shape for name in (index, value) if program.is_array(name)]
    is_number = len(shapes) == 1 and not isinstance(value, list | tuple)
    is_whole = all(len(shape) == array.ndim and all(map(same, shape, array.shape)) for shape in shapes)
    return is_whole and (is_number or not python_numbers.is_on())  # DaCe also takes a value for each element.


def _scatter(program: Program, statement: Any, array: Value, index: Any) -> None:
    """`x[i] += v` reads all of `x[i]` before it writes any, so that a repeated index counts once."""
    found, value = index_arrays.places(program, array, index, is_written=True), statement.value
    is_uniform = not program.is_array(value) and not isinstance(value, list | tuple)
    if isinstance(statement, ast.AugAssign):
        if isinstance(value, list | tuple):
            raise NotImplementedError("an augmented assignment through an index cannot take a list; pass an array")
        old = ast.Name(program.as_variable(index_arrays.gather(program, found)), ast.Load())
        update = ast.copy_location(ast.BinOp(ast.copy_location(old, statement), statement.op, value), statement)
        value = unwrap(program.visitor.visit(update))
        if not can_cast(dtype := program.stored(value).dtype, array.dtype, "same_kind"):
            raise TypeError(f"cannot cast from {dtype} to {array.dtype} according to the rule 'same_kind'")
    index_arrays.scatter(program, found, value, is_uniform=is_uniform)


def _refuse_pairs(program: Program, target: ast.Subscript) -> None:
    """In a map DaCe resolves the conflicts between iterations, but would write every pair of two arrays' entries."""

    def is_array(entry: ast.expr) -> bool:
        name = program.bound_to(entry.id) if isinstance(entry, ast.Name) else None
        array = program.sdfg.arrays.get(name, program.visitor.scope_arrays.get(name))
        is_range = isinstance(entry, ast.Call) and getattr(entry.func, "attr", None) == "arange"
        is_slice = isinstance(entry, ast.Subscript) and any(isinstance(x, ast.Slice) for x in ast.walk(entry.slice))
        return isinstance(entry, ast.List) or is_range or is_slice or (array is not None and array.total_size != 1)

    if isinstance(target.slice, ast.Tuple) and sum(map(is_array, target.slice.elts)) > 1:
        raise NotImplementedError("in a map, an assignment can have only one array in its index")
