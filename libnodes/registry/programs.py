"""Keeps a `dace.program` from reusing a binary that was built under other defaults, and lets it build."""

from __future__ import annotations

import contextlib
import os
import shutil
import sysconfig
import threading
from collections.abc import Callable, Iterator
from typing import Any

import dace

from .. import dace_hooks
from ..errors import MissingLibraryError
from ..graph import cpp
from .library import Library, current_defaults, is_active

_path_lock = threading.Lock()
_builds: list[str] = []  # For each build in progress, PATH as it was before the first.


@dace_hooks.hook("cache key", when=is_active)
def _key_by_defaults(initialize: Callable[..., None], key: Any, *args: Any, **kwargs: Any) -> None:
    initialize(key, *args, **kwargs)
    dace_hooks.extend_cache_key(key, current_defaults())


@dace_hooks.hook("compile")
def _compile_with_tools(compile_: Callable[..., Any], sdfg: dace.SDFG, *args: Any, **kwargs: Any) -> Any:
    if not is_active() and not any(_is_ours(node) for node, _ in sdfg.all_nodes_recursive()):
        return compile_(sdfg, *args, **kwargs)
    if cxx_compiler() is None:
        raise MissingLibraryError(f"no C++ compiler was found; {COMPILER_ADVICE}")
    with tools_on_path():
        return compile_(sdfg, *args, **kwargs)


COMPILER_ADVICE = "install one, for example with `apt install g++` or `conda install -c conda-forge cxx-compiler`"


def cxx_compiler() -> str | None:
    named = dace.Config.get("compiler", "cpu", "executable") or os.environ.get("CXX")
    return next(filter(None, map(shutil.which, named.split()[:1] if named else ("c++", "g++", "clang++"))), None)


@contextlib.contextmanager
def tools_on_path() -> Iterator[None]:
    """DaCe looks for CMake and Ninja on PATH, which lacks pip's when the environment is not activated."""
    with _path_lock:
        _builds.append(_builds[0] if _builds else os.environ.get("PATH", os.defpath))
        os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + _builds[0]
    try:
        yield
    finally:
        with _path_lock:
            original = _builds.pop()
            if not _builds:
                os.environ["PATH"] = original


def _is_ours(node: Any) -> bool:
    return cpp.is_ours(node) or isinstance(getattr(node, "library", None), Library)
