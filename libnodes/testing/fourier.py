"""The conformance matrix of `fft`: node x type x layout x fixed or symbolic size."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..nodes.fourier import FFT, IFFT, IRFFT, RFFT
from ..planning.dtypes import BLAS_TYPES
from ..planning.transform import reference
from .cases import USUAL_LAYOUTS, Case, laid_out

_LAYOUTS = (*USUAL_LAYOUTS, "in place")
#: The shape of the signals, the axes and the norm.
_PROBLEMS = [
    ((16,), [0], "backward"),
    ((3, 67), [1], "ortho"),
    ((12, 9), [0], "forward"),
    ((3, 10, 5), [1], "backward"),
    ((2, 7, 6), [1, 2], "backward"),
    ((4, 3, 5), [2, 0, 1], "ortho"),
    ((5, 1), [0, 1], "backward"),
    ((2, 129), [1], "backward"),
    ((3, 2, 262), [0, 2], "ortho"),
]


def fft_cases(dtypes: Iterable[Any] = BLAS_TYPES, nodes: Iterable[type] | None = None) -> list[Case]:
    """Cases for each node of `fft` and each type that it takes, in each layout, at fixed and at symbolic sizes.

    Args:
        dtypes: The element types to make cases for.
        nodes: The node classes to make cases for. By default it is all of them.
    """
    kinds: Any = (FFT, IFFT, RFFT, IRFFT) if nodes is None else tuple(nodes)
    cases = []
    for kind, dtype, layout, symbolic, (shape, axes, norm) in itertools.product(
        kinds, map(np.dtype, dtypes), _LAYOUTS, (False, True), _PROBLEMS
    ):
        if dtype.kind not in kind.takes:
            continue
        half = tuple(n // 2 + 1 if axis == axes[-1] else n for axis, n in enumerate(shape))
        result = np.result_type(dtype, 1j) if kind.gives == "c" else np.finfo(dtype).dtype
        if layout == "in place" and result != dtype:
            continue
        order = "CFF" if layout == "in place" else layout
        source = laid_out(half if kind is IRFFT else shape, dtype, order, 0, 2)
        output = source if layout == "in place" else laid_out(half if kind is RFFT else shape, result, order, 1, 2)
        name = f"{kind.__name__}{shape}{axes}-{dtype}-{layout}-{'symbolic' if symbolic else 'fixed'}"
        make = functools.partial(kind, kind.kind, axes, norm=norm)
        expected = functools.partial(reference, kind.kind, shape=output.shape, axes=axes, norm=norm)
        roundings = 32 * math.sqrt(math.prod(shape[axis] for axis in axes))  # The error follows the norm of a signal.
        cases.append(Case(name, make, {"_a": source}, {"_c": output}, expected, symbolic, roundings=roundings))
    return cases
