"""Turns a program of the ir into an SDFG of library nodes."""

from .lowering import Lowered, lower

__all__ = ["Lowered", "lower"]
