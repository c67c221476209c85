"""`jit`: from a function and its arguments to a cached binary and a quick call."""
