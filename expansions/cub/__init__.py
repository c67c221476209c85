"""`CUB`: scans, reductions, selections, sorts and histograms with NVIDIA's CUB."""

from __future__ import annotations

import functools
import re
import subprocess
import tempfile
from pathlib import Path

from libnodes import primitives
from libnodes.extend import Installation, Reduction, Scanning, Site, Work, register
from libnodes.extend.building import toolchain
from libnodes.extend.cpp import guarded
from libnodes.extend.dtypes import ALL_TYPES
from libnodes.extend.problems import Binning, PartialSorting

from ..cuda.calls import RoutineExpansion, extents
from ..cuda.routines import RoutineEnvironment
from ..shared import counting

_OLDEST = 3  # Before this version, some algorithms count in 32 bits.


class CUB(RoutineEnvironment):
    folder = Path(__file__).parent
    namespace = "libnodes::cuda::with_cub"
    label = f"CUB {_OLDEST} or later"
    advice = f"it comes with CUDA 13: {toolchain.NVCC_ADVICE}"

    @classmethod
    def find(cls) -> Installation | None:
        nvcc = toolchain.nvcc()
        return _find(nvcc) if nvcc else None


class CubExpansion(RoutineExpansion):
    name = "CUB"
    environments = [CUB]

    def preference(self) -> tuple[float, str]:
        return 30, "CUB is NVIDIA's library of primitives, and is made for contiguous lines"

    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        lines, has_many = extents(traversal), bool(traversal.outer_loops())
        if isinstance(traversal, Scanning):
            kind = "Exclusive" if traversal.exclusive else "Inclusive"
            return Work((f"DeviceScan::{kind}Scan{'ByKey' if has_many else ''} of {lines}",))
        if isinstance(traversal, Reduction):
            return Work((f"Device{'Segmented' if has_many else ''}Reduce::Reduce of {lines}",))
        if has_many:
            return Work(("DeviceSelect::Flagged of the offsets", f"gather from {lines}"))
        return Work((f"DeviceSelect::Flagged of {lines}",))


class CubSort(CubExpansion):
    dtypes = [dtype for dtype in ALL_TYPES if dtype.kind != "c"]

    def preference(self) -> tuple[float, str]:
        return 30, "CUB's radix sort fills the GPU with lines of any number"

    def work(self, site: Site) -> Work:
        traversal = site.problem.traversal
        order = "by key and then by line" if traversal.outer_loops() else "by key"
        return Work((f"sort {extents(traversal)}: short ones in shared memory, else DeviceRadixSort {order}",))


class CubCounting(CubExpansion):
    def routine(self, site: Site) -> str:
        return counting_routine(site.problem.traversal)

    def code(self, site: Site) -> str:
        job = f"libnodes::cuda::Counting{{{counting.arguments(site.problem.traversal)}}}"
        return guarded(CUB.call(site, self.routine(site), job) + ";", site.where)


class CubOrderStatistics(CubCounting, CubSort):
    def work(self, site: Site) -> Work:
        return Work((*CubSort.work(self, site).steps, f"read {site.problem.traversal.count} ranks of each line"))


class CubHistogram(CubCounting):
    def preference(self) -> tuple[float, str]:
        return 30, "it fills the GPU with lines of any number, and its sums repeat"

    def work(self, site: Site) -> Work:
        binning = site.problem.traversal
        if binning.output.dtype.kind == "i":
            return Work((f"add {extents(binning)} into {binning.bins} bins atomically",))
        return Work((f"DeviceRadixSort of {extents(binning)} by bin", "DeviceSegmentedReduce::Reduce of each bin"))


def counting_routine(traversal: Binning | PartialSorting) -> str:
    if isinstance(traversal, PartialSorting):
        return f"order_statistics<{traversal.source.dtype.name}>"
    return f"histogram<{', '.join(x.dtype.name if x else 'void' for x in counting.operands(traversal))}>"


@functools.cache
def _find(nvcc: str) -> Installation | None:
    """Find CUB's headers and version by preprocessing a probe, since only nvcc knows where they are."""
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe.cu")
        probe.write_text("#include <cub/version.cuh>\nversion_is CUB_VERSION\n")
        text = subprocess.run([nvcc, "-E", str(probe)], capture_output=True, text=True).stdout
    path = re.search(r'"([^"\n]*cub)/version\.cuh"', text)
    number = re.search(r"^version_is\s+(?:#.*\s+)*(\d+)(\d{3})(\d{2})$", text, re.MULTILINE)
    if not path or not number or int(number[1]) < _OLDEST:
        return None
    return Installation(str(Path(path[1]).resolve()), ".".join(str(int(part)) for part in number.groups()))


register(primitives, CubExpansion(), primitives.Scan, primitives.Reduce, primitives.Select)
register(primitives, CubSort(), primitives.Sort, primitives.Partition)  # A sorted line is partitioned at every rank.
register(primitives, CubOrderStatistics(), primitives.OrderStatistics)
register(primitives, CubHistogram(), primitives.Histogram)
