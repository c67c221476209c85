"""Patches of how DaCe builds, loads and calls a compiled program."""

from . import building, calling, scalars  # noqa: F401 (they install hooks)
