"""Transformations of whole graphs."""

from . import automatic, hazards, to_gpu  # noqa: F401 (they install hooks)
