"""Views of NumPy's and CuPy's arrays, for results that share memory."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .outside import is_array


def address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def strided(base: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """A view of the base's memory. The offset, from its first element, and the strides count elements."""
    size = base.itemsize
    steps = [stride * size for stride in strides]
    if not isinstance(base, np.ndarray):
        cupy = sys.modules["cupy"]
        return (
            cupy.ndarray(shape, base.dtype, base.data + offset * size, steps)
            if all(shape)
            else cupy.empty(shape, base.dtype)
        )
    if not all(shape):
        return np.empty(shape, base.dtype)
    start = address(base) + offset * size, not base.flags.writeable
    holder = _Holder(
        base, {"version": 3, "typestr": f"|V{size}", "data": start, "shape": tuple(shape), "strides": tuple(steps)}
    )
    return np.asarray(holder).view(base.dtype)


class _Holder:
    """Keeps the base alive for as long as the view."""

    def __init__(self, base: np.ndarray, interface: dict[str, Any]) -> None:
        self.base, self.__array_interface__ = base, interface


def _span(start: int, shape: Sequence[int], steps: Sequence[int], size: int) -> tuple[int, int]:
    reach = [(n - 1) * step for n, step in zip(shape, steps)]
    return start + sum(x for x in reach if x < 0), start + sum(x for x in reach if x > 0) + size


def shared_view(start: int, copy: Any, strides: Sequence[int], bases: Sequence[Any], earlier: list[Any]) -> Any:
    """The array that lay at an address during the run, of which the run has left a copy.

    It is a view of whichever base holds that address. Memory that is gone has copies in its place, which `earlier`
    lists with the addresses that they stand for.
    """
    if not copy.size:
        return copy
    size = copy.itemsize
    low, high = _span(start, copy.shape, [stride * size for stride in strides], size)
    known = [(address(base), base) for base in bases if is_array(base) and base.size and type(base) is type(copy)]
    for origin, base in (*known, *earlier):
        first, last = _span(origin, base.shape, base.strides, size)
        if first <= low and high <= last and base.dtype == copy.dtype:
            is_same = (origin, base.shape) == (start, copy.shape) and base.strides == tuple(s * size for s in strides)
            return base if is_same else strided(base, (start - origin) // size, copy.shape, strides)
    for origin, base in earlier:
        first, last = _span(origin, base.shape, base.strides, size)
        if low < last and first < high:
            raise NotImplementedError("two results overlap in part, after a loop or a branch; return a copy of one")
    if high - low == copy.nbytes and all(n == 1 or a == b * size for n, a, b in zip(copy.shape, copy.strides, strides)):
        earlier.append((start, copy))
    return copy
