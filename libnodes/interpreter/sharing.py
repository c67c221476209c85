"""Builds views of NumPy and CuPy arrays, for results that share memory."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


def address(array: Any) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def strided(base: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """A view of the base's memory. The offset from its first element and the strides count elements."""
    if not all(shape):
        return np.empty_like(base, shape=tuple(shape))
    size = base.itemsize
    steps = [stride * size for stride in strides]
    if not isinstance(base, np.ndarray):
        cupy = sys.modules["cupy"]
        return cupy.ndarray(shape, base.dtype, base.data + offset * size, steps)
    start = address(base) + offset * size, not base.flags.writeable
    layout = {"typestr": f"|V{size}", "shape": tuple(shape), "strides": tuple(steps)}
    holder = _Holder(base, {"version": 3, "data": start, **layout})
    return np.asarray(holder).view(base.dtype)


class _Holder:
    """Keeps the base alive for as long as the view."""

    def __init__(self, base: np.ndarray, interface: dict[str, Any]) -> None:
        self.base, self.__array_interface__ = base, interface


def _span(start: int, shape: Sequence[int], steps: Sequence[int], size: int) -> tuple[int, int]:
    """The address of an array's lowest byte, and the address after its highest."""
    ends = [start + size, start]
    for n, step in zip(shape, steps):
        ends[step < 0] += (n - 1) * step
    return ends[1], ends[0]


@dataclass
class Located:
    """An array's address and strides during a run, and a copy of its values. The strides count elements."""

    start: int
    copy: Any
    strides: Sequence[int]

    def __post_init__(self) -> None:
        self.steps = tuple([stride * self.copy.itemsize for stride in self.strides])
        self.span = _span(self.start, self.copy.shape, self.steps, self.copy.itemsize)

    def within(self, base: Any, origin: int) -> Any:
        """The array as a view of `base`, which represents the memory that was at `origin`."""
        if (origin, base.shape, base.strides) == (self.start, self.copy.shape, self.steps):
            return base
        return strided(base, (self.start - origin) // base.itemsize, self.copy.shape, self.strides)


def shared_views(arrays: Mapping[int, Located], bases: Sequence[Any]) -> dict[int, Any]:
    """Each array as a view of the base that contains its address.

    Arrays whose memory has been freed get new memory, in which they overlap as they did before.
    """
    views, groups, end = {}, list[dict[int, Located]](), 0
    for key, array in sorted(arrays.items(), key=lambda item: item[1].span):
        if not array.copy.size:
            views[key] = array.copy
        elif (base := next((base for base in bases if _holds(base, array)), None)) is not None:
            views[key] = array.within(base, address(base))
        else:
            if array.span[0] >= end:
                groups.append({})
            groups[-1][key], end = array, max(end, array.span[1])
    for group in groups:
        views |= _in_new_memory(group)
    return views


def _holds(base: Any, array: Located) -> bool:
    if type(base) is not type(array.copy) or base.dtype != array.copy.dtype or not base.size:
        return False
    first, last = _span(address(base), base.shape, base.strides, base.itemsize)
    return first <= array.span[0] and array.span[1] <= last


def _in_new_memory(group: Mapping[int, Located]) -> dict[int, Any]:
    if len({(array.start, array.copy.shape, array.steps) for array in group.values()}) == 1:
        return dict.fromkeys(group, next(iter(group.values())).copy)
    low, high = min(array.span[0] for array in group.values()), max(array.span[1] for array in group.values())
    example = next(iter(group.values())).copy
    block = np.empty_like(example, shape=((high - low) // example.itemsize,))
    views = {key: array.within(block, low) for key, array in group.items()}
    for key, array in group.items():
        views[key][...] = array.copy
    return views
