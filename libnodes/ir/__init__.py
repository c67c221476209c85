"""A program as plain data: typed formulas, views of buffers, and operations in nested regions. It imports no DaCe."""
