"""NVIDIA's CUB."""

from __future__ import annotations

import functools
import re
import subprocess
import tempfile
from pathlib import Path

from libnodes import primitives
from libnodes.build import toolchain
from libnodes.extend import Installation, Site, Work, register
from libnodes.planning.dtypes import ALL_TYPES
from libnodes.planning.traversal import Reduction, Scanning

from ..kernels.calls import RoutineExpansion, extents
from ..kernels.routines import RoutineEnvironment

_OLDEST = 3  # Before it, some algorithms count in 32 bits.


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


@functools.cache
def _find(nvcc: str) -> Installation | None:
    """Only nvcc knows where its headers are."""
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
register(primitives, CubSort(), primitives.Sort)
