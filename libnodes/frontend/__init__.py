"""NumPy's spellings in a `dace.program`, as nodes."""

from . import arguments, diagonals, elements, norms, statements, takeover  # noqa: F401 (they add hooks and spellings)
