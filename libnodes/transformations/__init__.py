"""Transformations of whole graphs."""

from . import automatic, to_gpu  # noqa: F401 (they install hooks)
