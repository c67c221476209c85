"""The conformance matrix of `sparse`: node x format x type x layout x fixed or symbolic size."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..nodes.sparse import SparseDiagonal, SparseMatMul, make_pattern
from ..planning.sparse import FORMATS, INDEX_TYPES
from .cases import USUAL_LAYOUTS, Array, Case, laid_out

_TYPES = (bool, np.int8, np.uint64, np.float32, np.float64, np.complex64, np.complex128)
#: The rows, the columns, the stored entries, the dense operand's further axes, and whether the matrix is canonical.
_PRODUCTS = [(9, 7, 31, (), False), (5, 12, 17, (), True), (7, 9, 40, (3,), False), (6, 6, 13, (23,), True)]
_DIAGONALS = (0, 2, -3)


def sparse_cases(dtypes: Iterable[Any] = _TYPES, nodes: Iterable[type] | None = None) -> list[Case]:
    """Cases for each node of `sparse` in each format and layout, at fixed and at symbolic sizes.

    Args:
        dtypes: The element types to make cases for.
        nodes: The node classes to make cases for. By default it is all of them.
    """
    kinds = (SparseMatMul, SparseDiagonal) if nodes is None else tuple(nodes)
    settings = itertools.product(map(np.dtype, dtypes), USUAL_LAYOUTS, (False, True), FORMATS)
    return [case for setting in settings for case in _cases(*setting) if isinstance(case.node(), kinds)]


def _cases(dtype: np.dtype, layout: str, symbolic: bool, format: str) -> Iterator[Case]:
    index = INDEX_TYPES[(USUAL_LAYOUTS.index(layout) + symbolic) % 2]
    ending = f"{format}-{dtype}-{index}-{layout}-{'symbolic' if symbolic else 'fixed'}"

    def matrix(lines: int, entries: int) -> dict[str, Array]:
        arrays = {"_data": (entries, dtype), "_indices": (entries, index), "_indptr": (lines + 1, index)}
        return {name: laid_out((n,), kind, layout, i, 5) for i, (name, (n, kind)) in enumerate(arrays.items())}

    for rows, columns, entries, rest, is_canonical in _PRODUCTS:
        lines, length = (rows, columns) if format == "csr" else (columns, rows)
        make: Any = functools.partial(SparseMatMul, "product", format, conjugate=is_canonical)
        inputs = {**matrix(lines, entries), "_b": laid_out((columns, *rest), dtype, layout, 1, 3)}
        outputs = {"_c": laid_out((rows, *rest), dtype, layout, 2, 3)}
        name, reference = f"SparseMatMul{(rows, columns, *rest)}-{ending}", functools.partial(make().reference, rows)
        prepare = functools.partial(_prepare, length, is_canonical)
        yield Case(name, make, inputs, outputs, reference, symbolic, prepare=prepare)
    k = _DIAGONALS[USUAL_LAYOUTS.index(layout) % 3]
    make = functools.partial(SparseDiagonal, "diagonal", format, k=k)
    outputs = {"_c": laid_out((3,), dtype, layout, 2, 3)}
    reference, prepare = functools.partial(make().reference, 3), functools.partial(_prepare, 6, False)
    yield Case(f"SparseDiagonal({k})-{ending}", make, matrix(6, 50), outputs, reference, symbolic, prepare=prepare)


def _prepare(
    length: int, is_canonical: bool, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, *_: Any
) -> None:
    """Make the pattern valid. A canonical matrix gets rising indices in each line.

    The last entry is left unused with an index out of range, so that reading it shows.
    """
    make_pattern(indices[:-1], indptr, length)
    indices[-1] = -7
    if is_canonical:
        places = np.sort(np.random.default_rng(0).choice((len(indptr) - 1) * length, len(indices) - 1, replace=False))
        indices[:-1], indptr[...] = places % length, np.searchsorted(places, np.arange(len(indptr)) * length)
