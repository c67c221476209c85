"""Routes the reading of `x[index]` to slices.py, selections.py or index_arrays.py, where DaCe departs from NumPy."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import dace

from ....registry.library import is_active
from ... import hooks
from ..calls import takes
from ..core import formulas
from ..core.program import Program, unwrap
from ..indices import bounds, index_arrays, selections, slices


@contextlib.contextmanager
def located(program: Program) -> Iterator[None]:
    """Put the source line in front of refusals too."""
    where = program.where
    try:
        with program.located():
            yield
    except NotImplementedError as error:
        if str(error).startswith(program.visitor.filename):
            raise
        raise NotImplementedError(f"{where}{error}") from None


@hooks.hook("index", when=is_active)
def _remember_index(parse: Callable[..., Any], visitor: Any, index: Any, multidim: bool = False) -> Any:
    """By the time that DaCe makes a slice, it has lost the difference between `0`, `[0]` and `0:1`."""
    program = Program.of(visitor)
    if hasattr(index, "libnodes_parsed"):
        parsed = index.libnodes_parsed
    elif visitor.map_symbols:
        parsed = parse(visitor, index, multidim)
    elif isinstance(index, ast.List):
        parsed = [hooks.parse_entry(visitor, item) for item in index.elts]
    elif isinstance(index, ast.Call) and getattr(index.func, "attr", None) == "ix_" and not multidim:
        with located(program):
            parsed = takes.crossed(program, [hooks.parse_entry(visitor, item) for item in index.args])
    else:
        parsed = parse(visitor, index, multidim)
        if _may_be_returned_number(program, parsed):
            value = program.stored(parsed)
            number = formulas.computed(program, "number", (), value.dtype, lambda at: at.read(value, indices=[0]))
            parsed = parse(visitor, ast.Name(program.as_variable(number), ast.Load()), multidim)
    if not multidim:
        visitor.libnodes_index = parsed
    return parsed


def _may_be_returned_number(program: Program, entry: Any) -> bool:
    """A called function returns a number as an array of one element, and so is all that is computed from it."""
    if not program.is_array(entry) or program.stored(entry).shape != (1,) or selections.is_mask(program, entry):
        return False
    nodes = (node for state in program.sdfg.states() for node in state.nodes())
    return program.sdfg.arrays[program.root(entry)].transient and any(
        name.startswith("__return") and node.sdfg.arrays[name].shape == (1,)
        for node in nodes
        if isinstance(node, dace.nodes.NestedSDFG)
        for name in node.out_connectors
    )


@hooks.hook("memlet", when=is_active)
def _leave_arrays(parse: Callable[..., Any], visitor: Any, defined: Any, node: Any, *rest: Any, **options: Any) -> Any:
    """Gives None for a read that is not DaCe's to make."""
    program = Program.of(visitor)
    if not rest or not isinstance(node, ast.Subscript) or isinstance(getattr(node, "ctx", None), ast.Store):
        return parse(visitor, defined, node, *rest, **options)
    index, array = rest[0], unwrap(getattr(node.value, "id", None))
    if selections.mask_in(program, index) is not None:
        return None
    if program.is_array(array) and not visitor.map_symbols:
        if _count_arrays(program, index):
            return None
        with located(program):
            visitor.libnodes_index = index = bounds.resolved(program, program.stored(array).shape, index)
    return parse(visitor, defined, node, index, *rest[1:], **options)


@hooks.hook("slice", when=is_active)
def _slice(read: Callable[..., Any], visitor: Any, array: str, node: ast.Subscript, expression: Any) -> Any:
    program, index = Program.of(visitor), visitor.libnodes_index
    with located(program):
        if expression is None:
            if selections.mask_in(program, index) is not None and _count_arrays(program, index) == 1:
                return program.as_variable(selections.masked(program, array, index))
            found = index_arrays.places(program, program.unconjugated(array), index)
            return program.as_variable(index_arrays.gather(program, found))
        selection = program.is_array(array) and slices.select(program, program.stored(array).shape, index)
        if selection and (
            array in program.aliases or not slices.is_read_alike(selection, expression.subset, program.sdfg)
        ):
            return program.as_variable(slices.apply(program, program.value(array), selection))
    return read(visitor, array, node, expression)


def _count_arrays(program: Program, index: Any) -> int:
    return sum(index_arrays.is_advanced(program, entry) for entry in selections.entries_in(index))
