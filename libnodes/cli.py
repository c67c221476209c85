"""The command line."""

from __future__ import annotations

import argparse
import contextlib
import gzip
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import dace

from .build import cache
from .registry.library import STRATEGIES, Library, change_default, libraries
from .reports.doctor import diagnose
from .reports.explain import explain
from .transformations.lift import lift


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="libnodes", description="Library nodes for DaCe.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    command = commands.add_parser("doctor", help="show the compilers, libraries and GPU that were found")
    command.set_defaults(run=_doctor)
    command = commands.add_parser("explain", help="show how each node of a saved SDFG would run, and why")
    command.add_argument("file", type=Path, help="an .sdfg or .sdfgz file; DaCe's own nodes are shown as if lifted")
    command.add_argument("--implementation", metavar="NAME", help="the default of each library that has it")
    command.add_argument("--size", action="append", type=_size, default=[], metavar="N=64", help="a symbol's value")
    command.add_argument("--json", action="store_true", help="print JSON instead of a table")
    command.set_defaults(run=_explain)
    command = commands.add_parser("cache", help="show or clear the cache of compiled programs")
    command.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    command.set_defaults(run=_cache)
    _add_bench(commands.add_parser("bench", help="run suites, or the benchmarks of a file"))
    command = commands.add_parser("compare", help="say what became faster or slower between two runs of bench")
    command.add_argument("before", type=Path, metavar="A.json")
    command.add_argument("after", type=Path, metavar="B.json")
    command.add_argument("--threshold", type=float, default=0.02, help="the least change that counts (default: 0.02)")
    command.set_defaults(run=_compare)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors in ("strict", "surrogateescape"):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack the letters of a name.
    try:
        status: int = options.run(options)
    except (OSError, ValueError, TypeError) as error:
        print(f"libnodes: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("libnodes: interrupted", file=sys.stderr)
        return 130
    return status


def _add_bench(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("targets", nargs="*", metavar="SUITE|FILE.py")
    add("-a", "--axis", action="append", default=[], metavar="NAME=VALUES", help="T=int32, N=[1,5], N[pow2]=[10:20:2]")
    add("-b", "--benchmark", action="append", default=[], metavar="NAME", help="run only this function of a file")
    add("--list", action="store_true", help="show the suites, or the axes of those that are named")
    add("--run-once", action="store_true", help="run each state once, untimed, as for a profiler")
    add("--quick", action="store_true", help="batched runs, a short time-out, no peaks, and only a suite's summary")
    add("--mode", choices=["cold", "batched", "both"], help="default: both; in suites, cold on a GPU, else batched")
    add("--timeout", type=float, metavar="SECONDS", help="for each state and mode (default: 2; in suites, 0.6)")
    add("--noise", type=float, metavar="FRACTION", help="stop when the median is known this well (default: 0.005)")
    add("--min-samples", type=int, metavar="COUNT", help="unless the time-out comes first (default: 10)")
    add("--rounds", type=int, default=9, metavar="COUNT", help="how often each contender is timed (default: 9)")
    for name in ("json", "csv", "markdown", "plot"):
        add(f"--{name}", type=Path, metavar="FILE", help="write the results to this file")
    command.set_defaults(run=_bench)


def _bench(options: argparse.Namespace) -> int:
    from .bench.suites.command import bench

    return bench(options)


def _compare(options: argparse.Namespace) -> int:
    from .bench.compare import compare, differences
    from .bench.results import Record

    before, after = Record.load(options.before), Record.load(options.after)
    for difference in differences(before, after):
        print(f"libnodes: warning: {difference}", file=sys.stderr)
    print(compare(before, after, options.threshold).text())
    return 0


def _doctor(options: argparse.Namespace) -> int:
    report, can_build = diagnose()
    print(report)
    return 0 if can_build else 1


def _cache(options: argparse.Namespace) -> int:
    if options.action == "clear":
        cache.clear()
    sizes = [entry.size for entry in cache.entries()]
    print(f"folder:  {cache.folder()} (set by {cache.FOLDER_VARIABLE})")
    print(f"entries: {len(sizes)}")
    print(f"size:    {sum(sizes) / 2**20:.1f} of {cache.limit() / 2**20:.1f} MiB (set by {cache.SIZE_VARIABLE})")
    return 0


def _explain(options: argparse.Namespace) -> int:
    sdfg = _load(options.file)
    lift(sdfg)
    with contextlib.ExitStack() as defaults:
        for library in _libraries_with(options.implementation) if options.implementation else ():
            defaults.enter_context(change_default(library, options.implementation))
        explanation = explain(sdfg, **dict(options.size))
    print(explanation.to_json() if options.json else explanation)
    return 0 if all(row.implementation for row in explanation) else 1


def _libraries_with(implementation: str) -> list[Library]:
    offers = {library: [*STRATEGIES, *library.expansions()] for library in libraries()}
    found = [library for library, names in offers.items() if implementation.lower() in map(str.lower, names)]
    if not found:
        known = sorted({name for names in offers.values() for name in names}, key=str.lower)
        raise ValueError(f"no library has an implementation {implementation!r}; they have {', '.join(known)}")
    return found


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not name or not value.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a symbol and a whole number, such as N=64, not {text!r}")
    return name, int(value)


def _load(path: Path) -> dace.SDFG:
    data = path.read_bytes()

    def parsed() -> dace.SDFG:
        return dace.SDFG.from_json(json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data))

    with contextlib.suppress(Exception):
        return parsed()
    try:  # DaCe turns the first error into a warning and fails later. So parse again, and make it raise that error.
        with dace.config.set_temporary("testing", "deserialize_exception", value=True):
            return parsed()
    except Exception as error:  # DaCe fails in many ways on a file that is no SDFG.
        raise ValueError(f"{path} is not an SDFG that can be read: {type(error).__name__}: {error}") from None
