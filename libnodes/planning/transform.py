"""Describes a Fourier transform."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .extents import Extent
from .traversal import Traversal

Kind: TypeAlias = Literal["fft", "ifft", "rfft", "irfft"]
NORMS = ("backward", "ortho", "forward")
MOST_AXES = 3  # The most axes that one node transforms, which is cuFFT's limit.


@dataclass(frozen=True)
class Transform(Traversal):
    """NumPy's `fftn`, `ifftn`, `rfftn` or `irfftn` over the inner labels, for each point of the outer ones.

    The extents are the lengths of the transforms. Along the last inner label, the complex side of a real transform has
    only `n // 2 + 1` elements. Both sides have the same precision. The output does not overlap the source, except that
    a complex transform may run in place.
    """

    kind: Kind
    norm: str

    @property
    def is_inverse(self) -> bool:
        return self.kind in ("ifft", "irfft")

    @property
    def lengths(self) -> tuple[Extent, ...]:
        return tuple(self.extents[label] for label in self.inner)

    @property
    def points(self) -> Extent:
        return math.prod(self.lengths)

    @property
    def count(self) -> Extent:
        return math.prod(self.extents[label] for label in self.outer)

    @property
    def precision(self) -> np.dtype:
        return np.finfo(self.output.dtype).dtype

    @property
    def power(self) -> float:
        """The result is divided by this power of the number of points."""
        return 0.5 if self.norm == "ortho" else float(self.is_inverse == (self.norm == "backward"))


def reference(kind: Kind, source: np.ndarray, shape: tuple[int, ...], axes: list[int], norm: str) -> np.ndarray:
    """NumPy's answer, where the output has this shape."""
    lengths = [(shape if kind == "irfft" else source.shape)[axis] for axis in axes]
    result: np.ndarray = getattr(np.fft, f"{kind}n")(source, lengths, axes, norm)
    return result
