"""Lists and tuples that are written in the source, as arrays."""

from __future__ import annotations

import ast
import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dace.frontend.python import astutils

from ....planning.contraction import Shape
from ....planning.dtypes import promote
from ....planning.extents import Requirement, equal, is_fixed
from ....registry.library import is_active
from ... import hooks
from .formulas import Point, Term, as_term, code, common_type, computed, write
from .program import Program, Value, unwrap
from .spellings import F, spells

_READERS: set[str] = set()


def spells_with_lists(*functions: str, methods: Sequence[str] = ()) -> Callable[[F], F]:
    """As `spells`, for a function that reads every list among its arguments through this module."""
    _READERS.update(f"numpy.{name}" for name in functions)
    return spells(*functions, methods=methods)


@hooks.hook("parsed call", when=is_active)
def _keep_short_lists(visit: Callable[..., Any], visitor: Any, node: ast.Call, *args: Any, **kwargs: Any) -> Any:
    """DaCe passes `[x]` as it does `x`. So a list of one entry travels as a dict, which it leaves alone."""
    is_reader = isinstance(node.func, ast.Attribute) and isinstance(node.func.value, ast.Name)
    if is_reader and astutils.rname(node.func) in _READERS:
        node = copy.copy(node)
        node.args = [_kept(argument) for argument in node.args]
        node.keywords = [ast.keyword(keyword.arg, _kept(keyword.value)) for keyword in node.keywords]
    return visit(visitor, node, *args, **kwargs)


def _kept(node: ast.expr) -> ast.expr:
    if not isinstance(node, ast.List | ast.Tuple):
        return node
    parts = [_kept(part) for part in node.elts]
    is_short = len(parts) == 1 and not isinstance(parts[0], ast.Constant)
    return ast.copy_location(ast.Dict([ast.Constant(0)], parts) if is_short else ast.List(parts, ast.Load()), node)


def entries(given: Any) -> list[Any] | None:
    """Those of a list or a tuple; None for anything else."""
    given = unwrap(given)
    if isinstance(given, dict):
        return list(given.values())
    return list(given) if isinstance(given, list | tuple) else None


def one_or_more(given: Any) -> list[Any]:
    found = entries(given)
    return [given] if found is None else found


def as_array(program: Program, given: Any, dtype: np.dtype | None = None) -> Value:
    """An array, a number or a nested list of those. Only what is not yet an array takes the `dtype`."""
    shape, terms = _leaves(program, given)
    if not shape and isinstance(terms[0], Value):
        return terms[0]
    if dtype is None:
        dtype = promote([common_type(program, [term]) for term in terms] or [np.dtype(float)])
    inner = [getattr(term, "shape", ()) for term in terms]
    if not any(inner):
        return listed(program, np.fromiter(terms, object).reshape(shape), dtype)
    result = program.temporary((*shape, *agreed(program, inner)), dtype, terms)
    for position, term in zip(np.ndindex(*shape), terms):
        insert(program, term, result, lambda *indices, position=position: (*position, *indices))
    return result


def insert(program: Program, part: Value, whole: Value, at: Callable[..., Sequence[Any]]) -> None:
    """Copy each element to the place that `at` makes of its indices."""
    write(program, "insert", part.shape, lambda point: point.read(part, whole.dtype), whole, at)


def agreed(program: Program, shapes: Sequence[Shape]) -> Shape:
    """The shape that all of them must have."""
    if len(ranks := {len(shape) for shape in shapes}) > 1:
        raise ValueError(f"arrays with {min(ranks)} and {max(ranks)} axes cannot be joined")
    result = tuple(next(filter(is_fixed, extents), extents[0]) for extents in zip(*shapes))
    for pair in dict.fromkeys(pair for shape in shapes for pair in zip(result, shape)):
        program.require(Requirement(equal(*pair), "arrays with extents {} and {} cannot be joined", pair))
    return result


def _leaves(program: Program, given: Any) -> tuple[Shape, list[Term]]:
    """The shape of the nested lists, and what they hold, in row-major order."""
    if (found := entries(given)) is None:
        return (), [as_term(program, given)]
    parts = [_leaves(program, entry) for entry in found]
    if len({shape for shape, _ in parts}) > 1:  # Lists beside arrays.
        return (len(parts),), [as_array(program, _nested(*part)) for part in parts]
    return (len(parts), *(parts[0][0] if parts else ())), [term for _, terms in parts for term in terms]


def _nested(shape: Shape, terms: Sequence[Term]) -> Any:
    size = math.prod(shape[1:])
    return [_nested(shape[1:], terms[i * size : (i + 1) * size]) for i in range(shape[0])] if shape else terms[0]


def listed(program: Program, items: np.ndarray, dtype: np.dtype) -> Value:
    """An array of terms that have no axes."""
    return computed(program, "array", items.shape, dtype, lambda point: chosen(point, items, point.indices, dtype))


def chosen(point: Point, items: Term, at: Sequence[Any], dtype: np.dtype) -> str:
    """Code that finds an item by bisection, so that a list needs no memory on the device and its code stays shallow."""
    if not isinstance(items, np.ndarray) or items.size < 2:
        return point.read(next(items.flat, 0) if isinstance(items, np.ndarray) else items, dtype)
    if len(items) == 1 or is_fixed(at[0]):
        return chosen(point, items[0], at[1:], dtype)
    half = len(items) // 2
    low, high = chosen(point, items[:half], at, dtype), chosen(point, items[half:], [at[0] - half, *at[1:]], dtype)
    return f"({low} if {code(at[0])} < {half} else {high})"
