"""Finds backends, ours and others' alike, through the entry-point group `libnodes.expansions`."""

from __future__ import annotations

import threading
import warnings
from importlib import metadata

GROUP = "libnodes.expansions"

_lock = threading.RLock()
_started = False
#: Entry points that failed to load, with the error.
broken: dict[str, str] = {}


def load_backends() -> None:
    """Import each backend's module, once. A module registers its expansions when it is imported."""
    global _started
    with _lock:
        if _started:
            return
        _started = True
        for entry in metadata.entry_points(group=GROUP):
            try:
                entry.load()
            except Exception as error:  # One broken backend must not stop the others.
                broken[entry.name] = f"{type(error).__name__}: {error}"
                warnings.warn(f"the backend {entry.name!r} failed to load: {broken[entry.name]}", stacklevel=2)
