"""The runtime of `jit`: it takes a function and its arguments to a cached binary, and calls that with low overhead."""
