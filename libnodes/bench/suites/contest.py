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
from ..axes import BenchmarkAxis, Override
from ..benchmarks import Benchmark, Report
from ..state import Experiment, Settings, Skipped
from . import contenders
from .contenders import PEERS, YARDSTICK
from .row_data import RowData, WrongResult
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
        for experiments in self.rows():
            try:
                time_in_rounds(self.prepare(experiments, settings), settings)
            finally:  # Report after Ctrl-C too.
                for experiment in experiments:
                    if experiment.found or experiment.status != "ok" or (settings.run_once and experiment.has_run):
                        report(experiment.result())

    def rows(self) -> list[list[Experiment]]:
        """The experiments, grouped by row and type."""
        groups = itertools.groupby(
            self.experiments(), lambda experiment: (experiment.values["T"], experiment.values["row"])
        )
        return [list(group) for _, group in groups]

    def prepare(self, experiments: Sequence[Experiment], settings: Settings) -> dict[Experiment, tuple[Run, Timer]]:
        """Compile and check all contenders of one row. Returns the function and the timer of each that can run.

        None is timed until all are ready, so that the machine has little time to drift between their timings.
        """
        device, values = experiments[0].device, experiments[0].values
        ready, data = {}, None
        for experiment in experiments:
            with experiment.guarded():
                row = self.suite.make(values["row"], device, values["T"])
                experiment.counts = row.counts
                if reason := devices.missing(device) or self._absence(experiment.values["contender"], row, device):
                    raise Skipped(reason)
                data = data or RowData(row, device)
                ready[experiment] = self._checked(experiment, data, settings)
        return ready

    def _absence(self, name: str, row: Row, device: str) -> str | None:
        if name in _SLOW and name.lower() not in self.named and row.counts.flops > _MOST_FLOPS[device]:
            return f"slow above {_MOST_FLOPS[device]:.0e} flops; name it to run it"
        return contenders.absence(name, self.suite.library, device)

    def _checked(self, experiment: Experiment, data: RowData, settings: Settings) -> tuple[Run, Timer]:
        """Prepare one contender, run it once and check its result. Returns the function to time, and its timer."""
        name, device = experiment.values["contender"], data.device
        data.poison()
        timer, returned = devices.timer(device), []
        if device == "gpu":
            timer.settle()  # A peer's own stream would not wait for the output to be poisoned.
        try:
            run = contenders.prepare(name, self.suite.library, data)
            experiment.warm_up(lambda: returned.append(run()), timer)
        except Exception as error:
            # A row that a peer or a strict default does not support is skipped, not failed.
            if name in PEERS or isinstance(error, FallbackError):
                raise Skipped(f"{name} cannot run it: {type(error).__name__}: {error}") from None
            raise
        if name != YARDSTICK:
            try:
                data.check(returned.pop())
            except WrongResult as error:
                experiment.status, experiment.reason = (
                    "wrong" if name in PEERS else "failed",
                    f"{error}, so it was not timed",
                )
        if device == "gpu" and experiment.status == "ok" and not settings.run_once:
            is_declared = PEERS[name].synchronises if name in PEERS else name != YARDSTICK and data.row.synchronises
            experiment.synchronises = is_declared or _blocks(run, timer)
        return run, devices.timer(device, None, True) if experiment.synchronises else timer


def time_in_rounds(ready: Mapping[Experiment, tuple[Run, Timer]], settings: Settings) -> None:
    """Time the contenders in turn, round after round, so that a busy period of the machine affects them all."""
    whole = dataclasses.replace(_STOPPING, **settings.limits)
    stopping, longest = _share(whole, settings.rounds), max(_LONGEST, whole.timeout)
    for done in range(0 if settings.run_once else settings.rounds):
        for experiment, (run, timer) in ready.items():
            if experiment.status == "ok" and not any(done * x.median > longest for x in experiment.found.values()):
                modes = settings.modes or ["cold" if experiment.device == "gpu" else "batched"]
                with experiment.guarded():
                    experiment.sample(run, timer, modes, stopping)


def contests(suite: Suite, overrides: Sequence[Override]) -> list[Benchmark]:
    """A contest for each device that is named, or else for each that is present."""
    places = BenchmarkAxis("strings", (), devices.DEVICES)
    for override in overrides:
        places = places.overridden(override) if override.name == "device" else places
    named = [word.lower() for override in overrides if override.name == "contender" for word in override.words]
    rest = [override for override in overrides if override.name != "device"]
    chosen = places.values or [device for device in devices.DEVICES if not devices.missing(device)]
    return [Contest(suite.name, _axes(suite, device), suite, named).overridden(rest) for device in chosen]


def _axes(suite: Suite, device: str) -> dict[str, BenchmarkAxis]:
    types = tuple(map(np.dtype, (device == "gpu" and suite.gpu_types) or suite.types))
    names = [YARDSTICK, *contenders.ours(suite.library), *suite.make(suite.rows[0], device, types[0]).peers]
    present = (name for name in names if not contenders.absence(name, suite.library, device))
    return {
        "device": BenchmarkAxis("strings", (device,)),
        "T": BenchmarkAxis("types", types),
        "row": BenchmarkAxis("strings", tuple(suite.rows), suite.rows, suite.other_rows),
        "contender": BenchmarkAxis("strings", tuple(present), names),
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
