"""Routes the reading of `x[index]` to slices.py or selections.py, where DaCe would depart from NumPy."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from .. import dace_hooks
from ..registry.library import is_active
from . import selections, slices
from .program import Program


@dace_hooks.hook("index", when=is_active)
def _remember_index(parse: Callable[..., Any], visitor: Any, index: Any, multidim: bool = False) -> Any:
    """By the time that DaCe makes a slice, it has lost the difference between `0` and `0:1`."""
    parsed = parse(visitor, index, multidim)
    if not multidim:
        visitor.libnodes_index = parsed
    return parsed


@dace_hooks.hook("memlet", when=is_active)
def _leave_masks(parse: Callable[..., Any], visitor: Any, defined: Any, node: Any, *rest: Any, **options: Any) -> Any:
    """DaCe takes a mask only in the target of an assignment."""
    is_read = isinstance(node, ast.Subscript) and not isinstance(getattr(node, "ctx", None), ast.Store)
    if is_read and rest and selections.mask_in(Program.of(visitor), rest[0]) is not None:
        return None
    return parse(visitor, defined, node, *rest, **options)


@dace_hooks.hook("slice", when=is_active)
def _slice(read: Callable[..., Any], visitor: Any, array: str, node: ast.Subscript, expression: Any) -> Any:
    program = Program.of(visitor)
    with program.located():
        if expression is None:
            return program.as_variable(selections.masked(program, array, visitor.libnodes_index))
        selection = program.is_array(array) and slices.select(
            program, program.stored(array).shape, visitor.libnodes_index
        )
        if selection and (
            array in program.aliases or not slices.is_read_alike(selection, expression.subset, program.sdfg)
        ):
            return program.as_variable(slices.apply(program, program.value(array), selection))
    return read(visitor, array, node, expression)
