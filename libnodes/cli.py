"""The command line."""

from __future__ import annotations

import argparse
import contextlib
import gzip
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import dace

from . import blas, cache
from .registry.library import change_default
from .reports.doctor import diagnose
from .reports.explain import explain
from .transformations.lift import lift


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="libnodes", description="Library nodes for DaCe.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("doctor", help="show the compilers, libraries and GPU that were found").set_defaults(
        run=_doctor
    )
    command = commands.add_parser("explain", help="show how each node of a saved SDFG would run, and why")
    command.add_argument("file", type=Path, help="an .sdfg or .sdfgz file; DaCe's own nodes are shown as if lifted")
    command.add_argument("--implementation", metavar="NAME", help="the default of libnodes.blas")
    command.add_argument("--size", action="append", type=_size, default=[], metavar="N=64", help="a symbol's value")
    command.add_argument("--json", action="store_true", help="print JSON instead of a table")
    command.set_defaults(run=_explain)
    command = commands.add_parser("cache", help="show the cache of compiled programs")
    command.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    command.add_argument("--clear", action="store_true", help="remove its entries")
    command.set_defaults(run=_cache)
    options = parser.parse_args(arguments)
    try:
        status: int = options.run(options)
    except (OSError, ValueError, TypeError) as error:
        print(f"libnodes: {error}", file=sys.stderr)
        return 2
    return status


def _doctor(options: argparse.Namespace) -> int:
    report, can_build = diagnose()
    print(report)
    return 0 if can_build else 1


def _cache(options: argparse.Namespace) -> int:
    if options.clear or options.action == "clear":
        cache.clear()
    sizes = [entry.size for entry in cache.entries()]
    print(f"folder:  {cache.folder()} (set by {cache.FOLDER_VARIABLE})")
    print(f"entries: {len(sizes)}")
    print(f"size:    {sum(sizes) / 2**20:.1f} of {cache.limit() / 2**20:.1f} MiB (set by {cache.SIZE_VARIABLE})")
    return 0


def _explain(options: argparse.Namespace) -> int:
    sdfg = _load(options.file)
    lift(sdfg)
    with change_default(blas, options.implementation) if options.implementation else contextlib.nullcontext():
        explanation = explain(sdfg, **dict(options.size))
    print(explanation.to_json() if options.json else explanation)
    return 0


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not name or not value.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a symbol and a whole number, such as N=64, not {text!r}")
    return name, int(value)


def _load(path: Path) -> dace.SDFG:
    data = path.read_bytes()
    try:
        return dace.SDFG.from_json(json.loads(gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data))
    except Exception as error:  # DaCe fails in many ways on a file that is no SDFG.
        raise ValueError(f"{path} is not an SDFG that can be read: {type(error).__name__}: {error}") from None
