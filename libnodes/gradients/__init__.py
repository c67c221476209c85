"""Gradient rules, and the graphs that are built from them for DaCe's backward pass."""

from . import formulas, linalg, primitives, products  # noqa: F401 (they register)
from .graphs import Backward, backward_of, operands_of
from .obstacles import obstacles
from .table import differentiates

__all__ = ["Backward", "backward_of", "differentiates", "obstacles", "operands_of"]
