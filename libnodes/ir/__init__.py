"""The intermediate representation (ir): typed formulas, views of buffers, and operations in nested regions.

It is plain data, and imports no DaCe.
"""
