"""Turns a graph into a binary: the toolchain, the entry point and the cache."""
