"""NumPy's spellings in a `dace.program`, as nodes."""

from . import arguments, statements, takeover  # noqa: F401 (they install hooks)
