"""Kernels that are built into libraries of their own when a program's code is generated, and that it opens by path."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from libnodes.extend import cpp_literal
from libnodes.extend.building import toolchain

_T = TypeVar("_T")


def table(names: Sequence[str], build: Callable[[str], Path]) -> str:
    """Build a library for each name, and return a C++ initialiser of the pairs of name and path.

    The paths contain digests of the sources, so this text, and any cache key made from it, changes when a source does.
    """
    paths = side_by_side(build, names)
    entries = [f'{{"{name}", {cpp_literal(str(path))}}}' for name, path in zip(names, paths)]
    return f"{{{', '.join(entries)}}}"


def side_by_side(build: Callable[[_T], Path], sources: Sequence[_T]) -> list[Path]:
    """Build the sources in parallel. `build` runs on other threads, which do not see the caller's DaCe settings."""
    with ThreadPoolExecutor(toolchain.most_compilers()) as pool:
        return list(pool.map(build, sources))
