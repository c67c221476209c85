"""`z.real` and `z.imag`. DaCe cannot view them, so each is a copy that is kept equal to its part of `z`."""

from __future__ import annotations

import numpy as np

from .formulas import Point, computed, write
from .program import Part, Program, Value


def part_of(program: Program, whole: Value, which: str) -> Value:
    region, dtype = program.visitor.cfg_target, np.finfo(whole.dtype).dtype
    before = region.number_of_nodes()
    copy = computed(program, which, whole.shape, dtype, lambda point: f"{point.read(whole)}.{which}()")
    if whole.ndim:
        program.parts[copy.name] = Part(whole, which, frozenset(region.nodes()[before : before + 1]))
    return copy


def settle(program: Program, written: set[str]) -> set[str]:
    """After a statement, copy what it wrote to the other side. Returns the arrays that this changes."""
    changed = set()
    for name, part in program.parts.items():
        if name in written:
            _write_back(program, program.stored(name), part)
            changed.add(program.root(part.whole.name))
    named = (name for variable, name in program.visitor.variables.items() if variable != name)
    in_use = {program.root(program.aliases[x].name if x in program.aliases else x) for x in named}
    program.parts = {name: part for name, part in program.parts.items() if name in in_use}
    for name, part in program.parts.items():
        if program.root(part.whole.name) in written | changed and name not in written:
            _refresh(program, program.stored(name), part)
            changed.add(name)
    return changed


def _refresh(program: Program, copy: Value, part: Part) -> None:
    write(program, part.which, copy.shape, lambda point: f"{point.read(part.whole)}.{part.which}()", copy, lambda *i: i)


def _write_back(program: Program, copy: Value, part: Part) -> None:
    def formula(point: Point) -> str:
        halves = (point.read(copy) if x == part.which else f"{point.read(part.whole)}.{x}()" for x in ("real", "imag"))
        return f"dace.{part.whole.dtype.name}({', '.join(halves)})"

    write(program, part.which, copy.shape, formula, part.whole, lambda *i: i)
