"""Decides which numbers may become a product's alpha or beta."""

from __future__ import annotations

import numpy as np
import sympy

from ...planning.contraction import Coefficient


def is_moderate(alpha: Coefficient, dtype: np.dtype) -> bool:
    """Whether alpha is far from the limits of a type.

    A library may apply alpha to a factor instead of the sum, and an extreme alpha could make that factor underflow.
    """
    most = float(np.finfo(dtype).max) ** (1 / 8)
    return _is_between(alpha, 1 / most, most)


def is_ordinary(coefficient: Coefficient, dtype: np.dtype) -> bool:
    """Whether a coefficient is a normal number of a type. Zero is excluded, since it would hide a NaN."""
    return _is_between(coefficient, float(np.finfo(dtype).tiny), float(np.finfo(dtype).max))


def _is_between(coefficient: Coefficient, least: float, most: float) -> bool:
    is_symbolic = isinstance(coefficient, sympy.Expr) and not coefficient.is_number
    return is_symbolic or least <= abs(complex(coefficient)) <= most
