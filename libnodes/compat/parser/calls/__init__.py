"""NumPy's functions and methods, a family to a file."""

from . import (  # noqa: F401 (they register)
    arithmetic,
    averages,
    creation,
    diagonals,
    elements,
    extrema,
    fourier,
    joins,
    norms,
    products,
    rearrangements,
    reductions,
    repetitions,
    searches,
    solvers,
    sorting,
    splits,
    takes,
    ufuncs,
)
