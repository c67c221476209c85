"""Fusion: merges formulas with each other, and with the reductions, scans, gathers and selections around them."""
