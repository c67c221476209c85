"""Routes DaCe's parser to our spellings while a library has a default."""

from __future__ import annotations

import ast
import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import dace
import numpy as np

from .. import dace_hooks
from ..registry.library import is_active
from . import aliases, products, rearrangements, slices
from .program import Program, Value, unwrap
from .spellings import ATTRIBUTES, FUNCTIONS, METHODS, Spelling

_ARRAY_CLASSES = {"Array", "View", "ArrayView", "Scalar"}


@contextlib.contextmanager
def _located(program: Program) -> Iterator[None]:
    """Put the source line in front of NumPy's kinds of error."""
    line = program.line
    try:
        yield
    except (ValueError, TypeError, IndexError) as error:
        where = f"{line.filename}:{line.start_line}: "
        if str(error).startswith(where):
            raise
        kinds = (np.exceptions.AxisError, np.linalg.LinAlgError, ValueError, TypeError, IndexError)
        raise next(kind for kind in kinds if isinstance(error, kind))(where + str(error)) from None


def _replacement(spelling: Spelling) -> Callable[..., str]:
    """A spelling in the form that DaCe calls."""

    def replace(visitor: Any, sdfg: dace.SDFG, state: dace.SDFGState, /, *args: Any, **kwargs: Any) -> str:
        program = Program.of(visitor)
        with _located(program):
            try:
                inspect.signature(spelling).bind(program, *args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{spelling.__name__}() in a compiled program {error}") from None
            return program.name(spelling(program, *args, **kwargs))

    return replace


def _is_array(class_or_name: Any) -> bool:
    names = [class_or_name] if isinstance(class_or_name, str) else [base.__name__ for base in class_or_name.__mro__]
    return not _ARRAY_CLASSES.isdisjoint(names)


@dace_hooks.hook("function", when=is_active)
def _function(lookup: Callable[..., Any], name: str) -> Any:
    return _replacement(FUNCTIONS[name]) if name in FUNCTIONS else lookup(name)


@dace_hooks.hook("method", when=is_active)
def _method(lookup: Callable[..., Any], owner: Any, name: str) -> Any:
    return _replacement(METHODS[name]) if name in METHODS and _is_array(owner) else lookup(owner, name)


@dace_hooks.hook("attribute", when=is_active)
def _attribute(lookup: Callable[..., Any], owner: Any, name: str) -> Any:
    return _replacement(ATTRIBUTES[name]) if name in ATTRIBUTES and _is_array(owner) else lookup(owner, name)


@dace_hooks.hook("operator", when=is_active)
def _operator(lookup: Callable[..., Any], left: Any, operator: str, otherclass: Any = None) -> Any:
    if operator == "MatMult" and any(_is_array(side) for side in (left, otherclass) if side):
        return _replacement(products.matmul)
    return lookup(left, operator, otherclass)


@dace_hooks.hook("ufunc", when=is_active)
def _ufunc(lookup: Callable[..., Any], ufunc_method: str | None = None) -> Any:
    theirs = lookup(ufunc_method)

    def call(visitor: Any, node: ast.Call, sdfg: dace.SDFG, state: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in ("conj", "conjugate") and len(args) == 1 and not kwargs and str(args[0]) in sdfg.arrays:
            return _replacement(rearrangements.conjugate)(visitor, sdfg, state, *args)
        return theirs(visitor, node, sdfg, state, name, args, kwargs)

    return theirs if ufunc_method else call


@dace_hooks.hook("statement", when=is_active)
def _statement(visit: Callable[..., Any], visitor: Any, statement: ast.stmt) -> Any:
    region = visitor.cfg_target
    before = region.number_of_nodes()
    result = visit(visitor, statement)
    aliases.settle(Program.of(visitor), statement, region.nodes()[before:])
    return result


@dace_hooks.hook("index", when=is_active)
def _remember_index(parse: Callable[..., Any], visitor: Any, index: Any, multidim: bool = False) -> Any:
    """By the time that DaCe makes a slice, it has lost the difference between `0` and `0:1`."""
    parsed = parse(visitor, index, multidim)
    if not multidim:
        visitor.libnodes_index = parsed
    return parsed


@dace_hooks.hook("slice", when=is_active)
def _slice(read: Callable[..., Any], visitor: Any, array: str, node: ast.Subscript, expression: Any) -> Any:
    program = Program.of(visitor)
    with _located(program):
        selection = _selection(program, array, visitor.libnodes_index)
        if selection and (
            array in program.aliases or not slices.is_read_alike(selection, expression.subset, program.sdfg)
        ):
            name = program.name(slices.apply(program, program.value(array), selection))
            visitor.variables.setdefault(name, name)
            return name
    return read(visitor, array, node, expression)


def _selection(program: Program, array: Any, index: Any) -> slices.Selection | None:
    found = program.sdfg.arrays.get(array) if isinstance(array, str) else None
    if type(found) not in (dace.data.Array, dace.data.ArrayView) or type(found.dtype) is not dace.typeclass:  # type: ignore[union-attr]
        return None
    value = program.stored(array)
    return slices.select(program, value.shape, index) if value.ndim else None


def _target(program: Program, target: ast.Subscript) -> Value | None:
    """The array that a subscript on the left of an assignment stands for, if its index is basic."""
    loaded: Any = copy.deepcopy(target.value)
    for node in ast.walk(loaded):
        if hasattr(node, "ctx"):
            node.ctx = ast.Load()
    array = unwrap(program.visitor.visit(loaded))
    selection = _selection(program, array, dace_hooks.parse_index(program.visitor, copy.deepcopy(target.slice)))
    return slices.apply(program, program.value(array), selection) if selection else None


def _unreversed(program: Program, target: ast.expr) -> ast.expr:
    """DaCe cannot write through a negative step, so it gets the whole copy of an alias instead."""
    steps = [node.step for node in ast.walk(target) if isinstance(node, ast.Slice) and node.step]
    may_fall = any(
        not isinstance(step, ast.Constant) or (isinstance(step.value, int) and step.value < 0) for step in steps
    )
    value = _target(program, target) if may_fall and isinstance(target, ast.Subscript) else None
    if value is None or (value.arrangement.is_plain and not any(isinstance(step, ast.UnaryOp) for step in steps)):
        return target
    name = program.name(value)
    program.visitor.variables.setdefault(name, name)
    whole = ast.Subscript(ast.Name(name, ast.Load()), ast.Slice(), ast.Store())
    return ast.fix_missing_locations(ast.copy_location(whole, target))


def _is_product(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", getattr(node.func, "id", None)) in products.NAMES
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)


@dace_hooks.hook("assignment", when=is_active)
def _assignment(visit: Callable[..., Any], visitor: Any, node: Any) -> Any:
    """In `C[...] = A @ B` the product writes C itself, or is copied by a node that checks the shapes."""
    program = Program.of(visitor)
    if len(node.targets) == 1 and isinstance(node.targets[0], ast.Subscript) and _is_product(node.value):
        node.value = result = unwrap(visitor.visit(node.value))
        if isinstance(result, str) and result in program.sdfg.arrays:
            with _located(program):
                if target := _target(program, node.targets[0]):
                    return program.deliver(program.stored(result), target)
    with _located(program):
        node.targets = [_unreversed(program, target) for target in node.targets]
    return visit(visitor, node)


@dace_hooks.hook("augmented assignment", when=is_active)
def _augmented_assignment(visit: Callable[..., Any], visitor: Any, node: ast.AugAssign) -> Any:
    program = Program.of(visitor)
    if not isinstance(node.op, ast.MatMult):
        with _located(program):
            node.target = _unreversed(program, node.target)  # type: ignore[assignment]
        return visit(visitor, node)
    for part in ast.walk(node.target):
        if hasattr(part, "ctx"):
            part.ctx = ast.Load() if part is not node.target or not isinstance(part, ast.Name) else part.ctx
    left, right = visitor.visit(node.target), visitor.visit(node.value)
    with _located(program):
        products.matmul_in_place(program, left, right)
    return None
