"""The spellings. Each is a function that compiles one NumPy call or Python operator into operations of the ir.

A spelling takes a Builder and then the call's own arguments. `table.py` registers it. Nothing here imports DaCe.

Most spellings are written with the helpers of four modules: `values.py` has arrays and scalars, `conversion.py`
converts arguments, `views.py` rearranges axes, and `pointwise.py` writes elementwise formulas.
"""

from . import (  # noqa: F401 (importing a module registers its spellings)
    averages,
    choices,
    concatenation,
    contractions,
    creation,
    decompositions,
    diagonals,
    differences,
    edits,
    elementwise,
    fourier,
    frequencies,
    grids,
    histograms,
    indexing,
    inquiries,
    inverses,
    mathematics,
    nans,
    norms,
    operators,
    padding,
    parts,
    products,
    quantiles,
    rearrangements,
    reductions,
    repetitions,
    scans,
    scipy_linalg,
    searches,
    selections,
    solvers,
    sorting,
    special,
    takes,
    ufuncs,
    unique,
    vectors,
    views,
)
