"""A differential fuzzer: random programs must do under `jit` what they do in Python. See `python tests/fuzzing -h`."""
