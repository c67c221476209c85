"""The results of benchmarks, and their JSON format."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT, VERSION = "libnodes benchmark", 1
MODES = ("cold", "batched")


def _require(value: Any, kind: Any, name: str) -> None:
    if not isinstance(value, kind) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"{name} cannot be {value!r}")


@dataclass(frozen=True)
class Timing:
    median: float  # The seconds of one run.
    spread: float  # The interquartile range, divided by the median.
    samples: int
    runs: int  # The runs in one sample.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            _require(value, int | float, f"a timing's {name}")
        if self.median <= 0:
            raise ValueError(f"a time cannot be {self.median}")


@dataclass(frozen=True)
class Counts:
    """The work of one run."""

    elements: float = 0
    bytes_read: float = 0
    bytes_written: float = 0
    flops: float = 0
    dtype: str = "float64"  # The type that the flops are in.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            _require(value, str if name == "dtype" else int | float, name)
            if name != "dtype" and value < 0:
                raise ValueError(f"{name} cannot be {value!r}")

    @property
    def bytes(self) -> float:
        return self.bytes_read + self.bytes_written


@dataclass(frozen=True)
class Result:
    benchmark: str
    axes: dict[str, Any]
    status: str = "ok"  # It may also be "skipped", "failed", or "wrong", which means that a peer gave a wrong result.
    reason: str = ""
    counts: Counts = Counts()
    timings: dict[str, Timing] = field(default_factory=dict)  # The keys are modes.
    synchronises: bool = False

    def __post_init__(self) -> None:
        for name in ("benchmark", "status", "reason"):
            _require(getattr(self, name), str, f"a result's {name}")
        for name, value in self.axes.items():
            _require(value, str | int | float, f"the axis {name}")

    @property
    def device(self) -> str:
        return str(self.axes.get("device", "cpu"))

    @property
    def label(self) -> str:
        return " ".join([self.benchmark, *(f"{name}={value}" for name, value in self.axes.items())])

    @property
    def seconds(self) -> float | None:
        """The time behind rates and ratios: cold on a GPU and batched on the host, or the other if that is missing."""
        modes = MODES if self.device == "gpu" else MODES[::-1]
        return next((self.timings[mode].median for mode in modes if mode in self.timings), None)


@dataclass
class Record:
    """All that one command measured."""

    results: list[Result] = field(default_factory=list)
    #: The keys are "hardware", "libraries", "threads" and "variables".
    machine: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: For each device, bytes per second under the key "bytes", and flops per second under each type's name.
    peaks: dict[str, dict[str, float]] = field(default_factory=dict)
    interrupted: bool = False

    def by_benchmark(self) -> dict[str, list[Result]]:
        names = dict.fromkeys(result.benchmark for result in self.results)
        return {name: [result for result in self.results if result.benchmark == name] for name in names}

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **dataclasses.asdict(self)}, indent=1) + "\n"

    @classmethod
    def load(cls, path: Path) -> Record:
        try:
            data = json.loads(path.read_bytes())  # Given bytes, json detects the encoding and skips a BOM.
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not JSON: {error}") from None
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError(f"{path} was not written by `libnodes bench --json`")
        if isinstance(version := data.get("version"), int) and version > VERSION:
            raise ValueError(f"{path} has version {version}, but this libnodes reads up to {VERSION}; upgrade it")
        try:
            _require(version, int, "its version")
            machine = {name: dict(part.items()) for name, part in data["machine"].items()}
            peaks = {device: {k: float(v) for k, v in rates.items()} for device, rates in data["peaks"].items()}
            return cls([_result(**fields) for fields in data["results"]], machine, peaks, bool(data["interrupted"]))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is damaged: {fault}") from None


def _result(counts: dict[str, Any], timings: dict[str, Any], **rest: Any) -> Result:
    return Result(counts=Counts(**counts), timings={mode: Timing(**x) for mode, x in timings.items()}, **rest)
