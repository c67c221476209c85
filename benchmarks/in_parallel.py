"""Run the performance page's GPU suites on many cores, since compiling their rows takes most of the time.

    python benchmarks/in_parallel.py h100.json                  # all of them
    python benchmarks/in_parallel.py h100.json scan reduce      # some
    python benchmarks/page.py h100.json

Workers compile and check a batch of rows together. Then each times its rows while the others wait. A batch is held in
the GPU's memory all at once, which takes about 40 GiB.
"""

import argparse
import gc
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from libnodes.bench import devices, machine
from libnodes.bench.axes import Override
from libnodes.bench.results import Record
from libnodes.bench.state import Settings
from libnodes.bench.suites.catalogue import suites
from libnodes.bench.suites.contest import contests, time_in_rounds

SETTINGS = Settings(limits={"min_samples": 21, "min_seconds": 0.006, "noise": 0.012, "timeout": 0.75}, rounds=3)
PRODUCTS, OTHERS = "auto,CUDA,cuBLAS,CuPy,PyTorch,JAX", "auto,CuPy,PyTorch"
BATCHES = [
    dict.fromkeys(["networks", "tccg", "bert", "deepbench"], PRODUCTS),
    {"small": PRODUCTS},
    {"attention": "auto"},
    {"programs": "auto", **dict.fromkeys(["scan", "select", "reduce", "permute", "solve"], OTHERS)},
]


def rows_of(batch, device):
    for name, contenders in batch.items():
        overrides = map(Override.parse, [f"device={device}", f"contender=[yardstick,{contenders}]"])
        (contest,) = contests(suites()[name], list(overrides))
        yield from ((contest, experiments) for experiments in contest.rows())


def release_memory(device):
    gc.collect()
    if device == "gpu":
        devices.arrays(device).get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


def work(batch, device, numbers, all_ready, timing_lock):
    """Prepare and then time the rows that this worker takes. Returns their results by row number."""
    rows, ready, results = list(rows_of(batch, device)), {}, {}
    for number in iter(numbers.get, None):
        contest, experiments = rows[number]
        ready[number] = contest.prepare(experiments, SETTINGS)
        release_memory(device)
    all_ready.wait()
    with timing_lock:
        for number in list(ready):
            time_in_rounds(ready.pop(number), SETTINGS)
            results[number] = [experiment.result() for experiment in rows[number][1]]
        release_memory(device)
    return results


def measure(batch, device, pool, workers, manager):
    numbers, all_ready, timing_lock = manager.Queue(), manager.Barrier(workers), manager.Lock()
    for number in [*range(len(list(rows_of(batch, device)))), *[None] * workers]:
        numbers.put(number)
    jobs = [pool.submit(work, batch, device, numbers, all_ready, timing_lock) for _ in range(workers)]
    for job in jobs:
        job.add_done_callback(lambda job: job.exception() and all_ready.abort())
    results = {number: found for job in jobs for number, found in job.result().items()}
    return [result for number in sorted(results) for result in results[number]]


def main():
    names = [name for batch in BATCHES for name in batch]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("json", type=Path, help="gets the results after each batch")
    parser.add_argument("suites", nargs="*", default=names, metavar="SUITE")
    parser.add_argument("--device", choices=devices.DEVICES, default="gpu")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count(), 15), metavar="COUNT")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"there is no suite {min(unknown)}; there are: {', '.join(names)}")
    if reason := devices.missing(options.device):
        parser.error(reason)
    spawn, record = multiprocessing.get_context("spawn"), Record()
    with spawn.Manager() as manager, ProcessPoolExecutor(options.workers, spawn) as pool:
        for whole in BATCHES:
            if batch := {name: contenders for name, contenders in whole.items() if name in options.suites}:
                start = time.monotonic()
                record.results += measure(batch, options.device, pool, options.workers, manager)
                record.machine = machine.describe(record.results)
                options.json.write_text(record.to_json(), "utf-8")
                print(f"{', '.join(batch)}: {time.monotonic() - start:.0f} s", flush=True)
    for result in record.results:
        if result.status != "ok":
            print(f"{result.label} {result.status}: {result.reason}", file=sys.stderr)
    return int(any(result.status == "failed" for result in record.results))


if __name__ == "__main__":
    sys.exit(main())
