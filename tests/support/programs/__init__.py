"""Small programs whose answer is NumPy's, with their arguments."""

from . import spellings, operands, surroundings  # isort: skip
from .catalogue import PROGRAMS, arguments

__all__ = ["PROGRAMS", "arguments", "operands", "spellings", "surroundings"]
