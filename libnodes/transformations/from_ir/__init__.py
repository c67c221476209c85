"""Turns a program of the ir into an SDFG of library nodes."""

from .lowering import Interface, Lowered, lower

__all__ = ["Interface", "Lowered", "lower"]
