"""Tuning results on disk: one JSON file for each problem, machine and set of libraries."""

from __future__ import annotations

import contextlib
import json
import math
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ..build import cache

FORMAT_VERSION = 1

#: `chosen` is the winner's name, `seconds` has the times of the candidates that ran, and `faults` says why the others
#: did not. `budget` is present if the time budget cut the sweep short.
Result = dict[str, Any]


def path_of(key: Mapping[str, Any]) -> Path:
    return cache.folder() / "tuning" / f"{cache.digest(json.dumps(key, sort_keys=True))}.json"


def fetch(key: Mapping[str, Any], is_usable: Callable[[Result], bool], measure: Callable[[], Result]) -> Result:
    """The stored result for a key if it is usable. Otherwise measure, store and return a new one."""
    path = path_of(key)
    if (found := _read(path)) and is_usable(found):
        return found
    with cache.locked(path.with_name("measuring.lock")):  # Processes that measured at once would disturb each other.
        if (found := _read(path)) and is_usable(found):
            return found
        result = measure()
        draft = path.with_name("measuring.draft")  # The name is fixed, so that failed writes do not pile up.
        draft.write_text(json.dumps({"libnodes_tuning": FORMAT_VERSION, "key": key, **result}, indent=2))
        draft.replace(path)
    return result


def _read(path: Path) -> Result | None:
    """The result in a file, or None. A damaged file is set aside with a warning."""
    try:
        stored = json.loads(path.read_bytes())
        is_newer = stored["libnodes_tuning"] > FORMAT_VERSION
        if not is_newer:
            seconds = {name: float(value) for name, value in stored["seconds"].items()}
            if stored["chosen"] not in seconds or not all(0 < value < math.inf for value in seconds.values()):
                raise ValueError("a time is missing or impossible")
            budget = {"budget": float(stored["budget"])} if "budget" in stored else {}
            return {"chosen": stored["chosen"], "seconds": seconds, "faults": dict(stored["faults"]), **budget}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        aside = path.with_suffix(".damaged")
        with contextlib.suppress(OSError):
            path.replace(aside)
        warnings.warn(f"a tuning result is damaged ({error!r}); it is kept as {aside} and measured again", stacklevel=2)
        return None
    raise ValueError(
        f"{path} was written by a newer libnodes; upgrade, or set {cache.FOLDER_VARIABLE} to another folder"
    )
