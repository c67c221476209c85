"""NumPy's spellings in a `dace.program`, as nodes."""

from . import arguments, creation, diagonals, elements, extrema, norms, statements, takeover  # noqa: F401 (they register)
