"""NumPy's spellings in a `dace.program`, as nodes."""

from . import (  # noqa: F401 (they register)
    arguments,
    assignments,
    creation,
    diagonals,
    elements,
    extrema,
    indexing,
    norms,
    statements,
    takeover,
)
