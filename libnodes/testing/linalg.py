"""The conformance matrix of `linalg`: node x type x layout x fixed or symbolic size."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..nodes.solvers import Cholesky, Inv, Solve, make_definite
from ..planning.systems import result_shape, result_type
from .cases import Case, laid_out

_TYPES = (bool, np.int32, np.float32, np.float64, np.complex64, np.complex128)
_LAYOUTS = ("CCC", "FCF", "CFF", "gaps", "steps", "reversed")
_PROBLEMS: list[tuple[Any, dict[str, Any], list[tuple[int, ...]]]] = [
    (Solve, {}, [(4, 4), (4,)]),
    (Solve, {}, [(11, 4, 4), (4,)]),
    (Solve, {}, [(3, 1, 4, 4), (5, 4, 2)]),
    (Inv, {}, [(11, 4, 4)]),
    (Inv, {}, [(9, 9)]),
    (Cholesky, {"upper": False}, [(11, 4, 4)]),
    (Cholesky, {"upper": True}, [(2, 9, 9)]),
]


def linalg_cases(dtypes: Iterable[Any] = _TYPES, nodes: Iterable[type] | None = None) -> list[Case]:
    """Each node in each layout, at fixed and at symbolic sizes; with `nodes`, only for those classes."""
    kinds = (Solve, Inv, Cholesky) if nodes is None else tuple(nodes)
    problems = [problem for problem in _PROBLEMS if problem[0] in kinds]
    cases = []
    for dtype, layout, symbolic, (kind, options, shapes) in itertools.product(
        map(np.dtype, dtypes), _LAYOUTS, (False, True), problems
    ):
        make, count = functools.partial(kind, kind.__name__.lower(), **options), len(shapes) + 1
        inputs = {c: laid_out(shape, dtype, layout, i, count) for i, (c, shape) in enumerate(zip(("_a", "_b"), shapes))}
        outputs = {"_c": laid_out(result_shape(*shapes), result_type([dtype]), layout, count - 1, count)}
        name = f"{kind.__name__}{shapes}-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
        prepare = make_definite if kind is Cholesky else _make_regular
        cases.append(Case(name, make, inputs, outputs, make().reference, symbolic, prepare=prepare))
    return cases


def _make_regular(a: np.ndarray, *sides: np.ndarray) -> None:
    """Each matrix needs other exchanges of rows."""
    make_definite(a)
    random = np.random.default_rng(0)
    for index in np.ndindex(a.shape[:-2]):
        a[index] = random.permutation(a[index])
