"""Registers benchmarks, each a function with its axes, and loads them from files."""

from __future__ import annotations

import dataclasses
import itertools
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import devices
from .axes import BenchmarkAxis, Override
from .results import Result
from .state import Experiment, Settings, Skipped, State

Report = Callable[[Result], None]

_registered: list[Benchmark] = []


@dataclass(frozen=True)
class Benchmark:
    name: str
    axes: Mapping[str, BenchmarkAxis]

    def overridden(self, overrides: Iterable[Override]) -> Benchmark:
        """A copy with the overrides applied. Overrides of axes that it lacks are ignored, being meant for others."""
        changed = {o.name: self.axes[o.name].overridden(o) for o in overrides if o.name in self.axes}
        return dataclasses.replace(self, axes={**self.axes, **changed})

    def experiments(self) -> list[Experiment]:
        """An experiment for each combination of the axes' values. The last axis changes fastest."""
        crossed = itertools.product(*(axis.values for axis in self.axes.values()))
        return [Experiment(self.name, dict(zip(self.axes, values))) for values in crossed]

    def run(self, settings: Settings, report: Report) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class _FunctionBenchmark(Benchmark):
    function: Callable[[State], object]

    def run(self, settings: Settings, report: Report) -> None:
        for experiment in self.experiments():
            with experiment.guarded():
                if reason := devices.missing(experiment.device):
                    raise Skipped(reason)
                self.function(State(experiment, settings))
                if not experiment.has_run:
                    raise RuntimeError(f"{self.name} called neither state.measure() nor state.skip()")
            report(experiment.result())


def benchmark(function: Callable[[State], object] | None = None, /, **axes: Any) -> Any:
    """A decorator that registers a function as a benchmark, to be run by `libnodes bench FILE.py`.

    Args:
        function: It is called with a `State` for each combination of the axes' values.
        **axes: Each holds one or several integers, floats, strings or types. The axis `device` holds "cpu", "gpu" or
            both.
    """
    made = {name: BenchmarkAxis.of(name, values) for name, values in axes.items()}
    if "device" in made:
        if not set(made["device"].values) <= set(devices.DEVICES):
            raise ValueError(f"the axis device holds 'cpu' and 'gpu', not {axes['device']!r}")
        made["device"] = dataclasses.replace(made["device"], choices=devices.DEVICES)

    def register(function: Callable[[State], object]) -> Callable[[State], object]:
        if not callable(function):
            raise TypeError(f"benchmark() takes a function, and axes as keywords, not {function!r}")
        _registered.append(_FunctionBenchmark(function.__name__, made, function))
        return function

    return register if function is None else register(function)


def load(path: Path) -> list[Benchmark]:
    """Run a file, and return the benchmarks that it registers. Like a script, it may import its neighbours."""
    source, first = path.read_bytes(), len(_registered)
    module = types.ModuleType(f"libnodes_benchmark_{path.stem}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(path.resolve().parent))
    try:
        exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            f", line {f.lineno}" for f in traceback.extract_tb(error.__traceback__) if f.filename == module.__file__
        ]
        raise ValueError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    if len(_registered) == first:
        raise ValueError(f"{path} has no function marked with @libnodes.bench.benchmark")
    return _registered[first:]
