"""Takes over the assignments in which DaCe would differ from NumPy, or would copy the result of a node."""

from __future__ import annotations

import ast
import copy
import operator
from collections.abc import Callable
from typing import Any

import dace
from dace.frontend.python import astutils

from ...ir.operations import Routine
from ...planning.extents import is_fixed
from ...registry.library import is_active
from ...spellings.broadcasting import copied, copy_into, stored
from ...spellings.table import call
from ...spellings.values import Array
from .. import hooks
from .adapter import Adapter, NameTuple, unwrapped
from .containers import is_data_dependent
from .subscripts import Index

_UPDATES = {
    ast.Add: operator.iadd,
    ast.Sub: operator.isub,
    ast.Mult: operator.imul,
    ast.Div: operator.itruediv,
    ast.FloorDiv: operator.ifloordiv,
    ast.Mod: operator.imod,
    ast.Pow: operator.ipow,
    ast.LShift: operator.ilshift,
    ast.RShift: operator.irshift,
    ast.BitAnd: operator.iand,
    ast.BitOr: operator.ior,
    ast.BitXor: operator.ixor,
    ast.MatMult: operator.imatmul,
}


@hooks.hook("assignment", when=is_active)
def _assignment(visit: Callable[..., Any], visitor: Any, node: Any) -> Any:
    adapter, node, (target, *others) = Adapter.of(visitor), copy.copy(node), node.targets
    if isinstance(target, ast.Name) and not others:
        if isinstance(node.value, ast.Call):
            node.value = unwrapped(visitor.visit(node.value))
        adapter.tuples.pop(target.id, None)
        if isinstance(node.value, NameTuple):
            adapter.tuples[target.id] = node.value
            return None
    elif isinstance(target, ast.Subscript) and not others:
        node.targets = [target := copy.copy(target)]
        if _is_written(adapter, node, target, None):
            return None
    return visit(visitor, node)


@hooks.hook("augmented assignment", when=is_active)
def _augmented_assignment(visit: Callable[..., Any], visitor: Any, node: Any) -> Any:
    node = copy.copy(node)
    node.target = copy.copy(node.target)
    # In a map, several iterations may add to the same element, which DaCe handles by conflict resolution.
    may_be_ours = isinstance(node.op, ast.MatMult) or not visitor.map_symbols
    if may_be_ours and _is_written(Adapter.of(visitor), node, node.target, _UPDATES[type(node.op)]):
        return None
    return visit(visitor, node)


def _is_written(adapter: Adapter, statement: Any, target: ast.expr, update: Any) -> bool:
    """Try to do an assignment, and return whether it is done.

    If not, the parts that have been parsed are left in the statement and the target, so that DaCe does not repeat them.
    """
    visitor, is_list = adapter.visitor, isinstance(statement.value, ast.List | ast.Tuple)
    whole = target.value if isinstance(target, ast.Subscript) else target
    if isinstance(whole, ast.Name) and whole.id not in visitor.variables and whole.id not in visitor.scope_vars:
        return False
    statement.value = value = unwrapped(visitor.visit(statement.value))
    name = unwrapped(visitor.visit(_loaded(whole)))
    if not adapter.is_array(name) or "." in name:  # Members of structures are left to DaCe.
        return False
    index = Index(adapter, target.slice if isinstance(target, ast.Subscript) else ast.Constant(...))
    if isinstance(target, ast.Subscript):
        target.slice = index.node
        if not isinstance(whole, ast.Name):  # DaCe merges the indices of `a[i][j]` by rules of its own.
            visitor.variables.setdefault(name, name)
            target.value = ast.copy_location(ast.Name(name, ast.Load()), whole)

    def write() -> None:
        array, new = adapter.value(name), adapter.value(value)
        entries = index.value(array)
        if update:
            array[entries] = call(adapter.builder, update, array[entries], new)
        elif adapter.builder.in_map and isinstance(new, Array) and not index.arrays:
            _copy_in_a_map(array[entries if index.has_ellipsis else (*entries, ...)], new)
        else:
            array[entries] = new

    if index.arrays:
        is_ours = not _is_left_with_arrays(adapter, name, index, value)
    else:
        is_ours = (
            update is operator.imatmul
            or is_list
            or _differs_from_numpy(adapter, name, index)
            or _is_ours(adapter, value, update)
            or (update and _is_symbolic_update(adapter, name, value))
        )
    if is_ours and all(is_fixed(entry.step or 1) for entry in index.slices):
        adapter.run(write)
        return True
    dtype = adapter.containers.buffer(name).dtype
    if not update and adapter.is_array(value) and adapter.containers.buffer(value).dtype != dtype:
        statement.value = adapter.run(lambda: copied(adapter.value(value), dtype, "C"))  # DaCe's copy cannot convert.
    return False


def _copy_in_a_map(target: Array, source: Array) -> None:
    """Copy inside a map. If the shapes may differ, use a Copy node, whose check of them moves out of the map."""
    if target.shape == source.shape or target.ndim != source.ndim or target.part is not None:
        copy_into(target, source)
    else:
        target.builder.routine("Copy", "copy", {"_a": stored(source)}, target.view)


def _loaded(target: ast.expr) -> ast.expr:
    """A copy of an assignment's target as an expression that is read."""
    result: ast.expr = astutils.copy_tree(target)
    for node in ast.walk(result):
        if hasattr(node, "ctx"):
            node.ctx = ast.Load()
    return result


def _is_left_with_arrays(adapter: Adapter, name: str, index: Index, value: Any) -> bool:
    """Whether an index with arrays is left to DaCe: in a map, or a mask of the target's shape with a matching value."""
    if adapter.visitor.map_symbols:
        if len(index.arrays) > 1:  # DaCe would write every combination of the arrays' entries.
            raise NotImplementedError(f"{adapter.line}: in a map, an assignment can have only one array in its index")
        return True
    if len(index.entries) > 1 or not index.has_mask or name in adapter.mirrors or isinstance(value, list | tuple):
        return False
    shapes = {adapter.containers.buffer(x).shape for x in (name, *index.arrays, value) if adapter.is_array(x)}
    return len(shapes) == 1 and any(extent != 1 for extent in shapes.pop())


def _differs_from_numpy(adapter: Adapter, name: str, index: Index) -> bool:
    """Whether DaCe may write other elements than NumPy does, since it neither reverses nor clips a slice."""
    shape = adapter.sdfg.arrays[name].shape
    if name in adapter.mirrors or is_data_dependent(*shape) or any(entry is None for entry in index.entries):
        return True
    at = next((position for position, entry in enumerate(index.entries) if entry is ...), len(shape))
    pairs = *zip(index.entries[:at], shape), *zip(index.entries[at + 1 :][::-1], shape[::-1])
    for entry, extent in pairs:
        parts = (entry.start, entry.stop) if isinstance(entry, slice) else (entry,)
        numbers = [part for part in parts if isinstance(part, int)]
        if is_fixed(extent) and any(not -extent <= n < extent + isinstance(entry, slice) for n in numbers):
            return True
    return any(entry.stop == 0 or (isinstance(entry.step, int) and entry.step < 0) for entry in index.slices)


def _is_symbolic_update(adapter: Adapter, name: str, value: Any) -> bool:
    """Whether the value is a view with symbolic extents.

    DaCe may fail to match our symbols with its own, and would then use a kind of copy that has no GPU version.
    """
    if not adapter.is_array(value) or not isinstance(adapter.sdfg.arrays[value], dace.data.View):
        return False
    source, target = adapter.containers.buffer(value), adapter.containers.buffer(name)
    return source.dtype == target.dtype and not all(map(is_fixed, source.shape))


def _is_ours(adapter: Adapter, value: Any, update: Any) -> bool:
    """Whether we assign a value: if DaCe could not match its shape, or its node could write the target directly."""
    if not isinstance(value, str) or not isinstance(data := adapter.sdfg.arrays.get(value), dace.data.Data):
        return False
    if any(map(adapter.containers.is_open, data.shape)):
        return True
    if value not in adapter.results or update not in (None, operator.iadd, operator.isub):
        return False
    routines = (x for step in adapter.steps for x in step.body if isinstance(x, Routine))
    made = {view.buffer for routine in routines for view in routine.outputs.values()}
    return value in adapter.mirrors or adapter.containers.buffer(value) in made
