"""Products and permutes as calls of engine.h."""

from __future__ import annotations

from libnodes.extend import Expansion, PlannedExpansion, Site
from libnodes.planning import cost

from .base import Native
from .environment import LIBRARIES


class NativeProduct(Native, PlannedExpansion):
    machine = cost.NATIVE
    dtypes = None

    def engine(self, site: Site) -> str:
        return f"libnodes::native::Engine({LIBRARIES}, libnodes::host::Engine(nullptr))"

    def outbid(self, site: Site, leader: Expansion) -> tuple[Expansion, str] | None:
        return self, "always"
