"""NumPy's spellings in a `dace.program`, as nodes."""

from . import arguments, calls, syntax, takeover  # noqa: F401 (they register)
