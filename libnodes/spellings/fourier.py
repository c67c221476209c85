"""The transforms of `numpy.fft` and `scipy.fft`. Each is a list of one-axis steps, which are grouped into nodes."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import formulas
from ..ir.builder import Builder, may_overlap
from ..ir.formulas import FALSE, TRUE, integer
from ..planning.dtypes import accumulator
from ..planning.extents import Extent
from ..planning.transform import MOST_AXES, NORMS
from .broadcasting import copy_into, like, require_broadcast, stored
from .conversion import as_array, as_axis, as_items, as_target, is_sequence, require_cast
from .numbers import extent_of
from .pointwise import inexact_type
from .table import call, compiles, compiles_optional, refuse
from .values import Array, known
from .views import section

_KINDS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
#: A Hermitian transform is the real one of the other direction, with the complex side conjugated.
_HERMITIAN = {"hfft": "irfft", "ihfft": "rfft"}
_PLANE = (-2, -1)


@dataclass(frozen=True)
class _Step:
    kind: str
    axis: int
    length: Extent | None  # None for the default length, which depends on the earlier steps.


def _length(builder: Builder, step: _Step, extent: Extent) -> Extent:
    length = step.length if step.length is not None else 2 * (extent - 1) if step.kind == "irfft" else extent
    builder.check(builder.at_least(length, 1), ValueError, "Invalid number of FFT data points ({}) specified.", length)
    return length


def _groups(steps: Sequence[_Step]) -> Iterator[list[_Step]]:
    """Group consecutive steps along different axes. They commute with each other's padding, so one node runs them."""
    group: list[_Step] = []
    for step in steps:
        if len(group) == MOST_AXES or any(step.axis == other.axis for other in group):
            yield group
            group = []
        group.append(step)
    yield from [group] if group else []


def _resized(x: Array, shape: Sequence[Extent], dtype: np.dtype) -> Array:
    """Truncate each axis to the shape, or pad it with zeros."""
    builder = x.builder
    is_cut = all(builder.at_least(old, new) == TRUE for old, new in zip(x.shape, shape))
    kept = list(shape) if is_cut else list(map(builder.facts.smaller, x.shape, shape))
    for axis, extent in enumerate(kept):
        x = x if x.shape[axis] == extent else section(x, axis, 0, extent)
    if is_cut:
        return as_array(builder, x, dtype)
    result = part = like(builder, [x], tuple(shape), dtype)
    for axis, extent in enumerate(kept):
        if extent != shape[axis]:
            section(part, axis, extent, shape[axis] - extent).store(formulas.Constant.of(0, dtype))
            part = section(part, axis, 0, extent)
    copy_into(part, x)
    return result


def _node(x: Array, group: Sequence[_Step], norm: str, out: Array | None) -> Array:
    """Run a group of steps as one node. The result is `out` if the node can write there directly."""
    builder = x.builder
    *others, last = sorted(group, key=lambda step: step.kind in ("rfft", "irfft"))
    kind, taken = last.kind, list(x.shape)
    if kind == "rfft" and x.dtype.kind == "c":
        raise TypeError(f"a real transform cannot take an array of {x.dtype}")
    for step in group:
        taken[step.axis] = _length(builder, step, x.shape[step.axis])
    given = list(taken)
    if kind in ("rfft", "irfft"):
        (given if kind == "rfft" else taken)[last.axis] = builder.facts.quotient(taken[last.axis], 2) + 1
    source_type = accumulator(inexact_type(x.dtype))
    complex_type = np.result_type(source_type, 1j)
    dtype = np.finfo(complex_type).dtype if kind == "irfft" else complex_type
    source = _resized(x, taken, complex_type if kind == "irfft" else source_type)
    view = stored(source)
    fits = out is not None and out.part is None and (out.dtype, out.shape) == (dtype, tuple(given))
    result = out if out is not None and fits and not may_overlap(out.view.buffer, view.buffer) else None
    result = like(builder, [source], tuple(given), dtype) if result is None else result
    axes = [*sorted(step.axis for step in others), last.axis] if "r" in kind else sorted(step.axis for step in group)
    builder.routine(kind.upper(), kind, {"_a": view}, result.view, axes=axes, norm=norm)
    return result


def _delivered(result: Array, out: Array | None, group: Sequence[_Step]) -> Array:
    """Copy the result to `out`, if there is one. The axes that are not transformed may broadcast."""
    if out is None or result is out:
        return result
    builder = result.builder
    sizes = (builder.equal(out.shape[step.axis], result.shape[step.axis]) for step in group)
    fits = formulas.conjunction(*sizes) if out.ndim == result.ndim else FALSE
    builder.check(fits, ValueError, "output array has wrong shape.")
    require_cast(result.dtype, out.dtype)
    require_broadcast(builder, result.shape, out.shape)
    copy_into(out, result)
    return out


def _transformed(kind: str, x: Array, steps: Sequence[_Step], norm: Any, out: Array | None = None) -> Array:
    """Run the steps of a transform, with as few nodes as NumPy's use of `out` allows."""
    builder = x.builder
    if known(norm, "`norm`") not in (None, *NORMS):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    norm = norm or "backward"
    if kind in _HERMITIAN:
        norm = NORMS[::-1][NORMS.index(norm)]
    if kind == "hfft" and x.dtype.kind == "c":
        x = as_array(builder, call(builder, np.conjugate, x))
    keeps_half = len(steps) == 1 and steps[0].kind == "irfft" and x.dtype == np.float16
    # NumPy writes each step to `out`, except the complex steps before a real result.
    is_stepwise = out is not None and any(
        step.kind != "irfft" and step.length is not None and builder.equal(step.length, x.shape[step.axis]) != TRUE
        for step in steps[1:]
    )
    only_last = kind in ("irfft", "hfft")
    groups = [[step] for step in steps] if is_stepwise and not only_last else list(_groups(steps))
    for group in groups:
        target = None if only_last and group is not groups[-1] else out
        x = _delivered(_node(x, group, norm, target), target, group)
    if kind == "ihfft":
        call(builder, np.conjugate, x, out=x)
    return as_array(builder, x, np.dtype(np.float16)) if keeps_half and out is None else x


def _line(builder: Builder, kind: str, x: Array, n: Any, axis: Any) -> list[_Step]:
    length = None if n is None else extent_of(builder, n)
    if length is not None:  # NumPy looks at the length before the axis.
        _length(builder, _Step(kind, 0, length), 0)
    return [_Step(_HERMITIAN.get(kind, kind), as_axis(axis, x.ndim), length)]


def _steps(builder: Builder, kind: str, x: Array, s: Sequence[Any] | None, axes: Sequence[int]) -> list[_Step]:
    """The steps in NumPy's order, which matters if an axis is repeated."""
    if s is not None and len(s) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    extents, kind = [x.shape[axis] for axis in axes], _HERMITIAN.get(kind, kind)
    if "r" in kind and not axes:
        raise IndexError("a real transform needs an axis")
    lengths: list[Extent | None] = list(extents)
    if s is not None:
        lengths = [None if n is None else _or_whole(builder, extent_of(builder, n), x) for n, x in zip(s, extents)]
    elif kind == "irfft":
        lengths[-1] = 2 * (extents[-1] - 1)
    kinds = [*[kind.replace("r", "")] * (len(axes) - 1), kind]
    steps = list(map(_Step, kinds, axes, lengths))
    return steps if kind == "irfft" else steps[::-1]


def _or_whole(builder: Builder, length: Extent, extent: Extent) -> Extent:
    """The length of a transform from an entry of `s`, in which -1 stands for the extent of the axis."""
    return builder.symbol(formulas.where(builder.equal(length, -1), integer(extent), integer(length)))


@functools.cache
def _writes_out(function: Any) -> bool:
    """Whether the function writes to its `out`. Some versions of NumPy ignore it in hfft, ifft2 and irfft2."""
    out = function(np.ones((2, 2)))
    return function(np.ones((2, 2)), out=out) is out


def _register_numpy(kind: str) -> None:
    def target(function: Any, out: Any) -> Array | None:
        return as_target(out) if _writes_out(function) else None

    def along_one(builder: Builder, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Array:
        x = as_array(builder, a)
        return _transformed(kind, x, _line(builder, kind, x, n, axis), norm, target(getattr(np.fft, kind), out))

    def along_several(function: Any, default: Any) -> None:
        @compiles(function)
        def spelling(
            builder: Builder, a: Any, s: Any = None, axes: Any = default, norm: Any = None, out: Any = None
        ) -> Array:
            x = as_array(builder, a)
            if s is not None and not is_sequence(s) and not isinstance(s, np.ndarray):
                raise TypeError("`s` must be a sequence")
            s = None if s is None else as_items(builder, s)
            axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else known(axes, "an axis")
            steps = _steps(builder, kind, x, s, [as_axis(axis, x.ndim) for axis in axes])
            return _transformed(kind, x, steps, norm, target(function, out)) if steps else x

    compiles(getattr(np.fft, kind))(along_one)
    if kind not in _HERMITIAN:
        along_several(getattr(np.fft, f"{kind}2"), _PLANE)
        along_several(getattr(np.fft, f"{kind}n"), None)


def _for_scipy(builder: Builder, x: Any, workers: Any, plan: Any) -> Array:
    """Check SciPy's options and convert the input. `overwrite_x` and `workers` do not change the result."""
    refuse(plan=plan)
    if isinstance(workers, int) and (workers == 0 or workers < -(os.cpu_count() or 1)):
        raise ValueError(f"workers value out of range; got {workers}")
    array = as_array(builder, x)
    return as_array(builder, array, accumulator(array.dtype)) if array.dtype == np.float16 else array


def _axes_of_scipy(builder: Builder, x: Array, s: Sequence[Any] | None, axes: Any) -> list[int]:
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    found = [operator.index(axis) for axis in as_items(builder, known(axes, "an axis"))]
    if not all(-x.ndim <= axis < x.ndim for axis in found):
        raise ValueError("axes exceeds dimensionality of input")
    if len({axis % x.ndim for axis in found}) < len(found):
        raise ValueError("all axes must be unique")
    return [axis % x.ndim for axis in found]


def _register_scipy(kind: str) -> None:
    @compiles_optional("scipy.fft", kind)
    def along_one(
        builder: Builder,
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Array:
        array = _for_scipy(builder, x, workers, plan)
        return _transformed(kind, array, _line(builder, kind, array, n, axis), norm)

    def along_several(name: str, default: Any) -> None:
        @compiles_optional("scipy.fft", name)
        def spelling(
            builder: Builder,
            x: Any,
            s: Any = None,
            axes: Any = default,
            norm: Any = None,
            overwrite_x: Any = False,
            workers: Any = None,
            *,
            plan: Any = None,
        ) -> Any:
            array = _for_scipy(builder, x, workers, plan)
            s = None if s is None else as_items(builder, s)
            if s is not None and any(n is None for n in s):
                raise ValueError("shape must be a scalar or iterable of integers")
            axes = _axes_of_scipy(builder, array, s, axes)
            if not axes and kind not in ("fft", "ifft"):
                raise ValueError("at least 1 axis must be transformed")
            return _transformed(kind, array, _steps(builder, kind, array, s, axes), norm) if axes else x

    along_several(f"{kind}2", _PLANE)
    along_several(f"{kind}n", None)


for _kind in _KINDS:
    _register_numpy(_kind)
    _register_scipy(_kind)
