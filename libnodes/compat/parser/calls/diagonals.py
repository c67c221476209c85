"""Triangles and diagonals."""

from __future__ import annotations

from typing import Any

import sympy

from ....planning.extents import Extent, Requirement, at_least, equal, plain
from ....sdfg.tasklets import literal
from ..core.formulas import Point, as_extent, as_term, code, common_shape, computed, write
from ..core.program import Program, Value
from ..core.spellings import as_axes, as_dtype, spells


def _pattern(program: Program, name: str, rows: Any, columns: Any, k: Any, dtype: Any, comparison: str) -> Value:
    """Ones where the column compares so with the row plus k, and zeros elsewhere."""
    shape = as_extent(program, rows, "N"), as_extent(program, rows if columns is None else columns, "M")
    if name == "tri":
        shape = plain(sympy.Max(shape[0], 0)), plain(sympy.Max(shape[1], 0))
    if any(at_least(extent, 0) is False for extent in shape):
        raise ValueError("negative dimensions are not allowed")
    offset, dtype = as_extent(program, k, "k"), as_dtype(float if dtype is None else dtype)

    def formula(point: Point) -> str:
        i, j = point.indices
        return f"{literal(1, dtype)} if {j} - {i} {comparison} {code(offset)} else {literal(0, dtype)}"

    return computed(program, name, shape, dtype, formula)


@spells("eye")
def eye(program: Program, N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = "C") -> Value:
    return _pattern(program, "eye", N, M, k, dtype, "==")


@spells("identity")
def identity(program: Program, n: Any, dtype: Any = None) -> Value:
    return eye(program, n, dtype=dtype)


@spells("tri")
def tri(program: Program, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Value:
    return _pattern(program, "tri", N, M, k, dtype, "<=")


def _triangle(program: Program, name: str, m: Any, k: Any, comparison: str) -> Value:
    value, offset = program.unconjugated(m), as_extent(program, k, "k")
    if value.ndim == 0:
        raise TypeError(f"{name} needs an array with at least one axis")

    def formula(point: Point) -> str:
        i, j = point.indices[-2:]
        return f"{point.read(value)} if {j} - {i} {comparison} {code(offset)} else {literal(0, value.dtype)}"

    return computed(program, name, value.shape * (2 if value.ndim == 1 else 1), value.dtype, formula)


@spells("tril")
def tril(program: Program, m: Any, k: Any = 0) -> Value:
    return _triangle(program, "tril", m, k, "<=")


@spells("triu")
def triu(program: Program, m: Any, k: Any = 0) -> Value:
    return _triangle(program, "triu", m, k, ">=")


def _corner(offset: Extent) -> tuple[Extent, Extent]:
    """The row and the column at which a diagonal starts."""
    return plain(sympy.Max(-offset, 0)), plain(sympy.Max(offset, 0))


@spells("diagonal", methods=["diagonal"])
def diagonal(program: Program, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Value:
    value, offset = program.unconjugated(a), as_extent(program, offset, "offset")
    if value.ndim < 2:
        raise ValueError("diagonal requires an array of at least two dimensions")
    axes = as_axes((axis1, axis2), value)
    value = value.transposed([*(axis for axis in range(value.ndim) if axis not in axes), *axes])
    (*batch, rows, columns), (row, column) = value.shape, _corner(offset)
    length = sympy.Min(rows - row, columns - column)

    def formula(point: Point) -> str:
        *others, i = point.indices
        return point.read(value, indices=[*others, i + row, i + column])

    shape = (*batch, plain(length if offset == 0 else sympy.Max(length, 0)))
    return computed(program, "diagonal", shape, value.dtype, formula)


@spells("linalg.diagonal")
def diagonal_of_last_axes(program: Program, x: Any, /, *, offset: Any = 0) -> Value:
    return diagonal(program, x, offset, -2, -1)


@spells("diag")
def diag(program: Program, v: Any, k: Any = 0) -> Value:
    value = program.unconjugated(v)
    if value.ndim == 2:
        return diagonal(program, value, k)
    if value.ndim != 1:
        raise ValueError("the input of diag must have one or two axes")
    row, column = _corner(as_extent(program, k, "k"))
    result = program.temporary((value.shape[0] + row + column,) * 2, value.dtype, [value])
    write(program, "zeros", result.shape, lambda point: literal(0, value.dtype), result, lambda i, j: (i, j))
    write(program, "diag", value.shape, lambda point: point.read(value), result, lambda i: (i + row, i + column))
    return result


@spells("fill_diagonal")
def fill_diagonal(program: Program, a: Any, val: Any) -> None:
    target, term = program.value(a), as_term(program, val)
    if target.ndim < 2:
        raise ValueError("the array must be at least 2-d")
    for extent in target.shape[1:] if target.ndim > 2 else ():
        message = "all dimensions of the input must be of equal length, but two are {} and {}"
        program.require(Requirement(equal(extent, target.shape[0]), message, (extent, target.shape[0])))
    shape = (plain(sympy.Min(*target.shape)),)
    if isinstance(term, Value) and term.ndim:  # It may be a part of the target.
        term = program.flattened(program.converted(term, term.dtype))
        common_shape(program, [shape, term.shape])
    write(program, "diagonal", shape, lambda point: point.read(term, target.dtype), target, lambda i: [i] * target.ndim)
