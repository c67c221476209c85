"""Benchmarks for the host and the GPU, after NVIDIA's nvbench. See docs/measuring.md."""

from ..measure.sampling import Stopping
from ..measure.sweep import Candidate, sweep
from ..measure.timers import DeviceTimer, HostTimer, Timer
from .axes import powers_of_two
from .benchmarks import benchmark
from .state import State

__all__ = ["Candidate", "DeviceTimer", "HostTimer", "State", "Stopping", "Timer", "benchmark", "powers_of_two", "sweep"]
