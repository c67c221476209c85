"""Timers, sampling and sweeps, which the benchmarks and the tuner share. Nothing here imports DaCe."""
