"""The frequencies of a Fourier transform, the shifts that centre them, and SciPy's fast lengths."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..planning.extents import Extent
from .conversion import as_array, as_axis, as_items, as_operand, as_shape
from .numbers import extent_of
from .pointwise import as_element, either, tabulated
from .table import call, compiles, compiles_optional, refuse
from .values import known, number


def _count_and_spacing(builder: Builder, n: Any, d: Any, device: Any) -> tuple[Extent, Any]:
    try:
        count = extent_of(builder, n)
    except TypeError:
        raise ValueError("n should be an integer") from None
    if known(device, "`device`") not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')
    return count, call(builder, operator.truediv, 1.0, call(builder, operator.mul, as_operand(builder, n), d))


@compiles(np.fft.fftfreq)
def fftfreq(builder: Builder, n: Any, d: Any = 1.0, device: Any = None) -> Any:
    count, spacing = _count_and_spacing(builder, n, d, device)
    shape, length = as_shape(builder, number(builder, count)), as_element(count)
    return call(
        builder, np.multiply, tabulated(builder, shape, lambda k: either(2 * k < length, k, k - length)), spacing
    )


@compiles(np.fft.rfftfreq)
def rfftfreq(builder: Builder, n: Any, d: Any = 1.0, device: Any = None) -> Any:
    count, spacing = _count_and_spacing(builder, n, d, device)
    kept = builder.facts.quotient(builder.facts.larger(count + 2, 0), 2)
    return call(builder, np.multiply, tabulated(builder, (kept,), lambda k: k), spacing)


def _shifted(builder: Builder, x: Any, axes: Any, sign: int) -> Any:
    array = as_array(builder, x)
    axes = [as_axis(axis, array.ndim) for axis in as_items(builder, range(array.ndim) if axes is None else axes)]
    shifts = [number(builder, sign * builder.facts.quotient(array.shape[axis], 2)) for axis in axes]
    return call(builder, np.roll, array, shifts, axes)


@compiles(np.fft.fftshift)
@compiles_optional("scipy.fft", "fftshift")
def fftshift(builder: Builder, x: Any, axes: Any = None) -> Any:
    return _shifted(builder, x, axes, 1)


@compiles(np.fft.ifftshift)
@compiles_optional("scipy.fft", "ifftshift")
def ifftshift(builder: Builder, x: Any, axes: Any = None) -> Any:
    return _shifted(builder, x, axes, -1)


def _of_scipy(spelling: Any, builder: Builder, n: Any, d: Any = 1.0, *, xp: Any = None, device: Any = None) -> Any:
    refuse(xp=None if xp is np else xp)
    return spelling(builder, n, d, device)


def _fast_length(name: str, builder: Builder, target: Any, real: Any = False) -> Any:
    return getattr(sys.modules["scipy.fft"], name)(known(target, "a length"), known(real, "`real`"))


for _spelling in (fftfreq, rfftfreq):
    compiles_optional("scipy.fft", _spelling.__name__)(functools.partial(_of_scipy, _spelling))
for _name in ("next_fast_len", "prev_fast_len"):
    compiles_optional("scipy.fft", _name)(functools.partial(_fast_length, _name))
