"""A node as it stands in an SDFG: its operands, and the edits and C++ that any expansion needs."""
