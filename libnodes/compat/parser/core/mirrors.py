"""Views that DaCe cannot make, such as `z.real` or a diagonal. Each is a copy that is kept equal to its original."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .formulas import Point, computed, write
from .program import Mirror, Program, Value


def complex_part(program: Program, whole: Value, which: str) -> Value:
    """The "real" or the "imag" one."""

    def part(point: Point, name: str = which) -> str:
        return f"{point.read(whole)}.{name}()"

    def joined(point: Point) -> str:
        halves = (point.read(copy) if name == which else part(point, name) for name in ("real", "imag"))
        return f"dace.{whole.dtype.name}({', '.join(halves)})"

    region = program.visitor.cfg_target
    before = region.number_of_nodes()
    copy = computed(program, which, whole.shape, np.finfo(whole.dtype).dtype, part)
    if whole.ndim:
        program.mirrors[copy.name] = Mirror(
            whole,
            made_in=region.nodes()[before : before + 1],
            refresh=lambda: write(program, which, copy.shape, part, copy, lambda *indices: indices),
            write_back=lambda: write(program, which, copy.shape, joined, whole, lambda *indices: indices),
        )
    return copy


def keep_equal(program: Program, copy: Value, whole: Value, axes: Sequence[int]) -> None:
    """For a node's result. `axes` holds, for each axis of the original, that of the copy which runs along it."""

    def at(*indices: Any) -> list[Any]:
        return [indices[axis] for axis in axes]

    def element(point: Point) -> str:
        return point.read(whole, indices=at(*point.indices))

    program.mirrors[copy.name] = Mirror(
        whole,
        made_in=[program.placed[copy.name].state],
        refresh=lambda: write(program, "refresh", copy.shape, element, copy, lambda *indices: indices),
        write_back=lambda: write(program, "write_back", copy.shape, lambda point: point.read(copy), whole, at),
    )


def settle(program: Program, written: set[str]) -> set[str]:
    """After a statement, copy what it wrote to the other side. Returns the arrays that this changes."""
    changed: set[str] = set()
    for name, mirror in reversed(program.mirrors.items()):  # One may mirror an earlier one.
        if name in written | changed:
            mirror.write_back()
            changed.add(program.root(mirror.whole.name))
    named = (name for variable, name in program.visitor.variables.items() if variable != name)
    in_use = {program.root(program.aliases[x].name if x in program.aliases else x) for x in named}
    for name, mirror in reversed(list(program.mirrors.items())):
        if name in in_use:
            in_use.add(program.root(mirror.whole.name))
        else:
            del program.mirrors[name]
    for name, mirror in program.mirrors.items():
        if program.root(mirror.whole.name) in written | changed and name not in written | changed:
            mirror.refresh()
            changed.add(name)
    return changed
