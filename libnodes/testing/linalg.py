"""The conformance matrix of `linalg`: node x type x layout x fixed or symbolic size."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..nodes.decompositions import Det, Eigh, Lu, Qr, Svd
from ..nodes.solvers import Cholesky, Inv, Solve, make_definite
from ..nodes.substitutions import LuSolve, TriangularSolve
from ..planning.decompositions import result_shapes, result_types
from ..planning.systems import result_shape, result_type
from .cases import USUAL_LAYOUTS, Case, laid_out

_TYPES = (bool, np.int32, np.float32, np.float64, np.complex64, np.complex128)
_PROBLEMS: list[tuple[Any, dict[str, Any], list[tuple[int, ...]]]] = [
    (Solve, {}, [(4, 4), (4,)]),
    (Solve, {}, [(11, 4, 4), (4,)]),
    (Solve, {}, [(3, 1, 4, 4), (5, 4, 2)]),
    (Inv, {}, [(11, 4, 4)]),
    (Inv, {}, [(9, 9)]),
    (Cholesky, {"upper": False}, [(11, 4, 4)]),
    (Cholesky, {"upper": True}, [(2, 9, 9)]),
]
#: The shapes of the inputs, and the outputs that are connected.
_DECOMPOSITIONS: list[tuple[Any, dict[str, Any], list[tuple[int, ...]], str]] = [
    (Eigh, {}, [(11, 3, 3)], "_c _v"),
    (Eigh, {"upper": True}, [(2, 3, 9, 9)], "_c _v"),
    (Eigh, {}, [(6, 6)], "_c"),
    (Svd, {"full_matrices": False}, [(11, 4, 3)], "_c _u _vh"),
    (Svd, {"full_matrices": True}, [(2, 5, 8)], "_c _u _vh"),
    (Svd, {}, [(7, 5)], "_c"),
    (Qr, {"mode": "reduced"}, [(11, 8, 4)], "_c _q"),
    (Qr, {"mode": "complete"}, [(6, 4)], "_c _q"),
    (Qr, {"mode": "raw"}, [(2, 3, 5)], "_c _tau"),
    (Lu, {}, [(11, 6, 5)], "_c _pivots"),
    (Det, {}, [(11, 3, 3)], "_c"),
    (Det, {}, [(9, 9)], "_c _sign"),
    (TriangularSolve, {"lower": True}, [(3, 1, 4, 4), (5, 4, 2)], "_c"),
    (TriangularSolve, {"trans": "C"}, [(9, 9), (9,)], "_c"),
    (TriangularSolve, {"unit_diagonal": True}, [(2, 3, 3), (3, 4)], "_c"),
    (LuSolve, {}, [(11, 5, 5), (5,), (11, 5)], "_c"),
    (LuSolve, {"trans": "T"}, [(6, 6), (2, 6, 3), (6,)], "_c"),
]


def linalg_cases(dtypes: Iterable[Any] = _TYPES, nodes: Iterable[type] | None = None) -> list[Case]:
    """Cases for each node of `linalg` in each layout, at fixed and at symbolic sizes.

    Args:
        dtypes: The element types to make cases for.
        nodes: The node classes to make cases for. By default it is all of them.
    """
    dtypes, kinds = list(dtypes), (object,) if nodes is None else tuple(nodes)
    problems, decompositions = ([x for x in xs if issubclass(x[0], kinds)] for xs in (_PROBLEMS, _DECOMPOSITIONS))
    settings = itertools.product(map(np.dtype, dtypes), USUAL_LAYOUTS, (False, True), decompositions)
    return [*_solver_cases(dtypes, problems), *(_decomposition_case(*setting[:3], *setting[3]) for setting in settings)]


def _decomposition_case(
    dtype: np.dtype, layout: str, symbolic: bool, kind: Any, options: Any, shapes: list[tuple[int, ...]], connected: str
) -> Case:
    make = functools.partial(kind, kind.__name__.lower(), **options)
    node, factors = make(), result_type([dtype])
    method = node.method(connected.split())
    if len(shapes) == 1:
        results = [(*shapes[0][:-2], *shape) for shape in result_shapes(method, shapes[0][-2], shapes[0][-1], min)]
    else:
        results = [result_shape(shapes[0], shapes[1])]
    given = zip(("_a", "_b", "_pivots"), shapes, (dtype, dtype, np.dtype(np.int32)))
    inputs = {c: laid_out(shape, own, layout, i, 4) for i, (c, shape, own) in enumerate(given)}
    written = zip(node.results, results, result_types(method, factors))
    outputs = {c: laid_out(shape, own, layout, 3, 4) for c, shape, own in written if c in connected.split()}

    def judge(arrays: Mapping[str, np.ndarray]) -> str | None:
        error = node.error(arrays)
        return None if error <= 200 * np.finfo(factors).eps else f"its results have the relative error {error:.2g}"

    name = f"{kind.__name__}{shapes}{options}-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
    prepare = _make_solvable if len(shapes) > 1 else _make_regular if kind is Det else None
    return Case(name, make, inputs, outputs, None, symbolic, prepare=prepare, judge=judge)


def _make_solvable(a: np.ndarray, b: np.ndarray, pivots: np.ndarray | None = None) -> None:
    make_definite(a)
    if pivots is not None:
        pivots %= a.shape[-1]


def _solver_cases(dtypes: Iterable[Any], problems: Iterable[Any]) -> list[Case]:
    cases = []
    for dtype, layout, symbolic, (kind, options, shapes) in itertools.product(
        map(np.dtype, dtypes), USUAL_LAYOUTS, (False, True), problems
    ):
        make, count = functools.partial(kind, kind.__name__.lower(), **options), len(shapes) + 1
        inputs = {c: laid_out(shape, dtype, layout, i, count) for i, (c, shape) in enumerate(zip(("_a", "_b"), shapes))}
        outputs = {"_c": laid_out(result_shape(*shapes), result_type([dtype]), layout, count - 1, count)}
        name = f"{kind.__name__}{shapes}-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
        prepare = make_definite if kind is Cholesky else _make_regular
        cases.append(Case(name, make, inputs, outputs, make().reference, symbolic, prepare=prepare))
    return cases


def _make_regular(a: np.ndarray, *sides: np.ndarray) -> None:
    """Make the matrices invertible, and shuffle their rows so that each needs different pivots."""
    make_definite(a)
    random = np.random.default_rng(0)
    for index in np.ndindex(a.shape[:-2]):
        a[index] = random.permutation(a[index])
