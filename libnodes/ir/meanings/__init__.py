"""What each library node computes, written in NumPy. The evaluator runs these functions."""

from . import counting, fourier, linalg, sparse, traversals  # noqa: F401 (they register)
from .table import run

__all__ = ["run"]
