"""`pure`: maps and tasklets only, for any type on any device."""

from __future__ import annotations

from libnodes import blas, primitives
from libnodes.extend import Expansion, Site, Work, register

from .products import PureProduct
from .traversals import PureTraversal


class Pure(Expansion):
    name = "pure"
    memory = "any"

    def preference(self) -> tuple[float, str]:
        return 0, "plain loops, for when nothing else can run the node"


class PureProducts(Pure):
    def work(self, site: Site) -> Work:
        return PureProduct(site).work()

    def expand(self, site: Site) -> None:
        PureProduct(site).build()


class PureTraversals(Pure):
    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        return Work((f"map over [{traversal.outer}] of a loop over [{traversal.inner}]",), 0)

    def expand(self, site: Site) -> None:
        PureTraversal(site).build()


register(blas, PureProducts())
register(primitives, PureProducts(), primitives.Permute)
register(primitives, PureTraversals(), primitives.Scan, primitives.Reduce, primitives.Select)
