"""Chains of products, which were written in one order and may run in another."""
