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
    fourier,
    indexing,
    joins,
    norms,
    repetitions,
    searches,
    splits,
    statements,
    takeover,
)
