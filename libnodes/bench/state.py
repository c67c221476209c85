"""What a benchmark's function receives: one value of each axis, and the means to be timed."""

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

_BRIEF = 0.1  # Seconds. After a pause, waking threads and getting pages back can be much of a shorter run.


@dataclass(frozen=True)
class Settings:
    """From the command line. What is None is left to the benchmark."""

    modes: Sequence[str] | None = None
    limits: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Fields of Stopping.
    rounds: int = 9
    run_once: bool = False

    def __post_init__(self) -> None:
        Stopping(**self.limits)
        if self.rounds < 1:
            raise ValueError(f"the rounds must be 1 or more, not {self.rounds}")


class Skipped(BaseException):
    """Not an Exception, so that it passes a benchmark's own handlers."""


class State:
    """`state["N"]` is the value of the axis N."""

    def __init__(self, trial: Trial, settings: Settings) -> None:
        self._trial, self._settings = trial, settings
        #: "cpu", unless the axis `device` says "gpu".
        self.device = trial.device
        #: NumPy or CuPy.
        self.xp = devices.arrays(self.device)
        #: The CuPy stream that is timed, or None on the host. It may be replaced before `measure`.
        self.stream = self.xp.cuda.get_current_stream() if self.device == "gpu" else None

    def __getitem__(self, axis: str) -> Any:
        if axis not in self._trial.values:
            raise KeyError(f"there is no axis {axis}; there are: {', '.join(self._trial.values) or 'none'}")
        return self._trial.values[axis]

    def skip(self, reason: str) -> NoReturn:
        """Leave the function, and report this state as skipped."""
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
        """Add to the work of one run. The flops are of `dtype`: by default that of the type axis, else float64."""
        so_far = self._trial.counts
        amounts = zip((elements, bytes_read, bytes_written, flops), dataclasses.astuple(so_far))
        totals: list[Any] = [np.asarray(amount).item() + before for amount, before in amounts]
        self._trial.counts = Counts(*totals, *[so_far.dtype if dtype is None else np.dtype(dtype).name])

    def measure(self, run: Run, *, synchronises: bool = False) -> None:
        """Warm up and time `run()`. Declare work on a GPU that waits for the device with `synchronises`."""
        trial, settings = self._trial, self._settings
        if not callable(run):
            raise TypeError(f"measure() needs a function to call, not {type(run).__name__}")
        if trial.has_run:
            raise RuntimeError("a state is measured once; use an axis for each further thing")
        trial.synchronises = synchronises
        timer = devices.timer(self.device, self.stream, synchronises)
        trial.warm_up(run, timer)
        if not settings.run_once:
            trial.sample(run, timer, settings.modes or MODES, Stopping(**settings.limits))


class Trial:
    """The harness's side of a state: it gathers samples, and ends as a Result."""

    def __init__(self, benchmark: str, values: Mapping[str, Any]) -> None:
        self.benchmark, self.values, self.device = benchmark, values, values.get("device", "cpu")
        self.counts = Counts(dtype=next((v.name for v in values.values() if isinstance(v, np.dtype)), "float64"))
        self.status, self.reason = "ok", ""
        self.has_run = self.synchronises = False
        self.turns: dict[str, list[Measurement]] = {}  # By mode.

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A skip or a failure ends this state alone."""
        try:
            yield
        except Skipped as skipped:
            self.status, self.reason, self.turns = "skipped", str(skipped), {}
        except (Exception, SystemExit) as error:
            self.status, self.reason, self.turns = "failed", f"{type(error).__name__}: {error}", {}

    def warm_up(self, run: Run, timer: Timer) -> None:
        timer.warm_up(run)
        self.has_run = True

    def sample(self, run: Run, timer: Timer, modes: Sequence[str], stopping: Stopping) -> None:
        """Take a turn in each mode."""
        timer.settle()
        waking = timer.time(run)
        for mode in modes:
            turns = self.turns.setdefault(mode, [])
            if mode == "cold":
                new = sampling.cold(run, timer, stopping)
            elif waking > max(_BRIEF, stopping.timeout):  # There is no time for another.
                new = Measurement((waking,))
            else:
                new = sampling.batched(run, timer, stopping, turns[-1].runs if turns else 1)
            if not new.median > 0:
                raise RuntimeError(f"the timer gave {new.median} seconds")
            turns.append(new)

    @property
    def found(self) -> dict[str, Measurement]:
        """Others slow a shared host in spells, so there only the quickest third of the turns counts."""

        def pooled(turns: list[Measurement]) -> Measurement:
            if self.device == "cpu":
                turns = sorted(turns, key=lambda turn: turn.median)[: math.ceil(len(turns) / 3)]
            return Measurement(tuple(x for turn in turns for x in turn.samples), turns[-1].runs)

        return {mode: pooled(turns) for mode, turns in self.turns.items() if turns}

    def result(self) -> Result:
        axes = {name: value.name if isinstance(value, np.dtype) else value for name, value in self.values.items()}
        timings = {mode: Timing(m.median, m.spread, len(m.samples), m.runs) for mode, m in self.found.items()}
        return Result(self.benchmark, axes, self.status, self.reason, self.counts, timings, self.synchronises)
