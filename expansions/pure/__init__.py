"""`pure`: maps and tasklets only, for any type on any device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from libnodes import blas, linalg, primitives
from libnodes.extend import Expansion, Place, Site, Work, register
from libnodes.measure import hardware
from libnodes.planning.extents import estimate, substitute

from .products import PureProduct
from .solvers import PureSolver
from .sorting import PureSort
from .traversals import PureTraversal

# On the high side, so that `tuned` tries it wherever it has a chance.
_FLOPS_OF_A_CORE, _FLOPS_OF_A_GPU = 8e9, 2e12


class Pure(Expansion):
    name = "pure"
    memory = "any"

    def preference(self) -> tuple[float, str]:
        return 0, "plain loops, for when nothing else can run the node"

    def seconds(self, site: Site, sizes: Mapping[str, Any]) -> float:
        rate = _FLOPS_OF_A_CORE * hardware.cores() if site.place is Place.HOST else _FLOPS_OF_A_GPU
        return estimate(substitute(site.node.flops(site) or 0, sizes)) / rate


class PureProducts(Pure):
    def work(self, site: Site) -> Work:
        return PureProduct(site).work()

    def expand(self, site: Site) -> None:
        PureProduct(site).build()


class PureTraversals(Pure):
    def applies_folds(self, site: Site) -> bool:
        return True

    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        return Work((f"map over [{traversal.outer}] of a loop over [{traversal.inner}]",), 0)

    def expand(self, site: Site) -> None:
        PureTraversal(site).build()


class PureSolvers(Pure):
    def work(self, site: Site) -> Work:
        return PureSolver(site).work()

    def expand(self, site: Site) -> None:
        PureSolver(site).build()


class PureSorts(Pure):
    def work(self, site: Site) -> Work:
        sorting = site.problem.traversal
        return Work((f"map over [{sorting.outer}] of a heapsort along [{sorting.inner}]",), 0)

    def expand(self, site: Site) -> None:
        PureSort(site).build()


register(blas, PureProducts())
register(linalg, PureSolvers())
register(primitives, PureProducts(), primitives.Permute)
register(primitives, PureTraversals(), primitives.Scan, primitives.Reduce, primitives.Select)
register(primitives, PureSorts(), primitives.Sort)
