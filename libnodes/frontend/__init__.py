"""NumPy's spellings in a `dace.program`, as nodes."""

from . import (  # noqa: F401 (they register)
    arguments,
    arithmetic,
    assignments,
    averages,
    creation,
    diagonals,
    elements,
    extrema,
    indexing,
    joins,
    norms,
    repetitions,
    searches,
    statements,
    takeover,
)
