"""Describes solves, inverses and Cholesky factorisations, and gives NumPy's rules for their results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .contraction import Shape
from .dtypes import HALVES
from .extents import Extent, broadcast
from .steps import Strided
from .traversal import Traversal


@dataclass(frozen=True)
class Systems(Traversal):
    """A batch of linear systems: one square matrix of the source and one of the output for each outer point.

    A stride is 0 where an input broadcasts. Each input either is the output itself or does not overlap it, so an
    expansion must read a matrix before it writes that matrix's result.

    Args:
        extents: The extent of each label.
        inner: The labels of the rows and of the columns, which have the output's extents.
        source: The matrices.
        output: The results.
        method: "LU" solves for `sides`. "Cholesky" reads the lower triangle, and writes the lower factor with zeros
            above it.
        sides: The right-hand sides. None stands for the identity, which gives the inverse.
    """

    method: Literal["LU", "Cholesky"]
    sides: Strided | None

    @property
    def tensors(self) -> tuple[Strided, ...]:
        return self.output, self.source, *filter(None, [self.sides])

    @property
    def order(self) -> Extent:
        return self.extents[self.inner[0]]

    @property
    def columns(self) -> Extent:
        """The number of right-hand sides."""
        return self.extents[self.inner[1]] if self.method == "LU" else 0

    @property
    def count(self) -> Extent:
        return math.prod(self.extents[label] for label in self.outer)

    @property
    def dtype(self) -> np.dtype:
        """The type of the arithmetic. NumPy uses double precision whatever the operands have."""
        return np.dtype(np.complex128 if any(x.dtype.kind == "c" for x in self.tensors[1:]) else np.float64)

    @property
    def failure(self) -> str:
        """The text of the LinAlgError, as in NumPy."""
        return "Singular matrix" if self.method == "LU" else "Matrix is not positive definite"


def result_shape(a: Shape, b: Shape | None = None) -> Shape:
    """The shape of the solution for `b`, or without `b` of an inverse or a factor. It assumes that the extents fit."""
    if len(a) < 2:
        raise np.linalg.LinAlgError(f"{len(a)}-dimensional array given. Array must be at least two-dimensional")
    if b is None:
        return a
    if not b:
        raise ValueError("the right-hand side must have at least one axis")
    pairs = itertools.zip_longest(a[:-2][::-1], b[:-2][::-1], fillvalue=1)
    return (*[broadcast(pair) for pair in pairs][::-1], *b[-2:])


def result_type(dtypes: Iterable[np.dtype]) -> np.dtype:
    """NumPy's result type in `linalg`, where integers and bools count as float64."""
    inexact = [np.dtype(np.float64) if dtype.kind in "biu" else dtype for dtype in dtypes]
    for dtype in inexact:
        if dtype in HALVES:
            raise TypeError(f"array type {dtype} is unsupported in linalg")
    return np.result_type(*inexact)
