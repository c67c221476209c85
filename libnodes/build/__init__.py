"""From a graph to a binary: the toolchain, the entry point and the cache."""
