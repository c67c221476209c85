"""Warns once, with the reason, when a function is compiled repeatedly."""

from __future__ import annotations

import collections
import inspect
import warnings
from collections.abc import Hashable, Mapping
from pathlib import Path

from ..errors import RebuildWarning
from ..interpreter.translation import ArgumentKind, ArrayKind, KnownNumber

_TOLERATED = 10  # The builds for one cause before the warning.
_PACKAGE = str(Path(__file__).parents[1])


class Rebuilds:
    """Counts one function's builds for each cause, such as one argument's changing value."""

    def __init__(self, function: str) -> None:
        self._function, self._has_warned = function, False
        self._seen: dict[str, set[Hashable]] = collections.defaultdict(set)

    def note_build(self, forms: Mapping[str, Hashable], kinds: Mapping[str, ArgumentKind]) -> None:
        """Record a build, given the form of each argument and the kind of each leaf."""
        for name, form in forms.items():
            self._note(f"argument {name} has another value or structure; pass what varies as an array or number", form)
        for name, kind in kinds.items():
            if isinstance(kind, KnownNumber):
                self._note(f"argument {name} has another value, which the function must know to be compiled", kind)
            elif isinstance(kind, ArrayKind):
                self._note(f"argument {name} has another shape or type, which the function must know", kind)

    def note_change(self, name: object) -> None:
        """Record that a global or closure variable which the function reads has changed."""
        what = name if isinstance(name, str) and name != "cell_contents" else "a value from outside it"
        self._note(f"{what} has changed; pass it as an argument", object())

    def _note(self, cause: str, value: Hashable) -> None:
        if self._has_warned:
            return
        self._seen[cause].add(value)
        if len(self._seen[cause]) > _TOLERATED:
            self._has_warned, self._seen = True, {}
            message = f"{self._function} is compiled again and again, each time that {cause}"
            warnings.warn(message, RebuildWarning, stacklevel=_level_of_the_caller())


def _level_of_the_caller() -> int:
    """The `stacklevel` of the user's frame. PyTorch's compiler, once imported, puts a frame among ours."""
    frame, level = inspect.currentframe(), 0
    while frame and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__", "").startswith("torch._dynamo")
    ):
        frame, level = frame.f_back, level + 1
    return level
