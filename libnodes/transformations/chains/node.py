"""The Chain node."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import dace
from dace.properties import Property

from ...nodes.einsum import Einsum
from ...nodes.product import ProductProblem
from ...nodes.properties import PathProperty
from ...planning import paths
from ...planning.contraction import Contraction, Path
from ...planning.extents import estimate, is_fixed, same
from ...sdfg.site import Site
from .range_checks import expand_in_stages

_LEAST_GAIN = 1.25  # Another order must save this factor of the flops, to pay for the range checks that it needs.


class Chain(Einsum):
    """An Einsum that folding made from several operations. It overflows or underflows only where they would.

    If it runs in another order than the `written` one, or holds a coefficient that was applied earlier, each stage is
    followed by a check. The check recomputes, with a separate exponent, each element that left the type's range.
    """

    written = PathProperty(desc="The order in which the products were written")
    is_rescaled = Property(dtype=bool, default=False, desc="Whether alpha holds the scaling of a factor or a part")

    def problem(self, site: Site) -> ProductProblem:
        problem = super().problem(site)
        if _gains_little(problem.contraction, self.written):
            return replace(problem, contraction=replace(problem.contraction, path=self.written))
        return problem

    def expand(self, state_or_sdfg: Any, state_or_impl: Any = None, implementation: str | None = None) -> str:
        is_state = isinstance(state_or_sdfg, dace.SDFGState)
        state = state_or_sdfg if is_state else state_or_impl
        self.declare_reads(state)
        site = Site(self, state)
        if not self.is_rescaled and _is_as_written(site.problem.contraction, self.written):
            return super().expand(state_or_sdfg, state_or_impl, implementation)
        return expand_in_stages(site, implementation or (state_or_impl if is_state else None) or self.implementation)


@functools.lru_cache(maxsize=64)
def _gains_little(contraction: Contraction, written: Path) -> bool:
    """Whether the written order is nearly as cheap.

    An explicit path was chosen for the real sizes, so estimates of symbolic sizes do not overrule it.
    """
    own, other = paths.flops(contraction), paths.flops(replace(contraction, path=written))
    if contraction.path is not None and not (is_fixed(own) and is_fixed(other)):
        return same(own, other)
    return estimate(other) < _LEAST_GAIN * estimate(own)


def _is_as_written(contraction: Contraction, written: Path) -> bool:
    """Whether the stages are those that were written. A stage of one operand may be a sum that was written later."""
    has_only_pairs = all(len(stage.inputs) == 2 for stage in paths.stages(contraction))
    return has_only_pairs and _groups(contraction) == _groups(replace(contraction, path=written))


def _groups(contraction: Contraction) -> set[frozenset[str]]:
    """For each stage, the set of original factors that its result contains."""
    found: dict[str, frozenset[str]] = {}
    for stage in paths.stages(contraction):
        found[stage.output.name] = frozenset().union(*(found.get(x.name, {x.name}) for x in stage.inputs))
    return set(found.values())
