"""Takes timing samples until they are precise enough, and summarises them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .timers import Run, Timer

#: A batch lasts this long, so that neither the clock's resolution nor the first launch matters.
BATCH_SECONDS = 2e-3
_MOST_RUNS = 1 << 20


@dataclass(frozen=True)
class Measurement:
    """Timing samples. Each is the seconds of one run, averaged over a batch of `runs` runs."""

    samples: Sequence[float]
    runs: int = 1

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, divided by the median."""
        if len(self.samples) < 2 or not self.median > 0:
            return 0.0
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / self.median


@dataclass(frozen=True)
class Stopping:
    """The rule for when to stop taking samples.

    Args:
        min_samples: The least number of samples.
        min_seconds: The least measured time.
        noise: The relative uncertainty of the median at which to stop.
        timeout: The wall time in seconds after which to stop in any case.
    """

    min_samples: int = 10
    min_seconds: float = 0.1
    noise: float = 0.005
    timeout: float = 2.0

    def __post_init__(self) -> None:
        if not (self.min_samples >= 1 and self.min_seconds >= 0 and self.noise >= 0 and self.timeout >= 0):
            raise ValueError(f"the samples must be 1 or more, and the other limits not negative: {self}")

    def is_met(self, found: Measurement) -> bool:
        """Whether the samples in `found` are enough, and precise enough. The time-out is not considered."""
        count = len(found.samples)
        is_enough = count >= self.min_samples and sum(found.samples) * found.runs >= self.min_seconds
        return is_enough and found.spread / math.sqrt(count) <= self.noise


def cold(run: Run, timer: Timer, stopping: Stopping) -> Measurement:
    """Time single runs, each after a flush of the cache. The caller has warmed the work up."""

    def sample() -> float:
        timer.flush()
        return timer.time(run)

    deadline = timer.now() + stopping.timeout
    return _sample(sample, sample(), 1, timer, stopping, deadline)


def batched(run: Run, timer: Timer, stopping: Stopping, runs: int = 1) -> Measurement:
    """Time batches of runs. The search for the batch length starts at `runs`. The caller has warmed the work up."""
    deadline = timer.now() + stopping.timeout
    while (seconds := timer.time(run, runs)) < BATCH_SECONDS / 2 and runs < _MOST_RUNS:
        runs = min(_MOST_RUNS, math.ceil(runs * BATCH_SECONDS / max(seconds, BATCH_SECONDS / 100)))
    first = seconds / runs
    if BATCH_SECONDS < seconds < math.inf:
        runs = min(runs, math.ceil(BATCH_SECONDS / first))
    return _sample(lambda: timer.time(run, runs) / runs, first, runs, timer, stopping, deadline)


def _sample(
    take: Callable[[], float], first: float, runs: int, timer: Timer, stopping: Stopping, deadline: float
) -> Measurement:
    """Take samples after the `first`, until the rule or the deadline is met. A sample that is not finite gives NaN."""
    samples = [first]
    while math.isfinite(samples[-1]) and timer.now() < deadline and not stopping.is_met(Measurement(samples, runs)):
        samples.append(take())
    return Measurement(tuple(samples) if math.isfinite(samples[-1]) else (math.nan,), runs)
