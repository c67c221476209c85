"""Measures how `native` and NumPy scale with the number of cores, and prints a Markdown table.

python benchmarks/scaling.py
"""

import numpy as np
from threadpoolctl import threadpool_limits

from libnodes import blas
from libnodes.bench.formats import Table, duration
from libnodes.bench.suites import contenders
from libnodes.bench.suites.catalogue import suites
from libnodes.bench.suites.row_data import RowData
from libnodes.measure import hardware
from libnodes.measure.timers import HostTimer

ROWS = [
    ("gemm", "2048x2048x2048", "float32"),
    ("gemm", "2048x2048x2048", "float64"),
    ("tccg", "ccsd_abc-adc-bd", "float64"),
    ("tccg", "intensli_abcd-dbea-ec", "float64"),
    ("small", "8x8x8", "float32"),
]


def best_time(run, threads):
    timer = HostTimer()
    with threadpool_limits(threads):
        timer.settle()
        return min(timer.time(run) for _ in range(2 + min(threads, 6)))


def main():
    counts = sorted({min(4**power, hardware.cores()) for power in range(5)} | {max(1, hardware.cores() // 2)})
    lines = []
    for suite, name, dtype in ROWS:
        data = RowData(suites()[suite].make(name, "cpu", np.dtype(dtype)), "cpu")
        for contender in ("native", "NumPy"):
            run = contenders.prepare(contender, blas, data)
            data.poison(), data.check(run())
            lines.append([f"{suite} {name} {dtype}", contender, *(duration(best_time(run, n)) for n in counts)])
    print(Table(f"Time by threads, on {hardware.cpu()}", ["Row", "By", *map(str, counts)], lines).markdown())


if __name__ == "__main__":
    main()
