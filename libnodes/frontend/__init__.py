"""NumPy's spellings in a `dace.program`, as nodes."""

from . import arguments, takeover  # noqa: F401 (they install hooks)
