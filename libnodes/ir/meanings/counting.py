"""The meanings of histograms, partitions and order statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...planning.dtypes import accumulator
from .table import evaluates


@evaluates("Histogram")
def histogram(output: np.ndarray, a: np.ndarray, *others: np.ndarray, axis: int, has_edges: bool) -> np.ndarray:
    """`others` holds the weights, if there are any, and then the edges."""
    bins, weights = output.shape[axis], others[0] if len(others) > has_edges else 1
    if has_edges:
        edges = others[-1].astype(accumulator(others[-1].dtype))
        values = a.astype(others[-1].dtype).astype(edges.dtype)
        a = np.where(values == edges[-1], bins, np.searchsorted(edges, values, "right")) - 1
    places: Any = np.indices(a.shape)
    totals = np.zeros_like(output)
    places[axis] = a.astype(np.int64)
    is_inside = (places[axis] >= 0) & (places[axis] < bins)
    added = np.broadcast_to(weights, a.shape).astype(output.dtype)
    np.add.at(totals, tuple(x[is_inside] for x in places), added[is_inside])
    return totals


@evaluates("Partition")
def partition(output: np.ndarray, a: np.ndarray, ranks: np.ndarray, axis: int, indices: bool) -> np.ndarray:
    a = a.astype(accumulator(a.dtype))
    return np.argsort(a, axis, stable=True) if indices else np.sort(a, axis)


@evaluates("OrderStatistics")
def order_statistics(output: np.ndarray, a: np.ndarray, ranks: np.ndarray, axis: int) -> Any:
    if not a.size:
        return np.zeros_like(output)
    ordered, ranks = np.sort(a.astype(accumulator(a.dtype)), axis), np.clip(ranks, 0, a.shape[axis] - 1)
    return np.take(ordered, ranks, axis) if ranks.ndim == 1 else np.take_along_axis(ordered, ranks, axis)
