"""DaCe's Python parser: while a library has a default, a plain `dace.program` gets our spellings."""

from . import arguments, assignments, calls, statements, subscripts  # noqa: F401 (they install hooks)
