"""Patches of DaCe's transformations."""

from . import state_fusion, to_gpu  # noqa: F401 (they install hooks)
