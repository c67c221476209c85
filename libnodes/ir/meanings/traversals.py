"""The meanings of products, primitives, gathers and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...planning.dtypes import accumulator, identity
from .. import arithmetic
from ..formulas import Formula, Load
from .table import evaluates

_SCANS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


def _widened(output: np.ndarray, array: np.ndarray) -> np.ndarray:
    return array.astype(output.dtype).astype(accumulator(output.dtype))


@evaluates("Einsum")
def _einsum(output: np.ndarray, *factors: np.ndarray, einsum_str: str, **_: Any) -> Any:
    import opt_einsum

    widened = [_widened(output, factor) for factor in factors]
    if len(factors) > 2:
        return opt_einsum.contract(einsum_str, *widened)
    return np.einsum(opt_einsum.parser.convert_to_valid_einsum_chars(einsum_str), *widened)


@evaluates("Reduce")
def _reduce(output: np.ndarray, a: np.ndarray, reducer: str, axes: Any, **_: Any) -> Any:
    axis = None if axes is None else tuple(axes)
    if reducer in ("argmax", "argmin"):
        return np.reshape(getattr(np, reducer)(a, axis and axis[0]), output.shape)
    if reducer in ("count_nonzero", "any", "all"):
        return np.reshape(getattr(np, reducer)(a, axis), output.shape)
    a = _widened(output, a)
    start = {"initial": identity(reducer, a.dtype)} if reducer in ("max", "min") else {"dtype": a.dtype}
    return np.reshape(getattr(np, reducer)(a, axis, **start), output.shape)


@evaluates("Scan")
def _scan(output: np.ndarray, a: np.ndarray, operator: str, axis: int | None) -> Any:
    a = _widened(output, a)
    return _SCANS[operator].accumulate(a.ravel() if axis is None else a, axis or 0, a.dtype)


@evaluates("Select")
def _select(output: np.ndarray, mask: np.ndarray, a: np.ndarray | None = None, axis: int = 0) -> Any:
    index: Any = (*[slice(None)] * axis, mask.astype(bool))
    return np.flatnonzero(mask) if a is None else a[index]


@evaluates("Sort")
def _sort(output: np.ndarray, a: np.ndarray, axis: int, indices: bool) -> Any:
    a = a.astype(accumulator(a.dtype))
    return np.argsort(a, axis, stable=True) if indices else np.sort(a, axis)


@evaluates("Scatter")
def _scatter(output: np.ndarray, values: np.ndarray, *indices: np.ndarray, combine: Any = None) -> Any:
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    values = np.broadcast_to(values, shape + output.shape[len(indices) :]).copy()
    indices = tuple(np.broadcast_to(index, shape).copy() for index in indices)
    for point in np.ndindex(shape):
        place = tuple(index[point] for index in indices)
        output[place] = values[point] if combine is None else _combined(combine, output[place], values[point])
    return output


def _combined(combine: Formula, old: Any, value: Any) -> np.ndarray:
    return arithmetic.evaluate(combine, lambda leaf: old if leaf == Load("_c", leaf.dtype) else value)


evaluates("MatMul")(lambda output, a, b: np.matmul(_widened(output, a), _widened(output, b)))
evaluates("Gather")(lambda output, a, *indices: a[indices])
