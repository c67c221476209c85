"""Assignments, where DaCe would depart from NumPy or copy the result of a node."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable
from typing import Any

import dace
import numpy as np
from dace.frontend.python import astutils

from ....nodes.primitive import PRIMITIVES
from ....planning.dtypes import can_cast, promote
from ....registry.library import is_active
from ....sdfg.late_results import is_late
from ... import hooks
from ..calls import products, rearrangements, reductions, solvers, sorting
from ..core import formulas, python_numbers, quotients
from ..core.program import Program, Value, unwrap
from ..indices import slices
from . import scalars, targets, updates

# Their nodes can write the target of an assignment.
_WRITERS = products.NAMES | reductions.NAMES | sorting.NAMES | solvers.NAMES


@hooks.hook("assignment", when=is_active)
def _assignment(visit: Callable[..., Any], visitor: Any, node: Any) -> Any:
    """In `C[...] = A @ B` the product writes C itself, or is copied by a node that checks the shapes."""
    program = Program.of(visitor)
    is_one_slice = len(node.targets) == 1 and isinstance(node.targets[0], ast.Subscript)
    if is_one_slice and targets.assigned(program, node, node.targets[0], visit):
        return None
    result = _result(program, node) if is_one_slice else None
    with program.located():
        if result and (target := _target(program, node.targets[0])):
            return program.deliver(result, target)
        if is_one_slice:
            _broadcast_value(program, node, node.targets[0])
            _copy_value(program, node, node.targets[0])
        node.targets = [_writable(program, target) for target in node.targets]
    if python_numbers.is_on():
        if isinstance(node.value, ast.BinOp):
            node.value = quotients.without_fractions(program, program.right_side(node))
        scalars.widen(program, node)
    return visit(visitor, node)


@hooks.hook("augmented assignment", when=is_active)
def _augmented_assignment(visit: Callable[..., Any], visitor: Any, node: Any) -> Any:
    program = Program.of(visitor)
    if isinstance(node.op, ast.MatMult):
        left, right = visitor.visit(targets.loaded(node.target)), visitor.visit(node.value)
        with program.located():
            products.matmul_in_place(program, left, right)
        return None
    visit = functools.partial(updates.mended, visit)
    if isinstance(node.target, ast.Subscript) and targets.assigned(program, node, node.target, visit):
        return None
    if _may_select(program, node.target) and _may_select(program, node.value):
        whole = ast.Assign([node.target], ast.BinOp(targets.loaded(node.target), node.op, node.value))
        return visitor.visit_Assign(ast.fix_missing_locations(ast.copy_location(whole, node)))
    # In a map the iterations may add to the same elements, which DaCe resolves.
    sign = 0 if visitor.map_symbols else {ast.Add: 1, ast.Sub: -1}.get(type(node.op), 0)
    result = _result(program, node) if sign else None
    with program.located():
        if result and (target := _target(program, node.target)):
            if not can_cast(dtype := promote([result.dtype, target.dtype]), target.dtype, "same_kind"):
                raise TypeError(f"cannot cast from {dtype} to {target.dtype} according to the rule 'same_kind'")
            return program.deliver(result, target, sign=sign)
        _broadcast_value(program, node, node.target)
        _copy_value(program, node, node.target)
        node.target = _writable(program, node.target)
    return visit(visitor, node)


def _broadcast_value(program: Program, statement: Any, target: ast.expr) -> None:
    """DaCe drops the axes of extent 1 of what it assigns, so takes a column for a row; and `+=` cannot broadcast."""
    if not python_numbers.is_on() or isinstance(statement.value, ast.Tuple | ast.List | ast.Constant):
        return
    statement.value = name = quotients.without_fractions(program, program.right_side(statement))
    shape = program.stored(name).shape if program.is_array(name) else ()
    is_column = any(a != 1 and b == 1 for a, b in itertools.pairwise(shape))
    is_update = isinstance(statement, ast.AugAssign) and any(extent != 1 for extent in shape)
    found = _target(program, target) if is_column or is_update else None
    if found and found.ndim >= len(shape) and found.shape != shape:
        statement.value = formulas.broadcast(program, program.stored(name), found.shape).name


def _copy_value(program: Program, statement: Any, target: ast.expr) -> None:
    """DaCe assigns by a copy, which cannot convert, and which may overwrite what it has yet to read."""
    if not program.is_array(statement.value):
        return
    whole = target.value if isinstance(target, ast.Subscript) else target
    if isinstance(whole, ast.Name):
        name = program.bound_to(whole.id)
    else:
        name = getattr(_target(program, target), "name", None)
    array = program.sdfg.arrays.get(name, program.visitor.scope_arrays.get(name))
    if not isinstance(array, dace.data.Array):
        return
    value = program.stored(statement.value)
    dtype = array.dtype.as_numpy_dtype() if isinstance(statement, ast.Assign) else value.dtype
    if dtype != value.dtype or (python_numbers.is_on() and program.root(name) == program.root(value.name)):
        statement.value = formulas.computed(program, "copy", value.shape, dtype, lambda at: at.read(value, dtype)).name


def _result(program: Program, statement: Any) -> Value | None:
    """Parse the right side of an assignment if it may be a node's result or a selection, and leave DaCe its name."""
    node = statement.value
    if isinstance(node, ast.Call):
        is_ours = getattr(node.func, "attr", getattr(node.func, "id", None)) in _WRITERS
    else:
        is_ours = isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)
    # A Permute writes the target itself, as a product does.
    name = getattr(getattr(node, "func", node), "attr", None)
    is_ours = is_ours or (bool(PRIMITIVES.default) and name in rearrangements.NAMES)
    if not is_ours and not _may_select(program, node):
        return None
    name = program.right_side(statement)
    if program.is_array(name) and is_late(program.sdfg.arrays[name].shape):
        return program.stored(name)
    return program.stored(name) if is_ours and isinstance(name, str) and name in program.placed else None


def _may_select(program: Program, expression: ast.expr) -> bool:
    """Whether it indexes by a comparison or an array of bools, or uses what has been selected."""

    def array(node: ast.AST) -> Any:
        name = program.bound_to(node.id) if isinstance(node, ast.Name) else None
        found = program.sdfg.arrays.get(name, program.visitor.scope_arrays.get(name)) if isinstance(name, str) else None
        return found if isinstance(found, dace.data.Array) else None

    nodes = list(ast.walk(expression))
    indices = [part for node in nodes if isinstance(node, ast.Subscript) for part in ast.walk(node.slice)]
    return (
        any(
            isinstance(part, ast.Compare) or (array(part) and array(part).dtype.type in (bool, np.bool_))
            for part in indices
        )
        or any(array(node) and is_late(array(node).shape) for node in nodes)
        or any(
            getattr(node, "attr", "") in ("extract", "compress", "flatnonzero", "isnan", "isfinite") for node in nodes
        )
    )


def _target(program: Program, target: ast.expr) -> Value | None:
    """The array that the left side of an assignment stands for, if any index is basic."""
    array = unwrap(program.visitor.visit(targets.loaded(target.value if isinstance(target, ast.Subscript) else target)))
    if not program.is_array(array):
        return None
    if not isinstance(target, ast.Subscript):
        return program.value(array)
    index = _index(program, target)
    selection = slices.select(program, program.stored(array).shape, index)
    return slices.apply(program, program.value(array), selection) if selection else None


def _writable(program: Program, target: ast.expr) -> ast.expr:
    """A target that DaCe writes as NumPy would: in place of one that it does not, all of a view or an alias."""
    if isinstance(target, ast.Tuple | ast.List):
        target.elts = [_writable(program, element) for element in target.elts]
    if not isinstance(target, ast.Subscript):
        return target
    if isinstance(target.value, ast.Name):
        array = program.bound_to(target.value.id)
        parts = [node for node in ast.walk(target.slice) if isinstance(node, ast.Slice)]
        bounds = [bound for part in parts for bound in (part.lower, part.upper) if bound]
        # Only these may differ, and the test takes a second parse of the index.
        may_differ = any(part.step for part in parts) or any(map(_is_literal, (target.slice, *bounds)))
        if not program.is_array(array) or not (may_differ or is_late(program.sdfg.arrays[array].shape)):
            return target
        index = _index(program, target)
        if slices.is_written_alike(program, program.stored(array).shape, index):
            return target
    elif not any(isinstance(node, ast.Slice) for node in ast.walk(target)):
        return target
    value = _target(program, target)
    if value is None:
        return target
    whole = ast.Subscript(ast.Name(program.as_variable(value), ast.Load()), ast.Slice(), ast.Store())
    return ast.fix_missing_locations(ast.copy_location(whole, target))


def _index(program: Program, target: ast.Subscript) -> Any:
    return hooks.parse_index(program.visitor, astutils.copy_tree(target.slice))


def _is_literal(expression: ast.expr) -> bool:
    return not any(isinstance(node, ast.Name | ast.List) for node in ast.walk(expression))
