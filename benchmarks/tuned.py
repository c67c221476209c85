"""Whether `tuned` is as quick as the best fixed implementation, row by row, on the CPU.

python benchmarks/tuned.py [SUITE ...]

A shared machine is slow in spells, so the contenders take many short turns and each keeps its best time. A row that
misses gets more turns, for all contenders. Run it twice: the second process must tune nothing.
"""

import statistics
import sys
import time

import numpy as np

from libnodes import available, cache
from libnodes.bench import HostTimer
from libnodes.suites import contenders
from libnodes.suites.cases import Case
from libnodes.suites.catalogue import suites

LEAST_TURNS, LEAST_SECONDS, TURN_SECONDS = 5, 2.5, 0.015
TOLERATED, MOST_TRIES = 1.05, 5


def take_turns(runs, best):
    timer, turns, start = HostTimer(), 0, time.perf_counter()
    while turns < LEAST_TURNS or time.perf_counter() < start + LEAST_SECONDS:
        for name, run in runs.items():
            timer.settle()
            end = time.perf_counter() + TURN_SECONDS
            while time.perf_counter() < end:
                best[name] = min(best[name], timer.time(run))
        turns += 1


def stored():
    return {path: path.stat().st_mtime_ns for path in (cache.folder() / "tuning").glob("*.json")}


def main(names):
    before = stored()
    for suite in (suites()[name] for name in names):
        fixed = [x for x in available(suite.library) if x != "pure" and not contenders.absence(x, suite.library, "cpu")]
        ratios = []
        for row in suite.rows:
            case = Case(suite.make(row, "cpu", np.dtype(suite.types[0])), "cpu")
            runs = {name: contenders.prepare(name, suite.library, case) for name in ("tuned", "auto", *fixed)}
            for run in runs.values():
                run()
            best = dict.fromkeys(runs, float("inf"))
            for _ in range(MOST_TRIES):
                take_turns(runs, best)
                if best["tuned"] <= TOLERATED * best[winner := min(fixed, key=best.get)]:
                    break
            ratios.append((best["tuned"] / best[winner], best["auto"] / best["tuned"]))
            print(f"{row}: tuned over {winner} {ratios[-1][0]:.2f}, auto over tuned {ratios[-1][1]:.2f}", flush=True)
        for title, column in zip(("tuned over the best fixed", "auto over tuned"), zip(*ratios)):
            print(f"{suite.name}, {title}: mean {statistics.geometric_mean(column):.2f}, worst {max(column):.2f}")
    print(f"problems tuned in this process: {len(stored().items() - before.items())}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["tccg", "deepbench"])
