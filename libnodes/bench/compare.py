"""Compares two records of benchmark results."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from .formats import Table, duration
from .results import MODES, Record, Result, Timing

FASTER, SLOWER, SAME = "faster", "slower", "within noise"


def verdict(before: Timing, after: Timing, threshold: float) -> str:
    """Whether `after` is faster or slower. A change counts only if it exceeds both spreads and the threshold."""
    noise = 1 + max(before.spread, after.spread, threshold)
    return SLOWER if after.median > before.median * noise else FASTER if before.median > after.median * noise else SAME


def compare(before: Record, after: Record, threshold: float) -> Table:
    if not 0 <= threshold < float("inf"):
        raise ValueError(f"the threshold must be a fraction such as 0.05, not {threshold}")
    old, new = ({_key(result): result for result in record.results} for record in (before, after))
    if not old.keys() & new.keys():
        raise ValueError("the two files have no benchmark with the same axis values in common")
    rows = [row for key in old | new for row in _rows(old.get(key), new.get(key), threshold)]
    tally = collections.Counter(row[-1] for row in rows)
    title = "B against A: " + ", ".join(f"{tally[word]} {word}" for word in (FASTER, SLOWER, SAME))
    return Table(title, ("Benchmark", "Mode", "A", "B", "Change", "Spread", ""), rows)


def differences(before: Record, after: Record) -> Iterator[str]:
    """The differences between the two machines that make their times incomparable."""
    for part in ("hardware", "threads", "variables"):
        old, new = before.machine.get(part, {}), after.machine.get(part, {})
        for name in old | new:
            if old.get(name) != new.get(name) and (part == "variables" or (name in old and name in new)):
                yield f"the files differ in {part}: {name} is {old.get(name)} in A and {new.get(name)} in B"


def _key(result: Result) -> tuple[Any, ...]:
    return result.benchmark, frozenset(result.axes.items())


def _rows(old: Result | None, new: Result | None, threshold: float) -> Iterator[list[str]]:
    if not (old and new):
        yield from ([x.label, *[""] * 5, f"only in {name}"] for name, x in (("A", old), ("B", new)) if x)
        return
    modes = [mode for mode in MODES if mode in old.timings and mode in new.timings]
    for mode in modes:
        a, b = old.timings[mode], new.timings[mode]
        change, spread = f"{b.median / a.median - 1:+.1%}", f"{max(a.spread, b.spread):.1%}"
        yield [old.label, mode, duration(a.median), duration(b.median), change, spread, verdict(a, b, threshold)]
    if not modes and not old.status == new.status == "skipped":
        sides = (" and ".join(x.timings) or ("not timed" if x.status == "ok" else x.status) for x in (old, new))
        yield [old.label, "", *sides, "", "", "not compared"]
