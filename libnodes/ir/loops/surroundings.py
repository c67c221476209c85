"""The facts about the whole program that the loop transformations need, and keep up to date."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from ...planning.extents import Extent, dense_strides, is_fixed
from .. import formulas
from ..aliases import Aliases
from ..formulas import integer
from ..integers import LEAST, MOST, Facts, expanded
from ..memory import Buffer
from ..operations import Allocate, Branch, IrProgram, Loop, Operation, walk
from .contents import defined_in, trips, uses, uses_in


class Surroundings:
    """The aliases, the symbols' ranges and the counts of uses in a program. It also makes new symbols and buffers."""

    def __init__(self, program: IrProgram, aliases: Aliases) -> None:
        self.aliases, self.ranges, self._uses = aliases, dict(program.ranges), uses_in(program)
        self._numbers = itertools.count()
        overlapping = [x for x in program.arguments if x.overlaps_itself]
        #: The buffers in which two elements may have the same address.
        self.self_overlapping = {*overlapping, *(y for x in overlapping for y in aliases.references_to(x))}

    def symbol(self, stem: str, low: int = LEAST, high: int = MOST) -> sympy.Symbol:
        self.ranges[symbol := sympy.Symbol(f"__{stem}_{next(self._numbers)}", integer=True)] = low, high
        return symbol

    def variable(self, dtype: np.dtype) -> Buffer:
        return Buffer(f"__w{next(self._numbers)}", "variable", dtype)

    def temporary(self, dtype: np.dtype, shape: Sequence[Extent]) -> Buffer:
        shape = tuple(map(expanded, shape))
        return Buffer(
            f"__u{next(self._numbers)}", "temporary", dtype, shape, tuple(map(expanded, dense_strides(shape)))
        )

    def local_to(self, body: Sequence[Operation]) -> set[Any]:
        """The symbols and buffers that the body defines, and that nothing outside it uses."""
        own = uses(body)
        made = {*defined_in(body), *(x.buffer for x in walk(body) if isinstance(x, Allocate))}
        made |= {x for x in own if isinstance(x, Buffer) and x.kind in ("variable", "reference")}
        return {thing for thing in made if own[thing] >= self._uses[thing]}

    def exchange(self, old: Sequence[Operation] | Counter[Any], new: list[Operation]) -> list[Operation]:
        """Record that `new` replaces `old`, and return `new`. `old` is a list of operations, or their counted uses."""
        self._uses.subtract(old if isinstance(old, Counter) else uses(old))
        self._uses.update(uses(new))
        return new

    def facts(self, loops: Sequence[Loop]) -> Facts:
        """The facts that hold inside these loops."""
        facts = Facts.of(self.ranges)
        for loop in loops:
            assume_inside(facts, loop)
        return facts

    def if_it_runs(self, loop: Loop, outer: Sequence[Loop], body: list[Operation]) -> list[Operation]:
        """Guard operations that are valid only if the loop has at least one iteration."""
        if is_fixed(count := trips(loop)):
            return body * (count > 0)
        if self.facts(outer).proves(count - 1):
            return body
        ends = (loop.start, loop.stop) if loop.step > 0 else (loop.stop, loop.start)
        return [Branch(formulas.test("less", *map(integer, ends)), body)]


def assume_inside(facts: Facts, loop: Loop) -> None:
    if loop.variable is not None:
        sign = 1 if loop.step > 0 else -1
        facts.assume(expanded(sign * (loop.variable - loop.start)))
        facts.assume(expanded(sign * (loop.stop - loop.variable) - 1))
