"""Ranks candidates cheaply, so that only the winner is measured in full."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .sampling import Measurement, Stopping, batched
from .timers import HostTimer, Run, Timer

OUT_OF_TIME = "the time budget was spent"
_WARMING_SECONDS = 0.1
_RANKING = Stopping(min_samples=7, min_seconds=0.03, noise=0.01, timeout=0.5)
_IN_FULL = Stopping()
# Rates closer than their spread are tied. The upper bound keeps a few wild samples from hiding a real gap.
_LEAST_TIE, _MOST_TIE = 0.01, 0.03
_NEAR = 0.4  # A candidate with this fraction of the top rate is timed again, since a busy machine can halve a rate.


@dataclass(frozen=True)
class Candidate:
    """One entry of a `sweep`.

    Args:
        name: Its name in the ranking.
        build: Returns the function to time, or a context manager that gives that function.
        work: The work that one run does, in any unit. Candidates are ranked by work per second.
    """

    name: str
    build: Callable[[], Run | contextlib.AbstractContextManager[Run]]
    work: float = 1.0


@dataclass(frozen=True)
class Trial:
    """How a candidate fared. If it did not run, `fault` says why and the rate is NaN."""

    name: str
    rate: float = math.nan
    measurement: Measurement | None = None
    fault: str | None = None


@dataclass(frozen=True)
class SweepResult:
    winner: Trial  # It has been measured in full.
    trials: Sequence[Trial]  # The short trials by which the candidates were ranked, in the candidates' order.


def sweep(
    candidates: Iterable[Candidate],
    timer: Timer | None = None,
    *,
    budget: float = math.inf,
    stopping: Stopping = _IN_FULL,
    rounds: int = 1,
) -> SweepResult:
    """Find the candidate with the highest rate. Among those within noise of the highest, the earliest wins.

    Each candidate is built, timed and freed before the next. One that raises, or whose rate is not finite, is recorded
    as a fault; if all are, that is a RuntimeError. Returns a ranking with the `winner` and all `trials`.

    Args:
        candidates: What to compare.
        timer: By default a `HostTimer`.
        budget: Once this many seconds have passed and one candidate has run, no other is started.
        stopping: The rule for the winner's full measurement.
        rounds: How often the candidates near the top are ranked. Each keeps its best rate, which helps on a machine
            that is busy at times.
    """
    candidates, state = list(candidates), _Sweep(timer or HostTimer())
    deadline = state.timer.now() + budget
    trials: list[Trial] = []
    for candidate in candidates:
        if state.timer.now() >= deadline and any(trial.fault is None for trial in trials):
            trials.append(Trial(candidate.name, fault=OUT_OF_TIME))
        else:
            trials.append(state.trial(candidate, _RANKING if len(candidates) > 1 else stopping))
    for _ in range(rounds - 1):
        for position in _contenders(trials):
            if state.timer.now() < deadline:
                again = state.trial(candidates[position], _RANKING)
                trials[position] = trials[position] if again.rate <= trials[position].rate else again
    while (best := _best(trials)) is not None:
        if len(candidates) == 1 or state.timer.now() >= deadline:
            return SweepResult(trials[best], tuple(trials))
        winner = state.trial(candidates[best], stopping)
        if winner.fault is None:
            return SweepResult(winner, tuple(trials))
        trials[best] = winner
    faults = "; ".join(f"{trial.name}: {trial.fault}" for trial in trials)
    raise RuntimeError(f"no candidate ran: {faults or 'none was given'}")


class _Sweep:
    """The state that carries over from one candidate to the next: a warm device, and the length of a batch."""

    def __init__(self, timer: Timer) -> None:
        self.timer, self.is_warm, self.runs = timer, False, 1

    def trial(self, candidate: Candidate, stopping: Stopping) -> Trial:
        try:
            with _built(candidate) as run:
                found = self._measure(run, stopping)
        except Exception as error:
            return Trial(candidate.name, fault=str(error) or type(error).__name__)
        rate = candidate.work / found.median if found.median > 0 else math.nan
        if not math.isfinite(rate):
            return Trial(candidate.name, fault="its rate is not finite")
        self.runs = found.runs
        return Trial(candidate.name, rate, found)

    def _measure(self, run: Run, stopping: Stopping) -> Measurement:
        timer = self.timer
        timer.settle()
        start = timer.now()
        timer.warm_up(run)
        first = timer.now() - start
        while not self.is_warm and start < timer.now() < start + _WARMING_SECONDS:
            timer.warm_up(run)
        self.is_warm = True
        # A slow candidate must not inherit the long batch of a quick one.
        runs = self.runs if first * self.runs <= _RANKING.timeout else 1
        return batched(run, timer, stopping, runs)


@contextlib.contextmanager
def _built(candidate: Candidate) -> Iterator[Run]:
    built: Any = candidate.build()
    with built if isinstance(built, contextlib.AbstractContextManager) else contextlib.nullcontext(built) as run:
        yield run


def _contenders(trials: Sequence[Trial]) -> list[int]:
    """The positions of the trials that are near enough to the top rate to be timed again."""
    top = max((trial.rate for trial in trials if trial.fault is None), default=math.inf)
    near = [position for position, trial in enumerate(trials) if trial.rate >= top * _NEAR]
    return near if len(near) > 1 else []


def _best(trials: Sequence[Trial]) -> int | None:
    """The position of the earliest trial whose rate is within noise of the highest, or None if none ran."""
    ran = {position: (t.rate, t.measurement.spread) for position, t in enumerate(trials) if t.measurement}
    if not ran:
        return None
    top, noise = max(ran.values())
    return next(
        position
        for position, (rate, spread) in ran.items()
        if rate >= top * (1 - min(_MOST_TIE, max(_LEAST_TIE, noise, spread)))
    )
