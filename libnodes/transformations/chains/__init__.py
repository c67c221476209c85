"""Products that were written in one order and may run in another."""
