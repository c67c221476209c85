"""What the attempts at a translation have taught: which loops to unroll, and what to leave to the run instead."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..ir.builder import NeedsValue
from ..ir.false_views import FalseView
from ..ir.operations import Line


class Again(BaseException):
    """The lessons have changed, so the translation starts anew."""


class BeyondLimit(NeedsValue):
    """It is refused, unless leaving more to the run spares the unrolling."""

    def __init__(self, refusal: str) -> None:
        super().__init__("an unrolled loop")
        self.refusal = refusal


class ChangesItsForm(NeedsValue):
    container: Any = None


@dataclass
class Lessons:
    unrolled: dict[Hashable, Hashable] = field(default_factory=dict)  # Each loop, with any list that is the reason.
    #: The lists whose length is left to the run, by the place that makes them, with the types of their items.
    growing: dict[Any, tuple[type, ...]] = field(default_factory=dict)
    chooses: bool = False  # Whether an index into a list becomes a branch for each item.
    could_choose: bool = False
    could_grow: list[Hashable] = field(default_factory=list)  # The likeliest cause of a failure comes last.
    tried: set[Hashable] = field(default_factory=set)
    preferred: set[Hashable] = field(default_factory=set)  # The growing lists for which unrolling might do as well.
    exact_lines: set[Line] = field(default_factory=set)  # Those that may not make a copy in place of a view.

    def avoid(self, views: Sequence[FalseView]) -> None:
        """It returns if there are none."""
        if lines := {view.line for view in views}:
            self.exact_lines |= lines
            raise Again

    def prefer_growing(self, loop: Hashable) -> None:
        """For a loop that is costly to unroll. It returns unless a list is the reason, and that has not been tried."""
        if (site := self.unrolled.get(loop)) is not None and site not in self.tried:
            self.preferred.add(site)
            self._grow(site)
            raise Again

    def prefer_unrolling(self) -> bool:
        """After a failure, take that preference back. False if there was none."""
        sites = self.preferred & self.growing.keys()
        for site in sites:
            del self.growing[site]
        return bool(sites)

    def _grow(self, site: Hashable) -> None:
        self.tried.add(site)
        self.growing[site] = ()
        self.unrolled.clear()

    def leave_more_to_the_run(self) -> bool:
        """The last resort, when no unrolling and no argument can make a value known. False if nothing is left."""
        if untried := [site for site in self.could_grow if site not in self.tried]:
            self._grow(untried[-1])
        elif self.could_choose and not self.chooses:
            self.chooses = True
            self.unrolled.clear()
        else:
            return False
        return True
