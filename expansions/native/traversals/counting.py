"""Histogram, Partition and OrderStatistics as calls of histogram.h and partition.h."""

from __future__ import annotations

from libnodes.extend import Site, Work, cpp_type
from libnodes.extend.cpp import guarded

from ...shared.counting import arguments, operands
from ..base import Native


class _NativeLines(Native):
    def kernel(self, site: Site) -> str:
        raise NotImplementedError

    def code(self, site: Site) -> str:
        return guarded(f"libnodes::native::{self.kernel(site)}({arguments(site.problem.traversal)});", site.where)

    def shared_kernels(self, site: Site) -> list[str]:
        loops = "const libnodes::Loops&, libnodes::Loop, libnodes::Loop"
        return [f"void libnodes::native::{self.kernel(site)}({loops}, {'*, const '.join(_types(site))}*)"]


class NativeHistogram(_NativeLines):
    def kernel(self, site: Site) -> str:
        return f"histogram<{', '.join(_types(site))}>"

    def work(self, site: Site) -> Work:
        binning = site.problem.traversal
        search = ["find each bin by arithmetic if the edges are even, and else by bisection"] * bool(binning.edges)
        return Work((*search, f"add {binning.along().extent} elements a line into {binning.bins} bins"))


class NativeRanking(_NativeLines):
    def kernel(self, site: Site) -> str:
        ranking = site.problem.traversal
        name = "order_statistics" if ranking.picks else "argpartition" if ranking.indices else "partition_lines"
        return f"{name}<{cpp_type(ranking.source.dtype)}>"

    def work(self, site: Site) -> Work:
        ranking = site.problem.traversal
        return Work((f"a quickselect of {ranking.count} ranks in each line of {ranking.along().extent} elements",))


def _types(site: Site) -> list[str]:
    return [cpp_type(tensor.dtype) if tensor else "void" for tensor in operands(site.problem.traversal)]
