"""NumPy's calls and Python's operators, as operations of the ir. They import no DaCe."""

from . import (  # noqa: F401 (they register)
    creation,
    indexing,
    operators,
    products,
    reductions,
    selections,
    solvers,
    sorting,
    ufuncs,
    views,
)
