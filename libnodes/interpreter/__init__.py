"""Reads Python as a partial evaluator, and makes a program of the ir. It imports no DaCe."""
