"""Timers, sampling and sweeps: the one instrument of the benchmarks and of the tuner. It imports no DaCe."""
