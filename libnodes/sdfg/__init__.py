"""A node as it stands in an SDFG: its operands, and the edits and C++ that any expansion needs."""

from . import failures, process, quick_builds, scalars, sizes  # noqa: F401 (they install hooks)
