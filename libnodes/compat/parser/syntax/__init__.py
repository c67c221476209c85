"""Python's statements and subscripts, where DaCe departs from NumPy."""

from . import assignments, indexing, plain_python, statements  # noqa: F401 (they register)
