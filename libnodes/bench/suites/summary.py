"""Summarises a suite's times as ratios to the yardstick and to the best peer."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence

from ...registry.library import AUTO
from ..formats import Table, duration
from ..plots import Chart
from ..results import Result
from .contenders import PEERS, TUNED, YARDSTICK
from .rows import Suite


class Summary:
    """The summary of one suite on one device."""

    def __init__(self, suite: Suite, results: Sequence[Result]) -> None:
        self.device, self._yardstick = results[0].device, suite.yardstick
        types = list(dict.fromkeys(result.axes["T"] for result in results))
        self._title = f"{suite.name} on the {self.device.upper()}, {' and '.join(types)}"
        self._times: dict[str, dict[str, float]] = {}  # By contender and row.
        self._faults: dict[str, dict[str, str]] = {}
        rows = []
        for result in results:
            name, row = result.axes["contender"], result.axes["row"] + f" {result.axes['T']}" * (len(types) > 1)
            rows.append(row)
            times = self._times.setdefault(name, {})
            if result.seconds:
                times[row] = result.seconds
            elif result.status in ("failed", "wrong"):
                self._faults.setdefault(name, {})[row] = result.status
        self._rows = list(dict.fromkeys(rows))
        self._base = self._times.pop(YARDSTICK, {})
        self._times = {n: times for n, times in self._times.items() if times or n in self._faults}

    def table(self) -> Table:
        ours = [name for name in self._times if name not in PEERS]
        peers = [name for name in self._times if name in PEERS]
        fixed = [name for name in ours if name not in (AUTO, TUNED)]
        best = self._best(peers)
        rows = [
            [row, duration(self._base[row]) if row in self._base else "-", *(self._cell(n, row) for n in self._times)]
            for row in self._rows
        ]
        headings = ["Row", "Yardstick", *self._times]
        if ours and best:
            lead = AUTO if AUTO in ours else ours[0]
            headings += ["Best peer", f"{lead} over the peer"]
            ratios = _over(self._times[lead], self._least(peers))
            for row, cells in zip(self._rows, rows):
                cells += [best.get(row, "-"), f"{ratios[row]:.2f}" if row in ratios else "-"]
        rows += self._totals("", self._base, list(self._times))
        rows += self._totals(", over the best peer", self._least(peers), ours)
        rows += self._totals(", over our best fixed", self._least(fixed), [n for n in ours if n not in fixed])
        title = f"{self._title}: time" + f" over that of {self._yardstick}" * bool(self._base)
        return Table(title, headings, [cells + [""] * (len(headings) - len(cells)) for cells in rows])

    def chart(self) -> Chart:
        series = {name: _over(times, self._base) if self._base else times for name, times in self._times.items()}
        value = f"time over that of {self._yardstick}" if self._base else "seconds"
        return Chart(self._title, "row", value, {name: points for name, points in series.items() if points})

    def _cell(self, name: str, row: str) -> str:
        if (seconds := self._times[name].get(row)) is None:
            return self._faults.get(name, {}).get(row, "-")
        return f"{seconds / self._base[row]:.2f}" if row in self._base else duration(seconds)

    def _best(self, names: Sequence[str]) -> dict[str, str]:
        """For each row, the quickest of these contenders."""
        ran = {
            row: [(self._times[name][row], name) for name in names if row in self._times[name]] for row in self._rows
        }
        return {row: min(times)[1] for row, times in ran.items() if times}

    def _least(self, names: Sequence[str]) -> dict[str, float]:
        """For each row, the least time among these contenders."""
        return {row: self._times[name][row] for row, name in self._best(names).items()}

    def _totals(self, suffix: str, base: Mapping[str, float], names: Sequence[str]) -> Iterator[list[str]]:
        """The rows for the geometric mean and the worst ratio. A mean over only some rows says how many."""
        columns = [list(_over(times, base).values()) if name in names else [] for name, times in self._times.items()]
        if any(columns):
            counts = [f" ({len(x)} of {len(self._rows)})" * (len(x) < len(self._rows)) for x in columns]
            means = (f"{statistics.geometric_mean(x):.2f}{count}" if x else "" for x, count in zip(columns, counts))
            yield [f"Geometric mean{suffix}", "", *means]
            yield [f"Worst{suffix}", "", *(f"{max(x):.2f}" if x else "" for x in columns)]


def summaries(suite: Suite, results: Sequence[Result]) -> list[Summary]:
    """A summary for each device on which something was timed."""
    places = dict.fromkeys(result.device for result in results if result.timings)
    return [Summary(suite, [result for result in results if result.device == device]) for device in places]


def _over(times: Mapping[str, float], base: Mapping[str, float]) -> dict[str, float]:
    return {row: seconds / base[row] for row, seconds in times.items() if row in base}
