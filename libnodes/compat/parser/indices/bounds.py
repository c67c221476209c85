"""Indices and bounds of slices that only a run can tell. DaCe uses them as they are; NumPy wraps, checks and clips."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dace
import sympy
from dace.sdfg.state import LoopRegion

from ....planning.contraction import Shape
from ....planning.extents import (
    Condition,
    Extent,
    Requirement,
    all_of,
    at_least,
    is_fixed,
    plain,
    substitute,
    symbols_in,
)
from ....registry.library import is_active
from ....sdfg.late_results import is_late
from ....sdfg.operand import canonical
from ... import hooks
from ..core import python_numbers
from ..core.formulas import code
from ..core.program import Program
from . import slices

_PREFIX = "__ln_index"
_called_in_map = hooks.Switch()


class _Loop(NamedTuple):
    variable: str
    low: Extent
    high: Extent
    is_exact: bool  # Whether the variable is sure to take both values.


@hooks.hook("parsed call", when=is_active)
def _note_maps(visit: Callable[..., Any], visitor: Any, *args: Any, **kwargs: Any) -> Any:
    with _called_in_map(is_in_map(Program.of(visitor))):
        return visit(visitor, *args, **kwargs)


def is_in_map(program: Program) -> bool:
    """Be it one of a function that calls this one."""
    return bool(program.visitor.map_symbols) or _called_in_map.is_on()


def may_raise(program: Program) -> bool:
    """DaCe evaluates both sides of `i < n and x[i] > 0`, so there an index may be one that Python never uses."""
    is_optional = any(isinstance(node, ast.BoolOp | ast.IfExp) for node in program.visitor.current_ast_stack)
    return not is_optional and not is_in_map(program)


def resolved(program: Program, shape: Shape, index: Any) -> Any:
    """An index, as DaCe parsed it, in which what varies at run time counts from the start of its axis."""
    entries = slices.entries_of(program, shape, index) if python_numbers.is_on() and not is_in_map(program) else None
    found = [resolved_entry(program, entry, extent) for entry, extent in entries or ()]
    if all(new == old for new, (old, _) in zip(found, entries or ())):
        return index
    return tuple((x.start, x.stop, x.step) if isinstance(x, slice) else x for x in found)


def resolved_entry(program: Program, entry: Any, extent: Extent) -> Any:
    if not isinstance(entry, slice):
        return entry if is_fixed(entry) else _wrapped(program, entry, extent)
    if is_late([extent]):  # slices.py clips these.
        return entry
    falls = bool(sympy.sympify(entry.step or 1).is_negative)
    start = _bound(program, entry.start, extent, extent - 1 if falls else None)
    stop = _bound(program, entry.stop, extent, None if falls else extent)
    if not falls and stop == sympy.Min(entry.stop or 0, extent) != entry.stop and _passes(program, start or 0, extent):
        start = sympy.Min(start, extent)
    return slice(start, stop, entry.step)


def _wrapped(program: Program, index: sympy.Expr, extent: Extent) -> Extent:
    given = canonical(index, program.sdfg)  # Without the signs that DaCe assumes, which are wrong in falling loops.
    if _is_never_negative(program, given):
        return given if index.is_negative else index
    if _is_never_negative(program, -1 - given) and _is_never_negative(program, given + extent):
        return index + extent
    at, size = code(given), code(extent)
    value = f"{at} + {size} if {at} < 0 else {at}"
    if may_raise(program):
        is_inside = _never_negative_if(program, [given + extent, extent - 1 - given])
        message = "index {} is out of bounds for an axis with size {}"
        program.require(Requirement(is_inside, message, (given, extent), IndexError))
    else:
        value = f"0 if {at} >= {size} or {at} + {size} < 0 else ({value})"
    name = program.sdfg.add_symbol(_PREFIX, dace.int64, find_new_name=True)
    state = hooks.add_state(program.visitor, "wrapped")
    state.parent_graph.in_edges(state)[0].data.assignments = {name: value}
    program.visitor.globals[name] = symbol = dace.symbol(name, dace.int64)
    return symbol


def _bound(program: Program, bound: Extent | None, extent: Extent, most: Extent | None) -> Extent | None:
    """It is clipped only where a loop is sure to need that: DaCe could no longer tell that two slices match."""
    if bound is None or is_fixed(bound) or is_late([bound]) or {x.name for x in symbols_in(bound)} <= _sizes(program):
        return bound
    given = canonical(bound, program.sdfg)
    if _is_never_negative(program, -1 - given):
        bound, given = bound + extent, given + extent
    if most == extent and _is_never_negative(program, given) and _passes(program, given, extent):
        return sympy.Min(bound, extent)
    gaps = [given] if most is None else [given, most - given]
    is_inside = _never_negative_if(program, gaps)
    if may_raise(program):
        message = "cannot wrap or clip the bound {} of a slice, on an axis with size {}; use min and max"
        program.require(Requirement(is_inside, message, (given, extent), NotImplementedError))
    return bound


def _passes(program: Program, bound: Extent, extent: Extent) -> bool:
    """Whether the loops that a bound depends on are sure to take it beyond an extent."""
    least = _least(program, extent - canonical(bound, program.sdfg))
    has_jump = any(isinstance(node, ast.Break | ast.Continue) for node in ast.walk(program.visitor.program_ast))
    if not is_fixed(least) or least >= 0 or has_jump:
        return False
    variables = {x.name for x in symbols_in(bound)} - _sizes(program)
    for region in _regions(program):
        if variables and not ((loop := _loop(program, region)) and loop.is_exact):
            return False
        variables.discard(getattr(region, "loop_variable", None))
    return True


def _never_negative_if(program: Program, values: list[Extent]) -> Condition:
    return all_of(at_least(value, 0) for value in values if not _is_never_negative(program, value))


def _is_never_negative(program: Program, value: Extent) -> bool:
    """Sizes are taken to be 1 or more: an empty array has no index that is right."""
    least, sizes = sympy.sympify(_least(program, value)), _sizes(program)
    known = {x: sympy.Dummy(integer=True, nonnegative=True) for x in least.free_symbols if x.name.startswith(_PREFIX)}
    known |= {x: 1 + sympy.Dummy(integer=True, nonnegative=True) for x in least.free_symbols if x.name in sizes}
    return bool(sympy.expand(least.xreplace(known)).is_nonnegative)


def _least(program: Program, value: Extent) -> Extent:
    """A lower bound over the loops around. The variable of one stays in it where that cannot be told."""
    value = sympy.sympify(value)
    for term in sympy.Add.make_args(value):
        factor, part = term.as_coeff_Mul()
        if isinstance(part, sympy.Max if factor > 0 else sympy.Min):  # Any of its arguments gives a bound.
            options = [value - term + factor * x for x in part.args]
            return next((_least(program, x) for x in options if _is_never_negative(program, x)), value)
        is_rounding = type(part).__name__ in ("int_floor", "__int_floor", "int_ceil", "Mod", "py_mod", "Min")
        if is_rounding and factor > 0 and all(_is_never_negative(program, x) for x in part.args):
            return _least(program, value - term)
    for name, low, high, _ in filter(None, (_loop(program, region) for region in _regions(program))):
        variable = next((x for x in symbols_in(value) if x.name == name), None)
        if variable is not None and value.is_polynomial(variable):
            slope = value.diff(variable)
            if _is_never_negative(program, slope):
                return _least(program, substitute(value, {name: low}))
            if _is_never_negative(program, -slope):
                return _least(program, substitute(value, {name: high}))
    return plain(value)


def _loop(program: Program, region: Any) -> _Loop | None:
    name = region.loop_variable if isinstance(region, LoopRegion) else None
    span = program.visitor.symbols.get(program.visitor.globals.get(name))
    if not name or span is None:
        return None
    first, last, step = parts = [canonical(part, program.sdfg) for part in span.ranges[0]]
    used = {x.name for part in parts for x in symbols_in(part)}
    if not used:
        last -= (last - first) % step
    low, high = (last, first) if is_fixed(step) and step < 0 else (first, last)
    is_exact = not used or (step in (1, -1) and used <= _sizes(program))
    return None if name in used else _Loop(name, low, high, is_exact)


def _regions(program: Program) -> Iterator[Any]:
    region = program.visitor.cfg_target
    while region is not program.sdfg and region is not None:
        yield region
        region = region.parent_graph


def _sizes(program: Program) -> set[str]:
    arguments = (array for array in program.sdfg.arrays.values() if not array.transient)
    return {x.name for array in arguments for extent in array.shape for x in symbols_in(extent)}
