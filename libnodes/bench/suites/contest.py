"""A contest: one suite on one device, as a benchmark whose contenders are timed in alternating rounds."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import FallbackError
from ...measure.sampling import Stopping
from ...measure.timers import Run, Timer
from .. import devices
from ..axes import Axis, Override
from ..benchmarks import Benchmark, Report
from ..state import Settings, Skipped, Trial
from . import contenders
from .cases import Case, WrongResult
from .contenders import PEERS, YARDSTICK
from .rows import Row, Suite

_STOPPING = Stopping(timeout=0.6)  # These limits are for one contender, over all rounds.
# A contender gets no more rounds once its time for a run, times the rounds so far, exceeds these seconds.
_LONGEST = 3.0
#: These contenders may take minutes on rows above their device's bound on flops. There they run only if named.
_SLOW, _MOST_FLOPS = ("pure", "DaCe"), {"cpu": 1e9, "gpu": 1e11}


@dataclass(frozen=True)
class Contest(Benchmark):
    suite: Suite
    named: Sequence[str]  # The contenders that were asked for by name, in lower case.

    def run(self, settings: Settings, report: Report) -> None:
        for trials in self.rows():
            try:
                time_in_rounds(self.prepare(trials, settings), settings)
            finally:  # Report after Ctrl-C too.
                for trial in trials:
                    if trial.found or trial.status != "ok" or (settings.run_once and trial.has_run):
                        report(trial.result())

    def rows(self) -> list[list[Trial]]:
        """The trials, grouped by row and type."""
        groups = itertools.groupby(self.trials(), lambda trial: (trial.values["T"], trial.values["row"]))
        return [list(group) for _, group in groups]

    def prepare(self, trials: Sequence[Trial], settings: Settings) -> dict[Trial, tuple[Run, Timer]]:
        """Compile and check all contenders first, so that the machine has little time to drift between their
        timings.
        """
        device, values = trials[0].device, trials[0].values
        ready, case = {}, None
        for trial in trials:
            with trial.guarded():
                row = self.suite.make(values["row"], device, values["T"])
                trial.counts = row.counts
                if reason := devices.missing(device) or self._absence(trial.values["contender"], row, device):
                    raise Skipped(reason)
                case = case or Case(row, device)
                ready[trial] = self._checked(trial, case, settings)
        return ready

    def _absence(self, name: str, row: Row, device: str) -> str | None:
        if name in _SLOW and name.lower() not in self.named and row.counts.flops > _MOST_FLOPS[device]:
            return f"slow above {_MOST_FLOPS[device]:.0e} flops; name it to run it"
        return contenders.absence(name, self.suite.library, device)

    def _checked(self, trial: Trial, case: Case, settings: Settings) -> tuple[Run, Timer]:
        name, device = trial.values["contender"], case.device
        case.poison()
        timer, returned = devices.timer(device), []
        if device == "gpu":
            timer.settle()  # A peer's own stream would not wait for the output to be poisoned.
        try:
            run = contenders.prepare(name, self.suite.library, case)
            trial.warm_up(lambda: returned.append(run()), timer)
        except Exception as error:
            # A row that a peer or a strict default does not support is skipped, not failed.
            if name in PEERS or isinstance(error, FallbackError):
                raise Skipped(f"{name} cannot run it: {type(error).__name__}: {error}") from None
            raise
        if name != YARDSTICK:
            try:
                case.check(returned.pop())
            except WrongResult as error:
                trial.status, trial.reason = "wrong" if name in PEERS else "failed", f"{error}, so it was not timed"
        if device == "gpu" and trial.status == "ok" and not settings.run_once:
            is_declared = PEERS[name].synchronises if name in PEERS else name != YARDSTICK and case.row.synchronises
            trial.synchronises = is_declared or _blocks(run, timer)
        return run, devices.timer(device, None, True) if trial.synchronises else timer


def time_in_rounds(ready: Mapping[Trial, tuple[Run, Timer]], settings: Settings) -> None:
    whole = dataclasses.replace(_STOPPING, **settings.limits)
    stopping, longest = _share(whole, settings.rounds), max(_LONGEST, whole.timeout)
    for done in range(0 if settings.run_once else settings.rounds):
        for trial, (run, timer) in ready.items():
            if trial.status == "ok" and not any(done * x.median > longest for x in trial.found.values()):
                modes = settings.modes or ["cold" if trial.device == "gpu" else "batched"]
                with trial.guarded():
                    trial.sample(run, timer, modes, stopping)


def contests(suite: Suite, overrides: Sequence[Override]) -> list[Benchmark]:
    """A contest for each device that is named, or else for each that is present."""
    places = Axis("strings", (), devices.DEVICES)
    for override in overrides:
        places = places.overridden(override) if override.name == "device" else places
    named = [word.lower() for override in overrides if override.name == "contender" for word in override.words]
    rest = [override for override in overrides if override.name != "device"]
    chosen = places.values or [device for device in devices.DEVICES if not devices.missing(device)]
    return [Contest(suite.name, _axes(suite, device), suite, named).overridden(rest) for device in chosen]


def _axes(suite: Suite, device: str) -> dict[str, Axis]:
    types = tuple(map(np.dtype, (device == "gpu" and suite.gpu_types) or suite.types))
    names = [YARDSTICK, *contenders.ours(suite.library), *suite.make(suite.rows[0], device, types[0]).peers]
    present = (name for name in names if not contenders.absence(name, suite.library, device))
    return {
        "device": Axis("strings", (device,)),
        "T": Axis("types", types),
        "row": Axis("strings", tuple(suite.rows), suite.rows, suite.other_rows),
        "contender": Axis("strings", tuple(present), names),
    }


def _share(stopping: Stopping, rounds: int) -> Stopping:
    """The limits of one round."""
    samples, noise = math.ceil(stopping.min_samples / rounds), stopping.noise * math.sqrt(rounds)
    return Stopping(samples, stopping.min_seconds / rounds, noise, stopping.timeout / rounds)


def _blocks(run: Run, timer: Timer) -> bool:
    """Whether a run waits for the GPU, as a peer does that reads a size back or fills the driver's queue."""
    with contextlib.suppress(RuntimeError):
        timer.time(run, 2)
        return False
    return True
