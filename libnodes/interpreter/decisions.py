"""The decisions that earlier attempts at a translation have made, such as which loops to unroll."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ..ir.builder import NeedsStep, NeedsValue
from ..ir.false_views import FalseView
from ..ir.formulas import Formula
from ..ir.operations import Line
from ..planning.contraction import Shape

PREALLOCATE = "work on arrays in place of lists: preallocate one with np.empty, and assign its items"


class Restart(BaseException):
    """Raised when the decisions have changed, so that the translation must start again."""


class BeyondLimit(NeedsValue):
    """Raised when unrolling exceeds a limit. The function is refused, unless deferring more to run time avoids it."""

    def __init__(self, refusal: str, formula: Formula | None = None) -> None:
        super().__init__("an unrolled loop", formula)
        self.refusal = refusal


class ContainerChangesForm(NeedsValue):
    """Raised when a list's length, a dict's keys or an object's attributes differ between the paths of a join."""

    container: Any = None


@dataclass
class Decisions:
    """The choices that outlast one attempt at a translation. A change to them starts another attempt.

    A site identifies an expression that makes a list, together with the calls through which it was reached.
    """

    is_exported: bool = False  # Whether a script gets the graph. Its results should then have known shapes.
    unrolled: dict[Hashable, Hashable] = field(default_factory=dict)  # Each unrolled loop, and any list that needs it.
    causes: dict[Hashable, NeedsValue] = field(default_factory=dict)  # What made each loop unroll.
    #: The lists whose length varies at run time, by the site that creates them, with the types of their items.
    growing: dict[Any, tuple[type, ...]] = field(default_factory=dict)
    #: The growing lists that hold arrays, with the type and the shape of those once an append has shown them.
    arrays: dict[Hashable, tuple[np.dtype, Shape] | None] = field(default_factory=dict)
    obstacles: dict[Hashable, str] = field(default_factory=dict)  # Why each list that was given up cannot grow.
    varies_steps: bool = False  # Whether the step of a slice may be a run-time value.
    could_vary_steps: bool = False
    has_varied_steps: bool = False
    are_steps_optional: bool = False  # Whether they vary only to save unrolling, which might also work.
    branches_on_index: bool = False  # Whether an index into a list becomes a branch for each item.
    could_branch_on_index: bool = False
    #: The sites of the lists that may have caused a failure. The likeliest comes last.
    could_grow: list[Hashable] = field(default_factory=list)
    tried: set[Hashable] = field(default_factory=set)  # The sites that have already been made to grow.
    #: The growing lists for which unrolling might also work, each with the loop that it would unroll.
    preferred: dict[Hashable, Hashable] = field(default_factory=dict)
    exact_lines: set[Line] = field(default_factory=set)  # The lines that must not make a false view.

    def avoid(self, views: Sequence[FalseView]) -> None:
        """Forbid these false views and restart. If there are none, return."""
        if lines := {view.line for view in views}:
            self.exact_lines |= lines
            raise Restart

    def why_unrolled(self, loop: Hashable) -> str:
        """What forces a loop to be unrolled, and what to write instead."""
        if loop not in self.unrolled:
            return f"it makes or reads a list or a tuple item by item; {PREALLOCATE}"
        cause = self.causes[loop]
        if isinstance(cause, BeyondLimit):
            return cause.what
        if not isinstance(cause, ContainerChangesForm):
            where = f" on line {cause.line.number}" if cause.line else ""
            advice = PREALLOCATE if "list" in cause.what else "let that depend on no variable that the loop changes"
            return f"{cause.what}{where} must be known at compile time; {advice}"
        obstacle = self.obstacles.get(self.unrolled[loop])
        return f"it changes {cause.what}{f', and {obstacle}' if obstacle else ''}; {PREALLOCATE}"

    def prefer_rolling(self, loop: Hashable, grown: Hashable = None) -> None:
        """For a loop that is costly to unroll: if a list or a slice is the reason, restart once with that at run time.

        `grown` is the site of a list that the loop was seen to lengthen. If the loop must be unrolled all the same, its
        lists of arrays gain nothing by growing, and become ordinary.
        """
        for site in (self.unrolled[loop], grown) if loop in self.unrolled else ():
            if site is not None and site not in self.tried:
                self.preferred[site] = loop
                self._grow(site)
                raise Restart
        if loop in self.unrolled and isinstance(self.causes[loop], NeedsStep) and not self.has_varied_steps:
            self._vary_steps()
            self.are_steps_optional = True
            raise Restart
        if idle := [site for site in self.optional_array_lists() if self.preferred[site] == loop]:
            self.give_up(dict.fromkeys(idle, ""))

    def optional_array_lists(self) -> set[Hashable]:
        """The sites of the growing lists of arrays for which unrolling might also work."""
        return self.preferred.keys() & self.growing.keys() & self.arrays.keys()

    def give_up(self, obstacles: Mapping[Hashable, str]) -> NoReturn:
        """Restart with ordinary lists at these sites. Each may have a reason why it cannot grow."""
        self.obstacles |= obstacles
        for site in obstacles:
            del self.growing[site]
        raise Restart

    def prefer_unrolling(self) -> bool:
        """Undo `prefer_rolling` after a failure, for lists of arrays first. Returns False if nothing was to undo."""
        sites = self.preferred.keys() & self.growing.keys()
        for site in self.optional_array_lists() or sites:
            del self.growing[site]
        return bool(sites)

    def prefer_known_shapes(self) -> bool:
        """Undo `prefer_rolling` for lists of arrays, or else for steps. Returns False if nothing was to undo."""
        if self.optional_array_lists():
            return self.prefer_unrolling()
        if not self.are_steps_optional:
            return False
        self.varies_steps = self.are_steps_optional = False
        return True

    def _grow(self, site: Hashable) -> None:
        self.tried.add(site)
        self.growing[site] = ()
        self.unrolled.clear()

    def _vary_steps(self) -> None:
        self.varies_steps = self.has_varied_steps = True
        self.unrolled.clear()

    def defer_more_to_run_time(self) -> bool:
        """Let steps vary, let one more list grow, or else branch on list indices. Returns False if all were tried.

        This is the last resort, when neither unrolling nor specialising makes a value known.
        """
        if self.could_vary_steps and not self.varies_steps:
            self._vary_steps()
        elif untried := [site for site in self.could_grow if site not in self.tried]:
            self._grow(untried[-1])
        elif self.could_branch_on_index and not self.branches_on_index:
            self.branches_on_index = True
            self.unrolled.clear()
        else:
            return False
        return True
