"""The state that a benchmark's function receives, and the experiment that collects its samples."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..measure import sampling
from ..measure.sampling import Measurement, Stopping
from ..measure.timers import Run, Timer
from . import devices
from .results import MODES, Counts, Result, Timing

# A first run that is shorter than these seconds is not used as a sample. After a pause, waking threads and faulting
# pages in can be much of its time.
_BRIEF = 0.1


@dataclass(frozen=True)
class Settings:
    """The settings from the command line. A field that is None is left to the benchmark."""

    modes: Sequence[str] | None = None
    limits: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Fields of Stopping.
    rounds: int = 9
    run_once: bool = False

    def __post_init__(self) -> None:
        Stopping(**self.limits)
        if self.rounds < 1:
            raise ValueError(f"the rounds must be 1 or more, not {self.rounds}")


class Skipped(BaseException):
    """Ends a state that is skipped. It is not an Exception, so that a benchmark's own handlers do not catch it."""


class State:
    """One combination of a benchmark's axes, which the harness passes to the benchmark's function.

    `state["N"]` is the value of the axis N. The function sets up its data, and then calls `measure` or `skip`.
    """

    def __init__(self, experiment: Experiment, settings: Settings) -> None:
        self._experiment, self._settings = experiment, settings
        #: "cpu", unless the axis `device` says "gpu".
        self.device = experiment.device
        #: NumPy or CuPy.
        self.xp = devices.arrays(self.device)
        #: The CuPy stream that is timed, or None on the host. It may be replaced before `measure`.
        self.stream = self.xp.cuda.get_current_stream() if self.device == "gpu" else None

    def __getitem__(self, axis: str) -> Any:
        if axis not in self._experiment.values:
            raise KeyError(f"there is no axis {axis}; there are: {', '.join(self._experiment.values) or 'none'}")
        return self._experiment.values[axis]

    def skip(self, reason: str) -> NoReturn:
        """Leave the benchmark's function, and report this state as skipped for `reason`."""
        raise Skipped(reason)

    def count(
        self,
        *,
        elements: float = 0,
        bytes_read: float = 0,
        bytes_written: float = 0,
        flops: float = 0,
        dtype: Any = None,
    ) -> None:
        """Add to the work of one run, from which the rates are computed.

        Args:
            elements: The elements that a run processes.
            bytes_read: The bytes that it reads.
            bytes_written: The bytes that it writes.
            flops: Its arithmetic operations.
            dtype: The type of those operations. By default it is that of the axis of types, or else float64.
        """
        so_far = self._experiment.counts
        amounts = zip((elements, bytes_read, bytes_written, flops), dataclasses.astuple(so_far))
        totals: list[Any] = [np.asarray(amount).item() + before for amount, before in amounts]
        totals.append(so_far.dtype if dtype is None else np.dtype(dtype).name)
        self._experiment.counts = Counts(*totals)

    def measure(self, run: Run, *, synchronises: bool = False) -> None:
        """Warm up and time a function. A state is measured once.

        Args:
            run: The function, which takes no arguments.
            synchronises: Whether it waits for the GPU. The gaps between its launches are then timed too.
        """
        experiment, settings = self._experiment, self._settings
        if not callable(run):
            raise TypeError(f"measure() needs a function to call, not {type(run).__name__}")
        if experiment.has_run:
            raise RuntimeError("a state is measured once; use an axis for each further thing")
        experiment.synchronises = synchronises
        timer = devices.timer(self.device, self.stream, synchronises)
        experiment.warm_up(run, timer)
        if not settings.run_once:
            experiment.sample(run, timer, settings.modes or MODES, Stopping(**settings.limits))


class Experiment:
    """The harness's record of one combination of axis values. It collects the samples, and gives a Result."""

    def __init__(self, benchmark: str, values: Mapping[str, Any]) -> None:
        self.benchmark, self.values, self.device = benchmark, values, values.get("device", "cpu")
        self.counts = Counts(dtype=next((v.name for v in values.values() if isinstance(v, np.dtype)), "float64"))
        self.status, self.reason = "ok", ""
        self.has_run = self.synchronises = False
        self.rounds: dict[str, list[Measurement]] = {}  # The measurement of each round, by mode.

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A context in which a skip or a failure ends only this experiment."""
        try:
            yield
        except Skipped as skipped:
            self.status, self.reason, self.rounds = "skipped", str(skipped), {}
        except (Exception, SystemExit) as error:
            self.status, self.reason, self.rounds = "failed", f"{type(error).__name__}: {error}", {}

    def warm_up(self, run: Run, timer: Timer) -> None:
        timer.warm_up(run)
        self.has_run = True

    def sample(self, run: Run, timer: Timer, modes: Sequence[str], stopping: Stopping) -> None:
        """Measure one round in each mode."""
        timer.settle()
        first = timer.time(run)
        for mode in modes:
            rounds = self.rounds.setdefault(mode, [])
            if mode == "cold":
                new = sampling.cold(run, timer, stopping)
            elif first > max(_BRIEF, stopping.timeout):  # One run has used up the time, so it is the only sample.
                new = Measurement((first,))
            else:
                new = sampling.batched(run, timer, stopping, rounds[-1].runs if rounds else 1)
            if not new.median > 0:
                raise RuntimeError(f"the timer gave {new.median} seconds")
            rounds.append(new)

    @property
    def found(self) -> dict[str, Measurement]:
        """The pooled samples of each mode.

        Other processes slow a CPU down at times, so on the CPU only the quickest third of the rounds counts.
        """

        def pooled(rounds: list[Measurement]) -> Measurement:
            if self.device == "cpu":
                rounds = sorted(rounds, key=lambda measurement: measurement.median)[: math.ceil(len(rounds) / 3)]
            return Measurement(tuple(x for measurement in rounds for x in measurement.samples), rounds[-1].runs)

        return {mode: pooled(rounds) for mode, rounds in self.rounds.items() if rounds}

    def result(self) -> Result:
        axes = {name: value.name if isinstance(value, np.dtype) else value for name, value in self.values.items()}
        timings = {mode: Timing(m.median, m.spread, len(m.samples), m.runs) for mode, m in self.found.items()}
        return Result(self.benchmark, axes, self.status, self.reason, self.counts, timings, self.synchronises)
