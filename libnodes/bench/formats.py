"""Formats results as text, Markdown and CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..reports.tables import render
from .results import MODES, Record, Result

Peaks = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        return f"{self.title}\n{render(self.headings, self.rows)}"

    def markdown(self) -> str:
        lines = (map(_escaped, self.headings), ["---"] * len(self.headings), *(map(_escaped, r) for r in self.rows))
        return f"**{_escaped(self.title)}**\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= pair[1]), ("ns", 1e-9))
    return f"{seconds / size:.4g} {unit}"


def _rate(value: float) -> str:
    prefix, size = next((p for p in zip("TGMk", (1e12, 1e9, 1e6, 1e3)) if value >= p[1]), ("", 1))
    return f"{value / size:.4g} {prefix}".strip()


_percent = "{:.1%}".format

#: Each figure's name in CSV, with its heading and its formatter in a table.
_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "cold_seconds": ("Cold", duration),
    "cold_spread": ("Spread", _percent),
    "cold_samples": ("Samples", str),
    "batched_seconds": ("Batched", duration),
    "batched_spread": ("Spread", _percent),
    "batched_samples": ("Samples", str),
    "elements_per_second": ("Elements/s", _rate),
    "bytes_per_second": ("Bytes/s", _rate),
    "share_of_peak_bandwidth": ("Of peak", _percent),
    "flops_per_second": ("Flop/s", _rate),
    "share_of_peak_flops": ("Of peak", _percent),
}


def figures(result: Result, peaks: Peaks) -> dict[str, float]:
    """The figures that a result has, by their names in CSV."""
    found: dict[str, float] = {}
    for mode in MODES:
        if x := result.timings.get(mode):
            found |= {f"{mode}_seconds": x.median, f"{mode}_spread": x.spread, f"{mode}_samples": x.samples}
    counts, peak = result.counts, peaks.get(result.device, {})
    for name, amount, share, top in (
        ("elements", counts.elements, "", None),
        ("bytes", counts.bytes, "share_of_peak_bandwidth", peak.get("bytes")),
        ("flops", counts.flops, "share_of_peak_flops", peak.get(counts.dtype)),
    ):
        if amount and result.seconds:
            found[f"{name}_per_second"] = amount / result.seconds
            if top:
                found[share] = amount / result.seconds / top
    return found


def table(results: Sequence[Result], peaks: Peaks) -> Table:
    """The table of one benchmark's results."""
    found = [figures(result, peaks) for result in results]
    shown = {name: form for name, form in _FIGURES.items() if any(name in row for row in found)}
    rows = [
        [
            *map(str, result.axes.values()),
            *(form(row[name]) if name in row else "" for name, (_, form) in shown.items()),
            _note(result),
        ]
        for result, row in zip(results, found)
    ]
    return Table(results[0].benchmark, [*results[0].axes, *(heading for heading, _ in shown.values()), ""], rows)


def to_csv(record: Record) -> str:
    axes = list(dict.fromkeys(name for result in record.results for name in result.axes))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_inert(["benchmark", *axes, "status", "reason", *_FIGURES]))
    for result in record.results:
        found = figures(result, record.peaks)
        cells = [result.benchmark, *map(result.axes.get, axes), result.status, result.reason, *map(found.get, _FIGURES)]
        writer.writerow(_inert(cells))
    return text.getvalue()


def _note(result: Result) -> str:
    if result.status != "ok":
        return f"{result.status}: {next(iter(result.reason.splitlines()), '')}"
    return "ran once" if not result.timings else "synchronises" if result.synchronises else ""


def _inert(cells: Iterable[Any]) -> list[Any]:
    """Quote text that a spreadsheet would take for a formula."""
    return [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell for cell in cells]


def _escaped(cell: str) -> str:
    return re.sub(r"([\\|*<`])", r"\\\1", " ".join(cell.split()))
