"""Lengths that only a run can tell, such as that of `x[mask]`. Each is a symbol, assigned on an edge between states."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import dace
import numpy as np

from ....nodes.reduce import Reduce
from ....planning.extents import Extent, Requirement, equal, same
from ....sdfg import cpp
from ....sdfg.late_results import LENGTH_PREFIX, is_late
from ... import hooks
from ..core.program import Program, Value, unwrap
from . import slices

_outermost: ContextVar[list[Any] | None] = ContextVar("the program that may return them", default=None)


@contextlib.contextmanager
def returnable() -> Iterator[None]:
    """Within, the outermost program may return an array of such a length."""
    token = _outermost.set([])
    try:
        yield
    finally:
        _outermost.reset(token)


def note_statement(program: Program) -> None:
    if (found := _outermost.get()) == []:
        found.append(program)
        program.is_outermost = True


def check_results(program: Program) -> None:
    """A caller allocates the results of a program before it runs."""
    results = (array for variable, array in program.visitor.variables.items() if variable.startswith("__return"))
    own = [name for name in results if is_late(program.sdfg.arrays[name].shape, program.lengths)]
    if own and not program.is_outermost:
        advice = (
            "only libnodes.jit can return it"
            if _outermost.get() is None
            else "jit can return it only from the outermost function"
        )
        raise TypeError(f"{program.where}the length of this result depends on the data; {advice}")


def count_nonzero(program: Program, mask: Value, *, is_check: bool = False) -> Extent:
    sdfg, line = program.sdfg, program.line.start_line
    scalar, _ = sdfg.add_scalar("__ln_selected", cpp.typeclass(np.dtype(np.int64)), transient=True, find_new_name=True)
    node = Reduce("count", "count_nonzero")
    node.is_check = is_check
    program.place(node, [mask], program.stored(scalar))
    taken = {*sdfg.symbols, *(str(symbol) for array in sdfg.arrays.values() for symbol in array.free_symbols)}
    name = next(name for number in itertools.count() if (name := f"{LENGTH_PREFIX}{line}_{number}") not in taken)
    sdfg.add_symbol(name, dace.int64)
    state = hooks.add_state(program.visitor, "counted")
    state.parent_graph.in_edges(state)[0].data.assignments = {name: scalar}
    program.lengths.add(name)
    program.visitor.globals[name] = symbol = dace.symbol(name, dace.int64)  # Where a condition looks for it.
    return symbol


def matched(program: Program, operands: Sequence[Any]) -> list[Any]:
    """The operands of elementwise work, with lengths that must turn out equal spelt alike, as DaCe needs them."""
    arrays = program.sdfg.arrays
    names = {
        i: name
        for i, x in enumerate(operands)
        if isinstance(name := unwrap(x), str) and isinstance(arrays.get(name), dace.data.Array)
    }
    if not any(is_late(arrays[name].shape) for name in names.values()):
        return list(operands)
    values, result = {i: program.stored(name) for i, name in names.items()}, list(operands)
    axes = itertools.zip_longest(*(value.shape[::-1] for value in values.values()), fillvalue=1)
    wanted = [min((n for n in extents if n != 1), key=lambda n: is_late([n]), default=1) for extents in axes][::-1]
    for position, value in values.items():
        pairs = zip(value.shape, wanted[len(wanted) - value.ndim :])
        shape = [common if own != 1 and is_late([own]) else own for own, common in pairs]
        if not all(map(same, shape, value.shape)):
            for sizes in zip(value.shape, shape):
                program.require(Requirement(equal(*sizes), "operands of lengths {} and {} cannot be combined", sizes))
            view = slices.apply(program, value, [slices.Run(0, extent) for extent in shape])
            result[position] = view.name
    return result
