"""`pure`: maps and tasklets only, for any type on any device."""

from __future__ import annotations

from libnodes import blas
from libnodes.extend import Expansion, Site, Work, register

from .products import PureProduct


class Pure(Expansion):
    name = "pure"
    memory = "any"

    def preference(self) -> tuple[float, str]:
        return 0, "plain loops, for when no library can run the node"

    def work(self, site: Site) -> Work:
        return PureProduct(site).work()

    def expand(self, site: Site) -> None:
        PureProduct(site).build()


register(blas, Pure())
