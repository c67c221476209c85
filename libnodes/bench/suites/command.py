"""`libnodes bench`: choose the benchmarks, run them, and write what was measured."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import formats, machine, plots
from ..axes import Override
from ..benchmarks import Benchmark, Report, load
from ..formats import Table
from ..results import MODES, Record, Result
from ..state import Settings
from .catalogue import suites
from .contest import Contest, contests
from .summary import Summary, summaries

_QUICK = {"timeout": 0.15, "min_seconds": 0.03}


def bench(options: argparse.Namespace) -> int:
    settings = _settings(options)
    if options.list and not options.targets:
        rows = [(suite.name, str(len(suite.rows)), suite.yardstick) for suite in suites().values()]
        print(Table("Suites", ("Name", "Rows", "Yardstick"), rows).text())
        return 0
    benchmarks = _chosen(options.targets, options.benchmark, [Override.parse(text) for text in options.axis])
    if options.list:
        print("\n\n".join(_listing(benchmark).text() for benchmark in benchmarks))
        return 0
    _check_outputs(options)
    record = Record()
    try:
        for benchmark in benchmarks:
            _run(benchmark, settings, record, options.quick)
    except KeyboardInterrupt:
        record.interrupted = True
        print(f"libnodes: interrupted; the {len(record.results)} results so far are kept", file=sys.stderr)
    finally:
        _write(record, benchmarks, options)
    return 130 if record.interrupted else int(any(result.status == "failed" for result in record.results))


def _settings(options: argparse.Namespace) -> Settings:
    given = {"timeout": options.timeout, "noise": options.noise, "min_samples": options.min_samples}
    limits = (_QUICK if options.quick else {}) | {name: value for name, value in given.items() if value is not None}
    mode = options.mode or ("batched" if options.quick else None)
    return Settings(MODES if mode == "both" else [mode] if mode else None, limits, options.rounds, options.run_once)


def _chosen(targets: Sequence[str], names: Sequence[str], overrides: Sequence[Override]) -> list[Benchmark]:
    expected = f"a Python file or a suite ({', '.join(suites())})"
    if not targets:
        raise ValueError(f"name {expected}")
    found: list[Benchmark] = []
    for target in dict.fromkeys(targets):
        if target in suites():
            found += contests(suites()[target], overrides)
        elif target.endswith(".py") or Path(target).is_file():
            found += [benchmark.overridden(overrides) for benchmark in load(Path(target))]
        else:
            raise ValueError(f"{target!r} is not {expected}")
    known = [benchmark.name for benchmark in found]
    if twice := [b.name for b in found if known.count(b.name) > 1 and not isinstance(b, Contest)]:
        raise ValueError(f"two benchmarks are named {twice[0]}")
    _require("benchmark", names, known)
    found = [benchmark for benchmark in found if benchmark.name in (names or known)]
    _require("axis", [override.name for override in overrides], [name for b in found for name in b.axes])
    return found


def _require(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"there is no {kind} {name}; there are: {', '.join(dict.fromkeys(known)) or 'none'}")


def _listing(benchmark: Benchmark) -> Table:
    rows = [(name, axis.kind, ", ".join(map(str, axis.values))) for name, axis in benchmark.axes.items()]
    return Table(f"{benchmark.name}: {len(benchmark.experiments())} states", ("Axis", "Of", "Values"), rows)


def _check_outputs(options: argparse.Namespace) -> None:
    """Check that the output files can be written, before an hour is spent on measuring. Their contents are kept."""
    paths = [path for path in (options.json, options.csv, options.markdown, options.plot) if path]
    if options.plot:
        plots.require(options.plot)
    taken = [Path(target).resolve() for target in options.targets if target not in suites()]
    for path in paths:
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice, and would be overwritten")
        taken.append(path.resolve())
        existed = path.exists()
        try:
            path.open("a").close()
        except OSError as error:
            raise ValueError(f"{path} cannot be written: {error.strerror}") from None
        if not existed:
            path.resolve().unlink()


def _run(benchmark: Benchmark, settings: Settings, record: Record, quick: bool) -> None:
    first = len(record.results)
    try:
        with _progress(benchmark, record) as report:
            benchmark.run(settings, report)
        if not quick:
            record.peaks = machine.peaks_for(record.results)
    finally:
        if results := record.results[first:]:
            tables = [summary.table() for summary in _summaries(benchmark, results)]
            whole = [] if quick and tables else [formats.table(results, record.peaks)]
            print(*(table.text() + "\n" for table in whole + tables), sep="\n", flush=True)


@contextlib.contextmanager
def _progress(benchmark: Benchmark, record: Record) -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import Progress

    # The bar is drawn only between states, since a thread that draws would disturb the timing.
    bar = Progress(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    task = bar.add_task(benchmark.name, total=len(benchmark.experiments()))

    def report(result: Result) -> None:
        record.results.append(result)
        if result.status in ("failed", "wrong"):
            print(f"libnodes: {result.label} {result.status}: {result.reason}", file=sys.stderr)
        bar.update(task, advance=1, refresh=True)

    with bar if sys.stderr.isatty() else contextlib.nullcontext():
        yield report


def _summaries(benchmark: Benchmark, results: Sequence[Result]) -> list[Summary]:
    return summaries(benchmark.suite, results) if isinstance(benchmark, Contest) else []


def _write(record: Record, benchmarks: Sequence[Benchmark], options: argparse.Namespace) -> None:
    if not record.results:
        return
    if options.json:
        record.machine = machine.describe(record.results)
        options.json.write_text(record.to_json(), "utf-8")
    if options.csv:
        options.csv.write_text(formats.to_csv(record), "utf-8", newline="")
    by_name = {benchmark.name: benchmark for benchmark in benchmarks}
    tables, charts = [], []
    for name, results in record.by_benchmark().items():
        found = _summaries(by_name[name], results)
        tables += [formats.table(results, record.peaks), *(summary.table() for summary in found)]
        charts += [summary.chart() for summary in found] or [plots.chart(results)]
    if options.markdown:
        options.markdown.write_text("\n\n".join(table.markdown() for table in tables) + "\n", "utf-8")
    if options.plot:
        plots.draw(charts, options.plot)
