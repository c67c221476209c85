"""The conformance matrix of `primitives`: node x type x layout x fixed or symbolic size."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..nodes.histogram import Histogram
from ..nodes.partition import OrderStatistics, Partition
from ..nodes.permute import Permute
from ..nodes.reduce import Reduce
from ..nodes.scan import UFUNCS, Scan
from ..nodes.select import Select
from ..nodes.sort import Sort, in_order
from ..planning.dtypes import accumulator, promote
from ..planning.traversal import OPERATORS, REDUCERS, result_type
from .cases import USUAL_LAYOUTS, USUAL_TYPES, Case, laid_out

_SHAPE = (2, 3, 4)


def primitive_cases(dtypes: Iterable[Any] = USUAL_TYPES, nodes: Iterable[type] | None = None) -> list[Case]:
    """Cases for each node of `primitives` in each layout, at fixed and at symbolic sizes.

    Args:
        dtypes: The element types to make cases for.
        nodes: The node classes to make cases for. By default it is all of them.
    """
    cases = []
    for dtype in map(np.dtype, dtypes):
        for turn, (layout, symbolic) in enumerate(itertools.product(USUAL_LAYOUTS, (False, True))):
            for label, make, inputs, outputs, reference, *prepare in (*_primitives(dtype, turn), *_counts(dtype, turn)):
                if nodes is None or type(make()) in nodes:
                    operands = [*inputs.values(), *outputs.values()]
                    arrays = [laid_out(x[0], x[1], layout, i, len(operands)) for i, x in enumerate(operands)]
                    name = f"{label}-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
                    connected = dict(zip(inputs, arrays)), dict(zip(outputs, arrays[len(inputs) :]))
                    cases.append(Case(name, make, *connected, reference, symbolic, {}, *prepare))
    return cases


def _primitives(dtype: np.dtype, turn: int) -> Iterator[tuple[Any, ...]]:
    """Yield the label, the node's maker, the inputs, the outputs and the reference of each kind of case.

    `turn` rotates the operations and the axes, so that each meets every type and most layouts.
    """
    source = {"_a": (_SHAPE, dtype)}
    for position, axis in enumerate((0, 2, None)):
        operator = OPERATORS[(turn + turn // 4 + position) % 4]
        if axis is None and operator == "prod":  # A product of all elements would overflow float16.
            axis = 1
        output = {"_c": (_SHAPE if axis is not None else (24,), result_type(operator, dtype))}
        make = functools.partial(Scan, "scan", operator, axis)
        yield f"Scan({operator}, {axis})", make, source, output, functools.partial(_scan, operator, axis)
    for position, axes in enumerate(((0,), (2,), (0, 2), None)):
        reducer = REDUCERS[(turn + 3 * position) % len(REDUCERS)]
        over = 1 if reducer == "prod" or (reducer.startswith("arg") and axes) else axes
        reference = functools.partial(getattr(np, reducer), axis=over)
        output = {"_c": (np.shape(reference(np.ones(_SHAPE))), result_type(reducer, dtype))}
        yield (
            f"Reduce({reducer}, {over})",
            functools.partial(Reduce, "reduce", reducer, over),
            source,
            output,
            reference,
        )
    index, count = np.dtype(np.int64), ((), np.dtype(np.int64))
    first, rank = ((0, 3), (0, 2), (1, 1), (1, 2))[turn % 4]
    mask = {"_mask": (_SHAPE[first : first + rank], np.dtype(bool))}
    outputs = {"_c": ((*_SHAPE[:first], 5, *_SHAPE[first + rank :]), dtype), "_count": count}
    select = functools.partial(Select, "select", first)
    yield f"Select({first}, {rank})", select, {**source, **mask}, outputs, functools.partial(_select, first)
    indices = {"_c": ((24,), index), "_count": count}
    yield "Select(indices)", functools.partial(Select, "indices"), {"_mask": (_SHAPE, dtype)}, indices, _indices
    for axis, gives_indices in ((turn % 3, False), (turn // 2 % 3 - 3, True)):
        sort = functools.partial(Sort, "sort", axis, indices=gives_indices)
        output = {"_c": (_SHAPE, index if gives_indices else dtype)}
        reference = functools.partial(in_order, axis=axis, indices=gives_indices)
        yield f"Sort({axis}, indices={gives_indices})", sort, source, output, reference
    permute = functools.partial(Permute, "permute", (2, 0, 1))
    yield "Permute", permute, source, {"_c": ((4, 2, 3), dtype)}, lambda a: a.transpose(2, 0, 1)


def _counts(dtype: np.dtype, turn: int) -> Iterator[tuple[Any, ...]]:
    """Like `_primitives`, for histograms and ranks. Each tuple ends with the case's `prepare`, or None."""
    axis, index = turn % 3, np.dtype(np.int64)
    source, five = {"_a": (_SHAPE, dtype)}, (*_SHAPE[:axis], 5, *_SHAPE[axis + 1 :])
    has_edges, has_weights = dtype.kind not in "biu" or turn % 4 == 1, dtype.kind == "c" or turn % 5 < 2
    compared = np.dtype(np.float32) if dtype.kind == "c" else dtype
    inputs: dict[str, Any] = {"_a": (_SHAPE, compared), **({"_weights": source["_a"]} if has_weights else {})}
    inputs |= {"_edges": ((6,), compared)} if has_edges else {}
    total = promote([dtype, np.dtype(np.float64)]) if has_weights and dtype.kind not in "biu" else index
    make = functools.partial(Histogram, "histogram", axis, has_edges=has_edges)
    reference = functools.partial(_histogram, axis, has_weights, has_edges)
    yield f"Histogram({axis}, {', '.join(inputs)})", make, inputs, {"_c": (five, total)}, reference, _rising(has_edges)
    inputs = {**source, "_ranks": (five if turn % 4 < 2 else (5,), index)}
    make = functools.partial(OrderStatistics, "order_statistics", axis - 3)
    yield f"OrderStatistics({axis})", make, inputs, {"_c": (five, dtype)}, functools.partial(_picked, axis), None
    gives_indices = turn % 4 in (1, 2)
    make = functools.partial(Partition, "partition", axis, indices=gives_indices)
    output = {"_c": (_SHAPE, index if gives_indices else dtype)}
    reference = functools.partial(_parted, axis, gives_indices)
    yield f"Partition({axis}, indices={gives_indices})", make, inputs, output, reference, _deciding_ranks(axis)


def _rising(has_edges: bool) -> Any:
    """A `prepare` that sorts the edges, if there are any."""

    def prepare(*arrays: np.ndarray) -> None:
        arrays[-1][...] = np.sort(arrays[-1].astype(accumulator(arrays[-1].dtype)))

    return prepare if has_edges else None


def _deciding_ranks(axis: int) -> Any:
    """A `prepare` that sets ranks with at most one element between any two, so that only one partition is right."""

    def prepare(a: np.ndarray, ranks: np.ndarray) -> None:
        np.moveaxis(ranks, axis if ranks.ndim > 1 else 0, -1)[...] = [3, 1, 9, 1, 3]

    return prepare


def _histogram(axis: int, has_weights: bool, has_edges: bool, a: np.ndarray, *others: np.ndarray) -> np.ndarray:
    weights = others[0] if has_weights else 1
    members = [a == i for i in range(5)]
    if has_edges:
        edges = others[-1]
        members = [(edges[i] <= a) & (a < edges[i + 1] if i < 4 else a <= edges[5]) for i in range(5)]
    return np.stack([np.sum(member * weights, axis) for member in members], axis)


def _picked(axis: int, a: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    take: Any = np.take if ranks.ndim == 1 else np.take_along_axis
    return np.asarray(take(np.sort(a, axis), np.clip(ranks, 0, a.shape[axis] - 1), axis))


def _parted(axis: int, indices: bool, a: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return in_order(a, axis, indices)


def _scan(operator: str, axis: int | None, a: np.ndarray) -> np.ndarray:
    return np.asarray(UFUNCS[operator].accumulate(a.ravel() if axis is None else a, axis or 0))


def _select(axis: int, a: Any, mask: np.ndarray) -> tuple[np.ndarray, Any]:
    before = (slice(None),) * axis
    return a[(*before, mask)][(*before, slice(5))], np.count_nonzero(mask)


def _indices(mask: np.ndarray) -> tuple[np.ndarray, Any]:
    return np.flatnonzero(mask), np.count_nonzero(mask)
