"""The decisions that earlier attempts at a translation have made, such as which loops to unroll."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..ir.builder import NeedsValue
from ..ir.false_views import FalseView
from ..ir.operations import Line


class Restart(BaseException):
    """Raised when the decisions have changed, so that the translation must start again."""


class BeyondLimit(NeedsValue):
    """Raised when unrolling exceeds a limit. The function is refused, unless deferring more to run time avoids it."""

    def __init__(self, refusal: str) -> None:
        super().__init__("an unrolled loop")
        self.refusal = refusal


class ContainerChangesForm(NeedsValue):
    """Raised when a list's length, a dict's keys or an object's attributes differ between the paths of a join."""

    container: Any = None


@dataclass
class Decisions:
    """The choices that outlast one attempt at a translation. A change to them starts another attempt.

    A site identifies an expression that makes a list, together with the calls through which it was reached.
    """

    unrolled: dict[Hashable, Hashable] = field(default_factory=dict)  # Each unrolled loop, and any list that needs it.
    #: The lists whose length varies at run time, by the site that creates them, with the types of their items.
    growing: dict[Any, tuple[type, ...]] = field(default_factory=dict)
    branches_on_index: bool = False  # Whether an index into a list becomes a branch for each item.
    could_branch_on_index: bool = False
    #: The sites of the lists that may have caused a failure. The likeliest comes last.
    could_grow: list[Hashable] = field(default_factory=list)
    tried: set[Hashable] = field(default_factory=set)  # The sites that have already been made to grow.
    preferred: set[Hashable] = field(default_factory=set)  # The growing lists for which unrolling might also work.
    exact_lines: set[Line] = field(default_factory=set)  # The lines that must not make a false view.

    def avoid(self, views: Sequence[FalseView]) -> None:
        """Forbid these false views and restart. If there are none, return."""
        if lines := {view.line for view in views}:
            self.exact_lines |= lines
            raise Restart

    def prefer_growing(self, loop: Hashable) -> None:
        """For a loop that is costly to unroll: if a list is the reason, restart once with a growing list instead."""
        if (site := self.unrolled.get(loop)) is not None and site not in self.tried:
            self.preferred.add(site)
            self._grow(site)
            raise Restart

    def prefer_unrolling(self) -> bool:
        """Undo `prefer_growing` after a failure. Returns False if there was nothing to undo."""
        sites = self.preferred & self.growing.keys()
        for site in sites:
            del self.growing[site]
        return bool(sites)

    def _grow(self, site: Hashable) -> None:
        self.tried.add(site)
        self.growing[site] = ()
        self.unrolled.clear()

    def defer_more_to_run_time(self) -> bool:
        """Let one more list grow at run time, or else branch on list indices. Returns False if both were tried.

        This is the last resort, when neither unrolling nor specialising makes a value known.
        """
        if untried := [site for site in self.could_grow if site not in self.tried]:
            self._grow(untried[-1])
        elif self.could_branch_on_index and not self.branches_on_index:
            self.branches_on_index = True
            self.unrolled.clear()
        else:
            return False
        return True
