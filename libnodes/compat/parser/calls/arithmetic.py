"""Short formulas of an element or a few: roundings, parts of complex numbers, differences and cross products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import dace
import ml_dtypes
import numpy as np
import sympy
from numpy.lib.array_utils import normalize_axis_index

from ....planning.dtypes import accumulator, promote
from ....planning.extents import Requirement, at_least, equal, is_fixed, plain
from ....sdfg.late_results import is_late
from ....sdfg.tasklets import convert, literal
from ..core import python_numbers
from ..core.formulas import Point, as_term, broadcast, common_shape, common_type, computed, shapes_of, write
from ..core.mirrors import complex_part
from ..core.program import Program, Value
from ..core.sequences import as_array, entries, spells_with_lists
from ..core.spellings import as_axes, as_flag, as_integer, refuse, spells
from .creation import filled
from .joins import concatenate
from .rearrangements import moveaxis

_FLOAT64 = np.dtype(np.float64)


def _by_parts(program: Program, name: str, value: Value, part: Callable[[Point, str, np.dtype], str]) -> Value:
    """Apply a real function, given its operand's code and type, to each element or to both of its parts."""

    def formula(point: Point) -> str:
        element, dtype = point.read(value), value.dtype
        if dtype.kind != "c":
            return part(point, element, dtype)
        real, imag = (part(point, f"{element}.{x}()", np.finfo(dtype).dtype) for x in ("real", "imag"))
        return f"dace.{dtype.name}({real}, {imag})"

    return computed(program, name, value.shape, value.dtype, formula)


@spells("round", "around", methods=["round"])
def round(program: Program, a: Any, decimals: Any = 0, out: Any = None) -> Value:
    refuse(out=out)
    value, places = program.unconjugated(a), as_integer(decimals, "`decimals`")
    if value.dtype.kind == "b":
        raise NotImplementedError("it cannot round bools")

    def part(point: Point, x: str, dtype: np.dtype) -> str:
        if dtype.kind in "iu" and places >= 0:
            return x
        kept = _FLOAT64 if dtype.kind in "iu" else dtype
        wide, (there, back) = accumulator(kept), "*/" if places > 0 else "/*"
        scale = convert(literal(10.0 ** abs(places), kept), kept, wide)
        scaled = convert(f"({convert(x, dtype, wide)} {there} {scale})", wide, kept)  # NumPy rounds each step.
        return convert(f"(dace.{wide.name}(rint({convert(scaled, kept, wide)})) {back} {scale})", wide, dtype)

    return _by_parts(program, "round", value, part)


@spells("nan_to_num")
def nan_to_num(
    program: Program, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    if not as_flag(copy, "copy"):
        raise NotImplementedError("`copy=False` is not supported")
    value, given = program.unconjugated(x), [n if n is None else as_term(program, n) for n in (nan, posinf, neginf)]
    common_shape(program, [value.shape, *(term.shape for term in given if isinstance(term, Value))])

    def part(point: Point, x: str, dtype: np.dtype) -> str:
        if dtype.kind in "biu":
            return x
        wide, most = accumulator(dtype), float(ml_dtypes.finfo(dtype).max)
        undefined, high, low = (point.read(b if a is None else a, dtype) for a, b in zip(given, (0, most, -most)))
        v, bound = convert(x, dtype, wide), literal(most, wide)
        return f"({undefined} if {v} != {v} else {high} if {v} > {bound} else {low} if {v} < -{bound} else {x})"

    return _by_parts(program, "nan_to_num", value, part)


@spells("real", attribute="real")
def real(program: Program, val: Any) -> Value:
    value = program.unconjugated(val)
    return complex_part(program, value, "real") if value.dtype.kind == "c" else value


@spells("imag", attribute="imag")
def imag(program: Program, val: Any) -> Value:
    value = program.unconjugated(val)
    if value.dtype.kind == "c":
        return complex_part(program, value, "imag")
    return filled(program, value.shape, 0, value.dtype, like=[value])


@spells(methods=["item"])
def item(program: Program, a: Any, *args: Any) -> Value:
    if args:
        raise NotImplementedError("it takes no index; write `a[i].item()`")
    value = program.unconjugated(a)
    size = math.prod(value.shape)
    program.require(Requirement(equal(size, 1), "an array of size {} is not one number", (size,)))
    dtype = np.asarray(np.zeros((), accumulator(value.dtype)).item()).dtype
    dtype = value.dtype if value.dtype == np.uint64 else dtype
    result = computed(program, "item", (), dtype, lambda point: point.read(value, dtype, [0] * value.ndim))
    if isinstance(scalar := program.sdfg.arrays[result.name], dace.data.Scalar):
        python_numbers.marked(scalar)
    return result


@spells_with_lists("select")
def select(program: Program, condlist: Any, choicelist: Any, default: Any = 0) -> Value:
    conditions, choices = entries(condlist), entries(choicelist)
    if conditions is None or choices is None:
        raise NotImplementedError("the conditions and the choices must be given as lists")
    if not conditions or len(conditions) != len(choices):
        raise ValueError("there must be as many choices as conditions, and one at least")
    tests = [as_array(program, condition) for condition in conditions]
    if any(test.dtype.kind != "b" for test in tests):
        raise TypeError("the conditions must be arrays of bools")
    *terms, otherwise = everything = [as_term(program, choice) for choice in (*choices, default)]
    dtype, shape = common_type(program, everything), common_shape(program, shapes_of([*tests, *everything]))

    def formula(point: Point) -> str:
        cases = (f"{point.read(term, dtype)} if {point.read(test)} else " for test, term in zip(tests, terms))
        return "".join(cases) + point.read(otherwise, dtype)

    return computed(program, "select", shape, dtype, formula)


def _difference(program: Program, value: Value, axis: int) -> Value:
    extent, wide = value.shape[axis], accumulator(value.dtype)
    length = extent - 1
    if is_fixed(extent) or is_late([extent]):
        length = plain(sympy.Max(length, 0))
    else:  # Left unclipped, as a slice is, so that the two can be combined.
        program.require(Requirement(at_least(extent, 1), "diff needs a symbolic axis not to be empty"))

    def formula(point: Point) -> str:
        later, earlier = (
            point.read(value, wide, [index + step * (i == axis) for i, index in enumerate(point.indices)])
            for step in (1, 0)
        )
        return convert(f"({later} {'!=' if wide.kind == 'b' else '-'} {earlier})", wide, value.dtype)

    return computed(program, "diff", (*value.shape[:axis], length, *value.shape[axis + 1 :]), value.dtype, formula)


@spells_with_lists("diff")
def diff(program: Program, a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Value:
    value, order = as_array(program, a), as_integer(n, "`n`")
    if order == 0:
        return value
    if order < 0 or value.ndim == 0:
        raise ValueError("diff needs an order that is not negative, and an array with an axis")
    (axis,) = as_axes(as_integer(axis, "the axis"), value)
    if prepend is not None or append is not None:
        edge = (*value.shape[:axis], 1, *value.shape[axis + 1 :])
        parts = [as_array(program, part) for part in (prepend, value, append) if part is not None]
        value = concatenate(program, [x if x.ndim else broadcast(program, x, edge) for x in parts], axis)
    for _ in range(order):
        value = _difference(program, value, axis)
    return value


@spells_with_lists("cross")
def cross(
    program: Program, a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (moveaxis(program, as_array(program, x), i, -1) for x, i in ((a, axisa), (b, axisb)))
    for length in (u.shape[-1], v.shape[-1]):
        if length == 2:
            raise NotImplementedError("vectors of length 2 are not supported")
        program.require(Requirement(equal(length, 3), "a cross product needs vectors of length 3, not {}", (length,)))
    batch, dtype = common_shape(program, [u.shape[:-1], v.shape[:-1]]), promote([u.dtype, v.dtype])
    if dtype.kind == "b":
        raise TypeError("bools have no cross product")
    place, wide = (
        normalize_axis_index(as_integer(axisc, "the axis"), len(batch) + 1) if batch else 0,
        accumulator(dtype),
    )
    result = program.temporary((*batch[:place], 3, *batch[place:]), dtype, [u, v])

    def component(k: int, point: Point) -> str:
        def of(x: Value, step: int) -> str:
            own = zip(point.indices[len(batch) + 1 - x.ndim :], x.shape)
            return point.read(x, wide, [*(0 if n == 1 else index for index, n in own), (k + step) % 3])

        return convert(f"({of(u, 1)} * {of(v, 2)} - {of(u, 2)} * {of(v, 1)})", wide, dtype)

    for k in range(3):
        write(
            program,
            "cross",
            batch,
            functools.partial(component, k),
            result,
            lambda *i, k=k: (*i[:place], k, *i[place:]),
        )
    return result
