"""`pure` for eager calls. Maps would be compiled for each shape, so it uses plain loops with run-time sizes."""

from __future__ import annotations

from pathlib import Path

from libnodes.extend import HostBlasEnvironment, PlannedExpansion, Site, plans


class PlainLoops(HostBlasEnvironment):
    headers = [str(Path(__file__).with_name("engine.h"))]


class PureSteps(PlannedExpansion):
    name = "pure"
    environments = [PlainLoops]
    machine = plans.NATIVE
    dtypes = None

    def engine(self, site: Site) -> str:
        return "libnodes::pure::Engine()"
