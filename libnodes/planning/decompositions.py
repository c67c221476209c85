"""Describes decompositions, determinants and substitutions, and gives the shapes and types of their results."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .contraction import Shape
from .extents import Extent
from .steps import Strided
from .traversal import Traversal

#: How many columns an orthogonal factor has.
Basis: TypeAlias = Literal["none", "reduced", "complete"]
#: The diagonal of a triangular solve. "regular" means the stored diagonal, where a zero raises an error.
Triangle: TypeAlias = Literal["unused", "unit", "stored", "regular"]


@dataclass(frozen=True)
class Eigh:
    """The operands are A, of which the lower triangle is read, its ascending eigenvalues, and its eigenvectors."""

    has_vectors: bool


@dataclass(frozen=True)
class Svd:
    """The operands are A, its descending singular values, U and the adjoint of V."""

    basis: Basis


@dataclass(frozen=True)
class Qr:
    """The operands are A, R, Q and the scalars of the reflectors. A raw R has the reflectors below its diagonal."""

    basis: Basis
    is_raw: bool


@dataclass(frozen=True)
class Lu:
    """The operands are A, both factors in one matrix, and for each step the row that was exchanged."""


@dataclass(frozen=True)
class Det:
    """The operands are A and its determinant; or A, the logarithm of its modulus, and its sign."""

    is_logarithm: bool


@dataclass(frozen=True)
class Substitution:
    """The operands are A, B, pivots and X. It solves with the lower triangle of A, and then with the upper one.

    The pivots exchange the rows of B beforehand, or in reverse those of X afterwards.
    """

    lower: Triangle
    upper: Triangle
    exchanges: Literal["none", "before", "after"]


Method: TypeAlias = Eigh | Svd | Qr | Lu | Det | Substitution


@dataclass(frozen=True)
class Decomposition(Traversal):
    """One decomposition or substitution for each point of the outer labels.

    The inner labels are those of the rows and of the columns, and have the extents of A, or of B in a substitution.
    Each operand has its own extents along them, which follow from the method; a vector has only rows. An input may be
    conjugated as it is read. The outputs do not overlap the inputs.
    """

    method: Method
    operands: tuple[Strided | None, ...]  # In the method's order.

    @property
    def tensors(self) -> tuple[Strided, ...]:
        return tuple(operand or Strided("", self.dtype, {}) for operand in self.operands)

    @property
    def rows(self) -> Extent:
        return self.extents[self.inner[0]]

    @property
    def columns(self) -> Extent:
        return self.extents[self.inner[1]]

    @property
    def count(self) -> Extent:
        return math.prod(self.extents[label] for label in self.outer)

    @property
    def dtype(self) -> np.dtype:
        """The type of the arithmetic. NumPy uses double precision whatever the operands have."""
        return np.dtype(np.complex128 if any(x and x.dtype.kind == "c" for x in self.operands) else np.float64)

    @property
    def failure(self) -> tuple[type[Exception], str] | None:
        """The exception and message that the method may raise, in NumPy's or SciPy's words where they have any."""
        match self.method:
            case Eigh():
                return np.linalg.LinAlgError, "Eigenvalues did not converge"
            case Svd():
                return np.linalg.LinAlgError, "SVD did not converge"
            case Substitution(exchanges="before" | "after"):
                return ValueError, "a pivot names a row that the matrix does not have"
            case Substitution(lower="regular") | Substitution(upper="regular"):
                return np.linalg.LinAlgError, "singular matrix: there is a zero on the diagonal"
        return None


def result_shapes(method: Method, m: Extent, n: Extent, smaller: Callable[[Extent, Extent], Extent]) -> list[Shape]:
    """The shapes of the outputs without the batch, in the method's order. `m` and `n` are the inner extents."""
    k = smaller(m, n)
    match method:
        case Eigh():
            return [(n,), (n, n)]
        case Svd(basis):
            return [(k,), (m, m), (n, n)] if basis == "complete" else [(k,), (m, k), (k, n)]
        case Qr(basis, is_raw):
            width = m if basis == "complete" else k
            return [(m if is_raw else width, n), (m, width), (k,)]
        case Lu():
            return [(m, n), (k,)]
        case Det():
            return [(), ()]
    return [(m, n)]


def result_types(method: Method, dtype: np.dtype) -> list[np.dtype]:
    """The types of the outputs in the method's order, for factors of type `dtype`."""
    real = np.finfo(dtype).dtype
    match method:
        case Eigh() | Det(is_logarithm=True):
            return [real, dtype]
        case Svd():
            return [real, dtype, dtype]
        case Qr():
            return [dtype] * 3
        case Lu():
            return [dtype, np.dtype(np.int32)]
        case Det():
            return [dtype] * 2
    return [dtype]
