"""Finds backends, ours and others' alike, through the entry-point group `libnodes.expansions`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable
from importlib import metadata
from typing import TypeVar

GROUP = "libnodes.expansions"

_Answer = TypeVar("_Answer")
_Other = TypeVar("_Other")
_lock = threading.RLock()
_started = False
_packages: set[str] = set()
#: Entry points that failed to load, and expansions and environments that failed to answer, with the error.
broken: dict[str, str] = {}

# A fork waits for any loading to finish, because the child could not complete another thread's import.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def packages() -> set[str]:
    """The top-level packages and modules of the backends that have been loaded."""
    return _packages


def load_backends() -> None:
    """Import each backend's module, once. A module registers its expansions when it is imported."""
    global _started
    with _lock:
        if _started:
            return
        _started = True
        try:
            for entry in metadata.entry_points(group=GROUP):
                if entry.name not in broken and ask(entry.name, entry.load, None):
                    _packages.add(entry.module.partition(".")[0])
        except BaseException:  # After Ctrl-C, or a warning that is an error, the next use loads the rest.
            _started = False
            raise


def ask(name: str, question: Callable[[], _Answer], otherwise: _Other) -> _Answer | _Other:
    """Call a backend's function. If it raises, warn once and return `otherwise`, so that other backends still work."""
    try:
        return question()
    except (Exception, SystemExit) as error:
        is_first_failure = name not in broken
        broken[name] = f"{type(error).__name__}: {error}"
    if is_first_failure:
        warnings.warn(f"the backend {name!r} is broken: {broken[name]}", stacklevel=2)
    return otherwise
