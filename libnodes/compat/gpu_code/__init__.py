"""Patches of DaCe's code generator for GPUs."""

from . import files, kernels, streams  # noqa: F401 (they install hooks)
