"""Transformations of whole graphs."""

from . import automatic  # noqa: F401 (it installs hooks)
