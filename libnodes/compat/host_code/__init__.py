"""Patches of DaCe's code generator for the host."""

from . import failures, loops, parallel_maps  # noqa: F401 (they install hooks)
