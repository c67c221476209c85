"""Patches of DaCe's Python parser. While a library has a default, a plain `dace.program` gets our spellings."""

from . import arguments, assignments, calls, statements, subscripts  # noqa: F401 (they install hooks)
