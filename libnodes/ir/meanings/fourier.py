"""The meanings of the nodes in `libnodes.fft`."""

from __future__ import annotations

import functools
from typing import get_args

import numpy as np

from ...planning.transform import Kind, reference
from .table import evaluates


def _transform(kind: Kind, output: np.ndarray, a: np.ndarray, axes: list[int], norm: str) -> np.ndarray:
    return reference(kind, a, output.shape, axes, norm)


for _kind in get_args(Kind):
    evaluates(_kind.upper())(functools.partial(_transform, _kind))
