"""Finds the headers that a graph's code includes, so that the cache notices when one is edited."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dace

from ..sdfg.graphs import environments_of

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)
_PACKAGE = str(Path(__file__).parents[1]) + os.sep


def listed(environment: Any, field: str) -> Any:
    """The value of an environment's field. DaCe lets a field be a function that gives the value."""
    value = getattr(environment, field)
    return value() if callable(value) else value


def header_names(environment: Any) -> list[str]:
    """An environment's headers, which are one list or a list for each target."""
    headers = listed(environment, "headers")
    return [str(x) for group in (headers.values() if isinstance(headers, dict) else [headers]) for x in group]


def included_files(sdfg: dace.SDFG) -> list[Path]:
    """The headers that an expanded graph includes, directly or not, and the static libraries that it links.

    This runs no compiler. It follows every `#include` line, whatever its conditions, into the folders that the
    environments name. It leaves out the headers of the compiler, of DaCe and of libnodes, which the cache's keys
    cover already.
    """
    environments = environments_of(sdfg)
    folders = list(dict.fromkeys(folder for environment in environments for folder in _folders(environment)))
    names = [name for environment in environments for name in header_names(environment)]
    names += [name for code in _cpp_code(sdfg) for name in _names_in(code.encode())]
    found, searched = set[str](), set(names)
    pending = [(folder, name) for name in set(names) for folder in (os.sep, *folders)]
    while pending:
        path = os.path.normpath(os.path.join(*pending.pop()))
        if path not in found and not path.startswith(_PACKAGE) and os.path.isfile(path):
            found.add(path)
            for name in _names_in(Path(path).read_bytes()):
                pending.append((os.path.dirname(path), name))
                pending += [(folder, name) for folder in folders if name not in searched]
                searched.add(name)
    libraries = (str(name) for environment in environments for name in listed(environment, "cmake_libraries"))
    static = [name for name in libraries if name.endswith((".a", ".o")) and os.path.isfile(name)]
    return [Path(name) for name in sorted({*found, *static})]


def _folders(environment: Any) -> Iterator[str]:
    yield from map(str, listed(environment, "cmake_includes"))
    yield from (flag[2:] for flag in listed(environment, "cmake_compile_flags") if flag.startswith("-I"))
    yield from (os.path.dirname(name) for name in header_names(environment) if os.path.isabs(name))
    yield os.path.dirname(environment._dace_file_path)


def _cpp_code(sdfg: dace.SDFG) -> Iterator[str]:
    for graph in sdfg.all_sdfgs_recursive():
        yield from (code.as_string for code in graph.global_code.values())
    for node, _ in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.Tasklet) and node.language is dace.Language.CPP:
            yield from (code.as_string or "" for code in (node.code_global, node.code))


def _names_in(text: bytes) -> list[str]:
    return [os.fsdecode(name) for name in _INCLUDE.findall(text)]
